//! Reading a mailbox, with or without acknowledging.

use switchboard_model::Error;
use switchboard_proto::v1::MailMessage;
use switchboard_store::rusqlite::Connection;

use super::{
    mailbox::{self, Range},
    page::{self, Page},
    reader::Reader,
};

/// One page of one mailbox.
#[derive(Clone)]
pub(super) struct Reading {
    pub reader: Reader,
    pub namespace: String,
    pub broadcasts: bool,
    pub with_bodies: bool,
    pub range: Range,
    /// The bytes that a page may have if it is acknowledged.
    pub room: usize,
}

impl Reading {
    pub fn look(&self, db: &Connection) -> Result<Page, Error> {
        let Self { reader, namespace, broadcasts, with_bodies, range, .. } = self;
        let (mailboxes, elsewhere) = reader.mailboxes(db, Some(namespace))?;
        let (total, messages) = mailbox::unread(db, &reader.name, &mailboxes, *broadcasts, *range)?;
        Ok(Page {
            messages,
            total,
            remark: elsewhere.remark(),
            range: *range,
            counted: "pending",
            with_bodies: *with_bodies,
            is_acknowledged: false,
        })
    }

    /// Acknowledges as much of the page as the reader will see whole, and at least one message.
    pub fn take(&self, db: &Connection) -> Result<Page, Error> {
        let (mut page, mut bytes) = (self.look(db)?, 0);
        let fits = |mail: &&MailMessage| {
            bytes += page::entry(0, mail, true).len();
            bytes <= self.room
        };
        let fitting = page.messages.iter().take_while(fits).count();
        page.messages.truncate(fitting.max(1));
        for mail in &page.messages {
            mailbox::ack(db, &self.reader.name, mail.seq)?;
        }
        Ok(Page { with_bodies: true, is_acknowledged: true, ..page })
    }
}
