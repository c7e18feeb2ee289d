//! Files and folders for this user alone.

use std::{
    fs::DirBuilder,
    io::{self, Write},
    os::unix::fs::DirBuilderExt,
    path::Path,
};

/// Creates the folder, and any that are missing above it, with mode 0700.
pub fn create_private_dir(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)
}

/// Replaces the file atomically, with mode 0600. Its folder must exist.
pub fn write_private(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = std::path::absolute(path)?;
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(&path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file.persist(&path).map(drop)?)
}

/// The context for an error in writing this file.
pub fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}
