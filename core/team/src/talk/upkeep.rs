//! Keeping the mailboxes in step with `agents.yaml`, moving a queue in, and retention.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use switchboard_model::{Error, policy::Policy};
use switchboard_proto::v1::{ImportMailResponse, MailMessage};
use switchboard_store::rusqlite::{Connection, Result, params};

use super::{
    address::{self, EVERYONE},
    mailbox::{self, time},
};

/// An agent that is new to `talk` still gets the broadcasts that arrived this recently.
const CATCH_UP: SignedDuration = SignedDuration::from_hours(24);
/// Messages deleted in one transaction, so that retention never holds up the writer.
pub(super) const PURGE_BATCH: usize = 500;

/// Hands mail that waits under a name to whoever now has that name as an alias.
pub(super) fn forward_to_aliases(db: &Connection, policy: &Policy) -> Result<()> {
    let mut query = db.prepare_cached("SELECT DISTINCT reader FROM talk_mailboxes")?;
    let names: Vec<String> = query.query_map([], |row| row.get(0))?.collect::<Result<_>>()?;
    for name in names.iter().filter(|name| !policy.registry.is_taken(name)) {
        let heirs = address::readers(policy, name);
        for heir in &heirs {
            db.prepare_cached(
                "INSERT OR IGNORE INTO talk_deliveries (message, reader, namespace, is_direct, project)
                 SELECT message, ?2, namespace, is_direct, project FROM talk_deliveries
                 WHERE reader = ?1 AND acked IS NULL ORDER BY message",
            )?
            .execute([name, heir])?;
        }
        if !heirs.is_empty() {
            db.prepare_cached("DELETE FROM talk_deliveries WHERE reader = ? AND acked IS NULL")?
                .execute([name])?;
        }
    }
    Ok(())
}

/// Gives `readers` the recent broadcasts of which they have no copy.
pub(super) fn catch_up(db: &Connection, policy: &Policy, readers: &[String]) -> Result<()> {
    if readers.is_empty() {
        return Ok(());
    }
    let mut recent = db.prepare_cached(
        "SELECT seq, namespace, sender, project FROM talk_messages WHERE arrived > ? AND recipient = ?",
    )?;
    let mut copy = db.prepare_cached(
        "INSERT OR IGNORE INTO talk_deliveries (message, reader, namespace, is_direct, project) VALUES (?, ?, ?, false, ?)",
    )?;
    for row in recent.query_map([&*time(Timestamp::now() - CATCH_UP), EVERYONE], |row| row.try_into())? {
        let (seq, namespace, sender, project): (u64, String, String, String) = row?;
        let senders = address::readers(policy, &sender);
        let is_limited =
            |reader: &str| policy.registry.get(reader).is_some_and(|agent| agent.settings.projects.is_some());
        let is_owed =
            |reader: &&String| !senders.contains(reader) && (project.is_empty() || !is_limited(reader));
        for reader in readers.iter().filter(is_owed) {
            copy.execute(params![seq, reader, namespace, project])?;
        }
    }
    Ok(())
}

pub(super) fn import(
    db: &Connection,
    policy: &Policy,
    batch: Vec<MailMessage>,
) -> Result<ImportMailResponse, Error> {
    let (audience, mut unknown, mut added) = (address::audience(policy), BTreeSet::new(), 0);
    for mail in batch {
        let created = mail.created.parse().map_err(|error| error!(NotAllowed, "{}: {error}", mail.id))?;
        let (from, to, thread) = (mail.from.to_lowercase(), mail.to.to_lowercase(), mail.id.clone());
        let mail = MailMessage {
            from,
            to,
            thread,
            created: time(created),
            reply_to: None,
            project: String::new(),
            from_session: String::new(),
            from_project: String::new(),
            to_session: String::new(),
            ..mail
        };
        let mut remember = db.prepare_cached("INSERT OR IGNORE INTO talk_imported VALUES (?, ?)")?;
        if remember.execute([&mail.id, &mail.namespace])? == 0 {
            continue;
        }
        let mut readers = address::readers(policy, &mail.to);
        if mail.to == EVERYONE {
            let senders = address::readers(policy, &mail.from);
            readers = audience.iter().filter(|reader| !senders.contains(reader)).cloned().collect();
        } else if readers.is_empty() {
            readers.push(mail.to.clone());
            unknown.insert(mail.to.clone());
        }
        mailbox::deliver(
            db,
            &mail,
            &Vec::from_iter(readers.into_iter().map(|reader| (reader, String::new()))),
        )?;
        added += 1;
    }
    Ok(ImportMailResponse { added, unknown_recipients: unknown.into_iter().collect() })
}

/// Deletes a batch of what arrived before `cutoff`, but for direct mail unread or read since.
pub(super) fn purge(db: &Connection, cutoff: Timestamp) -> Result<usize> {
    db.prepare_cached(
        "DELETE FROM talk_messages WHERE seq IN (SELECT seq FROM talk_messages WHERE arrived < ?1 AND NOT EXISTS (
            SELECT 1 FROM talk_deliveries WHERE message = seq AND is_direct AND (acked IS NULL OR acked >= ?1)
         ) LIMIT ?2)",
    )?
    .execute(params![time(cutoff), PURGE_BATCH])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::talk::tests::{database, mail};

    #[test]
    fn retention_spares_unread_direct_mail_and_counts_from_the_import() {
        let (db, policy) = (database(), Policy::default());
        let queue = || vec![mail(1, "b"), mail(2, "b"), mail(3, "all")];
        assert_eq!(import(&db, &policy, queue()).unwrap().added, 3);
        mailbox::ack(&db, "b", 1).unwrap();
        let hour = SignedDuration::from_hours(1);

        assert_eq!(purge(&db, Timestamp::now() - hour).unwrap(), 0);
        assert_eq!(purge(&db, Timestamp::now() + hour).unwrap(), 2);

        assert_eq!(mailbox::history(&db, 9, 9).unwrap()[0].id, "m2");
        assert_eq!(import(&db, &policy, queue()).unwrap().added, 0);
    }
}
