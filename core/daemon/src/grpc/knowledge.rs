//! The `Knowledge` service.

use std::sync::Arc;

use switchboard_model::{Error, ErrorCode};
use switchboard_proto::v1::{
    knowledge_server::{Knowledge, KnowledgeServer},
    *,
};
use switchboard_team::{
    lookup::Lookup,
    memory::Operator,
    notes::Notes,
    refresh::{Refreshed, last_report, refresh},
};
use tonic::{Request, service::Routes};

use super::{Reply, detached, reply, tools};
use crate::core::Core;

/// The largest file that `sb memory import` takes, and room for the message around it.
const MAX_IMPORT_BYTES: usize = (128 << 20) + 1024;

pub(super) fn for_operator(core: &Arc<Core>, routes: Routes) -> Routes {
    routes
        .add_service(KnowledgeServer::new(Service(core.clone())).max_decoding_message_size(MAX_IMPORT_BYTES))
}

struct Service(Arc<Core>);

async fn refresh_now(index: Arc<impl Refreshed>) -> Reply<RefreshReport> {
    detached(async move { Ok::<_, Error>(RefreshReport { json: refresh(&*index).await?.to_string() }) }).await
}

impl Service {
    fn memory(&self) -> Operator {
        self.0.team.memory.operator()
    }

    async fn last_refresh<R: Refreshed>(&self) -> Reply<RefreshReport> {
        let report = self.0.services().store.read(|db| {
            let never = || {
                Error::new(
                    ErrorCode::NotFound,
                    format_args!("there has been no refresh yet. Run `sb {} refresh`.", R::COMMAND),
                )
            };
            Ok::<_, Error>(RefreshReport {
                json: last_report(db, R::COMMAND)?.ok_or_else(never)?.to_string(),
            })
        });
        reply(report.await)
    }
}

#[tonic::async_trait]
impl Knowledge for Service {
    async fn list_memory(&self, request: Request<ListMemoryRequest>) -> Reply<MemoryEntries> {
        reply(self.memory().list(request.into_inner()).await)
    }

    async fn get_memory(&self, request: Request<MemoryRef>) -> Reply<MemoryEntry> {
        reply(self.memory().get(request.into_inner()).await)
    }

    async fn set_fact(&self, request: Request<SetFactRequest>) -> Reply<MemoryEntry> {
        reply(self.memory().set_fact(request.into_inner()).await)
    }

    async fn add_note(&self, request: Request<AddNoteRequest>) -> Reply<MemoryEntry> {
        let mut note = request.into_inner();
        let operator =
            tools::locate_operator(&self.0, note.project().to_owned(), note.folder.clone()).await?;
        note.project = operator.project().map(str::to_owned);
        reply(self.memory().add_note(note).await)
    }

    async fn edit_note(&self, request: Request<EditNoteRequest>) -> Reply<MemoryEntry> {
        tools::locate_operator(&self.0, request.get_ref().project().to_owned(), String::new()).await?;
        reply(self.memory().edit_note(request.into_inner()).await)
    }

    async fn verify_memory(&self, request: Request<MemoryRef>) -> Reply<MemoryEntry> {
        reply(self.memory().verify(request.into_inner()).await)
    }

    async fn unflag_memory(&self, request: Request<MemoryRef>) -> Reply<MemoryEntry> {
        reply(self.memory().unflag(request.into_inner()).await)
    }

    async fn retire_note(&self, request: Request<MemoryRef>) -> Reply<MemoryEntry> {
        reply(self.memory().retire(request.into_inner()).await)
    }

    async fn purge_memory(&self, request: Request<PurgeMemoryRequest>) -> Reply<Empty> {
        reply(self.memory().purge(request.into_inner()).await)
    }

    async fn read_memory_history(&self, request: Request<MemoryRef>) -> Reply<MemoryHistory> {
        reply(self.memory().history(request.into_inner()).await)
    }

    async fn read_memory_access(&self, request: Request<MemoryAccessRequest>) -> Reply<MemoryReads> {
        reply(self.memory().access(request.into_inner()).await)
    }

    async fn import_memory(&self, request: Request<ImportMemoryRequest>) -> Reply<ImportMemoryResponse> {
        detached(self.memory().import(request.into_inner())).await
    }

    async fn refresh_directory(&self, _: Request<Empty>) -> Reply<RefreshReport> {
        refresh_now(self.0.team.lookup.clone()).await
    }

    async fn last_directory_refresh(&self, _: Request<Empty>) -> Reply<RefreshReport> {
        self.last_refresh::<Lookup>().await
    }

    async fn refresh_notes(&self, _: Request<Empty>) -> Reply<RefreshReport> {
        refresh_now(self.0.team.notes.clone()).await
    }

    async fn last_notes_refresh(&self, _: Request<Empty>) -> Reply<RefreshReport> {
        self.last_refresh::<Notes>().await
    }
}
