//! Files that are named for their day.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, IoSlice, Write},
    ops::Range,
    os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use jiff::{SignedDuration, Timestamp, civil::Date, tz::TimeZone};
use rustix::{
    fs::{FallocateFlags, fallocate},
    io::Errno,
};

const SECONDS_PER_DAY: i64 = 24 * 3600;
/// Disk space set aside past the end, for the lines of the calls that are running.
const ROOM_BYTES: u64 = 256 << 10;
/// Calls that follow one another this closely share one check.
const ROOM_TRUSTED_FOR: SignedDuration = SignedDuration::from_millis(2);

/// `<prefix>-YYYY-MM-DD.jsonl`, a new file for each UTC day.
pub(super) struct DailyFile {
    dir: PathBuf,
    prefix: &'static str,
    open: Option<(i64, File)>,
    room_made: Timestamp,
    /// While the open file is this long, enough is set aside.
    roomy_lengths: Range<u64>,
}

pub(super) fn file_name(prefix: &str, time: Timestamp) -> String {
    format!("{prefix}-{}.jsonl", time.strftime("%F"))
}

impl DailyFile {
    pub(super) fn new(dir: &Path, prefix: &'static str) -> Self {
        Self {
            dir: dir.to_owned(),
            prefix,
            open: None,
            room_made: Timestamp::UNIX_EPOCH,
            roomy_lengths: 0..0,
        }
    }

    /// Appends lines with one write, and returns how many of them were written whole.
    pub(super) fn append(&mut self, now: Timestamp, lines: &[IoSlice]) -> io::Result<usize> {
        let (today, mut file) = self.take(now)?;
        let mut written = file.write_vectored(lines)?;
        let whole = lines.iter().map_while(|line| written.checked_sub(line.len()).map(|rest| written = rest));
        match whole.count() {
            0 => return Err(io::ErrorKind::StorageFull.into()),
            count if count < lines.len() => return Ok(count),
            _ => self.open = Some((today, file)),
        }
        Ok(lines.len())
    }

    /// Appends to the file that has the name now, in case the open one was deleted.
    pub(super) fn append_by_name(&mut self, now: Timestamp, line: &[u8]) -> io::Result<()> {
        self.reopen(now)?.write_all(line)
    }

    /// Fails unless today's file is still where it belongs, and the disk has room for more of it.
    pub(super) fn make_room(&mut self, now: Timestamp) -> io::Result<()> {
        if self.open.is_some() && now.duration_since(self.room_made).abs() < ROOM_TRUSTED_FOR {
            return Ok(());
        }
        let (today, mut file) = self.take(now)?;
        let named = fs::metadata(self.dir.join(file_name(self.prefix, now)));
        let mut about = file.metadata()?;
        if named.ok().map(|named| named.ino()) != Some(about.ino()) {
            file = self.reopen(now)?;
            about = file.metadata()?;
        }
        if !self.roomy_lengths.contains(&about.len()) {
            match fallocate(&file, FallocateFlags::KEEP_SIZE, about.len(), 2 * ROOM_BYTES) {
                Ok(()) | Err(Errno::OPNOTSUPP) => self.roomy_lengths = about.len()..about.len() + ROOM_BYTES,
                Err(error) => return Err(error.into()),
            }
        }
        (self.open, self.room_made) = (Some((today, file)), now);
        Ok(())
    }

    /// After a failure the file is opened again, which mends a torn line.
    fn take(&mut self, now: Timestamp) -> io::Result<(i64, File)> {
        let today = now.as_second().div_euclid(SECONDS_PER_DAY);
        match self.open.take() {
            Some((day, file)) if day == today => Ok((day, file)),
            _ => Ok((today, self.reopen(now)?)),
        }
    }

    fn reopen(&mut self, now: Timestamp) -> io::Result<File> {
        (self.room_made, self.roomy_lengths) = (Timestamp::UNIX_EPOCH, 0..0);
        let path = self.dir.join(file_name(self.prefix, now));
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        let mut file = OpenOptions::new().create(true).append(true).read(true).mode(0o600).open(path)?;
        let mut last = [b'\n'];
        if let Some(end) = file.metadata()?.len().checked_sub(1) {
            file.read_exact_at(&mut last, end)?;
        }
        if last != *b"\n" {
            file.write_all(b"\n")?;
        }
        Ok(file)
    }
}

/// Deletes the audit and event logs of the days before that of `before`. Blocks.
pub fn prune(dir: &Path, before: Timestamp) -> io::Result<()> {
    let day_of = |name: &str| {
        let day = name.strip_prefix("audit-").or(name.strip_prefix("events-"))?.strip_suffix(".jsonl")?;
        Date::strptime("%F", day).ok()
    };
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        if day_of(&entry.file_name().to_string_lossy())
            .is_some_and(|day| day < TimeZone::UTC.to_datetime(before).date())
        {
            fs::remove_file(entry.path())?;
        }
    }
    Ok(())
}
