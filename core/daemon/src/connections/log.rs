//! Reading a connector's standard error back from its log, which is already redacted.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    os::unix::fs::MetadataExt,
    path::Path,
};

use switchboard_config::connections;
use switchboard_connectors::log_path;
use switchboard_model::Error;
use switchboard_proto::{
    paging::Words,
    v1::{LogRequest, LogText},
};

use crate::{blocking, core::Core, error::refused};

/// Of each file. A log is rotated at 5 MiB.
const MAX_BYTES: u64 = 8 << 20;

impl Core {
    pub async fn read_log(&self, request: LogRequest) -> Result<LogText, Error> {
        connections::check_name(&request.name).map_err(Error::invalid_arguments)?;
        let path = log_path(&self.layout.logs, &request.name);
        // The log of one that has been removed can still be read.
        if !path.exists() {
            self.written(&request.name).await?;
        }
        let shown = path.display().to_string();
        blocking(move || read(&path, &request))
            .await
            .map_err(|error| refused(format!("cannot read {shown}: {error}")))
    }
}

/// A cursor is a file's inode and an offset, so it is followed when the file is rotated.
fn read(path: &Path, request: &LogRequest) -> io::Result<LogText> {
    let mut files = Vec::new();
    for path in [path.with_added_extension("1"), path.to_owned()] {
        match File::open(path) {
            Ok(file) => files.push((file.metadata()?.ino(), file)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
    }
    let place = request
        .cursor
        .split_once('@')
        .and_then(|(inode, offset)| inode.parse::<u64>().ok().zip(offset.parse().ok()));
    let first =
        place.and_then(|(inode, offset)| Some((files.iter().position(|file| file.0 == inode)?, offset)));
    let ((first, mut offset), mut bytes, mut cursor) =
        (first.unwrap_or_default(), Vec::new(), "0@0".to_owned());
    for (inode, mut file) in files.into_iter().skip(first) {
        let start = file.seek(SeekFrom::Start(std::mem::take(&mut offset)))?;
        cursor = format!("{inode}@{}", start + file.take(MAX_BYTES).read_to_end(&mut bytes)? as u64);
    }
    let (text, words) = (String::from_utf8_lossy(&bytes), Words::of(&request.words));
    let lines: Vec<&str> = text.lines().filter(|line| words.are_in(&[line])).collect();
    let earlier =
        if request.cursor.is_empty() { lines.len().saturating_sub(request.lines as usize) } else { 0 };
    Ok(LogText {
        lines: lines[earlier..].iter().map(|line| line.to_string()).collect(),
        cursor,
        earlier: earlier as u32,
    })
}
