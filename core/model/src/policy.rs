//! What an agent may do. Lists and calls ask the same functions.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use serde_json::{Map, Value};
use switchboard_config::{
    grants::{Patterns, ToolRef},
    rules::Rule,
};
use switchboard_proto::json::{self, Object};
use switchboard_proto::v1::Mark;

use crate::{
    Error, ErrorCode,
    call::{Call, parse_whole},
    catalog::{Hints, List},
    connectors::Connectors,
    destinations::Arguments,
    identity::{Agent, AgentRegistry},
};

/// The families of methods that cannot run a tool. Any other might, past the rules on tools.
const TOOLLESS: [&str; 4] = ["resources/", "prompts/", "completion/", "logging/"];

/// One tool lent by one agent to another, until a time.
#[derive(Clone, Debug)]
pub struct DelegatedGrant {
    pub borrower: String,
    pub lender: String,
    pub connector: String,
    pub tool: String,
    /// Arguments that must have exactly these values.
    pub scope: Map<String, Value>,
    pub expires: Timestamp,
}

impl DelegatedGrant {
    fn admits(&self, call: &Call) -> bool {
        let names: Vec<&str> = self.scope.keys().map(String::as_str).collect();
        names.is_empty()
            || call.argument_members().is_some_and(|arguments| {
                arguments.ambiguous_key(&names).is_none()
                    && self.scope.iter().all(|(name, value)| {
                        arguments.get(name).and_then(|json| parse_whole(json)).as_ref() == Some(value)
                    })
            })
    }
}

/// Proof that a call was authorized. Only [`Policy::authorize`] makes one, it cannot be cloned,
/// and a connector takes nothing else: one check buys one call, with what was checked.
#[derive(Debug)]
pub struct Permit(Arc<Call>);

impl Permit {
    pub fn call(&self) -> &Arc<Call> {
        &self.0
    }

    /// The `params` to send: the tool's name in them is the one that was checked.
    pub fn params(&self) -> Object {
        self.0.tool.iter().fold(self.0.params.clone(), |params, tool| params.with("name", tool))
    }
}

#[derive(Debug)]
pub enum Decision {
    Allow(Permit),
    Ask(PendingPermit),
}

impl Decision {
    pub fn call(&self) -> &Arc<Call> {
        let (Self::Allow(permit) | Self::Ask(PendingPermit { permit, .. })) = self;
        permit.call()
    }
}

/// A call that is granted, and becomes a permit only with the operator's approval.
#[derive(Debug)]
pub struct PendingPermit {
    permit: Permit,
    /// The entry of `ask:` that covers it, if one does.
    pub pattern: Option<String>,
    /// What its caller has read, if the guard holds it.
    pub mark: Option<Mark>,
}

impl PendingPermit {
    /// For the pipeline's `ask` stage alone, once the operator has approved.
    pub fn approved(self) -> Permit {
        self.permit
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum PolicyError {
    #[error("{agent} is not granted {connector}/{tool}")]
    NotGranted { agent: String, connector: String, tool: String },
    #[error(
        "{agent} is not granted {connector}/{tool} with these arguments: they are outside its borrowed scope"
    )]
    OutOfScope { agent: String, connector: String, tool: String },
    /// `detail` may quote the arguments, so only `sb explain` shows it.
    #[error("these arguments do not meet the operator's rule {rule}")]
    Unmet { rule: String, detail: String },
    #[error("{method} needs an unrestricted grant on {connector}")]
    Restricted { connector: String, method: String },
    #[error(
        "this session has read untrusted content, so the guard refuses a {method} that could carry data out. Use a tool, which the operator can approve"
    )]
    Guarded { method: String },
}

impl From<PolicyError> for Error {
    fn from(error: PolicyError) -> Self {
        let code = match error {
            PolicyError::NotGranted { .. } | PolicyError::Restricted { .. } => ErrorCode::NotGranted,
            PolicyError::OutOfScope { .. } => ErrorCode::OutOfScope,
            PolicyError::Guarded { .. } => ErrorCode::Guarded,
            PolicyError::Unmet { .. } => ErrorCode::RuleNotMet,
        };
        Self::new(code, error)
    }
}

/// How an agent stands towards one tool, whatever the arguments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ToolAccess {
    NotGranted,
    Denied,
    Delegated,
    Ask,
    /// Granted, if the arguments meet a rule.
    Rule,
    Allow,
}

#[derive(Clone, Default)]
pub struct Policy {
    pub registry: Arc<AgentRegistry>,
    delegated_by_borrower: HashMap<String, Vec<DelegatedGrant>>,
    /// For what their tools declare at the moment of each check.
    connectors: Arc<Connectors>,
}

