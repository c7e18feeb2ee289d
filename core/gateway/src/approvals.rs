//! Calls that `ask:` holds for the operator. They live in memory only, arguments and all.

use std::{collections::HashMap, sync::Arc, time::Duration};

use indexmap::IndexMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use switchboard_proto::{json, text::clip, v1::HeldCall};
use tokio::sync::watch;

use crate::{
    Gateway,
    identity::{Caller, Credential},
    iso_time,
    logs::Record,
    pipeline::CallError,
    policy::Request,
    running::Purpose,
};

/// How long a call waits for a decision, and a decision for its agent.
pub(crate) const LIFETIME: Duration = Duration::from_secs(3600);
/// Under the 60 s after which several clients give up.
pub const DEFAULT_WAIT: Duration = Duration::from_secs(45);
pub(crate) const MAX_PER_AGENT: usize = 32;
const MAX_BYTES_PER_AGENT: usize = 64 << 20;
const MAX_REASON_CHARS: usize = 1000;

/// Proof that the operator let one call through. Only this module makes one.
pub(crate) struct Approval(());

#[derive(Clone, Debug, PartialEq)]
pub enum Decision {
    /// With how long the same agent and tool are not asked about again.
    Approve(Duration),
    /// With the operator's reason.
    Deny(String),
}

/// How the operator names a held call.
#[derive(Clone, Copy)]
pub enum Named<'a> {
    Id(&'a str),
    /// The secret of the notice's link.
    Link(&'a str),
}

struct Held {
    agent: String,
    request: Request,
    since: Timestamp,
    expires: Timestamp,
    link: [u8; 32],
    decision: watch::Sender<Option<Decision>>,
    /// Until its agent has been told the id, the call ends with its connection.
    is_announced: bool,
}

/// An agent, a connector and a tool.
type Subject = (String, String, String);

fn subject(agent: &str, request: &Request) -> Subject {
    (agent.to_owned(), request.connector.clone(), request.tool.clone().unwrap_or_default())
}

#[derive(Default)]
struct State {
    held: IndexMap<String, Held>,
    waived_until: HashMap<Subject, Timestamp>,
    public_url: String,
    wait: Duration,
}

#[derive(Default)]
pub struct Approvals(Mutex<State>);

impl Held {
    fn describe(&self, id: &str) -> HeldCall {
        let (agent, connector, tool) = subject(&self.agent, &self.request);
        HeldCall {
            id: id.to_owned(),
            agent,
            connector,
            tool,
            arguments_json: json::to_text(&self.request.arguments()),
            since: iso_time(self.since),
            expires: iso_time(self.expires),
        }
    }

    fn is_open(&self) -> bool {
        self.decision.borrow().is_none()
    }
}

impl State {
    fn open(&mut self, named: Named) -> Option<(&String, &mut Held)> {
        self.held.iter_mut().filter(|(_, held)| held.is_open()).find(|(id, held)| match named {
            Named::Id(given) => *id == given,
            Named::Link(secret) => held.link == Credential::digest(secret),
        })
    }
}

impl Approvals {
    /// `wait` is how long a call stays open before it is answered "pending".
    pub fn configure(&self, public_url: &str, wait: Duration) {
        let mut state = self.0.lock();
        (state.public_url, state.wait) = (public_url.trim_end_matches('/').to_owned(), wait);
    }

    /// The state, without what has expired.
    fn current(&self) -> parking_lot::MutexGuard<'_, State> {
        let (mut state, now) = (self.0.lock(), Timestamp::now());
        state.held.retain(|_, held| held.expires > now);
        state.waived_until.retain(|_, until| *until > now);
        state
    }

    pub(crate) fn sweep(&self) {
        drop(self.current());
    }

    pub(crate) fn retain_agents(&self, is_known: &dyn Fn(&str) -> bool) {
        let mut state = self.0.lock();
        state.held.retain(|_, held| is_known(&held.agent));
        state.waived_until.retain(|(agent, ..), _| is_known(agent));
    }

    /// Those that await a decision, oldest first.
    pub fn list(&self) -> Vec<HeldCall> {
        self.current()
            .held
            .iter()
            .filter(|(_, held)| held.is_open())
            .map(|(id, held)| held.describe(id))
            .collect()
    }

    pub fn review(&self, named: Named) -> Option<HeldCall> {
        self.current().open(named).map(|(id, held)| held.describe(id))
    }

    /// The first decision stands: `None` if no such call awaits one.
    pub fn decide(&self, named: Named, decision: Decision) -> Option<HeldCall> {
        let (mut state, now) = (self.current(), Timestamp::now());
        let (id, held) = state.open(named)?;
        held.expires = now + LIFETIME;
        let (described, subject) = (held.describe(id), subject(&held.agent, &held.request));
        held.decision.send_replace(Some(decision.clone()));
        if let Decision::Approve(span) = decision.clone()
            && !span.is_zero()
        {
            state.waived_until.insert(subject, now.saturating_add(span).unwrap_or(Timestamp::MAX));
        }
        Some(described)
    }

    pub(crate) fn waived_until(&self, agent: &str, request: &Request) -> Option<Timestamp> {
        self.current().waived_until.get(&subject(agent, request)).copied()
    }

    /// The call that this agent was told is pending, to be authorized again.
    pub(crate) fn stored(&self, agent: &str, id: &str) -> Option<Request> {
        let state = self.current();
        let held = state.held.get(id).filter(|held| held.agent == agent && held.is_announced)?;
        Some(Request { resumes: Some(id.to_owned()), ..held.request.clone() })
    }

    /// Returns the call's id and, if it is new, its link. A model that repeats a pending call,
    /// instead of resuming it, gets the same one.
    fn hold(&self, agent: &str, request: &Request) -> Result<(String, Option<String>), CallError> {
        let mut state = self.current();
        let own = || state.held.iter().filter(|(_, held)| held.agent == agent);
        let is_same = |held: &Held| {
            held.is_announced
                && held.request.connector == request.connector
                && held.request.params == request.params
        };
        if let Some((id, _)) = own().find(|(_, held)| is_same(held)) {
            return Ok((id.clone(), None));
        }
        let bytes: usize = own().map(|(_, held)| &held.request).chain([request]).map(Request::size).sum();
        if own().count() >= MAX_PER_AGENT || bytes > MAX_BYTES_PER_AGENT {
            return Err(CallError::TooManyHeld);
        }
        let (id, secret) =
            (format!("ap_{}", hex::encode(crate::random_bytes::<5>())), crate::random_token::<32>());
        let now = Timestamp::now();
        let held = Held {
            agent: agent.to_owned(),
            request: request.clone(),
            since: now,
            expires: now + LIFETIME,
            link: Credential::digest(&secret),
            decision: watch::Sender::new(None),
            is_announced: false,
        };
        state.held.insert(id.clone(), held);
        Ok((id, Some(format!("{}/approve?t={secret}", state.public_url))))
    }

    /// Waits for the decision, which only one waiter gets.
    async fn collect(&self, id: &str) -> Result<Approval, CallError> {
        let (decision, wait) = {
            let state = self.current();
            (state.held.get(id).map(|held| held.decision.subscribe()), state.wait)
        };
        let mut decision = decision.ok_or(CallError::NotHeld)?;
        let _ = tokio::time::timeout(wait, decision.wait_for(Option::is_some)).await;
        let mut state = self.0.lock();
        let held = state.held.get_mut(id).ok_or(CallError::NotHeld)?;
        let Some(decision) = held.decision.borrow().clone() else {
            held.is_announced = true;
            return Err(CallError::Pending(id.to_owned()));
        };
        state.held.shift_remove(id);
        match decision {
            Decision::Approve(_) => Ok(Approval(())),
            Decision::Deny(reason) => Err(CallError::Declined(clip(&reason, MAX_REASON_CHARS).to_owned())),
        }
    }
}

