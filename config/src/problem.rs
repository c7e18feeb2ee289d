use std::{
    fmt,
    path::{Path, PathBuf},
};

/// A mistake in a file, or a warning about one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub file: PathBuf,
    pub line: Option<usize>,
    pub text: String,
}

impl Problem {
    pub fn new(file: &Path, line: Option<usize>, text: impl fmt::Display) -> Self {
        Self { file: file.to_owned(), line, text: text.to_string() }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.line {
            Some(line) => write!(out, "{}:{line}: {}", self.file.display(), self.text),
            None => write!(out, "{}: {}", self.file.display(), self.text),
        }
    }
}

impl std::error::Error for Problem {}
