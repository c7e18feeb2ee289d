//! The format version, and the way from each format to the next.

use std::{fs::OpenOptions, os::unix::fs::OpenOptionsExt, path::Path};

use rusqlite::Connection;

use crate::{FileError, OpenError, health};

/// Entry N holds the scripts that turn format N into N + 1. A released entry never changes.
pub(crate) const MIGRATIONS: &[&[&str]] = &[
    &[
        include_str!("../schema/gateway.sql"),
        include_str!("../schema/connectors.sql"),
        include_str!("../schema/logins.sql"),
        include_str!("../schema/tasks.sql"),
        include_str!("../schema/talk.sql"),
        include_str!("../schema/memory.sql"),
        include_str!("../schema/lookup.sql"),
        include_str!("../schema/notes.sql"),
        include_str!("../schema/agents.sql"),
        include_str!("../schema/check_in.sql"),
        include_str!("../schema/oauth.sql"),
        include_str!("../schema/moved_in.sql"),
    ],
    &[
        include_str!("../schema/projects.sql"),
        include_str!("../schema/team_projects.sql"),
        include_str!("../schema/sign_in_steps.sql"),
        include_str!("../schema/notices.sql"),
        include_str!("../schema/team_marks.sql"),
        include_str!("../schema/clock.sql"),
        include_str!("../schema/commits.sql"),
    ],
    &[
        include_str!("../schema/team_loop.sql"),
        include_str!("../schema/search.sql"),
        include_str!("../schema/memory_proposals.sql"),
    ],
    &[include_str!("../schema/guard.sql")],
];

/// The format that this build writes, kept in SQLite's `user_version`.
pub const FORMAT: u32 = MIGRATIONS.len() as u32;

/// `secure_delete` overwrites what is deleted, so that a purged value leaves the file. The last
/// statement reads, which makes the log for a database that had none.
const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON;
                        PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 8388608; PRAGMA user_version";

/// An empty database of the newest format, in memory.
pub fn in_memory() -> rusqlite::Result<Connection> {
    let mut db = Connection::open_in_memory()?;
    db.pragma_update(None, "foreign_keys", true)?;
    migrate(&mut db, MIGRATIONS, MIGRATIONS.len())?;
    Ok(db)
}

/// Opens the writing connection on the newest format. An older database is first copied to
/// `<name>.format-<N>`; a newer or damaged one is refused.
pub(crate) fn open(path: &Path, migrations: &[&[&str]], may_be_new: bool) -> Result<Connection, OpenError> {
    let (io, lost) =
        (|error| OpenError::Io { path: path.to_owned(), error }, || OpenError::Lost(path.to_owned()));
    let damaged = |why| OpenError::File(FileError::Damaged { path: path.to_owned(), why });
    let sqlite =
        |error| health::as_damage(&error).map_or(OpenError::Sqlite { path: path.to_owned(), error }, damaged);
    // Before SQLite sees it, since it would delete the log beside an empty file.
    if !may_be_new && (!path.try_exists().map_err(io)? || path.metadata().map_err(io)?.len() == 0) {
        return Err(lost());
    }
    // SQLite gives its side files the mode of this one.
    OpenOptions::new().create(true).append(true).mode(0o600).open(path).map_err(io)?;
    let mut db = crate::connect(path).map_err(sqlite)?;
    let found: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0)).map_err(sqlite)?;
    let Some(pending) = migrations.get(found as usize..) else {
        return Err(OpenError::Newer { path: path.to_owned(), found });
    };
    if found == 0 && !may_be_new {
        return Err(lost());
    } else if let Some(why) = health::damage(&db) {
        return Err(damaged(why));
    }
    db.execute_batch(SETTINGS).map_err(sqlite)?;
    if pending.is_empty() {
        return Ok(db);
    }
    if found > 0 {
        let copy = path.with_added_extension(format!("format-{found}"));
        let created = OpenOptions::new().create(true).append(true).mode(0o600).open(&copy);
        created.map_err(|error| OpenError::Io { path: copy.clone(), error })?;
        db.backup(rusqlite::MAIN_DB, &copy, None::<fn(_)>).map_err(sqlite)?;
    }
    migrate(&mut db, pending, migrations.len()).map_err(sqlite)?;
    Ok(db)
}

fn migrate(db: &mut Connection, pending: &[&[&str]], format: usize) -> rusqlite::Result<()> {
    let transaction = db.transaction()?;
    for script in pending.iter().copied().flatten() {
        transaction.execute_batch(script)?;
    }
    transaction.pragma_update(None, "user_version", format)?;
    transaction.commit()
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &[&str] = &["CREATE TABLE t (a); INSERT INTO t VALUES (1)"];
    const SECOND: &[&str] = &["UPDATE t SET a = 2"];

    fn open(path: &Path, migrations: &[&[&str]]) -> Result<Connection, OpenError> {
        super::open(path, migrations, true)
    }

    fn value(db: &Connection) -> u32 {
        db.query_row("SELECT a FROM t", [], |row| row.get(0)).unwrap()
    }

    #[test]
    fn a_migration_is_preceded_by_a_backup_and_a_newer_format_is_refused_untouched() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("x.db");
        drop(open(&path, &[FIRST]).unwrap());

        assert_eq!(value(&open(&path, &[FIRST, SECOND]).unwrap()), 2);
        assert_eq!(value(&Connection::open(dir.path().join("x.db.format-1")).unwrap()), 1);

        let before = std::fs::read(&path).unwrap();
        assert!(matches!(open(&path, &[FIRST]), Err(OpenError::Newer { found: 2, .. })));
        assert_eq!(std::fs::read(&path).unwrap(), before);
    }

    #[test]
    fn a_failed_migration_changes_nothing() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("x.db");
        drop(open(&path, &[FIRST]).unwrap());

        assert!(open(&path, &[FIRST, SECOND, &["not sql"]]).is_err());
        assert_eq!(value(&open(&path, &[FIRST]).unwrap()), 1);
    }
}