/// Withdraws a call whose caller goes away before it has learnt the id.
struct Unannounced<'a>(&'a Approvals, &'a str);

impl Drop for Unannounced<'_> {
    fn drop(&mut self) {
        self.0.0.lock().held.retain(|id, held| id != self.1 || held.is_announced);
    }
}

impl Gateway {
    /// The pipeline's stage for a call that `ask:` covers, or that is being resumed.
    pub(crate) async fn ask_operator(
        &self,
        caller: &Arc<Caller>,
        request_id: &str,
        request: &Request,
        record: &mut Record,
    ) -> Result<Approval, CallError> {
        let (approvals, agent) = (&self.approvals, &caller.agent.name);
        if request.resumes.is_none() && approvals.waived_until(agent, request).is_some() {
            return Ok(Approval(()));
        }
        let mut place =
            self.running.enter(caller, request_id, Purpose::of(request)).ok_or(CallError::Busy)?;
        let (id, link) = match &request.resumes {
            Some(id) => (id.clone(), None),
            None => approvals.hold(agent, request)?,
        };
        let _unannounced = Unannounced(approvals, &id);
        record.approval = Some(id.clone());
        if link.is_some() {
            let (_, connector, tool) = subject(agent, request);
            self.services.events.emit("approval_requested", json!({ "id": id, "agent": agent }));
            let text = format!(
                "{agent} asks to call {connector}/{}. See `sb approvals`, then `sb approve {id}` or `sb deny {id}`.",
                clip(&tool, 100).escape_debug()
            );
            self.services.notices.send(text, link);
        }
        tokio::select! {
            biased;
            _ = place.stopped() => Err(CallError::Withdrawn),
            approval = approvals.collect(&id) => approval,
        }
    }
}
