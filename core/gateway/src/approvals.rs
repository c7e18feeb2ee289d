//! Calls that `ask:` holds for the operator. They live in memory only, arguments and all.

mod ended;

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use ended::Ended;
pub use ended::word_for;
use indexmap::IndexMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use sha2::{Digest, Sha256};
use switchboard_config::limits::Rate;
use switchboard_process::text::clip;
use switchboard_proto::{
    json,
    v1::{HeldCall, held_call::State as CallState},
};
use tokio::sync::watch;

use crate::{
    Gateway,
    identity::{Caller, Credential, Principal},
    iso_time,
    logs::Record,
    pipeline::CallError,
    policy::{Policy, Request},
    rates::Rates,
    running::Purpose,
};

/// How long a call waits for a decision, and a decision for its agent.
pub(crate) const LIFETIME: Duration = Duration::from_secs(3600);
/// Under the 60 s after which several clients give up.
pub const DEFAULT_WAIT: Duration = Duration::from_secs(45);
pub(crate) const MAX_PER_AGENT: usize = 32;
const MAX_BYTES_PER_AGENT: usize = 64 << 20;
const MAX_REASON_CHARS: usize = 1000;
/// For each agent. Past this, its calls are still held and listed.
const NOTICES: Rate = Rate { calls: 60, period: Duration::from_secs(3600) };
/// What a client adds to a call when it answers the server's question.
pub(crate) const ROUND_KEYS: [&str; 2] = ["requestState", "inputResponses"];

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
    /// Only it may resume the call.
    principal: Principal,
    request: Request,
    since: Timestamp,
    expires: Timestamp,
    link: [u8; 32],
    decision: watch::Sender<Option<Decision>>,
    /// Until its agent has been told the id, the call ends with its connection.
    is_announced: bool,
    /// It has run. It is kept while there is room, in case its server has a question for the client.
    is_spent: bool,
    likeness: [u8; 32],
}

/// Equal for a call and its repetition, however that is written and whichever way it comes in.
async fn likeness(request: &Request) -> [u8; 32] {
    let request = request.clone();
    json::off_thread_if_heavy(10 * request.size(), move || {
        let round = ROUND_KEYS.map(|key| request.params.get(key).map(|json| json::to_text(json)));
        let names = json::encode(&(&request.connector, &request.tool, &request.folder, round));
        Sha256::new().chain_update(names).chain_update(request.sorted_arguments()).finalize().into()
    })
    .await
}

/// An agent, a connector, a tool and the folder on which it acts.
type Subject = (String, String, String, Option<PathBuf>);

fn subject(agent: &str, request: &Request) -> Subject {
    (
        agent.to_owned(),
        request.connector.clone(),
        request.tool.clone().unwrap_or_default(),
        request.folder.clone(),
    )
}

#[derive(Default)]
struct State {
    held: IndexMap<String, Held>,
    ended: Ended,
    /// With whose call it was granted.
    waived_until: HashMap<Subject, (Timestamp, Principal)>,
    notices: Rates,
    public_url: String,
    wait: Duration,
}

#[derive(Default)]
pub struct Approvals(Mutex<State>);

impl Held {
    fn describe(&self, id: &str) -> HeldCall {
        HeldCall { arguments_json: json::to_text(&self.request.arguments()), ..self.summarize(id) }
    }

    /// Without the arguments.
    fn summarize(&self, id: &str) -> HeldCall {
        let (agent, connector, tool, folder) = subject(&self.principal.agent, &self.request);
        HeldCall {
            id: id.to_owned(),
            agent,
            connector,
            tool,
            workspace: folder.map(|folder| folder.display().to_string()),
            since: iso_time(self.since),
            expires: iso_time(self.expires),
            state: self.state().into(),
            ..HeldCall::default()
        }
    }

    fn state(&self) -> CallState {
        match &*self.decision.borrow() {
            None => CallState::Pending,
            Some(Decision::Deny(_)) => CallState::Denied,
            Some(Decision::Approve(_)) if self.is_spent => CallState::Released,
            Some(Decision::Approve(_)) => CallState::Approved,
        }
    }

    fn is_open(&self) -> bool {
        self.decision.borrow().is_none()
    }
}

