//! The `Backups` service.

use std::{
    io::{self, BufWriter, Write},
    path::Path,
};

use bytes::Bytes;
use futures::StreamExt;
use switchboard_proto::{
    ErrorCode,
    v1::{BackupFile, Empty, FilePart, backups_server::Backups},
};
use switchboard_store::{FileError, backup};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use super::{Reply, Service, Streamed};
use crate::{blocking, layout::Layout};

const PART_BYTES: usize = 256 << 10;

fn failed(error: anyhow::Error) -> Status {
    match error.downcast_ref() {
        Some(backup::Error::NoRoom(_)) => Status::resource_exhausted(format!("{error:#}")),
        _ => ErrorCode::StorageFailed.status(&format!("{error:#}")),
    }
}

/// Turns what is written to it into a stream's parts.
struct Parts(mpsc::Sender<Result<FilePart, Status>>);

impl Write for Parts {
    fn write(&mut self, data: &[u8]) -> io::Result<usize> {
        let data = &data[..data.len().min(PART_BYTES)];
        self.0
            .blocking_send(Ok(FilePart { data: Bytes::copy_from_slice(data) }))
            .map_err(io::Error::other)?;
        Ok(data.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Service {
    /// A file that has taken the database's name must not pass for a copy of it.
    fn layout(&self) -> Result<Layout, Status> {
        match self.0.services().store.file_error() {
            Some(error @ FileError::Gone(_)) => {
                Err(ErrorCode::StorageFailed.status(&format!("{error}. See `sb doctor`.")))
            }
            _ => Ok(self.0.layout.clone()),
        }
    }

    fn send(
        &self,
        write: fn(&Layout, &mut BufWriter<Parts>) -> anyhow::Result<()>,
    ) -> Reply<Streamed<FilePart>> {
        let (layout, (sender, parts)) = (self.layout()?, mpsc::channel(4));
        tokio::task::spawn_blocking(move || {
            let mut out = BufWriter::with_capacity(PART_BYTES, Parts(sender.clone()));
            if let Err(error) = write(&layout, &mut out).and_then(|()| Ok(out.flush()?)) {
                let _ = sender.blocking_send(Err(failed(error)));
            }
        });
        Ok(Response::new(ReceiverStream::new(parts).boxed()))
    }
}

#[tonic::async_trait]
impl Backups for Service {
    async fn backup(&self, _: Request<Empty>) -> Reply<BackupFile> {
        let layout = self.layout()?;
        let path = blocking(move || layout.back_up()).await.map_err(failed)?;
        Ok(Response::new(BackupFile { bytes: path.metadata()?.len(), path: path.display().to_string() }))
    }

    async fn backup_into(&self, request: Request<BackupFile>) -> Reply<BackupFile> {
        let (layout, path) = (self.layout()?, request.into_inner().path);
        let copying = blocking(move || {
            backup::copy_into(&backup::read_only(&layout.database())?, Path::new(&path))?;
            Ok(BackupFile { bytes: Path::new(&path).metadata()?.len(), path })
        });
        copying.await.map(Response::new).map_err(failed)
    }

    type DownloadStream = Streamed<FilePart>;

    async fn download(&self, _: Request<Empty>) -> Reply<Self::DownloadStream> {
        self.send(|layout, out| {
            let snapshot = backup::snapshot(&layout.database(), &layout.data)?;
            Ok(io::copy(&mut snapshot.reopen()?, out).map(drop)?)
        })
    }

    type ExportStream = Streamed<FilePart>;

    async fn export(&self, _: Request<Empty>) -> Reply<Self::ExportStream> {
        self.send(|layout, out| {
            // From a snapshot if there is room, so that a slow reader holds nothing of the live database.
            let (database, snapshot) =
                (layout.database(), backup::snapshot(&layout.database(), &layout.data));
            let mut source =
                backup::read_only(snapshot.as_ref().map_or(&database, |snapshot| snapshot.path()))?;
            switchboard_team::export::write(&*source.transaction()?, out).map_err(anyhow::Error::from_boxed)
        })
    }
}
