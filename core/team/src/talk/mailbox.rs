//! Messages and their readers' copies, in SQL.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use switchboard_proto::v1::MailMessage;
use switchboard_store::rusqlite::{Connection, OptionalExtension, Params, Result, Row, params};

use super::{
    address::EVERYONE,
    reader::{Elsewhere, Mailbox, Reader},
};

/// A query for whole messages, named `m`.
macro_rules! select {
    ($rest:literal) => {
        concat!(
            "SELECT m.seq, m.id, m.namespace, m.sender, m.recipient, m.type, m.created, m.body, m.thread, m.reply_to,
             m.project, m.from_session, m.to_session, m.from_project ",
            $rest
        )
    };
}

const UNREAD: &str = "SELECT message FROM talk_deliveries INDEXED BY talk_unread
    WHERE (reader, namespace, project, session) = (?, ?, ?, ?) AND acked IS NULL ORDER BY message LIMIT ?";
const UNREAD_DIRECT: &str = "SELECT message FROM talk_deliveries INDEXED BY talk_unread_direct
    WHERE (reader, namespace, project, session) = (?, ?, ?, ?) AND acked IS NULL AND is_direct
    ORDER BY message LIMIT ?";
const UNTOLD: &str = "SELECT id, message FROM talk_deliveries INDEXED BY talk_unread_anywhere
    WHERE (reader, project, session) = (?, ?, ?) AND acked IS NULL AND id > ? ORDER BY id LIMIT ?";
const BY_SEQ: &str = select!("FROM talk_messages m WHERE m.seq = ?");
const LOAD: &str = "SELECT coalesce(sum(unread), 0), count(*) FROM talk_mailboxes WHERE reader = ?1";

/// A time as MCP Talk wrote it. These sort as text.
pub(super) fn time(time: Timestamp) -> String {
    time.strftime("%Y-%m-%dT%H:%M:%S.%6f+00:00").to_string()
}

fn message(row: &Row) -> Result<MailMessage> {
    Ok(MailMessage {
        seq: row.get(0)?,
        id: row.get(1)?,
        namespace: row.get(2)?,
        from: row.get(3)?,
        to: row.get(4)?,
        r#type: row.get(5)?,
        created: row.get(6)?,
        message: row.get(7)?,
        thread: row.get(8)?,
        reply_to: row.get(9)?,
        unread_by: Vec::new(),
        project: row.get(10)?,
        from_session: row.get(11)?,
        to_session: row.get(12)?,
        from_project: row.get(13)?,
    })
}

fn messages(db: &Connection, sql: &str, params: impl Params) -> Result<Vec<MailMessage>> {
    db.prepare_cached(sql)?.query_map(params, message)?.collect()
}

pub(super) fn by_seq(db: &Connection, seq: u64) -> Result<MailMessage> {
    db.prepare_cached(BY_SEQ)?.query_row([seq], message)
}

/// In any namespace.
pub(super) fn has_id(db: &Connection, id: &str) -> Result<bool> {
    db.prepare_cached("SELECT 1 FROM talk_messages WHERE id = ?")?.exists([id])
}

