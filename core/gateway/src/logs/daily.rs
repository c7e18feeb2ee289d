use std::{
    fs::{File, OpenOptions},
    io::{self, Write},
    os::unix::fs::{FileExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use jiff::Timestamp;

const SECONDS_PER_DAY: i64 = 24 * 3600;

/// `<prefix>-YYYY-MM-DD.jsonl`, a new file for each UTC day.
pub(super) struct DailyFile {
    dir: PathBuf,
    prefix: &'static str,
    open: Option<(i64, File)>,
}

pub(super) fn file_name(prefix: &str, time: Timestamp) -> String {
    format!("{prefix}-{}.jsonl", time.strftime("%F"))
}

impl DailyFile {
    pub(super) fn new(dir: &Path, prefix: &'static str) -> Self {
        Self { dir: dir.to_owned(), prefix, open: None }
    }

    /// Appends one line with one write.
    pub(super) fn append(&mut self, now: Timestamp, line: &[u8]) -> io::Result<()> {
        let today = now.as_second().div_euclid(SECONDS_PER_DAY);
        // After a failure the file is opened again, which mends a torn line.
        let mut file = match self.open.take() {
            Some((day, file)) if day == today => file,
            _ => self.reopen(now)?,
        };
        file.write_all(line)?;
        self.open = Some((today, file));
        Ok(())
    }

    fn reopen(&self, now: Timestamp) -> io::Result<File> {
        let path = self.dir.join(file_name(self.prefix, now));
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
