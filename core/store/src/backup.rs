//! Copies of the database: making one while it is in use, and putting one back.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use rusqlite::{Connection, OpenFlags};
use tempfile::NamedTempFile;

use crate::{FORMAT, health};

/// How the name of a copy starts, until it is kept.
pub const UNFINISHED: &str = ".unfinished-";
/// What a copy leaves free, or a quarter of a small disk, so that calls and their audit go on.
const SPARE_BYTES: u64 = 64 << 20;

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
    #[error("the disk is too full for a copy of {} MiB", .0.div_ceil(1 << 20))]
    NoRoom(u64),
}

/// One consistent, checked copy of `database`, as a private file in `dir` that is deleted unless it is
/// passed to [`keep`]. Blocks.
pub fn snapshot(database: &Path, dir: &Path) -> Result<NamedTempFile, Error> {
    snapshot_of(&read_only(database)?, dir)
}

pub(crate) fn snapshot_of(source: &Connection, dir: &Path) -> Result<NamedTempFile, Error> {
    let copy = tempfile::Builder::new().prefix(UNFINISHED).tempfile_in(dir)?;
    copy_into(source, copy.path()).map(|()| copy)
}

/// Writes a checked copy into an empty file. Blocks.
pub fn copy_into(source: &Connection, file: &Path) -> Result<(), Error> {
    let used = "SELECT (page_count - freelist_count) * page_size
                FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    require_room(source.query_one(used, [], |row| row.get(0))?, file)?;
    source.execute("VACUUM INTO ?", [file.to_string_lossy()])?;
    check(&read_only(file)?)?;
    Ok(File::open(file)?.sync_all()?)
}

pub struct Disk {
    pub size: u64,
    pub free: u64,
}

/// The disk that holds `path`. Some network file systems report no size, and give `None`.
pub fn disk_of(path: &Path) -> io::Result<Option<Disk>> {
    let disk = rustix::fs::statvfs(path)?;
    let [size, free] = [disk.f_blocks, disk.f_bavail].map(|blocks| blocks.saturating_mul(disk.f_frsize));
    Ok((size > 0).then_some(Disk { size, free }))
}

pub(crate) fn require_room(needed: u64, file: &Path) -> Result<(), Error> {
    match disk_of(file)? {
        Some(Disk { size, free }) if free < needed + SPARE_BYTES.min(size / 4) => Err(Error::NoRoom(needed)),
        _ => Ok(()),
    }
}

pub fn read_only(database: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(database, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

pub fn keep(snapshot: NamedTempFile, path: &Path) -> io::Result<()> {
    snapshot.persist(path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

/// Makes a checked copy of `backup` the database, which nobody may have open. The one that it
/// replaces, however damaged, is moved to `aside`; returns whether there was one.
pub fn restore(backup: &Path, database: &Path, aside: &Path) -> Result<bool, Error> {
    File::open(backup)?;
    // A database that is a link stays one.
    let database = &fs::canonicalize(database).unwrap_or_else(|_| database.to_owned());
    let copy = snapshot(backup, database.parent().unwrap_or(database))?;
    let existed = database.exists();
    // Move the database first: left without its log, it would look complete and lack commits.
    for suffix in ["", "-wal", "-shm"] {
        if side_file(database, suffix).exists() {
            move_file(&side_file(database, suffix), &side_file(aside, suffix))?;
        }
    }
    keep(copy, database)?;
    Ok(existed)
}

/// Falls back to copying, since the backup folder may be a link to another disk.
fn move_file(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            fs::copy(from, to)?;
            File::open(to)?.sync_all()?;
            fs::remove_file(from)
        }
        moved => moved,
    }
}

/// SQLite's `-wal` or `-shm` file for a database.
pub fn side_file(database: &Path, suffix: &str) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// Whether it could be restored. Blocks.
pub fn check(db: &Connection) -> Result<(), Error> {
    let format: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
    if format > FORMAT {
        return Err(Error::Newer(format));
    } else if format == 0 || !db.table_exists(None::<&str>, "connector_offers")? {
        return Err(Error::Foreign);
    }
    health::damage(db).map_or(Ok(()), |why| Err(Error::Damaged(why)))
}
