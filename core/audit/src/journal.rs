//! The calls that are running, on disk, so that those of a killed core still get their lines.
//!
//! Each has a slot in one small file. A slot is not wiped when its call ends, which would cost a
//! write: the next start looks for its id in the audit log instead.

use std::{
    collections::BTreeMap,
    fs::{self, File, OpenOptions},
    io,
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use switchboard_process::text::clip;

use crate::{Cursor, Filter, line::Line, read_audit};

const FILE_NAME: &str = "running-calls";
const SLOT_BYTES: usize = 1024;
/// Four names this long fit in a slot, however they are escaped.
const SHORT_NAME_CHARS: usize = 30;

#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub id: u64,
    slot: usize,
}

pub(super) struct Journal {
    path: PathBuf,
    file: Option<File>,
    slots: usize,
    free: Vec<usize>,
    last_id: u64,
}

impl Journal {
    /// Also returns the lines that the last core owed.
    pub(super) fn open(dir: &Path) -> (Self, Vec<(Vec<u8>, Entry)>) {
        let path = dir.join(FILE_NAME);
        let left = fs::read(&path).unwrap_or_default();
        let (slots, owed) = (left.len().div_ceil(SLOT_BYTES), owed_lines(dir, &left));
        let mut is_owed = vec![false; slots];
        owed.iter().for_each(|(_, entry)| is_owed[entry.slot] = true);
        let free = (0..slots).rev().filter(|slot| !is_owed[*slot]).collect();
        // No core makes a call each microsecond, so no id is used twice.
        let last_id = Timestamp::now().as_microsecond().unsigned_abs();
        (Self { path, file: None, slots, free, last_id }, owed)
    }

    pub(super) fn enter(&mut self, now: Timestamp, line: Line) -> io::Result<Entry> {
        self.last_id += 1;
        let line = Line { id: Some(self.last_id), ..line };
        let mut text = line.encode(now);
        if text.len() > SLOT_BYTES {
            let [agent, server, method] =
                [line.agent, line.server, line.method].map(|name| clip(name, SHORT_NAME_CHARS));
            let tool = line.tool.map(|tool| clip(tool, SHORT_NAME_CHARS));
            text = Line { agent, server, method, tool, args: None, ..line }.encode(now);
        }
        let slot = self.free.last().copied().unwrap_or(self.slots);
        self.put(slot, &text)?;
        self.slots += usize::from(self.free.pop().is_none());
        Ok(Entry { id: self.last_id, slot })
    }

    /// The calls whose lines are not in the log yet.
    pub(super) fn running(&self) -> usize {
        self.slots - self.free.len()
    }

    /// Once its line is in the log.
    pub(super) fn leave(&mut self, entry: Entry) {
        self.free.push(entry.slot);
    }

    /// Wipes the free slots, so that the next start has little of the log to search.
    pub(super) fn tidy(&mut self) {
        if self.free.len() == self.slots {
            (self.file, self.slots, self.free) = (None, 0, Vec::new());
            let _ = fs::remove_file(&self.path);
        }
        for slot in self.free.clone() {
            let _ = self.put(slot, b"\n");
        }
    }

    fn put(&mut self, slot: usize, text: &[u8]) -> io::Result<()> {
        let file = match self.file.take() {
            Some(file) => file,
            None => {
                OpenOptions::new().create(true).write(true).truncate(false).mode(0o600).open(&self.path)?
            }
        };
        self.file.insert(file).write_all_at(text, (slot * SLOT_BYTES) as u64)
    }
}

#[derive(Deserialize)]
struct Begun {
    ts: Timestamp,
    id: u64,
}

fn owed_lines(dir: &Path, journal: &[u8]) -> Vec<(Vec<u8>, Entry)> {
    let read = |(slot, bytes): (usize, &[u8])| {
        let line: Value = serde_json::from_slice(bytes.split(|byte| *byte == b'\n').next()?).ok()?;
        let begun = Begun::deserialize(&line).ok()?;
        Some((begun.id, (begun.ts, slot, line)))
    };
    let mut begun: BTreeMap<_, _> = journal.chunks(SLOT_BYTES).enumerate().filter_map(read).collect();
    let Some(since) = begun.values().map(|(ts, ..)| *ts).min() else { return Vec::new() };
    let (filter, mut cursor) = (Filter { since, ..Filter::default() }, Cursor::default());
    while let Some(lines) = read_audit(dir, &filter, &mut cursor).ok().filter(|lines| !lines.is_empty()) {
        for ended in lines.iter().filter_map(|line| serde_json::from_str::<Begun>(line).ok()) {
            begun.remove(&ended.id);
        }
    }
    let complete = |(id, (_, slot, mut line)): (u64, (Timestamp, usize, Value))| {
        line["started"] =
            std::mem::replace(&mut line["ts"], switchboard_model::time::iso_time(Timestamp::now()).into());
        line["outcome"] = "unknown".into();
        line["error"] = "the core was killed during the call; its outcome is unknown".into();
        (format!("{line}\n").into_bytes(), Entry { id, slot })
    };
    begun.into_iter().map(complete).collect()
}
