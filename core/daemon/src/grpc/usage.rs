//! The `Usage` service.

use jiff::Timestamp;
use switchboard_audit::{Cursor, Filter, read_audit, usage::Tally};
use switchboard_gateway::listing;
use switchboard_proto::v1::{UsageReport, UsageRequest, usage_server::Usage};
use tonic::{Request, Response};

use super::{Reply, Service};
use crate::{
    blocking,
    error::{not_found, unreadable_audit},
};

#[tonic::async_trait]
impl Usage for Service {
    async fn report_usage(&self, request: Request<UsageRequest>) -> Reply<UsageReport> {
        let UsageRequest { since_seconds, agent, project, session } = request.into_inner();
        let (gateway, now) = (self.0.gateway.clone(), Timestamp::now());
        let filter = Filter { agent: agent.clone(), project, session, ..Filter::recent(since_seconds) };
        let (mut tally, mut cursor, mut has_more) = (Tally::default(), Cursor::default(), true);
        // A batch at a time, so that memory stays flat and a client that hangs up ends the work.
        while has_more {
            let (dir, filter) = (gateway.audit.dir().to_owned(), filter.clone());
            let batch = blocking(move || {
                let lines = read_audit(&dir, &filter, &mut cursor)?;
                let has_more = !lines.is_empty() && tally.add(&lines, now);
                Ok::<_, std::io::Error>((tally, cursor, has_more))
            });
            (tally, cursor, has_more) = batch.await.map_err(unreadable_audit)?;
        }
        let only = (!agent.is_empty()).then_some(agent);
        let agents = blocking(move || listing::usage(&gateway.services, tally, only.as_deref())).await;
        if agents.is_empty() && !filter.agent.is_empty() {
            let text = "made no call in that time, and is not an enabled agent. See `sb agent list`.";
            return Err(not_found(format!("{} {text}", filter.agent)).into());
        }
        Ok(Response::new(UsageReport { agents }))
    }
}
