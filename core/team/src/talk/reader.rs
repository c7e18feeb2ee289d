//! Which of an agent's mail is for the session that is reading.

use std::collections::{BTreeMap, BTreeSet};

use switchboard_model::{identity::Caller, sessions::Sessions};
use switchboard_store::rusqlite::{Connection, Result};

use crate::scope::Scope;

pub(super) const MAILBOXES: &str =
    "SELECT namespace, project, session, unread, direct FROM talk_mailboxes WHERE reader = ?1";
const NAMED_PLACES: usize = 5;

/// One reader's unread mail in one namespace, for one project and session. Empty means any.
pub(super) struct Mailbox {
    pub namespace: String,
    pub project: String,
    pub session: String,
    pub unread: u64,
    pub direct: u64,
}

#[derive(Clone, Default)]
pub(crate) struct Reader {
    pub name: String,
    scope: Scope,
    session: String,
    /// It works in no project, so it takes what none of its agent's sessions will.
    is_unplaced: bool,
    takes_all: bool,
    /// Its agent's other open sessions, each with its project.
    others: Vec<(String, String)>,
}

/// Unread mail that waits for another project or session, by the name of that.
#[derive(Default)]
pub(crate) struct Elsewhere(BTreeMap<String, u64>);

impl Elsewhere {
    pub fn total(&self) -> u64 {
        self.0.values().sum()
    }

    pub fn remark(&self) -> Option<String> {
        let named = self.0.iter().take(NAMED_PLACES).map(|(place, count)| format!("{place} {count}"));
        let places: Vec<_> = named.chain((self.0.len() > NAMED_PLACES).then(|| "…".to_owned())).collect();
        (!places.is_empty()).then(|| {
            format!(
                "{} unread for your other projects or sessions ({}). To read it here, call talk's check with project \"*\".",
                self.total(),
                places.join(", ")
            )
        })
    }
}

impl Reader {
    pub fn new(sessions: &Sessions, caller: &Caller, scope: Scope) -> Self {
        let (name, session) =
            (caller.agent.name.clone(), caller.session_name().unwrap_or_default().to_owned());
        let others =
            sessions.list_open().into_iter().filter(|other| other.agent == name && other.name != session);
        let others = others.map(|other| {
            (other.name.clone(), other.workspace().project_name().unwrap_or_default().to_owned())
        });
        Self {
            others: others.collect(),
            is_unplaced: scope.project.is_none(),
            takes_all: scope.is_widened || caller.agent.is_operator,
            name,
            session,
            scope,
        }
    }

    #[cfg(test)]
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    /// The projects whose mail it lists, for SQL.
    pub(super) fn projects(&self) -> Option<serde_json::Value> {
        self.scope.shown_json().filter(|_| !self.takes_all && !self.is_unplaced)
    }

    /// Mail for a session that has ended falls to the others in its project.
    pub fn takes(&self, project: &str, session: &str) -> bool {
        if self.takes_all || !session.is_empty() && session == self.session {
            return true;
        }
        let is_for_another = self.others.iter().any(|(other, _)| other == session);
        let is_attended = || self.others.iter().any(|(_, theirs)| theirs == project);
        !is_for_another && (self.scope.shows(project) || self.is_unplaced && !is_attended())
    }

    /// Its own mailboxes in one namespace or in all, and the count of the rest.
    pub(super) fn mailboxes(
        &self,
        db: &Connection,
        namespace: Option<&str>,
    ) -> Result<(Vec<Mailbox>, Elsewhere)> {
        let (mut own, mut elsewhere) = (Vec::new(), Elsewhere::default());
        let open: BTreeSet<&String> = self.others.iter().map(|(session, _)| session).collect();
        for row in db.prepare_cached(MAILBOXES)?.query_map([&self.name], |row| row.try_into())? {
            let (in_namespace, project, session, unread, direct) = row?;
            let mailbox = Mailbox { namespace: in_namespace, project, session, unread, direct };
            if namespace.is_some_and(|namespace| namespace != mailbox.namespace) {
                continue;
            } else if self.takes(&mailbox.project, &mailbox.session) {
                own.push(mailbox);
            } else {
                let place = if open.contains(&mailbox.session) { mailbox.session } else { mailbox.project };
                *elsewhere.0.entry(place).or_default() += mailbox.unread;
            }
        }
        Ok((own, elsewhere))
    }
}
