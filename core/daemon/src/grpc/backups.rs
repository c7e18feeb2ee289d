//! The `Backups` service.

use std::{
    io::{self, BufWriter, Write},
    sync::Arc,
};

use bytes::Bytes;
use futures::StreamExt;
use switchboard_proto::v1::{
    BackupFile, Empty, FilePart,
    backups_server::{Backups, BackupsServer},
};
use switchboard_store::{backup, rusqlite::Connection};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status, service::Routes};

use super::Streamed;
use crate::{core::Core, reload::blocking};

const PART_BYTES: usize = 256 << 10;

pub(super) fn for_operator(core: &Arc<Core>, routes: Routes) -> Routes {
    routes.add_service(BackupsServer::new(Service(core.clone())))
}

struct Service(Arc<Core>);

fn failed(error: anyhow::Error) -> Status {
    Status::failed_precondition(format!("{error:#}"))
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
    /// `write` reads from a snapshot, so a slow reader holds nothing of the live database.
    fn send(
        &self,
        write: fn(&std::path::Path, &mut BufWriter<Parts>) -> anyhow::Result<()>,
    ) -> Response<Streamed<FilePart>> {
        let (layout, (sender, parts)) = (self.0.layout.clone(), mpsc::channel(4));
        tokio::task::spawn_blocking(move || {
            let mut out = BufWriter::with_capacity(PART_BYTES, Parts(sender.clone()));
            let snapshot = backup::snapshot(&layout.database(), &layout.backups());
            let written = snapshot.map_err(Into::into).and_then(|snapshot| write(snapshot.path(), &mut out));
            if let Err(error) = written.and_then(|()| Ok(out.flush()?)) {
                let _ = sender.blocking_send(Err(failed(error)));
            }
        });
        Response::new(ReceiverStream::new(parts).boxed())
    }
}

#[tonic::async_trait]
impl Backups for Service {
    async fn backup(&self, _: Request<Empty>) -> Result<Response<BackupFile>, Status> {
        let layout = self.0.layout.clone();
        let path = blocking(move || layout.back_up()).await.map_err(failed)?;
        Ok(Response::new(BackupFile { bytes: path.metadata()?.len(), path: path.display().to_string() }))
    }

    type DownloadStream = Streamed<FilePart>;

    async fn download(&self, _: Request<Empty>) -> Result<Response<Self::DownloadStream>, Status> {
        Ok(self.send(|snapshot, out| Ok(io::copy(&mut std::fs::File::open(snapshot)?, out).map(drop)?)))
    }

    type ExportStream = Streamed<FilePart>;

    async fn export(&self, _: Request<Empty>) -> Result<Response<Self::ExportStream>, Status> {
        Ok(self.send(|snapshot, out| {
            switchboard_team::export::write(&Connection::open(snapshot)?, out)
                .map_err(anyhow::Error::from_boxed)
        }))
    }
}
