//! Printing. Whatever came from an agent or a connector stays text in the terminal.

use std::io::Write;

use serde::Serialize;
use switchboard_process::text::printable;

/// Prints one line, with control characters escaped.
macro_rules! say {
    ($($format:tt)*) => {
        $crate::output::write(&format!("{}\n", switchboard_process::text::printable(&format!($($format)*))))
    };
}

/// Writes to standard output as is. If its reader has gone, as `head` does, so do we.
pub fn write(text: &str) {
    if std::io::stdout().write_all(text.as_bytes()).is_err() {
        std::process::exit(0);
    }
}

pub fn warn(text: &str) {
    eprintln!("warning: {}", printable(text));
}

/// Prints JSON text. Outside strings it has no control characters but white space, and inside
/// them it may still have those that JSON lets through and terminals obey.
pub fn write_json(json: &str) {
    let escape =
        |c: char| if ('\u{7f}'..='\u{9f}').contains(&c) { format!("\\u{:04x}", c as u32) } else { c.into() };
    write(&json.chars().map(escape).chain(["\n".into()]).collect::<String>());
}

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `value` under `--json`, and otherwise lets `for_people` print.
    pub fn report<T: Serialize>(self, value: &T, for_people: impl FnOnce(&T)) -> anyhow::Result<()> {
        match self.json {
            true => write_json(&serde_json::to_string_pretty(value)?),
            false => for_people(value),
        }
        Ok(())
    }
}

pub fn mark(is_good: bool) -> char {
    if is_good { '✓' } else { '✗' }
}
