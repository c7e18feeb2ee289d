//! The arguments and results of tool calls, kept for the operator to look at. They live in memory only.

use std::{collections::VecDeque, sync::Arc};

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use switchboard_model::{Error, ErrorCode, Services, call::Call, random::random_hex};
use switchboard_process::text::clip;
use switchboard_proto::{
    json, limits,
    v1::{CaptureRequest, CaptureState, CapturedCall, CapturedCalls, Paging},
};
use switchboard_secrets::{Redactor, text};

use crate::Output;

const MAX_SECONDS: u64 = 24 * 3600;
const LIFETIME: SignedDuration = SignedDuration::from_hours(1);
/// Of a call's arguments, and of its result.
const MAX_VALUE_BYTES: usize = 256 << 10;
/// Past it, the oldest calls make room.
const MAX_BYTES: usize = 32 << 20;
const MAX_NAME_CHARS: usize = 200;
const MAX_ERROR_CHARS: usize = 10_000;

#[derive(Default)]
pub struct Captures(Mutex<State>);

#[derive(Default)]
struct State {
    on: Option<CaptureState>,
    /// Oldest first.
    calls: VecDeque<CapturedCall>,
    bytes: usize,
    dropped: u64,
    /// A call that began before an erasure is not kept after it.
    erasures: u64,
}

pub(crate) struct Wanted {
    call: Arc<Call>,
    erasures: u64,
}

fn size(call: &CapturedCall) -> usize {
    let texts = [&call.arguments, &call.result, &call.folder, &call.agent, &call.connector, &call.tool];
    size_of::<CapturedCall>() + texts.into_iter().chain(&call.error).map(String::len).sum::<usize>()
}

impl State {
    fn drop_oldest(&mut self) {
        self.bytes -= self.calls.pop_front().as_ref().map_or(0, size);
    }
}

impl Captures {
    /// The state, without what has expired.
    fn current(&self) -> MutexGuard<'_, State> {
        let (mut state, now) = (self.0.lock(), Timestamp::now());
        state.on.take_if(|on| on.until.get() <= now);
        while state.calls.front().is_some_and(|oldest| oldest.expires.get() <= now) {
            state.drop_oldest();
        }
        state
    }

    pub(crate) fn sweep(&self) {
        drop(self.current());
    }

    pub fn start(&self, services: &Services, request: CaptureRequest) -> Result<CaptureState, Error> {
        let CaptureRequest { for_seconds, agent, connector } = request;
        if !(1..=MAX_SECONDS).contains(&for_seconds) {
            return Err(Error::invalid_arguments("a capture lasts from a second to 24 hours"));
        } else if !agent.is_empty() && services.policy().registry.caller_named(&agent).is_none() {
            return Err(Error::new(
                ErrorCode::NotFound,
                format!("unknown agent {agent}, or it is not enabled. See `sb agent list`."),
            ));
        } else if !connector.is_empty() {
            services.connectors.get(&connector)?;
        }
        let until = (Timestamp::now() + SignedDuration::from_secs(for_seconds.cast_signed())).into();
        let mut state = self.current();
        state.dropped = 0;
        Ok(state.on.insert(CaptureState { until, agent, connector }).clone())
    }

    pub fn stop(&self) {
        self.current().on = None;
    }

    /// Forgets the calls of one connector, or all.
    pub fn erase(&self, connector: Option<&str>) {
        let mut state = self.current();
        state.erasures += 1;
        state.calls.retain(|call| connector.is_some_and(|name| name != call.connector));
        state.bytes = state.calls.iter().map(size).sum();
    }

    pub fn list(&self, paging: &Paging) -> CapturedCalls {
        let (state, words) = (self.current(), paging.search());
        let found = state.calls.iter().rev().filter(|call| {
            paging.shows(call.project())
                && words.are_in(&[&call.id, &call.agent, &call.connector, &call.tool])
        });
        let (page, total) = paging.take(found);
        // Field by field, since a clone would copy the values first.
        let without_values = |call: &CapturedCall| CapturedCall {
            id: call.id.clone(),
            agent: call.agent.clone(),
            project: call.project.clone(),
            connector: call.connector.clone(),
            tool: call.tool.clone(),
            folder: call.folder.clone(),
            arguments: String::new(),
            result: String::new(),
            error: None,
            ..*call
        };
        CapturedCalls {
            state: state.on.clone(),
            calls: page.into_iter().map(without_values).collect(),
            total,
            dropped: state.dropped,
        }
    }

    pub fn show(&self, services: &Services, id: &str) -> Result<CapturedCall, Error> {
        let found = self.current().calls.iter().find(|call| call.id == id).cloned();
        let call = found.ok_or_else(|| {
            Error::new(
                ErrorCode::NotFound,
                format!(
                    "no captured call has the id {}. Each is kept for an hour; see `sb capture list`.",
                    clip(id, 40)
                ),
            )
        })?;
        let is_read_only =
            services.connectors.get(&call.connector).is_ok_and(|it| it.hints(&call.tool).is_read_only);
        Ok(CapturedCall { is_read_only, ..call })
    }

    /// If it is wanted, returns what to give to [`Self::keep`].
    pub(crate) fn wants(&self, call: &Arc<Call>) -> Option<Wanted> {
        let fits = |wanted: &str, name: &str| wanted.is_empty() || wanted == name;
        let state = self.0.lock();
        let is_wanted = state.on.as_ref().is_some_and(|on| {
            call.tool.is_some()
                && fits(&on.agent, &call.caller.agent.name)
                && fits(&on.connector, &call.connector)
                && Timestamp::now() < on.until.get()
        });
        is_wanted.then(|| Wanted { call: call.clone(), erasures: state.erasures })
    }

    /// The future borrows nothing of `outcome`.
    pub(crate) fn keep<'a>(
        &'a self,
        redactor: &Redactor,
        Wanted { call, erasures }: Wanted,
        outcome: &Result<Output, Error>,
    ) -> impl Future<Output = ()> + use<'a> {
        let ok = outcome.as_ref().is_ok_and(|output| output.members.read("isError") != Some(true));
        let result = outcome.as_ref().map(|output| output.raw.clone()).map_err(ToString::to_string);
        let (redactor, bytes) = (redactor.clone(), call.size() + result.as_ref().map_or(0, Bytes::len));
        async move {
            let captured = json::off_thread_if_heavy(100 * bytes, move || CapturedCall {
                ok,
                ..describe(&redactor, &call, result)
            })
            .await;
            let mut state = self.current();
            if state.erasures != erasures {
                return;
            }
            state.bytes += size(&captured);
            state.calls.push_back(captured);
            while state.bytes > MAX_BYTES {
                state.drop_oldest();
                state.dropped += 1;
            }
        }
    }
}

