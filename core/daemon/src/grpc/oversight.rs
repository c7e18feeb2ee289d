//! The `Inbox`, `Oversight` and `ApprovalLinks` services.

use std::sync::Arc;

use switchboard_gateway::{
    approvals::{self, Reference, Verdict},
    explain::explain,
};
use switchboard_model::{call::Call, time::iso_time};
use switchboard_proto::v1::{
    approval_links_server::ApprovalLinks, inbox_server::Inbox, oversight_server::Oversight, *,
};
use tonic::{Request, Response};

use super::{Reply, Service, detached, tools};
use crate::error::not_found;

service!(Inbox(core) {
    fn list(filter: InboxFilter) -> InboxItems { core.inbox().list(&filter).await? }
    fn decide(decision: InboxDecision) -> InboxItems {
        let inbox = core.inbox();
        detached(async move { inbox.decide(&decision).await }).await?
    }
});

fn refused(rule: &str, why: impl Into<String>) -> Reply<Explanation> {
    Ok(Response::new(Explanation {
        decision: explanation::Decision::Deny.into(),
        rule: rule.into(),
        why: why.into(),
    }))
}

#[tonic::async_trait]
impl Oversight for Service {
    async fn explain(&self, request: Request<ExplainRequest>) -> Reply<Explanation> {
        let ExplainRequest { agent: name, call } = request.into_inner();
        let CallToolRequest { connector, tool, arguments_json, local, project } = call.unwrap_or_default();
        let operator = tools::locate_operator(&self.0, project, local.unwrap_or_default().folder).await?;
        let (gateway, arguments) = (&self.0.gateway, tools::arguments(arguments_json).await?);
        gateway.services.connectors.get(&connector)?;
        let entry = self.0.loaded.lock().agents.entries.get(&name).cloned();
        let agent = match (entry, gateway.policy().registry.get(&name)) {
            (Some(Err(problem)), _) => return refused("agents.yaml", problem.to_string()),
            (Some(Ok(settings)), _) if settings.has_expired() => {
                return refused(
                    &format!("expires: {}", iso_time(settings.expires.unwrap_or_default())),
                    "the agent has expired",
                );
            }
            (Some(_), None) => return refused("enabled: false", "the agent is revoked"),
            (None, None) => {
                return Err(not_found(format!("unknown agent {name}. See `sb agent list`.")).into());
            }
            (_, Some(agent)) => agent.clone(),
        };
        let caller = Arc::new(tools::stand_in(operator, &agent));
        Ok(Response::new(explain(gateway, Call::of_tool(&caller, &connector, &tool, arguments))))
    }
}

#[tonic::async_trait]
impl ApprovalLinks for Service {
    async fn follow(&self, request: Request<ApprovalLink>) -> Reply<HeldCall> {
        let ApprovalLink { secret, approve, address } = request.into_inner();
        let (gateway, link) = (&self.0.gateway, Reference::Link(&secret));
        let decision = |approve| if approve { Verdict::Approve } else { Verdict::Deny(String::new()) };
        let is_first =
            approve.is_some_and(|approve| gateway.approvals.settle(link, decision(approve)).is_some());
        let mut call = gateway.approvals.review(link).ok_or_else(|| not_found("no call has this link"))?;
        if let Some(approve) = approve {
            let (address, state) = ((!address.is_empty()).then_some(address), call.state());
            let already = (!is_first).then(|| approvals::word_for(state));
            gateway
                .audit
                .decided_by_link(&gateway.policy(), "ApprovalLinks.Follow", &call.id, approve, address)
                .decided(already);
            call.is_late = !is_first
                && !matches!(
                    (approve, state),
                    (true, held_call::State::Approved | held_call::State::Released)
                        | (false, held_call::State::Denied)
                );
        }
        Ok(Response::new(call))
    }
}
