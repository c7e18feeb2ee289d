//! The lines that tell an agent about its team, in each client's own instruction file.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use switchboard_process::output::warn;

use crate::{
    client::Client,
    files::{Folders, git::is_tracked, read_text, write_text},
};

pub const LINES: &str = include_str!("../../../../config/examples/clients/instructions.md");
const BEGIN: &str = "<!-- Added by `sb setup`, and removed by `sb setup --undo` -->";
const END: &str = "<!-- End of `sb setup` -->";

#[derive(Serialize)]
pub struct Instructions {
    /// The files that change.
    pub files: Vec<PathBuf>,
    /// The files that would, and why they do not.
    pub notes: Vec<String>,
    #[serde(skip)]
    pub adds: bool,
}

impl Instructions {
    pub fn to_add(clients: &[Client], folders: &Folders) -> Self {
        // A client reads the first of its files that has any text.
        let in_use = |client: &Client| {
            let mut files = files_of(*client, folders);
            let has_text = |file: &PathBuf| file.metadata().is_ok_and(|file| file.len() > 0);
            files.iter().find(|file| has_text(file)).cloned().or_else(|| files.pop())
        };
        Self::plan(clients.iter().filter_map(in_use), true, folders)
    }

    pub fn to_remove(clients: &[Client], folders: &Folders) -> Self {
        Self::plan(clients.iter().flat_map(|client| files_of(*client, folders)), false, folders)
    }

    fn plan(files: impl Iterator<Item = PathBuf>, adds: bool, folders: &Folders) -> Self {
        let mut plan = Self { files: Vec::new(), notes: Vec::new(), adds };
        for file in files {
            let changes = plan.edited(&file).and_then(|(now, wanted)| {
                ensure!(now == wanted || !is_tracked(&file, folders), "Git tracks it");
                ensure!(now == wanted || now.is_some() || !file.is_symlink(), "it is a link to nothing");
                Ok(now != wanted)
            });
            match changes {
                Ok(true) => plan.files.push(file),
                Ok(false) => {}
                Err(why) => plan.notes.push(format!("{} is left as it is: {why:#}", folders.show(&file))),
            }
        }
        plan
    }

    /// The file's text now, and as it should be. `None` is no file.
    fn edited(&self, file: &std::path::Path) -> Result<(Option<String>, Option<String>)> {
        let now = read_text(file)?;
        let wanted =
            if self.adds { Some(with_lines(now.as_deref())) } else { now.as_deref().and_then(without_lines) };
        Ok((now, wanted))
    }

    /// A file that cannot be written is named, and stops nothing.
    pub fn apply(&mut self, folders: &Folders) {
        for file in std::mem::take(&mut self.files) {
            // Read again, since two clients' files may be links to one.
            let written = self.edited(&file).and_then(|(now, wanted)| match wanted {
                wanted if wanted == now => Ok(()),
                Some(text) => write_text(&file, &text),
                None if file.is_symlink() => write_text(&file, ""),
                None => fs::remove_file(&file).context("cannot delete it"),
            });
            match written {
                Ok(()) => self.files.push(file),
                Err(why) => {
                    let note = format!("{} is left as it is: {why:#}", folders.show(&file));
                    warn(&note);
                    self.notes.push(note);
                }
            }
        }
    }
}

fn files_of(client: Client, folders: &Folders) -> Vec<PathBuf> {
    client.profile().instruction_files.iter().map(|name| client.file(name, folders)).collect()
}

/// Text that has the lines already, even reworded or added by hand, stays as it is.
fn with_lines(text: Option<&str>) -> String {
    let block = format!("{BEGIN}\n{LINES}{END}\n");
    match text {
        None => block,
        Some(text)
            if text.contains(BEGIN) || LINES.lines().next().is_some_and(|title| text.contains(title)) =>
        {
            text.to_owned()
        }
        Some(text) if text.contains("\r\n") => format!("{text}\r\n{}", block.replace('\n', "\r\n")),
        Some(text) => format!("{text}\n{block}"),
    }
}

/// `None` if [`with_lines`] made the file, and nothing was added to it since.
fn without_lines(text: &str) -> Option<String> {
    let around = text.split_once(BEGIN).and_then(|(before, rest)| Some((before, rest.split_once(END)?.1)));
    let Some((before, after)) = around else { return Some(text.to_owned()) };
    let line_end = if after.starts_with("\r\n") { "\r\n" } else { "\n" };
    let after = after.strip_prefix(line_end).unwrap_or(after);
    // The line end that was added stays if the user's lines would run together without it.
    let kept = before.strip_suffix(line_end).filter(|kept| after.is_empty() || kept.ends_with('\n'));
    (!before.is_empty() || !after.is_empty()).then(|| kept.unwrap_or(before).to_owned() + after)
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn removing_the_lines_gives_back_every_byte(text in proptest::option::of("[a #\r\n]{0,12}")) {
            let added = with_lines(text.as_deref());
            assert_eq!(with_lines(Some(&added)), added);
            assert_eq!(without_lines(&added), text);
        }
    }

    #[test]
    fn what_was_written_after_the_lines_stays_on_its_own_line() {
        for mine in ["mine", "mine\n"] {
            assert_eq!(without_lines(&(with_lines(Some(mine)) + "later\n")).unwrap(), "mine\nlater\n");
        }
    }
}
