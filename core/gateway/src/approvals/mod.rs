//! Calls that `ask:` or the guard holds for the operator. They live in memory only, arguments and all.

mod ended;
mod standing;

use std::{
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use ended::Ended;
pub use ended::{Reference, word_for};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use sha2::{Digest, Sha256};
pub use standing::Standing;
use switchboard_audit::{Record, notices::Notices};
use switchboard_config::limits::Rate;
use switchboard_model::{
    Error, ErrorCode,
    call::Call,
    destinations::Arguments,
    identity::{Caller, Credential, Principal},
    policy::Policy,
    random,
};
use switchboard_process::text::clip;
use switchboard_proto::{
    json,
    v1::{HeldCall, Mark, StandingApproval, held_call::State as CallState},
};
use tokio::sync::watch;

use crate::{
    handles::{Entry, Handles},
    rates::Rates,
};

/// How long a call waits for a decision, and a decision for its agent.
const LIFETIME: Duration = Duration::from_secs(3600);
/// Under the 60 s after which several clients give up.
pub const DEFAULT_WAIT: Duration = Duration::from_secs(45);
const MAX_PER_AGENT: usize = 32;
const MAX_BYTES_PER_AGENT: usize = 64 << 20;
const MAX_REASON_CHARS: usize = 1000;
/// Longer arguments are listed without their destinations, which would take a parse each time.
const MAX_SCANNED_BYTES: usize = 256 << 10;
/// For each agent. Past this, its calls are still held and listed.
const NOTICES: Rate = Rate { calls: 60, period: Duration::from_secs(3600) };
/// What a client adds to a call when it answers the server's question.
pub(crate) const ROUND_KEYS: [&str; 2] = ["requestState", "inputResponses"];

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Approve,
    /// With the operator's reason.
    Deny(String),
}

struct Approval {
    call: Arc<Call>,
    /// Only it may resume the call.
    principal: Principal,
    folder: Option<PathBuf>,
    /// What its caller had read, if the guard holds it.
    mark: Option<Mark>,
    since: Timestamp,
    link: [u8; 32],
    verdict: watch::Sender<Option<Verdict>>,
    /// Until its agent has been told the id, the call ends with its connection.
    is_announced: bool,
    /// It has run. It is kept while there is room, in case its server has a question for the client.
    is_spent: bool,
    fingerprint: [u8; 32],
}

/// Equal for a call and its repetition by the same session, however that is written.
async fn fingerprint(call: &Arc<Call>, folder: &Option<PathBuf>) -> [u8; 32] {
    let (call, folder) = (call.clone(), folder.clone());
    json::off_thread_if_heavy(10 * call.size(), move || {
        let round = ROUND_KEYS.map(|key| call.params.get(key).map(|json| json::to_text(json)));
        let names = json::encode(&(&call.connector, &call.tool, folder, round, call.caller.session_name()));
        Sha256::new().chain_update(names).chain_update(call.sorted_arguments()).finalize().into()
    })
    .await
}

pub(crate) fn not_held() -> Error {
    Error::new(
        ErrorCode::NotHeld,
        "no held call has this id: it has run, was denied or withdrawn, or has expired. A restart of Switchboard also drops held calls, unrun",
    )
}

struct State {
    held: Handles<Approval>,
    ended: Ended,

    public_url: String,
    wait: Duration,
}

pub struct Approvals {
    pub standing: Standing,
    state: Mutex<State>,
    notices: Notices,
    notice_rates: Rates,
}

fn describe(id: &str, entry: &Entry<Approval>) -> HeldCall {
    let arguments = entry.value.call.arguments();
    let read = (arguments.len() <= MAX_SCANNED_BYTES).then(|| Arguments::read(&arguments)).flatten();
    let destinations = read.as_ref().map(Arguments::destinations).unwrap_or_default();
    let left_out =
        read.filter(|_| !destinations.is_empty()).and_then(|read| read.left_out(&destinations, &[]));
    HeldCall {
        arguments_json: json::to_text(&arguments),
        destinations,
        left_out: left_out.map(|text| clip(&text, MAX_REASON_CHARS).to_owned()),
        mark: entry.value.mark.clone(),
        ..summarize(id, entry)
    }
}

/// Without the arguments.
fn summarize(id: &str, Entry { value: held, expires, .. }: &Entry<Approval>) -> HeldCall {
    let Call { caller, connector, tool, .. } = &*held.call;
    HeldCall {
        id: id.to_owned(),
        agent: caller.agent.name.clone(),
        session: caller.session_name().map(str::to_owned),
        connector: connector.clone(),
        tool: tool.clone().unwrap_or_default(),
        workspace: held.folder.as_ref().map(|folder| folder.display().to_string()),
        since: held.since.into(),
        expires: (*expires).into(),
        state: held.state().into(),
        is_awaited: held.verdict.receiver_count() > 0,
        ..HeldCall::default()
    }
}

