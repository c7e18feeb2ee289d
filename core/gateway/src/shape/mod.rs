//! The pipeline's stages that spend fewer tokens: `compact` and the limits on a result's size.
//! A result that no rule applies to keeps its bytes.

mod arguments;
pub(crate) mod cap;
mod compact;
pub(crate) mod kept;
mod slack;
mod table;

use std::sync::Arc;

use futures::future::BoxFuture;
use jiff::{Timestamp, tz::TimeZone};
use parking_lot::Mutex;
use switchboard_audit::Shaped;
use switchboard_model::{
    Error, Services,
    call::Call,
    catalog::Catalog,
    identity::{Caller, Via},
    mcp::extension,
};
use switchboard_proto::{json, limits::CLIENT_LIMIT, tool_result::text_block};

use crate::{Output, catalog::View, pipeline};

pub struct Shaper {
    services: Services,
    kept: kept::Kept,
    slack_users: slack::Users,
    /// `None` for the host's.
    zone: Mutex<Option<TimeZone>>,
}

/// Takes a call through the pipeline.
pub(crate) trait Lookup: Fn(Call) -> BoxFuture<'static, Result<Output, Error>> + Send + Sync {}

impl<F: Fn(Call) -> BoxFuture<'static, Result<Output, Error>> + Send + Sync> Lookup for F {}

/// The tool that is called, unless the operator calls it: the operator's results are left whole.
fn shaped_tool(call: &Call) -> Option<&str> {
    call.tool.as_deref().filter(|_| call.caller.origin.via != Via::Admin)
}

impl Shaper {
    pub(crate) fn new(services: Services) -> Self {
        Self { services, kept: Default::default(), slack_users: Default::default(), zone: Mutex::default() }
    }

    pub(crate) fn sweep(&self) {
        self.kept.sweep(Timestamp::now());
        self.slack_users.sweep();
    }

    pub(crate) fn retain_agents(&self, is_known: &dyn Fn(&str) -> bool) {
        self.kept.retain_agents(is_known);
    }

    /// Sets the zone of the times in Slack results, by its IANA name.
    pub fn set_time_zone(&self, name: Option<&str>) -> Result<(), String> {
        let zone = name.map(TimeZone::get).transpose();
        *self.zone.lock() = zone.clone().unwrap_or_default();
        zone.map(drop).map_err(|_| "SB_TZ is not a time zone such as Europe/Paris; using the host's".into())
    }

    /// The whole of a result that was cut. It is the agent's for as long as the tool that gave it is.
    pub(crate) async fn kept_result(&self, caller: &Arc<Caller>, handle: &str) -> Option<Arc<String>> {
        let kept = self.kept.read(&caller.agent.name, handle, Timestamp::now())?;
        let Some(tool) = &kept.tool else { return Some(kept.text) };
        if !self.services.policy().may_use(&caller.agent, &kept.connector, tool) {
            return None;
        }
        // The session that reads on need not be the one that called.
        if let Some(mark) =
            pipeline::mark_of(&self.services, &Call::of_tool(caller, &kept.connector, tool, "{}".into()))
        {
            self.services.marks.record(caller, mark).await;
        }
        Some(kept.text)
    }

    /// An app is a program, which needs its results as its server wrote them.
    fn is_compact(&self, call: &Call) -> bool {
        let has_apps = || {
            View::now(&self.services, &call.caller, Some(&call.connector))
                .catalogs
                .iter()
                .any(|it| it.has_apps())
        };
        call.caller.agent.settings.compact && !(call.caller.client.shows_apps() && has_apps())
    }

    /// Under `compact`, the call asks for less. Also returns what was changed, to tell the agent.
    pub(crate) async fn limit_arguments(&self, call: &Arc<Call>) -> (Arc<Call>, Vec<String>) {
        let agent = &call.caller.agent;
        // A delegated grant may be for these exact arguments.
        let is_limited =
            |tool: &&str| self.is_compact(call) && self.services.policy().holds(agent, &call.connector, tool);
        let Some(tool) = shaped_tool(call).filter(is_limited) else { return (call.clone(), Vec::new()) };
        let Ok(connector) = self.services.connectors.get(&call.connector) else {
            return (call.clone(), Vec::new());
        };
        // A task's result could not tell of the change.
        let starts_tasks = |catalog: Arc<Catalog>| catalog.description.has_extension(extension::TASKS);
        if call.caller.client.takes_tasks() && connector.last_catalog(&call.caller).is_some_and(starts_tasks)
        {
            return (call.clone(), Vec::new());
        }
        let is_read_only = connector.hints(tool).is_read_only;
        let sql_limit = connector
            .definition()
            .and_then(|definition| definition.default_sql_limit)
            .filter(|_| tool == "query");
        let mut call = call.clone();
        json::off_thread_if_heavy(call.arguments().len(), move || {
            let limited = call
                .argument_members()
                .and_then(|given| arguments::limit(given.into_owned(), is_read_only, sql_limit));
            let Some((arguments, changes)) = limited else { return (call, Vec::new()) };
            Arc::make_mut(&mut call).set_arguments(arguments);
            (call, changes)
        })
        .await
    }

    /// `changes` are those of [`Self::limit_arguments`].
    pub(crate) async fn shape(
        self: &Arc<Self>,
        call: &Arc<Call>,
        changes: Vec<String>,
        output: Output,
        lookup: impl Lookup,
    ) -> Output {
        let agent = &call.caller.agent;
        let applies = shaped_tool(call).is_some()
            && (agent.settings.compact || output.raw.len() > cap::limit(agent))
            && !output.needs_input()
            && !output.is_task();
        // Boxed, so that a call with nothing to shape does not carry this one's state.
        if applies {
            Box::pin(self.clone().apply(call.clone(), changes, output, lookup)).await
        } else {
            output
        }
    }

    async fn apply(
        self: Arc<Self>,
        call: Arc<Call>,
        changes: Vec<String>,
        mut output: Output,
        lookup: impl Lookup,
    ) -> Output {
        let connector = self.services.connectors.get(&call.connector).ok();
        let is_slack =
            connector.is_some_and(|connector| connector.definition().is_some_and(|it| it.slack_shaping));
        let is_compact = self.is_compact(&call);
        let slack = match is_slack && is_compact {
            true => Some(slack::Style::of(&self, &call, &output.raw, lookup).await),
            false => None,
        };
        // Text is parsed whole, which costs about ten times a scan.
        json::off_thread_if_heavy(output.raw.len().saturating_mul(10), move || {
            let (agent, bytes) = (&call.caller.agent, output.raw.len());
            let mut result = output.members.clone();
            if is_compact && result.read("isError") != Some(true) {
                compact::result(&mut result, slack.as_ref());
            }
            let mut told = result.clone();
            if !changes.is_empty() {
                let note = text_block(&format!("[Switchboard: {}]", changes.join("; ")));
                let blocks = told.array("content").unwrap_or_default();
                told.set_raw("content", json::array(blocks.into_iter().chain([note])));
            }
            if told != output.members {
                (output.raw, output.members) = (told.to_bytes(), told);
            }
            let size = output.raw.len();
            let capped = agent.result_cap().is_some_and(|cap| size > cap && cap <= CLIENT_LIMIT);
            let trimmed = !capped && size > CLIENT_LIMIT;
            if capped || trimmed {
                output.members = self.cut(&call, &result, size, &changes);
                output.raw = output.members.to_bytes();
            }
            output.shaped = Some(Shaped { bytes, sent: output.raw.len(), capped, trimmed });
            output
        })
        .await
    }
}
