//! The errors that the operator's requests most often get.

use std::fmt::Display;

use switchboard_model::{Error, ErrorCode};

/// It cannot be done as things stand, as when a file has a mistake.
pub fn refused(why: impl Display) -> Error {
    Error::new(ErrorCode::Conflict, why)
}

pub fn not_found(text: impl Display) -> Error {
    Error::new(ErrorCode::NotFound, text)
}

pub fn unreadable_audit(error: std::io::Error) -> Error {
    Error::new(ErrorCode::StorageFailed, format_args!("cannot read the audit log: {error}"))
}
