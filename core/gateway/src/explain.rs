//! `sb explain`: what the pipeline would do with a call, and the rule that says so.

use std::sync::Arc;

use switchboard_model::{
    call::Call,
    policy::{Decision, PolicyError},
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
    let folder = pipeline::folder_of(gateway, &call);
    let granted = match (
        policy.matching(&settings.grants, &connector, &tool),
        policy.lenders(agent, &connector, &tool).next(),
    ) {
        (None, Some(lender)) => format!("borrowed from {}", lender.name),
        (pattern, _) => format!("grants: {}", pattern.unwrap_or_default()),
    };
    let withheld = server.and_then(|server| server.withheld_from(caller));
    if let Some(why) = withheld.filter(|_| policy.may_use(agent, &connector, &tool)) {
        return explanation(Deny, "projects".into(), format!("connector {connector} {why}"));
    }
    // The operator's stand-in has no session, so this is what any of the agent's open ones has read.
    match policy.authorize(&call, gateway.services.marks.of(caller)) {
        Ok(_) if pipeline::check_tool_is_accepted(gateway, &call).is_err() => {
            let why = "the tool is new or changed, or not offered. See `sb changes`.";
            explanation(Deny, "on_change: hold".into(), why.into())
        }
        Ok(Decision::Allow(_)) => {
            let rules: Vec<_> =
                policy.rules_for(agent, &connector, &tool).iter().map(ToString::to_string).collect();
            let met =
                if rules.is_empty() { String::new() } else { format!(", and meets {}", rules.join(" and ")) };
            let guarded = if settings.guard && policy.is_action(&call) {
                ". The guard will hold it once the session has read untrusted content"
            } else {
                ""
            };
            explanation(Allow, granted, format!("it is granted{met}{guarded}"))
        }
        Ok(Decision::Ask(held)) => {
            let standing =
                gateway.approvals.standing.covering(&policy, &call, folder.as_deref(), held.mark.is_some());
            match (standing, held.mark.and_then(|mut mark| mark.reads.pop())) {
                (Some(standing), _) => explanation(
                    Allow,
                    granted,
                    format!("the operator has approved it ({}): {standing}", standing.id),
                ),
                (None, Some(read)) => explanation(
                    Ask,
                    "guard: true".into(),
                    format!("it is granted, and held for the operator after {read}"),
                ),
                (None, None) => explanation(
                    Ask,
                    format!("ask: {}", held.pattern.unwrap_or_default()),
                    "it is granted, and held for the operator".into(),
                ),
            }
        }
        Err(PolicyError::Unmet { rule, detail, .. }) => explanation(Deny, format!("require: {rule}"), detail),
        Err(denial @ PolicyError::OutOfScope { .. }) => explanation(Deny, granted, denial.to_string()),
        Err(_) => match policy.matching(&settings.deny, &connector, &tool) {
            Some(pattern) => explanation(Deny, format!("deny: {pattern}"), "a deny beats every grant".into()),
            None => explanation(Deny, "grants".into(), "it is not granted: no pattern covers it".into()),
        },
    }
}