impl Approval {
    fn state(&self) -> CallState {
        match &*self.verdict.borrow() {
            None => CallState::Pending,
            Some(Verdict::Deny(_)) => CallState::Denied,
            Some(Verdict::Approve) if self.is_spent => CallState::Released,
            Some(Verdict::Approve) => CallState::Approved,
        }
    }

    fn is_open(&self) -> bool {
        self.verdict.borrow().is_none()
    }

    fn can_be_resumed(&self) -> bool {
        self.is_announced && !self.is_spent
    }
}

impl State {
    fn find(&self, reference: Reference) -> Option<(&str, &Entry<Approval>)> {
        let matches = reference.matcher();
        self.held.iter().find(|(id, entry)| matches(id, &entry.value.link))
    }

    /// Stops holding the chosen calls. Those that could still have run end as `cause`, and are returned.
    fn end(&mut self, cause: CallState, is_chosen: impl Fn(&str, &Entry<Approval>) -> bool) -> Vec<HeldCall> {
        let mut cut_short = Vec::new();
        for (id, entry) in self.held.remove_if(is_chosen) {
            let mut call = summarize(&id, &entry);
            if matches!(call.state(), CallState::Pending | CallState::Approved) {
                call.set_state(cause);
                cut_short.push(call.clone());
            }
            self.ended.add(entry.value.link, call);
        }
        cut_short
    }
}

impl Approvals {
    pub(crate) fn new(notices: Notices, standing: Standing) -> Self {
        let (ended, public_url, wait) = Default::default();
        let state = State { held: Handles::new(LIFETIME), ended, public_url, wait };
        Self { standing, state: Mutex::new(state), notices, notice_rates: Rates::default() }
    }

    /// `wait` is how long a call stays open before it is answered "pending".
    pub fn configure(&self, public_url: &str, wait: Duration) {
        let mut state = self.state.lock();
        (state.public_url, state.wait) = (public_url.trim_end_matches('/').to_owned(), wait);
    }

    /// The state, without what has expired.
    fn current(&self) -> MutexGuard<'_, State> {
        let (mut state, now) = (self.state.lock(), Timestamp::now());
        state.end(CallState::Expired, |_, entry| entry.expires <= now);