impl State {
    fn find(&mut self, named: Named) -> Option<(&String, &mut Held)> {
        let is_named = named.matcher();
        self.held.iter_mut().find(|(id, held)| is_named(id, &held.link))
    }

    /// Stops holding the chosen calls. Those that could still have run end as `cause`, and are returned.
    fn end(&mut self, cause: CallState, is_chosen: impl Fn(&str, &Held) -> bool) -> Vec<HeldCall> {
        let mut cut_short = Vec::new();
        for (id, held) in self.held.extract_if(.., |id, held| is_chosen(id, held)) {
            let mut call = held.summarize(&id);
            if matches!(held.state(), CallState::Pending | CallState::Approved) {
                call.set_state(cause);
                cut_short.push(call.clone());
            }
            self.ended.add(held.link, call);
        }
        cut_short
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
        state.end(CallState::Expired, |_, held| held.expires <= now);
        state.waived_until.retain(|_, (until, _)| *until > now);
        state
    }

    pub(crate) fn sweep(&self) {
        drop(self.current());
    }

    pub(crate) fn retain_agents(&self, is_known: &dyn Fn(&str) -> bool) {
        let mut state = self.0.lock();
        state.end(CallState::Withdrawn, |_, held| !is_known(&held.principal.agent));
        state.notices.retain_agents(is_known);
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

    /// Also one that has been decided or has ended, but then without its arguments.
    pub fn review(&self, named: Named) -> Option<HeldCall> {
        let mut state = self.current();
        match state.find(named) {
            Some((id, held)) if held.is_open() => Some(held.describe(id)),
            Some((id, held)) => Some(held.summarize(id)),
            None => state.ended.find(named).cloned(),
        }
    }

    /// The first decision stands: `None` if no such call awaits one.
    pub fn decide(&self, named: Named, decision: Decision) -> Option<HeldCall> {
        let (mut state, now) = (self.current(), Timestamp::now());
        let (id, held) = state.find(named).filter(|(_, held)| held.is_open())?;
        held.expires = now + LIFETIME;
        held.decision.send_replace(Some(decision.clone()));
        let (described, principal) = (held.describe(id), held.principal.clone());
        let subject = subject(&principal.agent, &held.request);
        if let Decision::Approve(span) = decision.clone()
            && !span.is_zero()
        {
            state
                .waived_until
                .insert(subject, (now.saturating_add(span).unwrap_or(Timestamp::MAX), principal));
        }
        Some(described)
    }

    pub(crate) fn waived_until(&self, agent: &str, request: &Request) -> Option<Timestamp> {
        self.current().waived_until.get(&subject(agent, request)).map(|(until, _)| *until)
    }

    /// The call that this caller was told is pending, to be authorized again; or, if the client is
    /// answering a question, the one that has run.
    pub(crate) fn stored(&self, principal: &Principal, id: &str, is_answering: bool) -> Option<Request> {
        let state = self.current();
        let held = state.held.get(id).filter(|held| {
            held.principal == *principal && held.is_announced && held.is_spent == is_answering
        })?;
        Some(Request { resumes: (!is_answering).then(|| id.to_owned()), ..held.request.clone() })
    }

    /// Returns the call's id and, unless the operator has had enough of this agent, its link.
    fn hold(
        &self,
        principal: Principal,
        request: &Request,
        likeness: [u8; 32],
    ) -> Result<(String, Option<String>), CallError> {
        let (mut state, agent) = (self.current(), principal.agent.as_str());
        let is_full = |state: &State| {
            let own = || state.held.values().filter(|held| held.principal.agent == agent);
            let bytes: usize = own().map(|held| &held.request).chain([request]).map(Request::size).sum();
            own().count() >= MAX_PER_AGENT || bytes > MAX_BYTES_PER_AGENT
        };
        while is_full(&state) {
            let spent = state.held.iter().find(|(_, held)| held.principal.agent == agent && held.is_spent);
            let spent = spent.ok_or(CallError::TooManyHeld)?.0.clone();
            state.end(CallState::Released, |id, _| id == spent);
        }
        let id = crate::unused_id::<5, CallError>("ap_", |id| Ok(state.held.contains_key(id)))?;
        let secret = crate::random_token::<32>();
        let now = Timestamp::now();
        let held = Held {
            principal: principal.clone(),
            request: request.clone(),
            since: now,
            expires: now + LIFETIME,
            link: Credential::digest(&secret),
            decision: watch::Sender::new(None),
            is_announced: false,
            is_spent: false,
            likeness,
        };
        state.held.insert(id.clone(), held);
        let may_tell = state.notices.take(agent, NOTICES, Instant::now()).is_ok();
        Ok((id, may_tell.then(|| format!("{}/approve?t={secret}", state.public_url))))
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
        let held = state.held.get_mut(id).filter(|held| !held.is_spent).ok_or(CallError::NotHeld)?;
        let Some(decision) = held.decision.borrow().clone() else {
            held.is_announced = true;
            return Err(CallError::Pending(id.to_owned()));
        };
        held.is_spent = true;
        let Decision::Deny(reason) = decision else { return Ok(Approval(())) };
        state.end(CallState::Denied, |other, _| other == id);
        Err(CallError::Declined(clip(&reason, MAX_REASON_CHARS).to_owned()))
    }
}

/// Withdraws a call whose caller goes away before it has learnt the id.
struct Unannounced<'a>(&'a Approvals, &'a str);

impl Drop for Unannounced<'_> {
    fn drop(&mut self) {
        self.0.0.lock().end(CallState::Withdrawn, |id, held| id == self.1 && !held.is_announced);
    }
}

