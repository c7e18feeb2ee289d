//! The operator's search of everyone's mail, in threads.

use std::collections::HashSet;

use switchboard_model::Error;
use switchboard_proto::v1::{MailPage, MailSearch, mail_page::Letter};
use switchboard_store::rusqlite::{Connection, Result};

use super::{Talk, address, mailbox};

/// Its parameters are the operator, an agent, whether it must be unread, a message of the thread, and
/// whether the words are searched.
const MATCHES: &str = "
    SELECT seq, thread, namespace, project, from_project, iif(?5, concat_ws(' ', id, sender, recipient, namespace, body), '')
    FROM talk_messages m
    WHERE (?2 IN ('', sender) OR EXISTS (SELECT 1 FROM talk_deliveries WHERE message = m.seq AND reader = ?2))
        AND (NOT ?3 OR EXISTS (SELECT 1 FROM talk_deliveries WHERE message = m.seq AND reader = ?1 AND acked IS NULL))
        AND (?4 = 0 OR (thread, namespace) = (SELECT thread, namespace FROM talk_messages WHERE seq = ?4))
    ORDER BY seq DESC";
const ABOUT: &str = "
    SELECT (SELECT count(*) FROM talk_messages WHERE thread = ? AND namespace = ?),
        EXISTS (SELECT 1 FROM talk_deliveries WHERE message = ? AND reader = ?)";

fn search(db: &Connection, operator: &str, request: MailSearch) -> Result<MailPage> {
    let MailSearch { paging, agent, unread, thread: within } = request;
    let paging = paging.unwrap_or_default();
    let (words, mut threads, mut found) = (paging.search(), HashSet::new(), Vec::new());
    let mut query = db.prepare_cached(MATCHES)?;
    for row in query.query_map((operator, agent, unread, within, !words.is_empty()), |row| row.try_into())? {
        let (seq, thread, namespace, to, from, text): (u64, String, String, String, String, String) = row?;
        let is_shown = paging.shows(if to.is_empty() { &from } else { &to }) || from == paging.project;
        if words.are_in(&[&text]) && (within > 0 || is_shown && threads.insert((thread, namespace))) {
            found.push(seq);
        }
    }
    let (page, total) = paging.take(found);
    let letter = |seq| {
        let mut mail = mailbox::by_seq(db, seq)?;
        mail.unread_by = mailbox::unread_by(db, seq)?;
        let (thread_size, is_for_operator) = db
            .prepare_cached(ABOUT)?
            .query_row((&mail.thread, &mail.namespace, seq, operator), |row| row.try_into())?;
        Ok(Letter { message: Some(mail), thread_size, is_for_operator })
    };
    Ok(MailPage { letters: page.into_iter().map(letter).collect::<Result<_>>()?, total })
}

impl Talk {
    pub async fn search_for_operator(&self, request: MailSearch) -> Result<MailPage, Error> {
        self.follow_agents().await?;
        let operator = self.operator();
        self.context.store().read(move |db| Ok(search(db, &operator, request)?)).await
    }

    pub async fn unread_by_operator(&self) -> Result<u64, Error> {
        let operator = self.operator();
        self.context.store().read(move |db| Ok(mailbox::load(db, &operator)?.0)).await
    }

    pub fn readers(&self) -> Vec<String> {
        address::audience(&self.context.policy())
    }
}
