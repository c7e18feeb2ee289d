//! The calls and streams that are open, so that they can be counted, cancelled and authorized again.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};

use crate::{
    Error, ErrorCode,
    call::Call,
    identity::{Agent, Caller},
    policy::Policy,
};

/// What one agent may have open: calls to each connector, listening streams, and attachments.
const MAX_OPEN_PER_AGENT: usize = 1024;

/// Why the core ended a call or a stream.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    Cancelled,
    Revoked,
    Shutdown,
}

impl From<Stop> for Error {
    fn from(stop: Stop) -> Self {
        let (code, why) = match stop {
            Stop::Cancelled => (ErrorCode::Cancelled, "the call was cancelled"),
            Stop::Revoked => (ErrorCode::Revoked, "access was revoked during the call"),
            Stop::Shutdown => (ErrorCode::CoreStopped, "the core stopped during the call"),
        };
        Self::new(code, format_args!("{why}; it may have run"))
    }
}

pub enum Purpose {
    Call(Arc<Call>),
    Listening,
    /// It keeps a session open.
    Attached,
}

impl Purpose {
    fn is_stream(&self) -> bool {
        !matches!(self, Self::Call(_))
    }

    /// Whether the two count against one limit. So a stuck connector does not use up the others'.
    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Call(call), Self::Call(other)) => call.connector == other.connector,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

struct Entry {
    caller: Arc<Caller>,
    request_id: String,
    purpose: Purpose,
    stop: Option<oneshot::Sender<Stop>>,
}

impl Entry {
    fn stop(&mut self, why: Stop) {
        if let Some(stop) = self.stop.take() {
            let _ = stop.send(why);
        }
    }

    fn is_allowed(&self, policy: &Policy) -> bool {
        // A call that began in time may finish: cutting it off would only leave its outcome unknown.
        let agent = match self.purpose {
            Purpose::Call(_) => self.caller.unrevoked(&policy.registry),
            Purpose::Listening | Purpose::Attached => self.caller.renewed(&policy.registry),
        };
        let is_here =
            |agent: &&Arc<Agent>| self.caller.workspace.as_ref().is_none_or(|here| agent.may_work_in(here));
        agent.is_some_and(|agent| match &self.purpose {
            Purpose::Call(_) if !is_here(&agent) => false,
            Purpose::Attached => true,
            Purpose::Call(call) => match call.related_tool() {
                Some(tool) => policy.may_use(agent, &call.connector, tool),
                None => Policy::is_unrestricted(agent, &call.connector),
            },
            Purpose::Listening => {
                self.caller.origin.endpoint.as_ref().is_none_or(|name| policy.reaches(agent, name))
            }
        })
    }
}

#[derive(Default)]
struct Table {
    by_agent: HashMap<String, HashMap<u64, Entry>>,
    last_key: u64,
    open: usize,
    draining: bool,
}

#[derive(Clone, Default)]
pub struct InFlight(Arc<(Mutex<Table>, Notify)>);

/// Keeps an entry in the table until it is dropped.
pub struct InFlightGuard {
    in_flight: InFlight,
    caller: Arc<Caller>,
    key: u64,
}

impl InFlightGuard {
    /// A call that is resumed answers to the id of its new request.
    pub fn rename(&self, request_id: &str) {
        let mut table = self.in_flight.0.0.lock();
        if let Some(entry) =
            table.by_agent.get_mut(&self.caller.agent.name).and_then(|own| own.get_mut(&self.key))
        {
            request_id.clone_into(&mut entry.request_id);
        }
    }
}

/// Says when the core ends the call or the stream.
pub struct Stopped(oneshot::Receiver<Stop>);

impl Stopped {
    /// Safe to cancel, and not to be awaited again once it has resolved.
    pub async fn wait(&mut self) -> Stop {
        (&mut self.0).await.unwrap_or(Stop::Shutdown)
    }
}

impl Drop for InFlightGuard {
    fn drop(&mut self) {
        let (table, emptied) = &*self.in_flight.0;
        let mut table = table.lock();
        if let Some(own) = table.by_agent.get_mut(&self.caller.agent.name) {
            own.remove(&self.key);
        }
        table.open -= 1;
        if table.draining && table.open == 0 {
            emptied.notify_one();
        }
    }
}

impl InFlight {
    /// Fails if the agent has too much open.
    pub fn enter(
        &self,
        caller: &Arc<Caller>,
        request_id: &str,
        purpose: Purpose,
    ) -> Result<(InFlightGuard, Stopped), Error> {
        let mut table = self.0.0.lock();
        table.last_key += 1;
        let (key, draining) = (table.last_key, table.draining);
        let own = table.by_agent.entry(caller.agent.name.clone()).or_default();
        let alike = || own.values().filter(|entry| entry.purpose.is_like(&purpose)).count();
        if own.len() >= MAX_OPEN_PER_AGENT && alike() >= MAX_OPEN_PER_AGENT {
            let text = format!(
                "this agent already has {MAX_OPEN_PER_AGENT} calls open on this connector, or as many streams; the call did not run"
            );
            return Err(Error::new(ErrorCode::Busy, text));
        }
        let (sender, stop) = oneshot::channel();
        let mut entry =
            Entry { caller: caller.clone(), request_id: request_id.to_owned(), purpose, stop: Some(sender) };
        if draining && entry.purpose.is_stream() {
            entry.stop(Stop::Shutdown);
        }
        own.insert(key, entry);
        table.open += 1;
        Ok((InFlightGuard { in_flight: self.clone(), caller: caller.clone(), key }, Stopped(stop)))
    }

    /// Cancels the caller's request of this id. If several match, as when clients share a key and
    /// name no window, cancelling none is better than cancelling another client's.
    pub fn cancel(&self, caller: &Caller, request_id: &str) {
        let mut table = self.0.0.lock();
        let own = table.by_agent.get_mut(&caller.agent.name).into_iter().flat_map(HashMap::values_mut);
        let mut matching = own.filter(|entry| {
            entry.request_id == request_id
                && entry.caller.window == caller.window
                && entry.caller.origin.endpoint == caller.origin.endpoint
        });
        if let (Some(only), None) = (matching.next(), matching.next()) {
            only.stop(Stop::Cancelled);
        }
    }

    pub(crate) fn reauthorize(&self, policy: &Policy) {
        self.stop_each(Stop::Revoked, |entry| !entry.is_allowed(policy));
    }

    fn stop_each(&self, why: Stop, chosen: impl Fn(&Entry) -> bool) {
        let mut table = self.0.0.lock();
        table.by_agent.retain(|_, own| !own.is_empty());
        let entries = table.by_agent.values_mut().flat_map(HashMap::values_mut);
        entries.filter(|entry| chosen(entry)).for_each(|entry| entry.stop(why));
    }

    pub fn is_draining(&self) -> bool {
        self.0.0.lock().draining
    }

    /// Ends listening streams at once, and the calls that are still running after `grace`.
    pub async fn drain(&self, grace: Duration) {
        self.0.0.lock().draining = true;
        self.stop_each(Stop::Shutdown, |entry| entry.purpose.is_stream());
        let _ = tokio::time::timeout(grace, self.emptied()).await;
        self.stop_each(Stop::Shutdown, |_| true);
    }

    async fn emptied(&self) {
        while self.0.0.lock().open > 0 {
            self.0.1.notified().await;
        }
    }
}
