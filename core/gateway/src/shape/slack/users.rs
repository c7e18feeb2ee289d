//! The names behind Slack's user ids, asked of the connector as the calling agent.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::Value;
use switchboard_config::agents;
use switchboard_model::{call::Call, identity::Agent, policy::Policy};
use switchboard_proto::{json, tool_result::ToolResult};

use super::first_text;
use crate::shape::Lookup;

const TOOL: &str = "slack_list_users";
const ARGUMENTS: &str = r#"{"limit":500}"#;
const MAX_USERS: usize = 10_000;
const FRESH_FOR: Duration = Duration::from_secs(6 * 3600);
const RETRY_AFTER: Duration = Duration::from_secs(5 * 60);
/// A result that is ready does not wait longer than this for its names.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) type Names = Arc<HashMap<String, String>>;

/// By agent and connector, until a time. What one agent may learn says nothing of another.
#[derive(Default)]
pub(in crate::shape) struct Users(Mutex<HashMap<(String, String), (Names, Instant)>>);

impl Users {
    pub(in crate::shape) fn sweep(&self) {
        self.0.lock().retain(|_, (_, until)| Instant::now() < *until);
    }

    /// Empty for an agent that is not granted the list, or whose call for it would be held.
    pub(super) async fn names(&self, policy: &Policy, call: &Call, lookup: impl Lookup) -> Names {
        let agent = &call.caller.agent;
        let is_guarded = || {
            agent.settings.guard
                && policy.is_action(&Call::of_tool(&call.caller, &call.connector, TOOL, ARGUMENTS.into()))
        };
        if !policy.may_use(agent, &call.connector, TOOL)
            || policy.covers(&agent.settings.ask, &call.connector, TOOL)
            || is_guarded()
        {
            return Names::default();
        }
        let key = (call.caller.agent.name.clone(), call.connector.clone());
        let known = self.0.lock().get(&key).cloned();
        if let Some((names, _)) = known.filter(|(_, until)| Instant::now() < *until) {
            return names;
        }
        let asked = tokio::time::timeout(TIMEOUT, ask(call, lookup)).await.ok().flatten();
        let until = Instant::now() + if asked.is_some() { FRESH_FOR } else { RETRY_AFTER };
        let names = asked.unwrap_or_default();
        self.0.lock().insert(key, (names.clone(), until));
        names
    }
}

async fn ask(Call { caller, connector, .. }: &Call, lookup: impl Lookup) -> Option<Names> {
    // The list is wanted unshaped. Authorization goes by the registry, and not by this copy.
    let settings = agents::Agent { compact: false, max_result_kb: 0.0, ..caller.agent.settings.clone() };
    let agent = Arc::new(Agent::new(&caller.agent.name, settings));
    let caller = Arc::new(caller.with_agent(agent));
    let raw = lookup(Call::of_tool(&caller, connector, TOOL, ARGUMENTS.into())).await.ok()?.raw;
    json::off_thread_if_heavy(10 * raw.len(), move || {
        let list: Value = serde_json::from_str(&ToolResult::read(&raw).plain_text()).ok()?;
        let name = |user: &Value| {
            let name =
                first_text(user, &["/real_name", "/profile/real_name", "/profile/display_name", "/name"]);
            Some((user["id"].as_str()?.to_owned(), name?.to_owned()))
        };
        Some(Arc::new(list["members"].as_array()?.iter().filter_map(name).take(MAX_USERS).collect()))
    })
    .await
}
