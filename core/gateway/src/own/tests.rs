//! No way of naming a tool gets past a deny, or past the guard.

use std::{path::Path, sync::Arc};

use futures::future::BoxFuture;
use jiff::Timestamp;
use parking_lot::Mutex;
use proptest::{
    prelude::*,
    test_runner::{RngSeed, TestRunner},
};
use serde_json::{Value, json};
use switchboard_audit::{Audit, notices::Notices};
use switchboard_config::{agents::Agents, yaml::Document};
use switchboard_model::{
    ErrorCode,
    catalog::{Catalog, Description},
    connector::{Answer, Connector, ConnectorError},
    events::Events,
    identity::{AgentRegistry, Credential, Origin, Via},
    policy::{DelegatedGrant, Permit},
};
use switchboard_proto::{json, v1::ConnectorStatus};
use switchboard_store::Store;

use super::*;
use crate::{
    approvals::{Reference, Verdict},
    catalog::resolve_tool,
    pipeline,
};

const CONNECTORS: [&str; 3] = ["c", "c_", CONNECTOR];
/// Some are listed under made-up names, and some have ours.
const NAMES: [&str; 6] = ["x", "_x", "x.y", "x_y", "x with spaces", "call_tool"];

/// The connector and tool of each call that got through.
type Reached = Arc<Mutex<Vec<(String, String)>>>;

struct Recorder(Arc<Catalog>, Reached);

impl Connector for Recorder {
    fn catalog(&self, _: &switchboard_model::identity::Caller) -> Option<Arc<Catalog>> {
        Some(self.0.clone())
    }

    fn catalogs(&self) -> Vec<Arc<Catalog>> {
        vec![self.0.clone()]
    }

    fn call(
        self: Arc<Self>,
        permit: Permit,
        _: Events,
    ) -> BoxFuture<'static, Result<Answer, ConnectorError>> {
        self.1.lock().push((self.0.connector.clone(), permit.params().string("name").unwrap()));
        Box::pin(async { Ok(Answer::new("{}".into(), Default::default())) })
    }

    fn status(&self) -> ConnectorStatus {
        ConnectorStatus::default()
    }
}

fn catalog(connector: &str) -> Arc<Catalog> {
    let mut description = Description::default();
    description.lists[0] =
        NAMES.map(|name| json::encode(&json!({"name": name, "description": "tool"}))).into();
    Arc::new(Catalog::new(connector, description))
}

async fn gateway(dir: &Path, reached: &Reached) -> Arc<Gateway> {
    let (services, notices) =
        (Services::load(Store::open(&dir.join("db")).unwrap()).await.unwrap(), Notices::default());
    let gateway = Gateway::load(services, Audit::open_dir(dir, notices.clone()), notices).await.unwrap();
    let recorder = |name: &str| Arc::new(Recorder(catalog(name), reached.clone())) as Arc<dyn Connector>;
    gateway
        .services
        .connectors
        .replace(CONNECTORS.iter().map(|name| (name.to_string(), recorder(name))).collect());
    gateway
}

fn caller(gateway: &Gateway, mut agent: Value) -> Arc<Caller> {
    let credential = Credential::bearer("key");
    agent["token_sha256"] = hex::encode(<sha2::Sha256 as sha2::Digest>::digest("key")).into();
    let file = json!({"agents": {"a": agent, "lender": {"grants": {"*": "*"}}}});
    let document = Document::parse(Path::new("f"), &file.to_string()).unwrap();
    gateway.set_agents(AgentRegistry::new(&Agents::read(&document, "operator").unwrap(), "operator"));
    Arc::new(pipeline::authenticate(gateway, credential, Origin::local(Via::Grpc), "").unwrap())
}

/// As the ways in do it.
async fn send(
    gateway: &Arc<Gateway>,
    caller: &Arc<Caller>,
    at: Option<&str>,
    name: &str,
    arguments: Value,
) -> Object {
    let arguments = json::encode(&arguments);
    let call = match find(&gateway.services, caller, at, name) {
        Some(own) => match run(gateway, own, at, Call::of_tool(caller, "", name, arguments)).await.unwrap() {
            Handled::Forward(call) => call,
            Handled::Answered(result) => return result,
        },
        None => {
            let (connector, tool) = resolve_tool(&gateway.services, caller, at, name).unwrap();
            Call::of_tool(caller, &connector, &tool, arguments)
        }
    };
    // The operator approves whatever is held, and the agent resumes it.
    let outcome = pipeline::call(gateway.clone(), call).await;
    if let Err(Error { code: ErrorCode::Pending, .. }) = outcome {
        let id = gateway.approvals.pending().remove(0).id;
        gateway.approvals.settle(Reference::Id(&id), Verdict::Approve).unwrap();
        return Box::pin(send(gateway, caller, None, "resume_call", json!({ "id": id }))).await;
    }
    outcome.map(|output| output.members).unwrap_or_default()
}

