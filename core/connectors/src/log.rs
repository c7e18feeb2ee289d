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
use switchboard_proto::text::clip;

/// Past this the file becomes `<name>.1`.
const MAX_FILE_BYTES: u64 = 5 << 20;
const TAIL_LINES: usize = 10;
const TAIL_CHARS: usize = 300;
/// A longer line is logged in pieces.
const MAX_LINE_BYTES: u64 = 64 << 10;
const NOTES_PER_SECOND: u32 = 100;
/// The pause after each full buffer. A flood then waits on its own pipe, instead of taking a core.
const BREATH: Duration = Duration::from_millis(5);

#[derive(Clone)]
pub(crate) struct Log(Arc<Mutex<State>>);

struct State {
    path: PathBuf,
    file: Option<(File, u64)>,
    tail: VecDeque<String>,
    notes: (Instant, u32),
}

impl Log {
    pub(crate) fn new(dir: &Path, connector: &str) -> Self {
        let path = dir.join(format!("{connector}.stderr.log"));
        Self(Arc::new(Mutex::new(State {
            path,
            file: None,
            tail: VecDeque::new(),
            notes: (Instant::now(), 0),
        })))
    }

    /// Copies a process's stderr until it ends. Blocks, so it gets a thread.
    pub(crate) fn copy(&self, stderr: impl Read) {
        let mut stderr = BufReader::with_capacity(MAX_LINE_BYTES as usize, stderr);
        let mut lines = Vec::new();
        while stderr.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut lines).is_ok_and(|read| read > 0) {
            if !stderr.buffer().contains(&b'\n') {
                self.0.lock().append(&lines);
                lines.clear();
                std::thread::sleep(BREATH);
            }
        }
    }

    /// Adds what the server sent on its protocol channel that reached no agent.
    pub(crate) fn note(&self, what: &str, text: &[u8]) {
        let mut state = self.0.lock();
        if state.notes.0.elapsed() >= Duration::from_secs(1) {
            state.notes = (Instant::now(), 0);
        }
        state.notes.1 = state.notes.1.saturating_add(1);
        if state.notes.1 <= NOTES_PER_SECOND {
            let text = String::from_utf8_lossy(&text[..text.len().min(2000)]);
            state.append(format!("[switchboard: {what}] {}\n", text.trim_end()).as_bytes());
        }
    }

    pub(crate) fn tail(&self) -> Vec<String> {
        self.0.lock().tail.iter().cloned().collect()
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
