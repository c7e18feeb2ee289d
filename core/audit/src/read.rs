//! Reading the audit log back, a batch at a time.

use std::{
    fmt,
    fs::{self, File},
    io::{self, BufRead, BufReader, Seek, SeekFrom},
    path::Path,
    time::Duration,
};

use jiff::Timestamp;
use serde::Deserialize;

use crate::{audit::PREFIX, daily};

const BATCH_BYTES: usize = 256 << 10;

/// An empty name admits any.
#[derive(Clone, Default)]
pub struct Filter {
    pub since: Timestamp,
    pub agent: String,
    pub connector: String,
    pub project: String,
    pub session: String,
}

/// A place in the log: a file and an offset in it.
#[derive(Clone, Default, PartialEq)]
pub struct Cursor {
    file: String,
    offset: u64,
}

impl Cursor {
    /// Anything but what `Display` wrote is the beginning.
    pub fn parse(text: &str) -> Self {
        let cursor =
            |(file, offset): (&str, &str)| Some(Self { file: file.to_owned(), offset: offset.parse().ok()? });
        text.split_once('@').and_then(cursor).unwrap_or_default()
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}@{}", self.file, self.offset)
    }
}

#[derive(Deserialize)]
struct Keys {
    ts: Timestamp,
    agent: Option<String>,
    server: Option<String>,
    project: Option<String>,
    session: Option<String>,
}

impl Filter {
    /// Admits the lines of the last `seconds`.
    pub fn recent(seconds: u64) -> Self {
        let since = Timestamp::now().checked_sub(Duration::from_secs(seconds)).unwrap_or_default();
        Self { since: since.max(Timestamp::UNIX_EPOCH), ..Self::default() }
    }

    fn admits(&self, line: &[u8]) -> bool {
        let fits = |wanted: &str, name: Option<String>| wanted.is_empty() || name.as_deref() == Some(wanted);
        serde_json::from_slice::<Keys>(line).is_ok_and(|keys| {
            keys.ts >= self.since
                && fits(&self.agent, keys.agent)
                && fits(&self.connector, keys.server)
                && fits(&self.project, keys.project)
                && fits(&self.session, keys.session)
        })
    }
}

/// The next matching lines after `cursor`, which is moved past them. None means the end, for now.
/// Torn lines are skipped, and files from before `since` are not opened. Blocks.
pub fn read_audit(dir: &Path, filter: &Filter, cursor: &mut Cursor) -> io::Result<Vec<String>> {
    let (mut lines, mut size) = (Vec::new(), 0);
    scan(dir, filter.since, cursor, |_, _, line| {
        if filter.admits(line) {
            size += line.len();
            lines.push(String::from_utf8_lossy(line.trim_ascii()).into_owned());
        }
        size < BATCH_BYTES
    })?;
    Ok(lines)
}

/// Hands `take` each whole line after `cursor`, with its file's name and its offset, for as long as
/// it wants more. Says whether it came to the end.
pub(crate) fn scan(
    dir: &Path,
    since: Timestamp,
    cursor: &mut Cursor,
    mut take: impl FnMut(&str, u64, &[u8]) -> bool,
) -> io::Result<bool> {
    let first = daily::file_name(PREFIX, since).max(cursor.file.clone());
    let names = fs::read_dir(dir)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let mut names: Vec<_> =
        names.filter(|name| name.starts_with(PREFIX) && name.ends_with(".jsonl") && *name >= first).collect();
    names.sort();
    for name in names {
        let mut file = BufReader::new(File::open(dir.join(&name))?);
        if name != cursor.file {
            *cursor = Cursor { file: name, offset: 0 };
        }
        file.seek(SeekFrom::Start(cursor.offset))?;
        let mut line = Vec::new();
        while file.read_until(b'\n', &mut line)? > 0 && line.ends_with(b"\n") {
            let offset = cursor.offset;
            cursor.offset += line.len() as u64;
            if !take(&cursor.file, offset, &line) {
                return Ok(false);
            }
            line.clear();
        }
    }
    Ok(true)
}

/// The line that [`scan`] found there.
pub(crate) fn line_at(dir: &Path, name: &str, offset: u64) -> io::Result<Vec<u8>> {
    let (mut file, mut line) = (BufReader::new(File::open(dir.join(name))?), Vec::new());
    file.seek(SeekFrom::Start(offset))?;
    file.read_until(b'\n', &mut line).map(|_| line)
}
