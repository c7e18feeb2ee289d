//! The `Console` service.

use switchboard_proto::{
    ErrorCode,
    v1::{console_server::Console, *},
};

use super::detached;
use crate::{blocking, error::unreadable_audit};

service!(Console(core) {
    fn read_access(_: Empty) -> AccessGrid {
        let core = core.clone();
        blocking(move || core.access_grid()).await
    }
    fn set_access(request: SetAccessRequest) -> Empty {
        let core = core.clone();
        detached(async move { core.set_access(request).await.map(|()| Empty {}) }).await?
    }
    fn read_timeline(request: TimelineRequest) -> CallTimeline {
        if !(60..=86_400).contains(&request.span_seconds) {
            return Err(ErrorCode::InvalidArguments.status("span_seconds must be from 60 to 86,400"));
        }
        let core = core.clone();
        let report = blocking(move || core.timelines.lock().report(core.gateway.audit.dir(), request));
        report.await.map_err(unreadable_audit)?
    }
    fn read_board(request: BoardRequest) -> TaskBoard {
        core.team.tasks.board(&core.operator(), request.board).await?
    }
    fn read_task(request: TaskRequest) -> TaskReport {
        core.team.tasks.task(&core.operator(), request.id).await?
    }
    fn search_memory(request: MemorySearch) -> MemoryMatches {
        core.team.memory.operator().search_covered(request).await?
    }
    fn read_entry(entry: MemoryRef) -> EntryReport { core.team.memory.operator().covered_entry(entry).await? }
    fn read_names(_: Empty) -> Names {
        let registry = core.gateway.policy().registry.clone();
        let mut agents: Vec<_> =
            registry.agents().filter(|agent| !agent.is_operator).map(|agent| agent.name.clone()).collect();
        agents.sort();
        let connectors = core.services().connectors.all().keys().cloned().collect();
        Names { operator: registry.operator().name.clone(), agents, connectors }
    }
});
