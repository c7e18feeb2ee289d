//! The stage that applies deny lists, grants, rules and the guard. Only it gets a permit from the policy.

use std::sync::Arc;

use switchboard_model::{Error, call::Call, policy::Decision};
use switchboard_proto::json;

use crate::{Gateway, catalog::check_offered};

/// A connector that has never run has not said which of its tools are read-only.
async fn learn_declarations(gateway: &Gateway, Call { caller, connector: name, .. }: &Call) {
    if let Ok(connector) = gateway.services.connectors.get(name)
        && connector.last_catalog(caller).is_none()
        && gateway.policy().reaches(&caller.agent, name)
        && check_offered(caller, name, &*connector).is_ok()
    {
        let _ = connector.require_catalog(caller).await;
    }
}

/// The decision of the policy that is in force on return. Its call has the agent's present settings.
pub(super) async fn decide(gateway: &Gateway, call: &Arc<Call>) -> Result<Decision, Error> {
    if call.caller.agent.settings.goes_by_declarations(&call.connector) {
        Box::pin(learn_declarations(gateway, call)).await;
    }
    loop {
        let (policy, mut call) = (gateway.policy(), call.clone());
        let agent = call.caller.renewed(&policy.registry).ok_or_else(Error::unauthenticated)?;
        if !Arc::ptr_eq(agent, &call.caller.agent) {
            Arc::make_mut(&mut call).caller = Arc::new(call.caller.with_agent(agent.clone()));
        }
        let connector = gateway.services.connectors.get(&call.connector)?;
        // A caller without the grant learns only that.
        if policy.reaches(agent, &call.connector) {
            check_offered(&call.caller, &call.connector, &*connector)?;
        }
        if !policy.reads_arguments(agent) {
            return Ok(policy.authorize(&call, None)?);
        }
        // Arguments are parsed whole, which costs about ten times a scan.
        let (cost, copy) =
            (10 * call.size(), (policy.clone(), call.clone(), gateway.services.marks.of(&call.caller)));
        let decision = json::off_thread_if_heavy(cost, move || copy.0.authorize(&copy.1, copy.2)).await;
        if Arc::ptr_eq(&policy, &gateway.policy()) && call.caller.renewed(&policy.registry).is_some() {
            return Ok(decision?);
        }
    }
}
