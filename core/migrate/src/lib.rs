//! Importing the databases of the original Switchboard: once, in one transaction, and from copies,
//! since even reading a database changes the files beside it.

pub mod directory;
pub mod memory;
pub mod notes;
pub mod oauth;
pub mod requests;
pub mod tasks;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use rustix::process::{Flock, FlockType, fcntl_getlk};
use serde_json::{Map, Value};
use switchboard_audit::notices::Notices;
use switchboard_config::env::Env;
use switchboard_store::{
    Store, backup,
    rusqlite::{self, Connection, OptionalExtension, Row, params_from_iter, types},
};

/// Where things are in the home that is moved in.
pub struct Home<'a> {
    pub root: &'a Path,
    pub data: &'a Path,
    pub database: PathBuf,
    pub backups: PathBuf,
    pub env: &'a Env,
}

/// Copies from the second database into the first, and counts the rows by kind.
type Importer = fn(&Connection, &Connection) -> rusqlite::Result<Vec<(&'static str, usize)>>;

/// Each database's name, the variable that can move it, and its importer.
const ORIGINALS: [(&str, &str, Importer); 6] = [
    ("tasks", "SB_TASKS_DB", tasks::import),
    ("memory", "SB_MEMORY", memory::import),
    ("directory", "SB_DIRECTORY", directory::import),
    ("notes", "SB_NOTES_DB", notes::import),
    ("arp", "", requests::import),
    ("oauth", "", oauth::import),
];

struct Original {
    name: &'static str,
    path: PathBuf,
    import: Importer,
}

/// When this home was moved in, if it was.
pub async fn moved_in_at(store: &Store) -> Result<Option<Timestamp>> {
    let seconds = store
        .read(|db| anyhow::Ok(db.query_one("SELECT at FROM moved_in", [], |row| row.get(0)).optional()?));
    Ok(seconds.await?.and_then(|seconds| Timestamp::from_second(seconds).ok()))
}

fn originals(home: &Home<'_>) -> Vec<Original> {
    let locate = |(name, variable, import): (&'static str, &str, Importer)| {
        let usual = || home.data.join(format!("{name}.sqlite"));
        let path = home.env.get(variable).map_or_else(usual, |path| home.root.join(path));
        path.exists().then_some(Original { name, path, import })
    };
    ORIGINALS.into_iter().filter_map(locate).collect()
}

pub async fn import(home: &Home<'_>, store: &Store) -> Result<()> {
    let originals = originals(home);
    if originals.is_empty() || moved_in_at(store).await?.is_some() {
        return Ok(());
    }
    let pid_file = home.data.join("switchboard.pid");
    if let Some(pid) =
        writer_of(&pid_file).or_else(|| originals.iter().find_map(|original| user_of(&original.path)))
    {
        bail!(
            "the original Switchboard is still running on {} (pid {pid}). Stop it and its cron jobs, then start again; \
             nothing was imported.",
            home.data.display()
        );
    }
    let scratch = tempfile::Builder::new().prefix(backup::UNFINISHED).tempdir_in(&home.backups)?;
    let imported = store.write(move |db| {
        let mut counts = Map::new();
        for original in &originals {
            let kinds = original.copy_into(db, scratch.path()).with_context(|| {
                format!(
                    "cannot import {}, so nothing was imported. Mend it, or move it away to go on without it",
                    original.path.display()
                )
            })?;
            counts.insert(original.name.into(), kinds.into_iter().collect());
        }
        let row = (Timestamp::now().as_second(), Value::from(counts));
        anyhow::Ok(db.execute("INSERT INTO moved_in (at, counts) VALUES (?, ?)", row).map(drop)?)
    });
    imported.await
}

/// Tells the operator the counts. An ephemeral core cannot, so it leaves that to the first real one.
pub async fn report(home: &Home<'_>, store: &Store, notices: &Notices) -> Result<()> {
    let query = "UPDATE moved_in SET is_reported = 1 WHERE NOT is_reported RETURNING counts";
    let counts =
        store.write(|db| anyhow::Ok(db.query_one(query, [], |row| row.get::<_, Value>(0)).optional()?));
    if let Some(counts) = counts.await? {
        tracing::info!(event = "moved_in", imported.json = %counts);
    }
    let Some(at) = moved_in_at(store).await? else { return Ok(()) };
    let is_newer = |file: &PathBuf| {
        let written =
            file.metadata().ok().filter(|about| about.len() > 0).and_then(|about| about.modified().ok());
        written
            .and_then(|time| Timestamp::try_from(time).ok())
            .is_some_and(|time| time.as_second() > at.as_second())
    };
    let files = |original: Original| [backup::side_file(&original.path, "-wal"), original.path];
    if let Some(file) = originals(home).into_iter().flat_map(files).find(is_newer) {
        let text = format!(
            "{} has changed since it was imported at {at}, and what is new in it is not here. To import afresh, stop \
             Switchboard and move {}* and {} away. Otherwise, move the old databases away.",
            file.display(),
            home.database.display(),
            home.backups.display()
        );
        notices.send(text, None);
    }
    Ok(())
}

/// Runs `insert` on `db` with each row that `select` gives in `original`, and counts them.
fn copy_rows(original: &Connection, select: &str, db: &Connection, insert: &str) -> rusqlite::Result<usize> {
    let (mut select, mut insert) = (original.prepare(select)?, db.prepare(insert)?);
    let columns = select.column_count();
    let cells = |row: &Row| {
        (0..columns).map(|column| row.get(column)).collect::<rusqlite::Result<Vec<types::Value>>>()
    };
    select.query_map([], cells)?.map(|row| insert.execute(params_from_iter(row?))).sum()
}

impl Original {
    fn copy_into(&self, db: &Connection, scratch: &Path) -> Result<Vec<(&'static str, usize)>> {
        let copy = scratch.join(self.name);
        // The newest rows may be in the log alone.
        for suffix in ["", "-wal", "-journal"] {
            let file = backup::side_file(&self.path, suffix);
            if file.exists() {
                std::io::copy(&mut File::open(file)?, &mut File::create(backup::side_file(&copy, suffix))?)?;
            }
        }
        Ok((self.import)(db, &Connection::open(copy)?)?)
    }
}

/// A process that has this database open: in WAL mode, each holds a lock on it.
fn user_of(database: &Path) -> Option<u32> {
    let lock = fcntl_getlk(File::open(database).ok()?, &Flock::from(FlockType::WriteLock)).ok()??;
    Some(lock.pid.map_or(0, |pid| pid.as_raw_nonzero().get().cast_unsigned()))
}

/// The live process that a pid file names. One that is younger than the file has only inherited the number.
fn writer_of(pid_file: &Path) -> Option<u32> {
    let pid = fs::read_to_string(pid_file).ok()?.trim().parse().ok()?;
    let file_age = pid_file.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
    (switchboard_process::procfs::age(pid)? + std::time::Duration::from_secs(2) >= file_age).then_some(pid)
}

#[cfg(test)]
fn empty_database(dir: &tempfile::TempDir) -> Connection {
    drop(Store::open(&dir.path().join("db")).unwrap());
    Connection::open(dir.path().join("db")).unwrap()
}
