//! Reading the notes folder into the index.

use std::{
    cmp::Reverse,
    collections::{HashMap, HashSet},
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::{Value, json};
use switchboard_proto::json::off_thread_if_heavy;
use switchboard_search::{Stored, mirror};
use switchboard_store::{Error, rusqlite};

use super::{Notes, note::Note};
use crate::{
    files::read_text,
    refresh::{RefreshErrors, Refreshed, Refresher},
};

const MAX_NOTE_MIB: u64 = 1;
const MAX_TOTAL_BYTES: usize = 512 << 20;
/// Claude Code's index of the other files.
const INDEX_FILE: &str = "MEMORY.md";

impl Refreshed for Notes {
    const COMMAND: &'static str = "notes";
    const PERIOD_SETTING: &'static str = "SB_NOTES_REFRESH";
    const USUAL_PERIOD: Duration = Duration::from_secs(1800);
    type Setup = PathBuf;

    fn refresher(&self) -> &Refresher {
        &self.refresher
    }

    async fn setup(&self) -> Option<PathBuf> {
        let dir = self.folder().await;
        let is_chosen = self.refresher.context.setting(FOLDER_SETTING).is_some();
        (is_chosen || exists(&dir).await).then_some(dir)
    }

    async fn rebuild(&self, problems: &mut RefreshErrors) -> Result<Value, Error> {
        let (store, dir) = (self.refresher.context.store(), self.folder().await);
        let mut scan = off_thread_if_heavy(usize::MAX, move || Scan::of(&dir)).await;
        problems.absorb(std::mem::take(&mut scan.problems));
        let (withheld, skipped) = (scan.withheld_lines, scan.skipped_files);
        let compared = store.read(move |db| {
            let mut statement = db.prepare_cached("SELECT id, rank, digest, name, host, file FROM notes")?;
            let rows = statement
                .query_map([], |row| Ok((Stored::from_row(row)?, row.get("host")?, row.get("file")?)))?;
            let rows: Vec<(Stored, String, String)> = rows.collect::<rusqlite::Result<_>>()?;
            let found: HashSet<_> = scan.notes.iter().map(|note| (&note.name, &note.host)).collect();
            let (kept, replaced): (Vec<_>, Vec<_>) = rows.into_iter().partition(|(old, host, file)| {
                !found.contains(&(&old.identity, host)) && scan.missed(host, file)
            });
            let notes = named_apart(scan.notes, kept.iter().map(|(old, ..)| old.identity.clone()).collect());
            Ok::<_, Error>((kept.len(), replaced.into_iter().map(|(old, ..)| old).collect(), notes))
        });
        let (kept, replaced, notes) = compared.await?;
        let entries = kept + notes.len();
        mirror(store, replaced, notes).await?;
        Ok(json!({ "entries": entries, "withheld_lines": withheld, "skipped_files": skipped }))
    }
}

const FOLDER_SETTING: &str = "SB_NOTES_DIR";

async fn exists(path: &Path) -> bool {
    tokio::fs::metadata(path).await.is_ok()
}

impl Notes {
    /// In the data folder, unless only the home's `data/` has one, as the original's moved homes do.
    async fn folder(&self) -> PathBuf {
        let context = &self.refresher.context;
        let (usual, in_home) = (context.data_dir.join("notes"), context.home.join("data/notes"));
        match self.refresher.path_setting(FOLDER_SETTING) {
            Some(chosen) => chosen,
            None if !exists(&usual).await && exists(&in_home).await => in_home,
            None => usual,
        }
    }
}

#[derive(Default)]
struct Scan {
    notes: Vec<Note>,
    bytes: usize,
    withheld_lines: usize,
    skipped_files: usize,
    /// The paths within the folder that could not be read; the empty one is the folder itself.
    unread: HashSet<PathBuf>,
    problems: RefreshErrors,
}

impl Scan {
    fn of(dir: &Path) -> Self {
        let mut scan = Self::default();
        for host in scan.list(dir, Path::new("")) {
            match fs::metadata(dir.join(&host)) {
                Ok(metadata) if metadata.is_dir() => {
                    let files = scan.list(dir, Path::new(&host));
                    files.iter().filter(|file| is_note(file)).for_each(|file| scan.read(dir, &host, file));
                }
                Ok(_) if is_note(&host) => {
                    scan.skip(Path::new(&host), "a note goes in a folder named for its host")
                }
                Ok(_) => {}
                Err(error) => scan.fail(dir, Path::new(&host), error),
            }
        }
        scan
    }

    /// Whether a stored note's file may still be there, unread.
    fn missed(&self, host: &str, file: &str) -> bool {
        Path::new(host).join(file).ancestors().any(|path| self.unread.contains(path))
            || file.is_empty() && self.unread.iter().any(|path| path.starts_with(host))
    }

    fn fail(&mut self, dir: &Path, within: &Path, why: impl ToString) {
        self.problems.fail(&dir.join(within).display().to_string(), why);
        self.unread.insert(within.to_owned());
    }

    fn skip(&mut self, within: &Path, why: &str) {
        self.problems.warn(format_args!("skipped {}: {why}", within.display()));
        self.skipped_files += 1;
    }

    fn list(&mut self, dir: &Path, within: &Path) -> Vec<String> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        let listed = fs::read_dir(dir.join(within)).and_then(|entries| entries.map(name).collect());
        let mut names: Vec<String> = listed.unwrap_or_else(|error: io::Error| {
            self.fail(dir, within, format_args!("cannot list it: {error}"));
            Vec::new()
        });
        names.retain(|name| !name.starts_with('.'));
        names.sort();
        names
    }

    fn read(&mut self, dir: &Path, host: &str, file: &str) {
        let within = Path::new(host).join(file);
        if self.bytes > MAX_TOTAL_BYTES {
            return self.fail(dir, Path::new(""), "its notes are over the limit of 512 MiB in all");
        }
        let path = dir.join(&within);
        let mut note = match read_text(&path, MAX_NOTE_MIB).map(|text| Note::parse(&text)) {
            Ok(Ok(note)) => {
                Note { host: host.to_owned(), file: file.to_owned(), mtime: mtime(&path), ..note }
            }
            Ok(Err(why)) => return self.skip(&within, why),
            Err(why) => return self.fail(dir, &within, why),
        };
        self.withheld_lines += note.redact();
        self.bytes += note.body.len();
        self.notes.push(note);
    }
}

