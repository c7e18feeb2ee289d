//! `<connector>.stderr.log`, and its last lines for `sb status`.

use std::{
    collections::VecDeque,
    fs::{self, File, OpenOptions},
    io::{self, BufRead, BufReader, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use switchboard_process::text::clip;
use switchboard_secrets::{Redactor, Registration, Secret};

/// Past this the file becomes `<name>.1`.
const MAX_FILE_BYTES: u64 = 5 << 20;
const TAIL_LINES: usize = 10;
const TAIL_CHARS: usize = 300;
/// A longer line is logged in pieces.
const MAX_LINE_BYTES: u64 = 64 << 10;
/// The end of such a piece waits for the next one, since a credential may lie across the cut.
const OVERLAP_BYTES: usize = 16 << 10;
const NOTE_BYTES: usize = 2000;
const NOTES_PER_SECOND: u32 = 100;
/// The pause after each full buffer. A flood then waits on its own pipe, instead of taking a core.
const FLOOD_PAUSE: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub(crate) struct Log {
    state: Arc<Mutex<State>>,
    redactor: Redactor,
    /// The connector's credentials stay hidden until its last line is logged, even if it was removed.
    _own: Arc<Registration>,
}

struct State {
    path: PathBuf,
    file: Option<(File, u64)>,
    tail: VecDeque<String>,
    notes: (Instant, u32),
}

pub fn log_path(dir: &Path, connector: &str) -> PathBuf {
    dir.join(format!("{connector}.stderr.log"))
}

impl Log {
    pub(crate) fn new(dir: &Path, connector: &str, redactor: Redactor, own: Vec<Secret>) -> Self {
        let path = log_path(dir, connector);
        let state = State { path, file: None, tail: VecDeque::new(), notes: (Instant::now(), 0) };
        Self { state: Arc::new(Mutex::new(state)), _own: Arc::new(redactor.register(own)), redactor }
    }

    /// Copies a process's stderr until it ends. Blocks, so it gets a thread.
    pub(crate) fn copy(&self, stderr: impl Read) {
        let mut stderr = BufReader::with_capacity(MAX_LINE_BYTES as usize, stderr);
        let mut lines = Vec::new();
        while stderr.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut lines).is_ok_and(|read| read > 0) {
            if !stderr.buffer().contains(&b'\n') {
                let overlap = if lines.ends_with(b"\n") { 0 } else { OVERLAP_BYTES };
                lines = self.append_all_but(lines, overlap);
                std::thread::sleep(FLOOD_PAUSE);
            }
        }
        self.append_all_but(lines, 0);
    }

    /// Logs all but the last `overlap` bytes, and returns those.
    fn append_all_but(&self, lines: Vec<u8>, overlap: usize) -> Vec<u8> {
        let mut lines = self.redactor.bytes(&lines).unwrap_or(lines);
        let rest = lines.split_off(lines.len().saturating_sub(overlap));
        if !lines.is_empty() {
            self.state.lock().append(&lines);
        }
        rest
    }

    /// Adds what the server sent on its protocol channel that reached no agent.
    pub(crate) fn note(&self, what: &str, text: &[u8]) {
        let mut state = self.state.lock();
        if state.notes.0.elapsed() >= Duration::from_secs(1) {
            state.notes = (Instant::now(), 0);
        }
        state.notes.1 = state.notes.1.saturating_add(1);
        if state.notes.1 <= NOTES_PER_SECOND {
            let start = &text[..text.len().min(NOTE_BYTES + OVERLAP_BYTES)];
            let text = self.redactor.bytes(start).unwrap_or_else(|| start.to_vec());
            let text = String::from_utf8_lossy(&text[..text.len().min(NOTE_BYTES)]);
            state.append(format!("[switchboard: {what}] {}\n", text.trim_end()).as_bytes());
        }
    }

    pub(crate) fn tail(&self) -> Vec<String> {
        self.state.lock().tail.iter().cloned().collect()
    }
}

impl State {
    fn append(&mut self, lines: &[u8]) {
        let text = String::from_utf8_lossy(lines);
        let last: Vec<&str> =
            text.lines().rev().filter(|line| !line.trim().is_empty()).take(TAIL_LINES).collect();
        self.tail.extend(last.into_iter().rev().map(|line| clip(line, TAIL_CHARS).to_owned()));
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_LINES));
        // A log that cannot be written must not block the server; the next line tries again.
        let _ = self.write(lines);
    }

    fn write(&mut self, lines: &[u8]) -> io::Result<()> {
        let (mut file, size) = match self.file.take() {
            Some(open) => open,
            None => {
                let file = OpenOptions::new().create(true).append(true).mode(0o600).open(&self.path)?;
                let size = file.metadata()?.len();
                (file, size)
            }
        };
        file.write_all(lines)?;
        match size + lines.len() as u64 {
            size if size > MAX_FILE_BYTES => fs::rename(&self.path, self.path.with_added_extension("1"))?,
            size => self.file = Some((file, size)),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn a_credential_across_a_cut_is_still_redacted() {
        let dir = tempfile::tempdir().unwrap();
        let log = Log::new(dir.path(), "c", Redactor::default(), vec![Secret::new("KEY", "0123456789")]);
        let (line, note) = ("x".repeat(MAX_LINE_BYTES as usize - 4), "x".repeat(NOTE_BYTES - 4));
        log.copy(format!("{line}0123456789 end").as_bytes());
        log.note("n", format!("{note}0123456789").as_bytes());
        let logged = fs::read_to_string(dir.path().join("c.stderr.log")).unwrap();
        assert!(logged == format!("{line}[redacted:KEY] end[switchboard: n] {note}[red\n"));
    }
}
