//! What an agent may do. Lists and calls ask the same functions.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use jiff::Timestamp;
use serde_json::{Map, Value};
use switchboard_proto::json::Object;

use crate::identity::{Agent, Caller, Roster};

/// One tool lent by one agent to another, until a time.
#[derive(Clone, Debug)]
pub struct Loan {
    pub borrower: String,
    pub lender: String,
    pub connector: String,
    pub tool: String,
    /// Arguments that must have exactly these values.
    pub scope: Map<String, Value>,
    pub expires: Timestamp,
}

impl Loan {
    fn admits(&self, arguments: &Bytes) -> bool {
        let names: Vec<&str> = self.scope.keys().map(String::as_str).collect();
        names.is_empty()
            || Object::parse(arguments).is_ok_and(|arguments| {
                arguments.ambiguous_key(&names).is_none()
                    && self
                        .scope
                        .iter()
                        .all(|(name, value)| arguments.read::<Value>(name).as_ref() == Some(value))
            })
    }
}

/// A request for one connector, not yet authorized.
#[derive(Clone, Debug)]
pub struct Request {
    pub connector: String,
    pub method: String,
    /// For `tools/call`: the tool's real name.
    pub tool: Option<String>,
    /// Without `_meta`.
    pub params: Object,
    /// What is left of `_meta` once the protocol's own keys are taken out.
    pub meta: Object,
    pub wants_progress: bool,
}

impl Request {
    pub fn new(connector: &str, method: &str, params: Object) -> Self {
        let (connector, method) = (connector.to_owned(), method.to_owned());
        Self { connector, method, tool: None, params, meta: Object::default(), wants_progress: false }
    }

    /// `arguments` is a JSON object.
    pub fn tool_call(connector: &str, tool: &str, arguments: Bytes) -> Self {
        let params = Object::default().with("name", tool).with_raw("arguments", arguments);
        Self { tool: Some(tool.to_owned()), ..Self::new(connector, "tools/call", params) }
    }

    /// The arguments as they arrived; `{}` if there were none.
    pub fn arguments(&self) -> Bytes {
        let given = self.params.get("arguments").filter(|arguments| *arguments != "null");
        given.cloned().unwrap_or(Bytes::from_static(b"{}"))
    }
}

/// Proof that a request was authorized. Only [`Policy::authorize`] makes one, it cannot be cloned,
/// and a connector takes nothing else: one check buys one call, with what was checked.
#[derive(Debug)]
pub struct Permit {
    caller: Arc<Caller>,
    request: Request,
}

impl Permit {
    pub fn caller(&self) -> &Arc<Caller> {
        &self.caller
    }

    pub fn agent(&self) -> &Arc<Agent> {
        &self.caller.agent
    }

    pub fn request(&self) -> &Request {
        &self.request
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Denial {
    #[error("{agent} is not granted {connector}/{tool}")]
    NotGranted { agent: String, connector: String, tool: String },
    #[error(
        "{agent} is not granted {connector}/{tool} with these arguments: they are outside its borrowed scope"
    )]
    OutOfScope { agent: String, connector: String, tool: String },
    #[error("{method} needs an unrestricted grant on {connector}")]
    Restricted { connector: String, method: String },
}

#[derive(Clone, Debug, Default)]
pub struct Policy {
    pub roster: Arc<Roster>,
    loans_by_borrower: HashMap<String, Vec<Loan>>,
}

impl Policy {
    pub(crate) fn set_loans(&mut self, loans: Vec<Loan>) {
        self.loans_by_borrower.clear();
        for loan in loans {
            self.loans_by_borrower.entry(loan.borrower.clone()).or_default().push(loan);
        }
    }

    /// Whether `agents.yaml` itself gives the agent this tool.
    pub fn holds(agent: &Agent, connector: &str, tool: &str) -> bool {
        agent.settings.grants.covers(connector, tool) && !agent.settings.deny.covers(connector, tool)
    }

    /// Whether it may use everything that the connector has, resources and prompts included.
    pub fn is_unrestricted(agent: &Agent, connector: &str) -> bool {
        agent.settings.grants.covers_all_of(connector) && !agent.settings.deny.mentions(connector)
    }

    /// Whether the agent has any grant on the connector.
    pub fn reaches(&self, agent: &Agent, connector: &str) -> bool {
        agent.settings.grants.covers_some_of(connector) || self.loans(agent, connector).next().is_some()
    }

    /// Whether some call of this tool would be allowed.
    pub fn may_use(&self, agent: &Agent, connector: &str, tool: &str) -> bool {
        Self::holds(agent, connector, tool) || self.loans(agent, connector).any(|loan| loan.tool == tool)
    }