/// Of notes that share a name, the newest keeps it and the others become `name@host`. Copies count once.
fn named_apart(mut notes: Vec<Note>, mut taken: HashSet<String>) -> Vec<Note> {
    notes.sort_by_key(|note| Reverse(note.mtime));
    let (mut kept, mut by_name) = (Vec::<Note>::new(), HashMap::<String, Vec<usize>>::new());
    for mut note in notes {
        let namesakes = by_name.entry(note.name.clone()).or_default();
        if namesakes
            .iter()
            .any(|at| (&kept[*at].description, &kept[*at].body) == (&note.description, &note.body))
        {
            continue;
        }
        namesakes.push(kept.len());
        for suffix in [format!("@{}", note.host), format!("/{}", note.file)] {
            if taken.contains(&note.name) {
                note.name += &suffix;
            }
        }
        while !taken.insert(note.name.clone()) {
            note.name.push('+');
        }
        kept.push(note);
    }
    kept.sort_by(|a, b| a.name.cmp(&b.name));
    kept
}

fn is_note(file: &str) -> bool {
    file != INDEX_FILE && file.to_ascii_lowercase().ends_with(".md")
}

fn mtime(path: &Path) -> i64 {
    let modified = fs::metadata(path).and_then(|metadata| metadata.modified());
    modified.ok().and_then(|time| Timestamp::try_from(time).ok()).unwrap_or_default().as_millisecond()
}