/// Stores the message with a copy for each reader, in the project beside it, and returns its `seq`.
pub(super) fn deliver(db: &Connection, mail: &MailMessage, readers: &[(String, String)]) -> Result<u64> {
    let MailMessage { id, namespace, from, to, r#type, message, thread, reply_to, created, .. } = mail;
    let arrived = time(Timestamp::now());
    db.prepare_cached(
        "INSERT INTO talk_messages (id, namespace, sender, recipient, type, body, thread, reply_to, created, arrived,
                                    project, from_session, to_session, from_project)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?
    .execute(params![id, namespace, from, to, r#type, message, thread, reply_to, created, arrived, mail.project, mail.from_session, mail.to_session, mail.from_project])?;
    let seq = db.last_insert_rowid() as u64;
    let mut copy = db.prepare_cached(
        "INSERT INTO talk_deliveries (message, reader, namespace, is_direct, project, session) VALUES (?, ?, ?, ?, ?, ?)",
    )?;
    for (reader, project) in readers {
        copy.execute(params![seq, reader, namespace, to != EVERYONE, project, mail.to_session])?;
    }
    Ok(seq)
}

/// How many unread messages the reader has, and in how many mailboxes.
pub(super) fn load(db: &Connection, reader: &str) -> Result<(u64, u64)> {
    db.prepare_cached(LOAD)?.query_row([reader], |row| row.try_into())
}

pub(super) fn exists(db: &Connection, reader: &str, project: &str, mail: &MailMessage) -> Result<bool> {
    let sql = "SELECT 1 FROM talk_mailboxes WHERE (reader, namespace, project, session) = (?, ?, ?, ?)";
    db.prepare_cached(sql)?.exists([reader, &mail.namespace, project, &mail.to_session])
}

#[derive(Clone, Copy)]
pub(super) struct Range {
    pub limit: u32,
    pub offset: u32,
}

/// How many are unread in these mailboxes, and one page of them.
pub(super) fn unread(
    db: &Connection,
    reader: &str,
    mailboxes: &[Mailbox],
    broadcasts: bool,
    range: Range,
) -> Result<(u64, Vec<MailMessage>)> {
    let (sql, mut first) = (if broadcasts { UNREAD } else { UNREAD_DIRECT }, Vec::new());
    for Mailbox { namespace, project, session, .. } in mailboxes {
        let most = u64::from(range.offset) + u64::from(range.limit);
        first.extend(seqs(db, sql, params![reader, namespace, project, session, most])?);
    }
    first.sort_unstable();
    let total =
        mailboxes.iter().map(|mailbox| if broadcasts { mailbox.unread } else { mailbox.direct }).sum();
    Ok((total, page_of(db, &first, range)?.1))
}

/// A reader's unread mail in every namespace.
pub(crate) struct Unread {
    pub total: u64,
    /// The projects and sessions in which it has some.
    pub places: BTreeSet<String>,
    /// Oldest first, each with its place and a number that grows with every delivery.
    pub untold: Vec<(String, u64, MailMessage)>,
    pub elsewhere: Elsewhere,
}

/// `told` holds the last number told in each place. One for all would skip the mail that falls to
/// this session when another ends.
pub(crate) fn untold(
    db: &Connection,
    reader: &Reader,
    told: &BTreeMap<String, u64>,
    limit: usize,
) -> Result<Unread> {
    let (mailboxes, elsewhere) = reader.mailboxes(db, None)?;
    let places: BTreeMap<_, _> = mailboxes
        .iter()
        .map(|mailbox| (format!("{}/{}", mailbox.project, mailbox.session), mailbox))
        .collect();
    let (mut query, mut found) = (db.prepare_cached(UNTOLD)?, BTreeMap::<u64, (&String, u64)>::new());
    for (place, Mailbox { project, session, .. }) in &places {
        let after = told.get(place).unwrap_or(&0);
        for row in
            query.query_map(params![reader.name, project, session, after, limit], |row| row.try_into())?
        {
            let (number, seq) = row?;
            found.insert(number, (place, seq));
        }
    }
    let load = |(number, (place, seq))| Ok((String::clone(place), number, by_seq(db, seq)?));
    let untold = found.into_iter().take(limit).map(load).collect::<Result<_>>()?;
    let total = mailboxes.iter().map(|mailbox| mailbox.unread).sum();
    Ok(Unread { total, places: places.into_keys().collect(), untold, elsewhere })
}

/// A message, if `agent` has a copy of it, read or not.
pub(super) fn received(
    db: &Connection,
    agent: &str,
    id: &str,
    namespace: Option<&str>,
) -> Result<Option<MailMessage>> {
    let sql = select!(
        "FROM talk_messages m CROSS JOIN talk_deliveries d ON d.message = m.seq AND d.reader = ?1
         WHERE m.id = ?2 AND coalesce(m.namespace = ?3, true)"
    );
    Ok(messages(db, sql, params![agent, id, namespace])?.pop())
}

/// Whether there was an unread copy to acknowledge.
pub(super) fn ack(db: &Connection, reader: &str, seq: u64) -> Result<bool> {
    let sql = "UPDATE talk_deliveries SET acked = ? WHERE message = ? AND reader = ? AND acked IS NULL";
    Ok(db.prepare_cached(sql)?.execute(params![time(Timestamp::now()), seq, reader])? > 0)
}

/// Each copy gets a new number, since a check-in may have passed the old one meanwhile.
pub(crate) fn mark_unread(db: &Connection, reader: &str, seqs: &[u64]) -> Result<()> {
    let mut again = db.prepare_cached(
        "REPLACE INTO talk_deliveries (message, reader, namespace, is_direct, project, session)
         SELECT message, reader, namespace, is_direct, project, session FROM talk_deliveries
         WHERE message = ? AND reader = ? AND acked IS NOT NULL",
    )?;
    seqs.iter().try_for_each(|seq| again.execute(params![seq, reader]).map(drop))
}

/// Acknowledges what was created before `cutoff`, for one reader or all; returns how many messages.
pub(super) fn clean(
    db: &Connection,
    reader: Option<&Reader>,
    namespace: &str,
    cutoff: &str,
) -> Result<usize> {
    let places: Vec<(String, String, String)> = match reader {
        Some(reader) => {
            let own = reader.mailboxes(db, Some(namespace))?.0.into_iter();
            own.map(|mailbox| (reader.name.clone(), mailbox.project, mailbox.session)).collect()
        }
        None => {
            let sql = "SELECT reader, project, session FROM talk_mailboxes WHERE namespace = ?";
            db.prepare_cached(sql)?.query_map([namespace], |row| row.try_into())?.collect::<Result<_>>()?
        }
    };
    let sql = "UPDATE talk_deliveries SET acked = ?
        WHERE (reader, namespace, project, session) = (?, ?, ?, ?) AND acked IS NULL
          AND (SELECT created FROM talk_messages WHERE seq = message) < ?
        RETURNING message";
    let mut cleaned = BTreeSet::new();
    for (reader, project, session) in places {
        cleaned.extend(seqs(
            db,
            sql,
            params![time(Timestamp::now()), reader, namespace, project, session, cutoff],
        )?);
    }
    Ok(cleaned.len())
}

/// The total and one page of `seqs`.
fn page_of(db: &Connection, seqs: &[u64], range: Range) -> Result<(u64, Vec<MailMessage>)> {
    let mut query = db.prepare_cached(BY_SEQ)?;
    let page = seqs.iter().skip(range.offset as usize).take(range.limit as usize);
    Ok((seqs.len() as u64, page.map(|seq| query.query_row([seq], message)).collect::<Result<_>>()?))
}

fn seqs(db: &Connection, sql: &str, params: impl Params) -> Result<Vec<u64>> {
    db.prepare_cached(sql)?.query_map(params, |row| row.get(0))?.collect()
}

/// Mail that somebody has yet to read: what `reader` has sent or has waiting, or everyone's.
pub(super) fn pending(
    db: &Connection,
    reader: Option<&Reader>,
    namespace: &str,
    range: Range,
) -> Result<(u64, Vec<MailMessage>)> {
    let sql = "SELECT DISTINCT d.message FROM talk_mailboxes b
        CROSS JOIN talk_deliveries d ON d.reader = b.reader AND d.namespace = b.namespace
            AND d.project = b.project AND d.session = b.session AND d.acked IS NULL
        WHERE b.namespace = ?2
          AND (?3 IS NULL OR b.project = '' OR b.project IN (SELECT value FROM json_each(?3)))
          AND (?1 IS NULL OR d.reader = ?1 OR (SELECT sender FROM talk_messages WHERE seq = d.message) = ?1)
        ORDER BY d.message";
    page_of(
        db,
        &seqs(
            db,
            sql,
            params![reader.map(|reader| &reader.name), namespace, reader.and_then(Reader::projects)],
        )?,
        range,
    )
}

/// The thread of a message that `agent` sent or got; of any message for `None`.
pub(super) fn thread_of(
    db: &Connection,
    agent: Option<&str>,
    id: &str,
    namespace: &str,
) -> Result<Option<String>> {
    let sql = "SELECT thread FROM talk_messages m WHERE id = ?2 AND namespace = ?3
        AND (?1 IS NULL OR sender = ?1 OR EXISTS (SELECT 1 FROM talk_deliveries WHERE message = m.seq AND reader = ?1))";
    db.prepare_cached(sql)?.query_row(params![agent, id, namespace], |row| row.get(0)).optional()
}

/// The messages of a thread that `agent` sent or got, read or not.
pub(super) fn thread(
    db: &Connection,
    agent: Option<&str>,
    thread: &str,
    namespace: &str,
    range: Range,
) -> Result<(u64, Vec<MailMessage>)> {
    let sql = "SELECT seq FROM talk_messages m WHERE thread = ?2 AND namespace = ?3
        AND (?1 IS NULL OR sender = ?1 OR EXISTS (SELECT 1 FROM talk_deliveries WHERE message = m.seq AND reader = ?1))
        ORDER BY seq";
    page_of(db, &seqs(db, sql, params![agent, thread, namespace])?, range)
}

/// One reader's unread mail in every namespace, from after `cursor` on.
pub(super) fn inbox(db: &Connection, reader: &str, cursor: u64, limit: usize) -> Result<Vec<MailMessage>> {
    let sql = select!(
        "FROM talk_messages m WHERE m.seq IN (SELECT message FROM talk_deliveries
            WHERE reader = ?1 AND acked IS NULL AND message > ?2 ORDER BY message LIMIT ?3) ORDER BY m.seq"
    );
    messages(db, sql, params![reader, cursor, limit])
}

/// All mail from before `cursor`, newest first.
pub(super) fn history(db: &Connection, cursor: u64, limit: usize) -> Result<Vec<MailMessage>> {
    let sql = select!("FROM talk_messages m WHERE m.seq < ? ORDER BY m.seq DESC LIMIT ?");
    messages(db, sql, params![cursor, limit])
}

pub(super) fn unread_by(db: &Connection, seq: u64) -> Result<Vec<String>> {
    let sql = "SELECT reader FROM talk_deliveries WHERE message = ? AND acked IS NULL ORDER BY reader";
    db.prepare_cached(sql)?.query_map([seq], |row| row.get(0))?.collect()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use switchboard_store::rusqlite::StatementStatus;

    use super::*;
    use crate::talk::{
        reader::MAILBOXES,
        tests::{database, mail},
    };

    fn read(db: &Connection, reader: &str, broadcasts: bool, range: Range) -> (u64, Vec<MailMessage>) {
        let (mailboxes, _) = Reader::named(reader).mailboxes(db, Some("")).unwrap();
        unread(db, reader, &mailboxes, broadcasts, range).unwrap()
    }

    const PAGE: Range = Range { limit: 5, offset: 0 };

    /// The steps of SQLite's machine that one `check` and one check-in take.
    fn cost_of_reading(db: &Connection) -> [i32; 5] {
        let steps = || {
            [UNREAD, UNREAD_DIRECT, UNTOLD, MAILBOXES, LOAD]
                .map(|sql| db.prepare_cached(sql).unwrap().reset_status(StatementStatus::VmStep))
        };
        steps();
        for broadcasts in [true, false] {
            assert_eq!(read(db, "b", broadcasts, PAGE).1.len(), 5);
        }
        untold(db, &Reader::named("b"), &BTreeMap::new(), 5).unwrap();
        load(db, "b").unwrap();
        let taken = steps();
        assert!(!taken.contains(&0), "{taken:?}");
        taken
    }

    #[test]
    fn reading_costs_the_same_however_much_mail_there_is() {
        let cost_at = |rows: u64| {
            let db = database();
            // What a page must not have to step over comes first: read mail, others' mail, broadcasts.
            for n in 0..rows {
                let (to, reader) =
                    [("b", "b"), ("c", "c"), ("all", "b"), ("b", "b")][(n * 4 / rows) as usize];
                let seq = deliver(&db, &mail(n, to), &[(reader.to_owned(), String::new())]).unwrap();
                if n < rows / 4 {
                    ack(&db, reader, seq).unwrap();
                }
            }
            cost_of_reading(&db)
        };
        assert_eq!(cost_at(100), cost_at(10_000));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn the_counts_always_agree_with_the_pages(steps in prop::collection::vec((0..5u8, 1..12u64), 0..40)) {
            let db = database();
            for (n, (step, seq)) in (0..).zip(steps) {
                match step {
                    0 => _ = deliver(&db, &mail(n, "b"), &[("b".into(), format!("p{}", seq % 3))]).unwrap(),
                    1 => _ = deliver(&db, &mail(n, "all"), &["b", "c"].map(|name| (name.into(), String::new()))).unwrap(),
                    2 => _ = ack(&db, "b", seq).unwrap(),
                    3 => _ = db.execute("DELETE FROM talk_messages WHERE seq = ?", [seq]).unwrap(),
                    _ => _ = clean(&db, Some(&Reader::named("c")), "", "9").unwrap(),
                }
                for (reader, broadcasts) in [("b", true), ("b", false), ("c", true), ("c", false)] {
                    let (total, listed) = read(&db, reader, broadcasts, Range { limit: 50, offset: 0 });
                    prop_assert_eq!(total, listed.len() as u64);
                }
            }
        }
    }
}
