//! Importing the databases of the original Switchboard: once, in one transaction, and from copies,
//! since even reading a database changes the files beside it.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use rustix::process::{Flock, FlockType, fcntl_getlk};
use serde_json::{Map, Value};
use switchboard_audit::notices::Notices;
use switchboard_store::{
    Store, backup,
    rusqlite::{self, Connection, OptionalExtension},
};
use switchboard_team as team;

use crate::layout::Layout;

/// Copies from the second database into the first, and counts the rows by kind.
type Importer = fn(&Connection, &Connection) -> rusqlite::Result<Vec<(&'static str, usize)>>;

/// Each database's name, the variable that can move it, and its importer.
const ORIGINALS: [(&str, &str, Importer); 6] = [
    ("tasks", "SB_TASKS_DB", team::tasks::import_original),
    ("memory", "SB_MEMORY", team::memory::import_original),
    ("directory", "SB_DIRECTORY", team::lookup::import_original),
    ("notes", "SB_NOTES_DB", team::notes::import_original),
    ("arp", "", team::agents::import_original),
    ("oauth", "", switchboard_oauth::import_original),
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

fn originals(layout: &Layout) -> Vec<Original> {
    let locate = |(name, variable, import): (&'static str, &str, Importer)| {
        let usual = || layout.data.join(format!("{name}.sqlite"));
        let path = layout.env.get(variable).map_or_else(usual, |path| layout.home.join(path));
        path.exists().then_some(Original { name, path, import })
    };
    ORIGINALS.into_iter().filter_map(locate).collect()
}

pub async fn import(layout: &Layout, store: &Store) -> Result<()> {
    let originals = originals(layout);
    if originals.is_empty() || moved_in_at(store).await?.is_some() {
        return Ok(());
    }
    let pid_file = layout.data.join("switchboard.pid");
    if let Some(pid) =
        writer_of(&pid_file).or_else(|| originals.iter().find_map(|original| user_of(&original.path)))
    {
        bail!(
            "the original Switchboard is still running on {} (pid {pid}). Stop it and its cron jobs, then start again; \
             nothing was imported.",
            layout.data.display()
        );
    }
    let scratch = tempfile::Builder::new().prefix(backup::UNFINISHED).tempdir_in(layout.backups())?;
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

/// Tells the operator the counts. A short-lived core cannot, so it leaves that to the first real one.
pub async fn report(layout: &Layout, store: &Store, notices: &Notices) -> Result<()> {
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
    if let Some(file) = originals(layout).into_iter().flat_map(files).find(is_newer) {
        let text = format!(
            "{} has changed since it was imported at {at}, and what is new in it is not here. To import afresh, stop \
             Switchboard and move {}* and {} away. Otherwise, move the old databases away.",
            file.display(),
            layout.database().display(),
            layout.backups().display()
        );
        notices.send(text, None);
    }
    Ok(())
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
    (switchboard_connectors::process_age(pid)? + std::time::Duration::from_secs(2) >= file_age).then_some(pid)
}
