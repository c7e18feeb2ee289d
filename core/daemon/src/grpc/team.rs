//! The operator's side of the built-ins: the `Knowledge`, `Arp` and `Mail` services.

use std::sync::Arc;

use switchboard_model::Error;
use switchboard_proto::v1::{arp_server::Arp, knowledge_server::Knowledge, mail_server::Mail, *};
use switchboard_team::{
    lookup::Lookup,
    memory::Operator,
    notes::Notes,
    refresh::{Refreshed, last_report, refresh},
};
use tonic::Status;

use super::{detached, tools};
use crate::{core::Core, error::not_found};

fn memory(core: &Core) -> Operator {
    core.team.memory.operator()
}

async fn refresh_now(index: Arc<impl Refreshed>) -> Result<RefreshReport, Status> {
    detached(async move { Ok::<_, Error>(RefreshReport { json: refresh(&*index).await?.to_string() }) }).await
}

async fn last_refresh<R: Refreshed>(core: &Core) -> Result<RefreshReport, Error> {
    let report = core.services().store.read(|db| Ok::<_, Error>(last_report(db, R::COMMAND)?)).await?;
    let never = || not_found(format!("there has been no refresh yet. Run `sb {} refresh`.", R::COMMAND));
    Ok(RefreshReport { json: report.ok_or_else(never)?.to_string() })
}

service!(Knowledge(core) {
    fn list_memory(request: ListMemoryRequest) -> MemoryEntries { memory(core).list(request).await? }
    fn get_memory(request: MemoryRef) -> MemoryEntry { memory(core).get(request).await? }
    fn set_fact(request: SetFactRequest) -> MemoryEntry { memory(core).set_fact(request).await? }
    fn add_note(note: AddNoteRequest) -> MemoryEntry {
        let operator = tools::locate_operator(core, note.project().to_owned(), note.folder.clone()).await?;
        memory(core).add_note(AddNoteRequest { project: operator.project().map(Into::into), ..note }).await?
    }
    fn edit_note(request: EditNoteRequest) -> MemoryEntry {
        tools::locate_operator(core, request.project().to_owned(), String::new()).await?;
        memory(core).edit_note(request).await?
    }
    fn verify_memory(request: MemoryRef) -> MemoryEntry { memory(core).verify(request).await? }
    fn unflag_memory(request: MemoryRef) -> MemoryEntry { memory(core).unflag(request).await? }
    fn retire_note(request: MemoryRef) -> MemoryEntry { memory(core).retire(request).await? }
    fn restore_note(request: MemoryRef) -> MemoryEntry { memory(core).restore(request).await? }
    fn purge_memory(request: PurgeMemoryRequest) -> Empty {
        let purged = memory(core).purge(request).await;
        core.services().meaning.forget();
        core.gateway.captures.erase(Some("memory"));
        purged?
    }
    fn read_memory_history(request: MemoryRef) -> MemoryHistory { memory(core).history(request).await? }
    fn read_memory_access(request: MemoryAccessRequest) -> MemoryReads { memory(core).access(request).await? }
    fn import_memory(request: ImportMemoryRequest) -> ImportMemoryResponse {
        detached(memory(core).import(request)).await?
    }
    fn refresh_directory(_: Empty) -> RefreshReport { refresh_now(core.team.lookup.clone()).await? }
    fn last_directory_refresh(_: Empty) -> RefreshReport { last_refresh::<Lookup>(core).await? }
    fn refresh_notes(_: Empty) -> RefreshReport { refresh_now(core.team.notes.clone()).await? }
    fn last_notes_refresh(_: Empty) -> RefreshReport { last_refresh::<Notes>(core).await? }
});

service!(Arp(core) {
    fn list_requests(_: Empty) -> ArpRequests {
        ArpRequests { requests: core.team.agents.list_requests().await? }
    }
    fn list_grants(filter: ArpGrantFilter) -> ArpGrants {
        ArpGrants { grants: core.team.agents.list_grants(filter.agent).await? }
    }
    fn revoke_grant(id: ArpGrantId) -> Empty {
        core.team.agents.revoke_grant(id.grant_id).await.map(|()| Empty {})?
    }
    fn reset_pair(pair: ArpPair) -> Empty { core.team.agents.reset_pair(pair).await.map(|()| Empty {})? }
    fn list_audit(filter: ArpAuditFilter) -> ArpAudit {
        ArpAudit { entries: core.team.agents.list_audit(filter.limit).await? }
    }
    fn set_profile(change: ArpProfileChange) -> ArpProfile { core.team.agents.set_profile(change).await? }
});

service!(Mail(core) {
    fn send_mail(request: SendMailRequest) -> MailMessage { core.team.talk.send_as_operator(request).await? }
    fn list_mail(page: ListMailRequest) -> ListMailResponse { core.team.talk.list_for_operator(page).await? }
    fn ack_mail(request: AckMailRequest) -> AckMailResponse {
        AckMailResponse { acknowledged: core.team.talk.ack_as_operator(request.seqs).await? }
    }
    fn import_mail(batch: ImportMailRequest) -> ImportMailResponse {
        core.team.talk.import(batch.messages).await?
    }
});