fn describe(redactor: &Redactor, call: &Call, result: Result<Bytes, String>) -> CapturedCall {
    let (given, caller, now) = (call.arguments(), &call.caller, Timestamp::now());
    let (arguments, are_cut) = kept(redactor, &given);
    let (result, error) = match result {
        Ok(json) => (kept(redactor, &json), None),
        Err(text) => (
            Default::default(),
            Some(clip(&text::without_secrets(&redactor.text(text)), MAX_ERROR_CHARS).to_owned()),
        ),
    };
    let folder = caller.workspace.as_ref().filter(|workspace| workspace.is_here());
    CapturedCall {
        id: format!("c_{}", random_hex::<5>()),
        at: now.into(),
        expires: (now + LIFETIME).into(),
        agent: caller.agent.name.clone(),
        project: caller.project().map(str::to_owned),
        connector: clip(&call.connector, MAX_NAME_CHARS).to_owned(),
        tool: clip(call.tool.as_deref().unwrap_or_default(), MAX_NAME_CHARS).to_owned(),
        folder: folder.map(|workspace| workspace.folder.display().to_string()).unwrap_or_default(),
        can_replay: arguments.as_bytes() == given,
        is_cut: are_cut || result.1,
        result: result.0,
        arguments,
        error,
        ..CapturedCall::default()
    }
}

/// The JSON without its secrets, and whether it is cut. That comes second, lest it leave half a secret.
fn kept(redactor: &Redactor, given: &Bytes) -> (String, bool) {
    let known = redactor.json(given.clone());
    let parsed =
        limits::check_parsable(&known).ok().and_then(|()| serde_json::from_slice::<Value>(&known).ok());
    let Some(mut value) = parsed else { return (String::new(), true) };
    // Written again only if need be, since that may round a number.
    let mut text = if text::redact_json(&mut value) { value.to_string() } else { json::to_text(&known) };
    let is_cut = text.len() > MAX_VALUE_BYTES;
    text.truncate(text.floor_char_boundary(MAX_VALUE_BYTES));
    text.shrink_to_fit();
    (text, is_cut)
}
