//! Copies of the database: making one while it is in use, and putting one back.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use rusqlite::{Connection, OpenFlags};
use tempfile::NamedTempFile;

use crate::FORMAT;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a backup of Switchboard's database")]
    Foreign,
    #[error("it has format {0}, and this Switchboard knows formats up to {FORMAT}; upgrade first")]
    Newer(u32),
    #[error("it is damaged ({0})")]
    Damaged(String),
}

/// One consistent copy of `database`, as a private file in `dir` that goes unless it is kept. Blocks.
pub fn snapshot(database: &Path, dir: &Path) -> Result<NamedTempFile, Error> {
    let copy = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(dir)?;
    let source = Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    source.execute("VACUUM INTO ?", [copy.path().to_string_lossy()])?;
    copy.as_file().sync_all()?;
    Ok(copy)
}

/// How the name of a snapshot starts, until it is kept.
pub const UNFINISHED: &str = ".unfinished-";

pub fn keep(snapshot: NamedTempFile, path: &Path) -> io::Result<()> {
    snapshot.persist(path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// Makes a checked copy of `backup` the database, which nobody may have open. The one that it
/// replaces, however damaged, is moved to `aside`; returns whether there was one.
pub fn restore(backup: &Path, database: &Path, aside: &Path) -> Result<bool, Error> {
    File::open(backup)?;
    let copy = snapshot(backup, database.parent().unwrap_or(database))?;
    check(&Connection::open(copy.path())?)?;
    let existed = database.exists();
    if existed {
        fs::copy(database, aside)?;
        File::open(aside)?.sync_all()?;
    }
    for suffix in ["-wal", "-shm"] {
        if side_file(database, suffix).exists() {
            fs::rename(side_file(database, suffix), side_file(aside, suffix))?;
        }
    }
    keep(copy, database)?;
    Ok(existed)
}

/// SQLite's `-wal` or `-shm` file for a database.
pub fn side_file(database: &Path, suffix: &str) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn check(db: &Connection) -> Result<(), Error> {
    let format: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if format > FORMAT {
        return Err(Error::Newer(format));
    } else if format == 0 || !db.table_exists(None::<&str>, "connector_offers")? {
        return Err(Error::Foreign);
    }
    let verdict: String = db.pragma_query_value(None, "quick_check", |row| row.get(0))?;
    if verdict == "ok" { Ok(()) } else { Err(Error::Damaged(verdict)) }
}