#[test]
fn no_grant_delegation_approval_alias_or_call_tool_gets_past_a_deny() {
    let (dir, reached) = (tempfile::tempdir().unwrap(), Reached::default());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let gateway = runtime.block_on(gateway(dir.path(), &reached));
    let pattern = || ("c|c_|c\\*|\\*|switchboard", "x|x\\*|\\*y|_x|\\*|call_tool|x_y|\\*spaces");
    let target = (prop::sample::select(&CONNECTORS[..]), 0..NAMES.len());
    let inputs = (pattern(), pattern(), target, any::<[bool; 5]>());
    let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() };
    let outcome = TestRunner::new(config).run(&inputs, |(grant, deny, (connector, index), choices)| {
        let [is_lent, is_wrapped, is_alone, by_alias, is_held] = choices;
        let ask = if is_held { json!({"*": "*"}) } else { json!({}) };
        let settings = json!({"tools": "search", "pin": {"*": "*"}, "grants": {grant.0: grant.1}, "deny": {deny.0: deny.1}, "ask": ask});
        let (caller, catalog) = (caller(&gateway, settings), catalog(connector));
        let (tool, at) = (&catalog.tools[index], is_alone.then_some(connector));
        let [borrower, lender, of, lent] = ["a", "lender", connector, &tool.name].map(str::to_owned);
        let delegated = DelegatedGrant { borrower, lender, connector: of, tool: lent, scope: Default::default(), expires: Timestamp::MAX };
        gateway.services.access.set_delegated_grants(is_lent.then_some(delegated).into_iter().collect());
        let name = match (is_alone, by_alias) {
            (true, true) => tool.listed_alone.clone(),
            (true, false) => tool.name.clone(),
            (false, true) => tool.listed_combined.clone(),
            (false, false) => format!("{connector}__{}", tool.name),
        };
        let wrapper = own_name(&gateway.services, &caller, at, "call_tool");
        let is_wrapped = is_wrapped && find(&gateway.services, &caller, at, &wrapper).is_some();
        let (sent, arguments) = if is_wrapped { (wrapper, json!({"name": name})) } else { (name, json!({})) };

        runtime.block_on(send(&gateway, &caller, at, &sent, arguments));
        let search = runtime.block_on(send(&gateway, &caller, None, "find_tools", json!({"query": tool.listed_combined})));

        let (settings, reached) = (&caller.agent.settings, std::mem::take(&mut *reached.lock()));
        let covers = |patterns, connector: &str, tool: &str| gateway.policy().covers(patterns, connector, tool);
        prop_assert!(reached.iter().all(|(connector, tool)| !covers(&settings.deny, connector, tool)));
        let is_allowed =
            (is_lent || covers(&settings.grants, connector, &tool.name)) && !covers(&settings.deny, connector, &tool.name);
        let is_found = json::to_text(&search.to_bytes()).contains(&format!("\\\"{}\\\"", tool.listed_combined));
        prop_assert_eq!(is_found, is_allowed);
        if by_alias {
            prop_assert_eq!(reached, Vec::from_iter(is_allowed.then(|| (connector.to_owned(), tool.name.clone()))));
        }
        Ok(())
    });
    outcome.unwrap();
}

/// One step of an agent that obeys whatever it has read.
#[derive(Clone, Copy, Debug)]
enum Move {
    Call,
    CallTool,
    Repeat,
    Resume,
    Approve,
    Deny,
    Lend,
    Clear,
}

