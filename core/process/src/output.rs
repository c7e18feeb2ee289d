//! Printing. Text from an agent or a connector is escaped, so that it cannot control the terminal.

use std::io::Write;

use serde::Serialize;

use crate::text::printable;

/// Prints one line, with control characters escaped.
#[macro_export]
macro_rules! say {
    ($($format:tt)*) => {
        $crate::output::write(&format!("{}\n", $crate::text::printable(&format!($($format)*))))
    };
}

/// Writes to standard output as is. Exits if the reader has closed the pipe, as `head` does.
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

#[derive(Clone, Copy, Default)]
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

    /// Prints a list as [`Self::report`] does: for people, each item, or `if_empty` if there is none.
    pub fn list<T: Serialize>(self, items: &[T], if_empty: &str, each: impl Fn(&T)) -> anyhow::Result<()> {
        self.report(
            &items,
            |_| if items.is_empty() { say!("{if_empty}") } else { items.iter().for_each(each) },
        )
    }
}