        state
    }

    pub(crate) fn sweep(&self, policy: &Policy) {
        drop(self.current());
        self.standing.follow(policy);
    }

    pub(crate) fn retain_agents(&self, is_known: &dyn Fn(&str) -> bool) {
        self.notice_rates.retain_agents(is_known);
    }

    /// Those that await a decision, oldest first.
    pub fn pending(&self) -> Vec<HeldCall> {
        let state = self.current();
        state
            .held
            .iter()
            .filter(|(_, entry)| entry.value.is_open())
            .map(|(id, entry)| describe(id, entry))
            .collect()
    }

    pub fn pending_ids(&self) -> Vec<String> {
        self.current()
            .held
            .iter()
            .filter(|(_, entry)| entry.value.is_open())
            .map(|(id, _)| id.to_owned())
            .collect()
    }

    /// Also one that has been decided or has ended, but then without its arguments.
    pub fn review(&self, reference: Reference) -> Option<HeldCall> {
        let state = self.current();
        match state.find(reference) {
            Some((id, entry)) if entry.value.is_open() => Some(describe(id, entry)),
            Some((id, entry)) => Some(summarize(id, entry)),
            None => state.ended.find(reference).cloned(),
        }
    }

    /// The first decision stands: `None` if no such call awaits one.
    pub fn settle(&self, reference: Reference, verdict: Verdict) -> Option<HeldCall> {
        let (mut state, now) = (self.current(), Timestamp::now());
        let (id, entry) = state.find(reference).filter(|(_, entry)| entry.value.is_open())?;
        let (id, agent) = (id.to_owned(), entry.agent.clone());
        let entry = state.held.renew(&agent, &id, now)?;
        entry.value.verdict.send_replace(Some(verdict));
        Some(describe(&id, entry))
    }

    /// Makes an approval that stands for calls like this one: for `span` or else until it is ended, and
    /// while the arguments in `when` are as they are here. `None` if no such call awaits a decision.
    pub(crate) async fn let_stand(
        &self,
        id: &str,
        span: Option<Duration>,
        when: &[String],
    ) -> Result<Option<StandingApproval>, Error> {
        let held = self.current().find(Reference::Id(id)).filter(|(_, entry)| entry.value.is_open()).map(
            |(_, entry)| {
                (
                    summarize(id, entry),
                    entry.value.call.clone(),
                    entry.value.principal.clone(),
                    entry.value.mark.is_some(),
                )
            },
        );
        let Some((HeldCall { connector, tool, workspace, .. }, call, principal, lifts_guard)) = held else {
            return Ok(None);
        };
        let (given, names) = (call.arguments(), when.to_vec());
        let conditions = json::off_thread_if_heavy(10 * given.len(), move || {
            let arguments = if names.is_empty() { None } else { Arguments::read(&given) };
            let condition = |name: &String| {
                arguments.as_ref().and_then(|it| it.condition(name)).ok_or_else(|| {
            Error::invalid_arguments(format_args!("this call has no value for {:?} that an approval can stand for. Nothing was decided.", clip(name, 100)))
        })
            };
            names.iter().map(condition).collect::<Result<Vec<_>, _>>()
        });
        let until = span.map(|span| Timestamp::now().saturating_add(span).unwrap_or(Timestamp::MAX).into());
        let agent = &call.caller.agent;
        let agent = if span.is_some() { &agent.name } else { agent.lasting_name() }.to_owned();
        let approval = StandingApproval {
            agent,
            connector,
            tool,
            workspace,
            when: conditions.await?,
            until,
            lifts_guard,
            ..Default::default()
        };
        self.standing.add(approval, span.map(|_| principal)).await.map(Some)
    }

    pub(crate) fn is_held_elsewhere(&self, id: &str, folder: &Option<PathBuf>) -> bool {
        self.state.lock().find(Reference::Id(id)).is_some_and(|(_, entry)| entry.value.folder != *folder)
    }

    pub(crate) fn has_pending(&self, agent: &str) -> bool {
        self.state.lock().held.iter().any(|(_, entry)| entry.agent == agent && entry.value.can_be_resumed())
    }

    /// The pending call that `call` repeats, as a resumption of it.
    pub(crate) async fn repeated(
        &self,
        policy: &Policy,
        call: &Arc<Call>,
        folder: Option<PathBuf>,
    ) -> Option<Call> {
        let (fingerprint, principal) =
            (fingerprint(call, &folder).await, policy.registry.principal(&call.caller));
        let state = self.current();
        let (id, Entry { value: held, .. }) = state.held.iter().find(|(_, Entry { value: held, .. })| {
            held.can_be_resumed() && held.principal == principal && held.fingerprint == fingerprint
        })?;
        Some(resumption(&held.call, call, Some(id)))
    }

    /// The call that this caller was told is pending, to be authorized again; or, if the client is
    /// answering a question, the one that has run. `now` is the call of `resume_call`.
    pub(crate) fn stored(&self, policy: &Policy, id: &str, now: &Call, is_answering: bool) -> Option<Call> {
        let (mut state, caller): (_, &Caller) = (self.current(), &now.caller);
        let held = &state.held.get(&caller.agent.name, id, Timestamp::now())?.value;
        let is_own = held.principal == policy.registry.principal(caller);
        (is_own && held.is_announced && held.is_spent == is_answering)
            .then(|| resumption(&held.call, now, Some(id).filter(|_| !is_answering)))
    }

    /// Ends the held calls of every key and sign-in that has been ended, and the undecided calls and
    /// standing approvals of tools that are no longer granted. A decided call is
    /// authorized again when it is resumed.
    pub(crate) fn withdraw_unauthorized(&self, policy: &Policy) {
        let may_use = |principal: &Principal, connector: &str, tool: &str| {
            policy.registry.agent_of(principal).is_some_and(|agent| policy.may_use(agent, connector, tool))
        };
        let is_unauthorized = |_: &str, Entry { value: held, .. }: &Entry<Approval>| match &held.call.tool {
            Some(tool) if held.is_open() => !may_use(&held.principal, &held.call.connector, tool),
            _ => policy.registry.agent_of(&held.principal).is_none(),
        };
        self.standing.follow(policy);
        let mut state = self.current();
        for call in state.end(CallState::Withdrawn, is_unauthorized) {
            tracing::info!(event = "approval_withdrawn", id = call.id, agent = call.agent);
        }
    }

    /// Holds the call, unless it is held already, and waits for the operator to approve it.
    pub(crate) async fn ask(
        &self,
        policy: &Policy,
        call: &Arc<Call>,
        folder: Option<PathBuf>,
        mark: Option<Mark>,
        record: &mut Record,
    ) -> Result<(), Error> {
        let id = match &call.resumes {
            Some(id) => id.clone(),

            None => self.hold(
                policy.registry.principal(&call.caller),
                call,
                fingerprint(call, &folder).await,
                folder,
                mark,
            )?,
        };
        let _unannounced = Unannounced(self, &id);
        record.approval = Some(id.clone());
        self.collect(&call.caller.agent.name, &id).await
    }

    /// Returns the call's id. The operator is told, unless this agent has caused too many notices.
    fn hold(
        &self,
        principal: Principal,
        call: &Arc<Call>,
        fingerprint: [u8; 32],
        folder: Option<PathBuf>,
        mark: Option<Mark>,
    ) -> Result<String, Error> {
        let (mut state, agent) = (self.current(), call.caller.agent.name.as_str());
        while let (count, bytes) = state.held.usage(agent)
            && (count >= MAX_PER_AGENT || bytes + call.size() > MAX_BYTES_PER_AGENT)
        {
            let spent = state.held.iter().find(|(_, entry)| entry.agent == agent && entry.value.is_spent);
            let Some(spent) = spent.map(|(id, _)| id.to_owned()) else {
                let text = format!(
                    "this agent already has {MAX_PER_AGENT} calls or 64 MiB held for the operator; the call did not run"
                );
                return Err(Error::new(ErrorCode::TooManyHeld, text));
            };
            state.end(CallState::Released, |id, _| id == spent);
        }
        let id = random::unused_id::<5, Error>("ap_", |id| Ok(state.find(Reference::Id(id)).is_some()))?;
        let (secret, now) = (random::random_token::<32>(), Timestamp::now());
        let why = if mark.is_some() { ", after reading untrusted content" } else { "" };
        let held = Approval {
            call: call.clone(),
            mark,
            principal,
            folder,
            since: now,
            link: Credential::digest(&secret),
            verdict: watch::Sender::new(None),
            is_announced: false,
            is_spent: false,
            fingerprint,
        };
        state.held.insert(id.clone(), agent, call.size(), held, now);
        if self.notice_rates.take(agent, NOTICES, Instant::now()).is_ok() {
            tracing::info!(event = "approval_requested", id, agent);
            let text = format!(
                "{agent} asks to call {}/{}{why}. See `sb approvals`, then `sb approve {id}` or `sb deny {id}`.",
                call.connector,
                clip(call.tool.as_deref().unwrap_or_default(), 100).escape_debug()
            );
            self.notices.send_about("inbox", text, Some(format!("{}/approve?t={secret}", state.public_url)));
        }
        Ok(id)
    }

    /// Waits for the decision, which only one waiter gets.
    async fn collect(&self, agent: &str, id: &str) -> Result<(), Error> {
        let (verdict, wait) = {
            let state = self.current();
            (state.find(Reference::Id(id)).map(|(_, entry)| entry.value.verdict.subscribe()), state.wait)
        };
        let _ = tokio::time::timeout(wait, verdict.ok_or_else(not_held)?.wait_for(Option::is_some)).await;
        let mut state = self.state.lock();
        let held = state.held.get(agent, id, Timestamp::now()).map(|entry| &mut entry.value);
        let held = held.filter(|held| !held.is_spent).ok_or_else(not_held)?;
        let Some(verdict) = held.verdict.borrow().clone() else {
            held.is_announced = true;
            let why =
                if held.mark.is_some() { ", since this session has read untrusted content," } else { "" };
            let text = format!(
                "pending: the call waits for the operator's approval{why} and has not run. \
                 To wait on and get its result, call resume_call with id {id:?}"
            );
            return Err(Error::new(ErrorCode::Pending, text));
        };
        held.is_spent = true;
        let Verdict::Deny(reason) = verdict else { return Ok(()) };
        state.end(CallState::Denied, |other, _| other == id);
        let colon = if reason.is_empty() { "" } else { ": " };
        let text = format!("the operator denied this call{colon}{}", clip(&reason, MAX_REASON_CHARS));
        Err(Error::new(ErrorCode::Declined, text))
    }
}

/// The call that was shown to the operator, made by the caller of `now` and with its `_meta`.
fn resumption(held: &Call, now: &Call, id: Option<&str>) -> Call {
    let mut call = held.clone();
    (call.caller, call.meta, call.wants_progress) =
        (now.caller.clone(), now.meta.clone(), now.wants_progress);
    call.resumes = id.map(str::to_owned);
    call
}

/// Withdraws a call whose caller goes away before it has learnt the id.
struct Unannounced<'a>(&'a Approvals, &'a str);

impl Drop for Unannounced<'_> {
    fn drop(&mut self) {
        self.0.state.lock().end(CallState::Withdrawn, |id, entry| id == self.1 && !entry.value.is_announced);
    }
}