impl Gateway {
    /// A model may repeat a pending call instead of resuming it. That becomes the call as it was shown.
    pub(crate) async fn recognize_held(&self, caller: &Caller, request: &mut Request) {
        let is_pending =
            |held: &Held| held.principal.agent == caller.agent.name && held.is_announced && !held.is_spent;
        if request.resumes.is_some() || !self.approvals.0.lock().held.values().any(is_pending) {
            return;
        }
        let (likeness, principal) =
            (Box::pin(likeness(request)).await, self.policy().roster.principal(caller));
        let is_same =
            |held: &Held| is_pending(held) && held.principal == principal && held.likeness == likeness;
        if let Some((id, held)) = self.approvals.current().held.iter().find(|(_, held)| is_same(held)) {
            (request.params, request.resumes) = (held.request.params.clone(), Some(id.clone()));
        }
    }

    /// Ends the held calls and the waivers of every key and sign-in that has been ended, and the
    /// undecided calls and the waivers of tools that are no longer granted. A decided call is
    /// authorized again when it is resumed.
    pub(crate) fn withdraw_unauthorized(&self, policy: &Policy) {
        let may_use = |principal: &Principal, connector: &str, tool: &str| {
            policy.roster.agent_of(principal).is_some_and(|agent| policy.may_use(agent, connector, tool))
        };
        let is_unauthorized = |_: &str, held: &Held| match &held.request.tool {
            Some(tool) if held.is_open() => !may_use(&held.principal, &held.request.connector, tool),
            _ => policy.roster.agent_of(&held.principal).is_none(),
        };
        let mut state = self.approvals.current();
        state
            .waived_until
            .retain(|(_, connector, tool, _), (_, principal)| may_use(principal, connector, tool));
        for call in state.end(CallState::Withdrawn, is_unauthorized) {
            self.services.events.emit("approval_withdrawn", json!({ "id": call.id, "agent": call.agent }));
        }
    }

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
        let likeness = likeness(request).await;
        // Access may have been revoked meanwhile, and nothing would then withdraw the call.
        let policy = self.policy();
        caller.unrevoked(&policy.roster).ok_or(CallError::Withdrawn)?;
        let mut place =
            self.running.enter(caller, request_id, Purpose::of(request)).ok_or(CallError::Busy)?;
        let (id, link) = match &request.resumes {
            Some(id) => (id.clone(), None),
            None => approvals.hold(policy.roster.principal(caller), request, likeness)?,
        };
        let _unannounced = Unannounced(approvals, &id);
        record.approval = Some(id.clone());
        if link.is_some() {
            let (_, connector, tool, _) = subject(agent, request);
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
