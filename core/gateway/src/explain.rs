//! `sb explain`: what the pipeline would do with a call, and the rule that says so.

use std::sync::Arc;

use switchboard_model::{
    call::Call,
    policy::{Decision, PolicyError},
    time::iso_time,
};
use switchboard_proto::v1::{
    Explanation,
    explanation::{
        self,
        Decision::{Allow, Ask, Deny},
    },
};

use crate::{Gateway, pipeline};

/// Runs nothing, and counts against no rate.
pub fn explain(gateway: &Gateway, call: Call) -> Explanation {
    let call = Arc::new(call);
    let (caller, agent) = (&call.caller, &call.caller.agent);
    let server = gateway.services.connectors.get(&call.connector).ok();
    let (policy, settings) = (gateway.policy(), &agent.settings);
    let (connector, tool) = (call.connector.clone(), call.tool.clone().unwrap_or_default());

    let explanation = |decision: explanation::Decision, rule: String, why: String| Explanation {
        decision: decision.into(),
        rule,
        why,
    };
    let waived_until = gateway.approvals.waived_until(&call, pipeline::folder_of(gateway, &call));
    let granted = match (
        settings.grants.matching(&connector, &tool),
        policy.lenders(agent, &connector, &tool).next(),
    ) {
        (None, Some(lender)) => format!("borrowed from {}", lender.name),
        (pattern, _) => format!("grants: {}", pattern.unwrap_or_default()),
    };
    let withheld = server.and_then(|server| server.withheld_from(caller));
    if let Some(why) = withheld.filter(|_| policy.may_use(agent, &connector, &tool)) {
        return explanation(Deny, "projects".into(), format!("connector {connector} {why}"));
    }
    match policy.authorize(&call) {
        Ok(_) if pipeline::check_tool_is_accepted(gateway, &call).is_err() => {
            let why = "the tool is new or changed, or not offered. See `sb changes`.";
            explanation(Deny, "on_change: hold".into(), why.into())
        }
        Ok(Decision::Allow(_)) => {
            let rules: Vec<_> =
                settings.require.covering(&connector, &tool).map(ToString::to_string).collect();
            let met =
                if rules.is_empty() { String::new() } else { format!(", and meets {}", rules.join(" and ")) };
            explanation(Allow, granted, format!("it is granted{met}"))
        }
        Ok(Decision::Ask(held)) => match waived_until {
            Some(until) => {
                explanation(Allow, granted, format!("the operator has approved it until {}", iso_time(until)))
            }
            None => explanation(
                Ask,
                format!("ask: {}", held.pattern),
                "it is granted, and held for the operator".into(),
            ),
        },
        Err(PolicyError::Unmet { rule, detail, .. }) => explanation(Deny, format!("require: {rule}"), detail),
        Err(denial @ PolicyError::OutOfScope { .. }) => explanation(Deny, granted, denial.to_string()),
        Err(_) => match settings.deny.matching(&connector, &tool) {
            Some(pattern) => explanation(Deny, format!("deny: {pattern}"), "a deny beats every grant".into()),
            None => explanation(Deny, "grants".into(), "it is not granted: no pattern covers it".into()),
        },
    }
}