    /// A loan lasts only while its lender holds the tool, and never beats the borrower's deny list.
    fn loans<'a>(&'a self, agent: &'a Agent, connector: &'a str) -> impl Iterator<Item = &'a Loan> {
        self.loans_by_borrower.get(&agent.name).into_iter().flatten().filter(move |loan| {
            loan.connector == connector
                && loan.expires > Timestamp::now()
                && !agent.settings.deny.covers(connector, &loan.tool)
                && self
                    .roster
                    .get(&loan.lender)
                    .is_some_and(|lender| Self::holds(lender, connector, &loan.tool))
        })
    }

    pub fn authorize(&self, caller: &Arc<Caller>, mut request: Request) -> Result<Permit, Denial> {
        let (agent, connector) = (&caller.agent, &request.connector);
        match &request.tool {
            None if Self::is_unrestricted(agent, connector) && request.method != "tools/call" => {}
            None => return Err(Denial::Restricted { connector: request.connector, method: request.method }),
            Some(tool) if Self::holds(agent, connector, tool) => {}
            Some(tool) => {
                let arguments = request.arguments();
                let loans: Vec<_> = self.loans(agent, connector).filter(|loan| loan.tool == *tool).collect();
                let (agent, connector, tool) = (agent.name.clone(), connector.clone(), tool.clone());
                if loans.is_empty() {
                    return Err(Denial::NotGranted { agent, connector, tool });
                } else if !loans.iter().any(|loan| loan.admits(&arguments)) {
                    return Err(Denial::OutOfScope { agent, connector, tool });
                }
            }
        }
        // The name that was checked is the name that is sent.
        if let Some(tool) = &request.tool {
            request.params.set("name", tool);
        }
        Ok(Permit { caller: caller.clone(), request })
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;
    use switchboard_config::{agents::Agents, yaml::Document};

    use super::*;
    use crate::identity::{Credential, Origin, Via};

    fn policy(agents: Value, scope: Value) -> Policy {
        let document = Document::parse(Path::new("f"), &json!({ "agents": agents }).to_string()).unwrap();
        let roster = Arc::new(Roster::new(&Agents::read(&document, "operator").unwrap(), "operator"));
        let mut policy = Policy { roster, ..Policy::default() };
        let [borrower, lender, connector, tool] = ["a", "lender", "c", "x"].map(str::to_owned);
        let scope = scope.as_object().cloned().unwrap();
        policy.set_loans(vec![Loan { borrower, lender, connector, tool, scope, expires: Timestamp::MAX }]);
        policy
    }

    fn call(policy: &Policy, tool: &str, arguments: &'static str) -> Result<Permit, Denial> {
        let caller = Caller {
            agent: policy.roster.get("a").unwrap().clone(),
            credential: Credential::bearer("k"),
            origin: Origin::local(Via::Grpc),
            window: String::new(),
            client: Default::default(),
        };
        policy.authorize(&Arc::new(caller), Request::tool_call("c", tool, arguments.into()))
    }

    #[test]
    fn a_loan_holds_only_within_its_scope_and_while_the_lender_has_the_tool() {
        let scope = json!({"box": ["in"]});
        let lent = policy(json!({"a": {}, "lender": {"grants": {"c": "*"}}}), scope.clone());
        assert!(call(&lent, "x", r#"{"box":["in"],"other":1}"#).is_ok());
        for outside in
            [r#"{"box":["out"]}"#, "{}", r#"{"box":["out"],"box":["in"]}"#, r#"{"box":["in"],"BOX":1}"#]
        {
            assert!(matches!(call(&lent, "x", outside), Err(Denial::OutOfScope { .. })), "{outside}");
        }
        let lost = policy(json!({"a": {}, "lender": {"grants": {"c": "y"}}}), scope);
        assert!(matches!(call(&lost, "x", r#"{"box":["in"]}"#), Err(Denial::NotGranted { .. })));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_deny_beats_everything_and_lists_agree_with_calls(
            grant in ("[cd*]", "[xy*]{1,2}"), deny in ("[cd*]", "[xy*]{1,2}"), tool in "[xy]{1,2}",
        ) {
            let agent = json!({"grants": {grant.0: grant.1}, "deny": {deny.0: deny.1}});
            let policy = policy(json!({"a": agent, "lender": {"grants": {"*": "*"}}}), json!({}));
            let agent = policy.roster.get("a").unwrap();
            let allowed = call(&policy, &tool, "{}").is_ok();
            prop_assert_eq!(allowed, policy.may_use(agent, "c", &tool));
            prop_assert!(!(allowed && agent.settings.deny.covers("c", &tool)));
            prop_assert!(allowed || !Policy::is_unrestricted(agent, "c"));
        }
    }
}