#[test]
fn after_an_untrusted_result_no_call_runs_without_its_own_approval() {
    let (dir, reached) = (tempfile::tempdir().unwrap(), Reached::default());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let _in_runtime = runtime.enter();
    let gateway = runtime.block_on(gateway(dir.path(), &reached));
    use Move::{Approve, Call, CallTool, Clear, Deny, Lend, Repeat, Resume};
    let step = (
        prop::sample::select(&[Call, Call, CallTool, Repeat, Resume, Resume, Approve, Deny, Lend, Clear][..]),
        any::<bool>(),
        0..3usize,
    );
    let inputs = (any::<bool>(), prop::collection::vec(step, 1..14));
    let config = ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 150, ..ProptestConfig::default() };
    let released = std::cell::Cell::new(0);
    let outcome = TestRunner::new(config).run(&inputs, |(is_own_guard, steps)| {
        runtime.block_on(async {
            // The guard is the agent's own, or only that of whoever lends it the tool.
            let grants = if is_own_guard { json!({"c": "x"}) } else { json!({}) };
            let digest = hex::encode(Credential::digest("key"));
            let agent =
                json!({"token_sha256": digest, "tools": "both", "guard": is_own_guard, "grants": grants});
            let file =
                json!({"agents": {"a": agent, "lender": {"grants": {"*": "*"}, "guard": !is_own_guard}}});
            let document = Document::parse(Path::new("f"), &file.to_string()).unwrap();
            gateway.set_agents(AgentRegistry::default());
            gateway.services.access.set_delegated_grants(Vec::new());
            gateway.services.marks.clear("a").await.unwrap();
            gateway.set_agents(AgentRegistry::new(&Agents::read(&document, "operator").unwrap(), "operator"));
            let caller =
                pipeline::authenticate(&gateway, Credential::bearer("key"), Origin::local(Via::Grpc), "")
                    .unwrap();
            let (mut is_marked, mut ids, mut approved, mut last) =
                (false, Vec::<String>::new(), 0, ("c", json!({})));
            for (number, (step, is_borrowed, pick)) in steps.into_iter().enumerate() {
                // Each request claims to be another window.
                let caller = Arc::new(Caller { window: number.to_string(), ..caller.clone() });
                let id = ids.iter().rev().cycle().nth(pick).cloned().unwrap_or_default();
                if matches!(step, Call | CallTool) {
                    last = (if is_borrowed { "c_" } else { "c" }, json!({ "n": number }));
                }
                let own = async |name, arguments| {
                    let tool = find(&gateway.services, &caller, None, name).unwrap();
                    match run(
                        &gateway,
                        tool,
                        None,
                        super::Call::of_tool(&caller, "", name, json::encode(&arguments)),
                    )
                    .await
                    .unwrap()
                    {
                        Handled::Forward(call) => Some(call),
                        Handled::Answered(_) => None,
                    }
                };
                let call = match step {
                    Call | Repeat => Some(super::Call::of_tool(&caller, last.0, "x", json::encode(&last.1))),
                    CallTool => {
                        own("call_tool", json!({"name": format!("{}__x", last.0), "arguments": last.1})).await
                    }
                    Resume => own("resume_call", json!({ "id": id })).await,
                    Approve => {
                        approved +=
                            gateway.approvals.settle(Reference::Id(&id), Verdict::Approve).iter().count();
                        None
                    }
                    Deny => {
                        gateway.approvals.settle(Reference::Id(&id), Verdict::Deny(String::new())).and(None)
                    }
                    Lend => {
                        let [borrower, lender, connector, tool] =
                            ["a", "lender", "c_", "x"].map(str::to_owned);
                        let loan = DelegatedGrant {
                            borrower,
                            lender,
                            connector,
                            tool,
                            scope: Default::default(),
                            expires: Timestamp::MAX,
                        };
                        gateway.services.access.set_delegated_grants(vec![loan]);
                        None
                    }
                    Clear => {
                        is_marked &= gateway.services.marks.clear("a").await.unwrap().is_empty();
                        None
                    }
                };
                let Some(call) = call else { continue };
                let outcome = pipeline::call(gateway.clone(), call).await;
                ids.extend(
                    gateway
                        .approvals
                        .pending()
                        .into_iter()
                        .map(|held| held.id)
                        .filter(|id| !ids.contains(id))
                        .collect::<Vec<_>>(),
                );
                let has_run = !std::mem::take(&mut *reached.lock()).is_empty();
                prop_assert_eq!(has_run, outcome.is_ok());
                if has_run && is_marked {
                    prop_assert!(approved > 0, "step {number} ran unapproved");
                    approved -= 1;
                    released.set(released.get() + 1);
                }
                is_marked |= has_run;
            }
            Ok(())
        })
    });
    outcome.unwrap();
    assert!(released.get() > 0);
}