impl Policy {
    pub(crate) fn new(connectors: Arc<Connectors>) -> Self {
        Self { connectors, ..Self::default() }
    }

    /// Lets `check` compare patterns with the tool.
    pub fn with_tool<T>(&self, connector: &str, name: &str, check: impl FnOnce(ToolRef) -> T) -> T {
        check(ToolRef { name, is_read_only: &|| self.connectors.hints(connector, name).is_read_only })
    }

    pub fn covers(&self, patterns: &Patterns, connector: &str, tool: &str) -> bool {
        self.with_tool(connector, tool, |tool| patterns.covers(connector, tool))
    }

    /// The first of the patterns that covers the tool.
    pub fn matching(&self, patterns: &Patterns, connector: &str, tool: &str) -> Option<String> {
        self.with_tool(connector, tool, |tool| patterns.matching(connector, tool))
    }

    /// The agent's entries of `require:` for the tool.
    pub fn rules_for<'a>(&self, agent: &'a Agent, connector: &str, tool: &str) -> Vec<&'a Rule> {
        agent.settings.require.iter().filter(|rule| self.covers(&rule.covered, connector, tool)).collect()
    }

    pub(crate) fn set_delegated_grants(&mut self, delegated: Vec<DelegatedGrant>) {
        self.delegated_by_borrower.clear();
        for grant in delegated {
            self.delegated_by_borrower.entry(grant.borrower.clone()).or_default().push(grant);
        }
    }

    /// Whether `agents.yaml` itself gives the agent this tool.
    pub fn holds(&self, agent: &Agent, connector: &str, tool: &str) -> bool {
        self.covers(&agent.settings.grants, connector, tool)
            && !self.covers(&agent.settings.deny, connector, tool)
    }

    /// Whether it may use everything that the connector has, resources and prompts included.
    pub fn is_unrestricted(agent: &Agent, connector: &str) -> bool {
        agent.settings.grants.covers_all_of(connector) && !agent.settings.deny.mentions(connector)
    }

    /// Whether the agent has any grant on the connector.
    pub fn reaches(&self, agent: &Agent, connector: &str) -> bool {
        agent.settings.grants.covers_some_of(connector) || self.delegated(agent, connector).next().is_some()
    }

    /// Whether some call of this tool would be allowed.
    pub fn may_use(&self, agent: &Agent, connector: &str, tool: &str) -> bool {
        self.holds(agent, connector, tool) || self.delegated(agent, connector).any(|grant| grant.tool == tool)
    }

    pub fn tool_access(&self, agent: &Agent, connector: &str, tool: &str) -> ToolAccess {
        let settings = &agent.settings;
        if self.covers(&settings.deny, connector, tool) {
            ToolAccess::Denied
        } else if !self.may_use(agent, connector, tool) {
            ToolAccess::NotGranted
        } else if !self.holds(agent, connector, tool) {
            ToolAccess::Delegated
        } else if self.covers(&settings.ask, connector, tool) {
            ToolAccess::Ask
        } else if !self.rules_for(agent, connector, tool).is_empty() {
            ToolAccess::Rule
        } else {
            ToolAccess::Allow
        }
    }

    /// A delegated grant lasts only while its lender holds the tool, and never beats the borrower's deny list.
    fn delegated<'a>(
        &'a self,
        agent: &'a Agent,
        connector: &'a str,
    ) -> impl Iterator<Item = &'a DelegatedGrant> {
        self.delegated_by_borrower.get(&agent.name).into_iter().flatten().filter(move |grant| {
            grant.connector == connector
                && grant.expires > Timestamp::now()
                && !self.covers(&agent.settings.deny, connector, &grant.tool)
                && self.registry.get(&grant.lender).is_some_and(|lender| {
                    self.holds(lender, connector, &grant.tool) && !lender.settings.has_expired()
                })
        })
    }

    /// Those who have lent the agent this tool.
    pub fn lenders<'a>(
        &'a self,
        agent: &'a Agent,
        connector: &'a str,
        tool: &'a str,
    ) -> impl Iterator<Item = &'a Arc<Agent>> {
        self.delegated(agent, connector)
            .filter(move |grant| grant.tool == tool)
            .filter_map(|grant| self.registry.get(&grant.lender))
    }

    /// Whether [`Self::authorize`] may have to parse the arguments.
    pub fn reads_arguments(&self, agent: &Agent) -> bool {
        agent.settings.guard
            || agent.settings.require.iter().next().is_some()
            || self.delegated_by_borrower.contains_key(&agent.name)
    }

    /// Whether the call writes, or could carry data out. No call of a team tool does.
    pub fn is_action(&self, call: &Call) -> bool {
        let Ok(connector) = self.connectors.get(&call.connector) else { return true };
        let names_a_place =
            |json: &[u8]| Arguments::read(json).is_none_or(|arguments| arguments.name_a_place());
        let Some(tool) = &call.tool else {
            let is_listed = |uri: &str| {
                let catalog = connector.catalog(&call.caller);
                catalog
                    .is_some_and(|catalog| catalog.items(List::Resources).iter().any(|item| item.key == uri))
            };
            return match call.params.string("uri") {
                _ if !TOOLLESS.iter().any(|family| call.method.starts_with(family)) => true,
                Some(uri) => !is_listed(&uri) && names_a_place(&json::encode(&uri)),
                None => names_a_place(&call.arguments()),
            };
        };
        match connector.hints(tool) {
            _ if connector.is_built_in() => false,
            Hints { is_read_only: false, .. } => true,
            Hints { is_open_world: Some(false), .. } => false,
            Hints { is_open_world: Some(true), .. } => {
                call.argument_members().is_none_or(|members| !members.is_empty())
            }
            Hints { is_open_world: None, .. } => names_a_place(&call.arguments()),
        }
    }

    /// `mark` is what the caller has read. It need be given only if [`Self::reads_arguments`].
    pub fn authorize(&self, call: &Arc<Call>, mark: Option<Mark>) -> Result<Decision, PolicyError> {
        let (agent, connector) = (&*call.caller.agent, &call.connector);
        // The rules were met by the call that began the task. An app's page is the same for every call.
        if let Some(tool) = call.on_behalf_of.clone() {
            return match self.may_use(agent, connector, &tool) {
                true => Ok(Decision::Allow(Permit(call.clone()))),
                false => Err(PolicyError::NotGranted {
                    agent: agent.name.clone(),
                    connector: connector.clone(),
                    tool,
                }),
            };
        }
        let Some(tool) = &call.tool else {
            let has_rules = || {
                let settings = &agent.settings;
                settings.ask.mentions(connector)
                    || settings.require.iter().any(|rule| rule.covered.mentions(connector))
            };
            let is_toolless = TOOLLESS.iter().any(|family| call.method.starts_with(family));
            return match Self::is_unrestricted(agent, connector)
                && call.method != "tools/call"
                && (is_toolless || !has_rules())
            {
                // Only a tool's call can be held and resumed.
                true if agent.settings.guard && mark.is_some() && self.is_action(call) => {
                    Err(PolicyError::Guarded { method: call.method.to_string() })
                }
                true => Ok(Decision::Allow(Permit(call.clone()))),
                false => Err(PolicyError::Restricted {
                    connector: connector.clone(),
                    method: call.method.to_string(),
                }),
            };
        };
        let lender = match self.holds(agent, connector, tool) {
            true => None,
            false => Some(self.lender_for(call, tool)?),
        };
        self.meets_rules(agent, call, tool)?;
        let bound = || [agent].into_iter().chain(lender).map(|agent| &agent.settings);
        let pattern = bound().find_map(|settings| self.matching(&settings.ask, connector, tool));
        let mark = mark.filter(|_| bound().any(|settings| settings.guard) && self.is_action(call));
        let permit = Permit(call.clone());
        // A held call waits for its decision even if what held it has since changed.
        Ok(match pattern.is_some() || mark.is_some() || call.resumes.is_some() {
            true => Decision::Ask(PendingPermit { permit, pattern, mark }),
            false => Decision::Allow(permit),
        })
    }

    /// Nobody lends more than they have, so a lender's rules bind the borrower too.
    fn lender_for(&self, call: &Call, tool: &str) -> Result<&Agent, PolicyError> {
        let (caller, agent) = (&call.caller, &*call.caller.agent);
        let works_here =
            |lender: &Arc<Agent>| caller.workspace.as_ref().is_none_or(|here| lender.may_work_in(here));
        let names = || (agent.name.clone(), call.connector.clone(), tool.to_owned());
        let mut denial = None;
        for grant in self.delegated(agent, &call.connector).filter(|grant| grant.tool == tool) {
            if !self.registry.get(&grant.lender).is_some_and(works_here) {
                continue;
            }
            let Some(lender) = self.registry.get(&grant.lender).filter(|_| grant.admits(call)) else {
                let (agent, connector, tool) = names();
                denial.get_or_insert(PolicyError::OutOfScope { agent, connector, tool });
                continue;
            };
            match self.meets_rules(lender, call, tool) {
                Ok(()) => return Ok(lender),
                Err(unmet) => denial = Some(unmet),
            }
        }
        let (agent, connector, tool) = names();
        Err(denial.unwrap_or(PolicyError::NotGranted { agent, connector, tool }))
    }

    fn meets_rules(&self, agent: &Agent, call: &Call, tool: &str) -> Result<(), PolicyError> {
        self.rules_for(agent, &call.connector, tool).into_iter().try_for_each(|rule| {
            let arguments = call.arguments();
            if let Err(error) = switchboard_proto::limits::check_parsable(&arguments) {
                let rule = format!("{rule}, which cannot be checked because {error}");
                return Err(PolicyError::Unmet { rule, detail: error.to_string() });
            }
            rule.check(&arguments).map_err(|detail| PolicyError::Unmet { rule: rule.to_string(), detail })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;
    use switchboard_config::{agents::Agents, yaml::Document};

    use super::*;
    use crate::identity::{Caller, Credential, Origin, Via};

    fn policy(agents: Value, scope: Value) -> Policy {
        let document = Document::parse(Path::new("f"), &json!({ "agents": agents }).to_string()).unwrap();
        let registry =
            Arc::new(AgentRegistry::new(&Agents::read(&document, "operator").unwrap(), "operator"));
        let mut policy = Policy { registry, ..Policy::default() };
        let [borrower, lender, connector, tool] = ["a", "lender", "c", "x"].map(str::to_owned);
        let scope = scope.as_object().cloned().unwrap();
        policy.set_delegated_grants(vec![DelegatedGrant {
            borrower,
            lender,
            connector,
            tool,
            scope,
            expires: Timestamp::MAX,
        }]);
        policy
    }

    fn call(policy: &Policy, tool: &str, arguments: &'static str) -> Result<Decision, PolicyError> {
        let caller = Caller::new(
            policy.registry.get("a").unwrap().clone(),
            Credential::bearer("k"),
            Origin::local(Via::Grpc),
        );
        policy.authorize(&Arc::new(Call::of_tool(&Arc::new(caller), "c", tool, arguments.into())), None)
    }

    #[test]
    fn a_delegated_grant_holds_only_within_its_scope_and_while_the_lender_has_the_tool() {
        let scope = json!({"box": ["in"]});
        let lent = policy(json!({"a": {}, "lender": {"grants": {"c": "*"}}}), scope.clone());
        assert!(call(&lent, "x", r#"{"box":["in"],"other":1}"#).is_ok());
        for outside in
            [r#"{"box":["out"]}"#, "{}", r#"{"box":["out"],"box":["in"]}"#, r#"{"box":["in"],"BOX":1}"#]
        {
            assert!(matches!(call(&lent, "x", outside), Err(PolicyError::OutOfScope { .. })), "{outside}");
        }
        let lost = policy(json!({"a": {}, "lender": {"grants": {"c": "y"}}}), scope);
        assert!(matches!(call(&lost, "x", r#"{"box":["in"]}"#), Err(PolicyError::NotGranted { .. })));
    }

    #[test]
    fn a_lenders_rules_bind_its_borrower() {
        let lender = json!({"grants": {"c": "*"}, "require": {"c": "args.n == 1"}, "ask": {"c": "x"}});
        let lent = policy(json!({"a": {}, "lender": lender}), json!({}));
        assert!(matches!(call(&lent, "x", r#"{"n":1}"#), Ok(Decision::Ask(_))));
        assert!(matches!(call(&lent, "x", r#"{"n":2}"#), Err(PolicyError::Unmet { .. })));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_deny_beats_everything_and_lists_agree_with_calls(
            grant in ("[cd*]", "[xy*]{1,2}"), deny in ("[cd*]", "[xy*]{1,2}"), tool in "[xy]{1,2}", ask in "[xy*]",
        ) {
            let agent = json!({"grants": {grant.0: grant.1}, "deny": {deny.0: deny.1}, "ask": {"*": ask}});
            let policy = policy(json!({"a": agent, "lender": {"grants": {"*": "*"}}}), json!({}));
            let agent = policy.registry.get("a").unwrap();
            let allowed = call(&policy, &tool, "{}").is_ok();
            prop_assert_eq!(allowed, policy.may_use(agent, "c", &tool));
            prop_assert!(!(allowed && policy.covers(&agent.settings.deny, "c", &tool)));
            prop_assert!(allowed || !Policy::is_unrestricted(agent, "c"));
        }
    }
}
