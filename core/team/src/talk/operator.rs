//! What the operator does with mail, beyond the tools.

use switchboard_model::Error;
use switchboard_proto::v1::{
    ImportMailResponse, ListMailRequest, ListMailResponse, MailMessage, SendMailRequest, send_mail_request,
};

use super::{Address, Draft, Talk, address, mailbox, upkeep};
use crate::wake::Source;

const DEFAULT_PAGE: u32 = 50;
const MAX_PAGE: u32 = 1000;

impl Talk {
    pub(super) fn operator(&self) -> String {
        self.context.policy().registry.operator().name.clone()
    }

    pub async fn send_as_operator(&self, request: SendMailRequest) -> Result<MailMessage, Error> {
        self.follow_agents().await?;
        let namespace = address::namespace(&request.namespace)?;
        let address = match request.address {
            Some(send_mail_request::Address::To(name)) if name == address::EVERYONE => Address::Broadcast,
            Some(send_mail_request::Address::To(name)) => Address::To { name, thread: None },
            Some(send_mail_request::Address::ReplyTo(id)) => {
                Address::Reply { id, anywhere: namespace.is_empty() }
            }
            None => return Err(Error::invalid_arguments("to or reply_to is required")),
        };
        let SendMailRequest { project, message: body, .. } = request;
        if !project.is_empty() && self.context.sessions().projects.named(&project).is_none() {
            return Err(error!(NotFound, "no project is named {project:?}. See `sb projects`."));
        }
        self.post(Draft {
            from: self.operator(),
            from_session: String::new(),
            from_project: String::new(),
            source: Source::Operator,
            mark: None,
            project,
            address,
            namespace,
            body,
        })
        .await
    }

    pub async fn list_for_operator(&self, request: ListMailRequest) -> Result<ListMailResponse, Error> {
        self.follow_agents().await?;
        let limit = if request.limit == 0 { DEFAULT_PAGE } else { request.limit.min(MAX_PAGE) } as usize;
        let operator = self.operator();
        let listing = self.context.store().read(move |db| {
            let mut messages = match (request.everyone, request.cursor) {
                (true, 0) => mailbox::history(db, i64::MAX as u64, limit + 1)?,
                (true, cursor) => mailbox::history(db, cursor, limit + 1)?,
                (false, cursor) => mailbox::inbox(db, &operator, cursor, limit + 1)?,
            };
            let next_cursor = if messages.len() > limit { messages[limit - 1].seq } else { 0 };
            messages.truncate(limit);
            messages.sort_by_key(|mail| mail.seq);
            for mail in &mut messages {
                mail.unread_by = mailbox::unread_by(db, mail.seq)?;
            }
            Ok(ListMailResponse { messages, next_cursor })
        });
        listing.await
    }

    /// Returns how many were unread.
    pub async fn ack_as_operator(&self, seqs: Vec<u64>) -> Result<u32, Error> {
        let operator = self.operator();
        let store = self.context.store();
        store
            .write(move |db| seqs.iter().map(|seq| Ok(u32::from(mailbox::ack(db, &operator, *seq)?))).sum())
            .await
    }

    pub async fn import(&self, batch: Vec<MailMessage>) -> Result<ImportMailResponse, Error> {
        let policy = self.context.policy();
        let imported = self.context.store().write(move |db| upkeep::import(db, &policy, batch)).await?;
        self.wakers.ring_all();
        Ok(imported)
    }
}
