use std::{
    fmt,
    path::{Path, PathBuf},
};

/// An error in a configuration file, or a warning about one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}{}: {text}", file.display(), line.map(|line| format!(":{line}")).unwrap_or_default())]
pub struct ConfigError {
    pub file: PathBuf,
    pub line: Option<usize>,
    pub text: String,
    pub(crate) kind: ErrorKind,
    /// `text` without its consequence.
    cause: String,
}

/// For the errors that callers treat specially.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ErrorKind {
    UnsetVariable,
    /// A connector has neither `command` nor `url`, or both.
    NoTransport,
    Other,
}

impl ConfigError {
    pub fn new(file: &Path, line: Option<usize>, text: impl fmt::Display) -> Self {
        let text = text.to_string();
        Self { file: file.to_owned(), line, cause: text.clone(), text, kind: ErrorKind::Other }
    }

    /// What is wrong, without what follows from it.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    pub(crate) fn with_consequence(self, consequence: &str) -> Self {
        Self { text: self.text + consequence, ..self }
    }

    pub(crate) fn with_kind(self, kind: ErrorKind) -> Self {
        Self { kind, ..self }
    }
}
