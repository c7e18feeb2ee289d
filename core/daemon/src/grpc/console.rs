//! The `Console` service.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::Value;
use switchboard_audit::{Cursor, Filter, read_audit, usage::timeline::Timeline};
use switchboard_model::Error;
use switchboard_proto::v1::{
    console_server::{Console, ConsoleServer},
    *,
};
use tonic::{Request, Response, Status, service::Routes};

use super::{Reply, reply};
use crate::{core::Core, reload::blocking};

const KEPT_TIMELINES: usize = 8;
/// After this long, a timeline is reported as far as it has been read.
const READING_TIME: Duration = Duration::from_secs(1);

pub(super) fn for_operator(core: &Arc<Core>, routes: Routes) -> Routes {
    routes.add_service(ConsoleServer::new(Service { core: core.clone(), timelines: Arc::default() }))
}

/// Each with its place in the audit log, the last one used first.
type Timelines = VecDeque<(TimelineRequest, Timeline, Cursor)>;

struct Service {
    core: Arc<Core>,
    timelines: Arc<Mutex<Timelines>>,
}

fn task_report(outcome: Result<Value, Error>) -> Reply<TaskReport> {
    reply(outcome.map(|report| TaskReport { json: report.to_string() }))
}

/// Blocks.
fn catch_up(core: &Core, kept: &mut Timelines, request: TimelineRequest) -> std::io::Result<CallTimeline> {
    let known = kept.iter().position(|(known, ..)| *known == request).and_then(|index| kept.remove(index));
    let (request, mut timeline, mut cursor) =
        known.unwrap_or_else(|| (request.clone(), Timeline::new(request.span_seconds), Cursor::default()));
    let given = |name: &str| (!name.is_empty()).then(|| name.to_owned());
    let filter = Filter {
        since: timeline.start(Timestamp::now()),
        agent: given(&request.agent),
        connector: given(&request.connector),
        ..Filter::default()
    };
    let (began, mut partial) = (Instant::now(), true);
    while partial && began.elapsed() < READING_TIME {
        let lines = read_audit(core.gateway.audit.dir(), &filter, &mut cursor)?;
        partial = !lines.is_empty();
        timeline.add(lines);
    }
    let report = CallTimeline { partial, ..timeline.report(Timestamp::now()) };
    kept.truncate(KEPT_TIMELINES - 1);
    kept.push_front((request, timeline, cursor));
    Ok(report)
}

#[tonic::async_trait]
impl Console for Service {
    async fn read_access(&self, _: Request<Empty>) -> Reply<AccessGrid> {
        let core = self.core.clone();
        Ok(Response::new(blocking(move || core.access_grid()).await))
    }

    async fn set_access(&self, request: Request<SetAccessRequest>) -> Reply<Empty> {
        let core = self.core.clone();
        // A saved file is applied even if the client hangs up.
        let change = tokio::spawn(async move { core.set_access(request.into_inner()).await });
        change.await.map_err(|error| Status::internal(error.to_string()))??;
        Ok(Response::new(Empty {}))
    }

    async fn read_timeline(&self, request: Request<TimelineRequest>) -> Reply<CallTimeline> {
        let (core, kept, request) = (self.core.clone(), self.timelines.clone(), request.into_inner());
        if !(60..=86_400).contains(&request.span_seconds) {
            return Err(Status::invalid_argument("span_seconds must be from 60 to 86,400"));
        }
        let report = blocking(move || catch_up(&core, &mut kept.lock(), request)).await;
        report
            .map(Response::new)
            .map_err(|error| Status::internal(format!("cannot read the audit log: {error}")))
    }

    async fn read_board(&self, request: Request<BoardRequest>) -> Reply<TaskReport> {
        task_report(self.core.team.tasks.board(&self.core.operator(), request.into_inner().board).await)
    }

    async fn read_task(&self, request: Request<TaskRequest>) -> Reply<TaskReport> {
        task_report(self.core.team.tasks.task(&self.core.operator(), request.into_inner().id).await)
    }

    async fn search_memory(&self, request: Request<MemorySearch>) -> Reply<MemoryMatches> {
        reply(self.core.team.memory.operator().search_covered(request.into_inner()).await)
    }

    async fn read_entry(&self, request: Request<MemoryRef>) -> Reply<EntryReport> {
        reply(self.core.team.memory.operator().covered_entry(request.into_inner()).await)
    }

    async fn read_names(&self, _: Request<Empty>) -> Reply<Names> {
        let registry = self.core.gateway.policy().registry.clone();
        let mut agents: Vec<_> =
            registry.agents().filter(|agent| !agent.is_operator).map(|agent| agent.name.clone()).collect();
        agents.sort();
        let connectors = self.core.services().connectors.all().keys().cloned().collect();
        Ok(Response::new(Names { operator: registry.operator().name.clone(), agents, connectors }))
    }
}
