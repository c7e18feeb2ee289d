//! The `Console` service.

use jiff::Timestamp;
use switchboard_model::Error;
use switchboard_proto::{
    ErrorCode,
    v1::{console_server::Console, *},
};

use super::detached;
use crate::{blocking, error::unreadable_audit};

const WEEK_SECONDS: u32 = 7 * 86_400;

service!(Console(core) {
    fn read_access(request: AccessRequest) -> AccessGrid { core.clone().access_grid(request).await }
    fn set_access(request: SetAccessRequest) -> SetAccessResponse {
        let core = core.clone();
        detached(async move { core.set_access(request).await }).await?
    }
    fn read_timeline(request: TimelineRequest) -> CallTimeline {
        if !(60..=WEEK_SECONDS).contains(&request.span_seconds) {
            return Err(ErrorCode::InvalidArguments.status("the span must be from a minute to a week"));
        }
        let core = core.clone();
        let report = blocking(move || core.recent_calls.lock().report(core.gateway.audit.dir(), &request, Timestamp::now()));
        report.await.map_err(unreadable_audit)?
    }
    fn read_board(request: BoardRequest) -> TaskBoard { core.team.tasks.board(&core.operator(), request).await? }
    fn read_task(request: TaskRequest) -> TaskReport { core.team.tasks.task(&core.operator(), request).await? }
    fn search_memory(request: MemorySearch) -> MemoryMatches { core.team.memory.operator().search_covered(request).await? }
    fn read_entry(entry: MemoryRef) -> EntryReport { core.team.memory.operator().covered_entry(entry).await? }
    fn search_inbox(request: InboxSearch) -> InboxPage { core.search_inbox(request).await? }
    fn search_mail(request: MailSearch) -> MailPage { core.team.talk.search_for_operator(request).await? }
    fn search_runs(paging: Paging) -> RunPage { core.team.tasks.runs(paging).await? }
    fn search_standing(paging: Paging) -> StandingPage {
        let (all, words) = (core.gateway.approvals.standing.list(&core.gateway.policy()), paging.search());
        let (approvals, total) = paging.take(all.into_iter().rev().filter(|it| words.are_in(&[&it.id, &it.to_string()])));
        StandingPage { approvals, total }
    }
    fn search_marks(paging: Paging) -> MarkList {
        core.services().marks.list(&core.gateway.policy().registry, paging).await.map_err(Error::from)?
    }
    fn announce(_: Announcement) -> Empty {
        // The layer that audits it is all that it needs.
        let _ = core;
        Empty {}
    }
    fn read_names(_: Empty) -> Names {
        let registry = core.gateway.policy().registry.clone();
        let mut agents: Vec<_> = registry.agents().filter(|agent| !agent.is_operator).map(|agent| agent.name.clone()).collect();
        agents.sort();
        Names {
            operator: registry.operator().name.clone(),
            agents,
            // A lost database must not hide the held calls, which are in memory.
            unread_mail: core.team.talk.unread_by_operator().await.unwrap_or_default(),
            connectors: core.services().connectors.all().keys().cloned().collect(),
            projects: core.services().sessions.projects.all().iter().map(|project| project.name.clone()).collect(),
            mail_readers: core.team.talk.readers(),
            urls: core.edges.attached().into_iter().flat_map(|edge| edge.urls).collect(),
        }
    }
});
