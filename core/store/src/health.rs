//! Noticing that the database's files were deleted, replaced or damaged while they are open.
//! SQLite does not: it goes on writing to a file that no longer has a name.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode};

use crate::backup::side_file;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FileError {
    #[error("{0} was deleted, emptied or replaced while in use")]
    Gone(PathBuf),
    #[error("{path} is damaged ({why})")]
    Damaged { path: PathBuf, why: String },
}

/// A file's metadata, read by path: opening and closing the file would drop SQLite's locks.
#[derive(Clone, Copy, Default, PartialEq)]
struct FileStamp {
    inode: (u64, u64),
    bytes: u64,
    modified: (i64, i64),
}

impl FileStamp {
    fn of(path: &Path) -> Self {
        path.metadata().map_or_else(
            |_| Self::default(),
            |file| Self {
                inode: (file.dev(), file.ino()),
                bytes: file.len(),
                modified: (file.mtime(), file.mtime_nsec()),
            },
        )
    }
}

/// Our commit count, and SQLite's schema version, which is higher in a backup.
type Version = (i64, i64);

fn version(db: &Connection) -> Option<Version> {
    let mut select =
        db.prepare_cached("SELECT count, schema_version FROM commits, pragma_schema_version").ok()?;
    select.query_one([], |row| row.try_into()).ok()
}

pub(crate) struct Health {
    /// The database and its log.
    files: [PathBuf; 2],
    /// As our last write left them.
    stamps: Mutex<[FileStamp; 2]>,
    version: Mutex<Option<Version>>,
    damage: Mutex<Option<FileError>>,
}

impl Health {
    pub(crate) fn new(database: &Path, db: &Connection) -> Self {
        // SQLite keeps the log beside the file that a link leads to.
        let real = database.canonicalize().unwrap_or_else(|_| database.to_owned());
        let files = [database.to_owned(), side_file(&real, "-wal")];
        Self {
            stamps: Mutex::new(files.each_ref().map(|file| FileStamp::of(file))),
            files,
            version: Mutex::new(version(db)),
            damage: Mutex::default(),
        }
    }

    fn stamps_now(&self) -> Result<[FileStamp; 2], FileError> {
        let (now, last) = (self.files.each_ref().map(|file| FileStamp::of(file)), *self.stamps.lock());
        let is_gone = |at: &usize| now[*at].inode != last[*at].inode || *at == 0 && now[0].bytes == 0;
        (0..2).find(is_gone).map_or(Ok(now), |at| Err(FileError::Gone(self.files[at].clone())))
    }

    /// Fails while a file is missing or replaced, and succeeds again once it is put back.
    pub(crate) fn require_present(&self) -> Result<(), FileError> {
        self.stamps_now().map(drop)
    }

    /// What is known without reading the database.
    pub(crate) fn cached_status(&self) -> Result<(), FileError> {
        self.require_present()?;
        self.damage.lock().clone().map_or(Ok(()), Err)
    }

    /// For the writer. The database is read whole only if something else has written to it.
    pub(crate) fn before_write(&self) -> Result<(), FileError> {
        let (now, last) = (self.stamps_now()?, *self.stamps.lock());
        if now != last {
            self.check()?;
            // A file that is copied over ours is sound, and keeps the inode.
            let path = self.files[0].clone();
            let on_disk = crate::connect(&path).ok().as_ref().and_then(version);
            if now[0] != last[0]
                && on_disk.zip(*self.version.lock()).is_some_and(|(theirs, ours)| theirs != ours)
            {
                *self.damage.lock() =
                    Some(FileError::Damaged { path, why: "another file was copied over it".into() });
            }
            *self.stamps.lock() = now;
        }
        self.damage.lock().clone().map_or(Ok(()), Err)
    }

    /// Returns the size of the log.
    pub(crate) fn after_write(&self, db: &Connection) -> u64 {
        let Ok(now) = self.stamps_now() else { return 0 };
        if std::mem::replace(&mut *self.stamps.lock(), now) != now {
            *self.version.lock() = version(db);
        }
        now[1].bytes
    }

    /// Reads every page, on a new connection, since a cache would hide the damage. Blocks.
    pub(crate) fn check(&self) -> Result<(), FileError> {
        self.cached_status()?;
        let path = self.files[0].clone();
        let Some(why) = crate::connect(&path).map_or_else(|error| as_damage(&error), |db| damage(&db)) else {
            return Ok(());
        };
        Err(self.damage.lock().insert(FileError::Damaged { path, why }).clone())
    }
}

/// The first thing that is wrong with a database. An error such as a busy database does not count.
pub(crate) fn damage(db: &Connection) -> Option<String> {
    match db.query_one("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0)) {
        Ok(result) if result == "ok" => None,
        Ok(result) => result.lines().last().map(str::to_owned),
        Err(error) => as_damage(&error),
    }
}

pub(crate) fn as_damage(error: &rusqlite::Error) -> Option<String> {
    let code = error.sqlite_error_code()?;
    matches!(code, ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase).then(|| error.to_string())
}
