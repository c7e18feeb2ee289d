//! The `Usage` service.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use switchboard_audit::{Cursor, Filter, read_audit, usage::Tally};
use switchboard_gateway::listing;
use switchboard_proto::v1::{
    UsageReport, UsageRequest,
    usage_server::{Usage, UsageServer},
};
use tonic::{Request, Response, Status, service::Routes};

use crate::{core::Core, reload::blocking};

pub(super) fn for_operator(core: &Arc<Core>, routes: Routes) -> Routes {
    routes.add_service(UsageServer::new(Service(core.clone())))
}

struct Service(Arc<Core>);

#[tonic::async_trait]
impl Usage for Service {
    async fn report_usage(&self, request: Request<UsageRequest>) -> Result<Response<UsageReport>, Status> {
        let UsageRequest { since_seconds, agent, project, session } = request.into_inner();
        let (gateway, now) = (self.0.gateway.clone(), Timestamp::now());
        let since = now.checked_sub(Duration::from_secs(since_seconds)).unwrap_or_default();
        let [only, project, session] =
            [agent, project, session].map(|name| (!name.is_empty()).then_some(name));
        let filter = Filter {
            since: since.max(Timestamp::UNIX_EPOCH),
            agent: only.clone(),
            connector: None,
            project,
            session,
        };
        let (mut tally, mut cursor, mut has_more) = (Tally::default(), Cursor::default(), true);
        // A batch at a time, so that memory stays flat and a client that hangs up ends the work.
        while has_more {
            let (dir, filter) = (gateway.audit.dir().to_owned(), filter.clone());
            let batch = blocking(move || {
                let lines = read_audit(&dir, &filter, &mut cursor)?;
                let has_more = !lines.is_empty() && tally.add(&lines, now);
                Ok::<_, std::io::Error>((tally, cursor, has_more))
            });
            (tally, cursor, has_more) = batch
                .await
                .map_err(|error| Status::internal(format!("cannot read the audit log: {error}")))?;
        }
        let agents = blocking(move || listing::usage(&gateway.services, tally, only.as_deref())).await;
        match filter.agent {
            Some(name) if agents.is_empty() => Err(Status::not_found(format!(
                "{name} made no call in that time, and is not an enabled agent. See `sb agent list`."
            ))),
            _ => Ok(Response::new(UsageReport { agents })),
        }
    }
}
