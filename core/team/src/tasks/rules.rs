//! Who may do what to a task: plain functions of the task, its holder's window and the caller.

use std::sync::Arc;

use serde_json::{Value, json};
use switchboard_model::{
    Error, ErrorCode,
    identity::{Agent, Caller},
};

use switchboard_proto::v1::Mark;

use super::{
    arguments::{Action, Edit, Verdict},
    holders::Holder,
    task::{LOCK_PREFIX, MAX_BODY_CHARS, OPERATOR, Status, Task},
};
use crate::{scope::Scope, wake::Source};

const HUMAN: &str = "human";

/// A caller, as far as tasks are concerned.
#[derive(Clone)]
pub struct Actor {
    agent: Arc<Agent>,
    pub window: Holder,
    /// Every lane that there is.
    pub lanes: Vec<String>,
    pub scope: Scope,
    /// The project in which it works, which a call's `project` does not change.
    pub project: Option<String>,
    pub source: Source,
    /// What it had read when it made the call.
    pub mark: Option<Mark>,
}

impl Actor {
    pub fn new(caller: &Caller, claim_token: &str, lanes: Vec<String>, scope: Scope) -> Self {
        let session = caller.session.as_deref();
        let window = Holder {
            agent: caller.agent.name.clone(),
            id: caller.conversation(),
            token: claim_token.to_owned(),
            session: session.map(|session| session.name.clone()).unwrap_or_default(),
            folder: session.map(|session| session.start_folder().display().to_string()).unwrap_or_default(),
        };
        let (project, source) = (caller.project().map(str::to_owned), Source::of(caller));
        Self { agent: caller.agent.clone(), window, lanes, scope, project, source, mark: None }
    }

    /// The operator has the inbox, and the runner reads the board.
    pub fn reads_news(&self) -> bool {
        !self.is_operator() && !self.agent.is_lane_runner()
    }

    pub fn name(&self) -> &str {
        &self.agent.name
    }

    pub fn is_operator(&self) -> bool {
        self.agent.is_operator
    }

    pub fn lock(&self) -> String {
        format!("{LOCK_PREFIX}{}", self.name())
    }

    /// An agent's name is a lane of its own: `start` puts tasks there.
    pub fn works(&self, lane: &str) -> bool {
        let is_lane = |name: &str| name.eq_ignore_ascii_case(lane);
        match &self.agent.settings.lanes {
            _ if self.is_operator() || is_lane(self.name()) => true,
            Some(own) => own.iter().any(|own| is_lane(own)),
            None => !is_lane(HUMAN),
        }
    }

    /// Where `next` looks.
    pub fn worked_lanes(&self) -> Vec<String> {
        let declared = self.agent.settings.lanes.iter().flatten().map(|lane| lane.to_lowercase());
        let all = self.lanes.iter().cloned().chain(declared).chain([self.name().to_owned()]);
        let mut lanes: Vec<_> = all.filter(|lane| self.works(lane)).collect();
        lanes.sort();
        lanes.dedup();
        lanes
    }

    /// What `mine` lists. An agent without `lanes:` may work nearly all, so there it means those
    /// that it is named after, as `claude-code` is after `claude`.
    pub fn own_lanes(&self) -> Vec<String> {
        let settings = &self.agent.settings;
        let names = || settings.aliases.iter().chain([&self.agent.name]).map(|name| name.to_lowercase());
        let is_named_after = |lane: &String| {
            let ends_word = |rest: &str| !rest.starts_with(char::is_alphanumeric);
            names().any(|name| name.strip_prefix(&lane.to_lowercase()).is_some_and(ends_word))
        };
        let is_own = |lane: &String| {
            settings.lanes.is_some() || is_named_after(lane) || (self.is_operator() && lane == HUMAN)
        };
        self.worked_lanes().into_iter().filter(is_own).collect()
    }

    /// The lane that `name` means.
    pub fn lane(&self, name: &str) -> Result<String, Error> {
        let lane = name.to_lowercase();
        self.lanes.contains(&lane).then_some(lane).ok_or_else(|| {
            error!(InvalidArguments, "unknown assignee '{name}'. The lanes are: {}", self.lanes.join(", "))
        })
    }

    /// The reviewer that `name` means.
    pub fn reviewer(&self, name: &str) -> Result<String, Error> {
        if is_the_operator(name) {
            return Ok(OPERATOR.to_owned());
        }
        self.lane(name).map_err(|_| {
            error!(
                InvalidArguments,
                "unknown reviewer '{name}'. Give {OPERATOR}, or one of: {}",
                self.lanes.join(", ")
            )
        })
    }

    pub fn require_lane(&self, lane: &str) -> Result<(), Error> {
        let why = match self.works(lane) {
            true => return Ok(()),
            false if lane.eq_ignore_ascii_case(HUMAN) => "lane 'human' is for a person".into(),
            false => format!("you do not work lane '{lane}', only {}", self.worked_lanes().join(", ")),
        };
        Err(Error::new(ErrorCode::NotAllowed, why))
    }
}

/// What a claim that is allowed amounts to.
#[derive(Clone, Copy, PartialEq)]
pub enum Claiming {
    Fresh,
    Repeat,
    TakeOver,
}

impl Claiming {
    pub fn of(task: &Task, held_in: Option<&Holder>, actor: &Actor) -> Self {
        match task.status {
            Status::Ready | Status::Review if task.claimed_by.is_none() => Self::Fresh,
            _ if is_own_window(held_in, actor) => Self::Repeat,
            _ => Self::TakeOver,
        }
    }

    pub fn note(self) -> &'static str {
        match self {
            Self::Fresh => {
                "It is yours. Without a session, call heartbeat before claim_expires. End with complete, block or release."
            }
            Self::Repeat => {
                "You hold it already, and its expiry is unchanged. If another session of yours may \
                have claimed it, claim with a claim_token to find out."
            }
            Self::TakeOver => "You have taken it over. Read its comments with show before you go on.",
        }
    }
}

/// A claim whose window is unknown, as an imported one, is held by the key.
fn is_own_window(held_in: Option<&Holder>, actor: &Actor) -> bool {
    held_in.is_none_or(|window| window.agent != actor.name() || window.admits(&actor.window))
}

fn holds(task: &Task, held_in: Option<&Holder>, actor: &Actor) -> bool {
    task.holder() == Some(actor.name()) && is_own_window(held_in, actor)
}

/// The answer to a `start` whose idempotency key has been used.
pub fn started_before(task: &Task, held_in: Option<&Holder>, actor: &Actor) -> Value {
    let note = format!("This task was there already, and you do not hold it: {}.", task.state());
    if holds(task, held_in, actor) { json!({ "task": task }) } else { json!({ "task": task, "note": note }) }
}

pub fn check(action: &Action, task: &Task, held_in: Option<&Holder>, actor: &Actor) -> Result<(), Error> {
    let state = task.state();
    let lane = task.assignee.as_deref();
    let is_claimed = task.claimed_by.is_some();
    let is_for_a_person = lane.is_some_and(|lane| lane.eq_ignore_ascii_case(HUMAN));
    let holder = || require_holder(task, held_in, actor);
    let awaits_reviewer = task.status == Status::Review && task.reviewer.is_some();
    let is_creator = actor.is_operator() || task.created_by.as_deref() == Some(actor.name());
    let verdict = match action {
        Action::Comment(_) => Ok(()),
        Action::Claim(_) if task.status == Status::Ready => {
            lane.map_or(Ok(()), |lane| actor.require_lane(lane))
        }
        Action::Claim(_) if awaits_reviewer && !is_claimed => require_reviewer(task, actor),
        Action::Claim(claim) if task.holder() == Some(actor.name()) => {
            require(claim.take_over || is_own_window(held_in, actor), || format!("{state}. {OTHER_WINDOW}"))
        }
        Action::Claim(_) if is_claimed => Err(conflict(state)),
        Action::Claim(_) => Err(conflict(format!("{state}; it must be 'ready'"))),
        Action::Complete(_) | Action::Block(_) | Action::Park(_)
            if awaits_reviewer && !actor.is_operator() =>
        {
            Err(conflict(format!("{state}. Its reviewer ends that with review.")))
        }
        Action::Review(_) if task.status != Status::Review => {
            Err(conflict(format!("{state}; it must be 'review'")))
        }
        Action::Review(review) if review.verdict == Verdict::SendBack && review.comment.is_none() => {
            Err(Error::invalid_arguments("comment is required, to say what must change"))
        }
        Action::Review(_) => require_reviewer(task, actor).and(if is_claimed { holder() } else { Ok(()) }),
        Action::Answer(_) => {
            require(task.status == Status::Blocked, || format!("{state}; it must be 'blocked'"))
        }
        Action::Reopen(_) => require(!task.is_open(), || format!("it is open ({state})")),
        Action::Complete(_) if task.status == Status::Review && !is_claimed => {
            if is_for_a_person {
                actor.require_lane(HUMAN)
            } else {
                Ok(())
            }
        }
        Action::Heartbeat(_) | Action::Complete(_) | Action::Release(_) | Action::Block(_) => holder(),
        Action::Edit(_) | Action::Park(_) | Action::Cancel(_) if !task.is_open() => {
            Err(conflict(format!("it is closed ({state})")))
        }
        Action::Cancel(_) if is_creator || (holds(task, held_in, actor) && !awaits_reviewer) => Ok(()),
        Action::Cancel(_) => {
            Err(error!(NotAllowed, "only its creator, its holder or the operator can. Comment why."))
        }
        Action::Edit(edit) if !is_creator && evades_review(edit, task) => Err(error!(
            NotAllowed,
            "only its creator or the operator can change its reviewer, other than to {OPERATOR}"
        )),
        Action::Edit(edit) if edit.repeat.is_some() && (is_claimed || task.status == Status::Review) => {
            Err(conflict(format!("{state}. Only a task that is not being worked on can get a schedule.")))
        }
        Action::Edit(edit) => {
            let leaves_lane = edit.assignee.as_ref().is_some_and(|new| !new.eq_ignore_ascii_case(HUMAN));
            let fits = edit.append_body.is_none()
                || edit.applied_to(task.body.as_deref()).chars().count() <= MAX_BODY_CHARS;
            require(fits, || format!("its body would be over {MAX_BODY_CHARS} characters. Use comment."))
                .and(if is_claimed { holder() } else { Ok(()) })
                .and(if is_for_a_person && leaves_lane { actor.require_lane(HUMAN) } else { Ok(()) })
        }
        Action::Park(_) => require(!is_claimed, || format!("{state}. Its holder must release it first.")),
        Action::Unpark(_) => require(matches!(task.status, Status::Scheduled | Status::Blocked), || {
            format!("{state}; it must be 'scheduled' or 'blocked'")
        }),
    };
    verdict.map_err(|why| Error::new(why.code, format_args!("cannot {} {}: {why}", action.verb(), task.id)))
}

fn is_the_operator(reviewer: &str) -> bool {
    [OPERATOR, HUMAN].iter().any(|name| name.eq_ignore_ascii_case(reviewer))
}

fn evades_review(edit: &Edit, task: &Task) -> bool {
    let change = edit.reviewer.as_deref().zip(task.reviewer.as_deref());
    change.is_some_and(|(new, old)| !is_the_operator(new) && !new.eq_ignore_ascii_case(old))
}

/// The runner's reviews are made by a worker of their own, so it may judge what it has handed in.
fn require_reviewer(task: &Task, actor: &Actor) -> Result<(), Error> {
    let is_own_work = task.submitted_by.as_deref() == Some(actor.name()) && !actor.agent.is_lane_runner();
    match task.reviewer.as_deref() {
        _ if actor.is_operator() => Ok(()),
        None | Some(OPERATOR) => Err(error!(NotAllowed, "its reviewer is the operator")),
        Some(_) if is_own_work => Err(error!(NotAllowed, "you handed it in, so another must review it")),
        // An agent without `lanes:` may take work from nearly all, which does not make it their reviewer.
        Some(lane) if actor.agent.is_lane_runner() || actor.own_lanes().iter().any(|own| own == lane) => {
            Ok(())
        }
        Some(lane) => {
            Err(error!(NotAllowed, "its reviewer is the lane '{lane}', which is not one of your own"))
        }
    }
}

const OTHER_WINDOW: &str = "Another window of your key holds it. If you gave a claim_token, repeat it. \
    If that session has ended, call claim with take_over: true.";

/// The operator stands in for any holder.
fn require_holder(task: &Task, held_in: Option<&Holder>, actor: &Actor) -> Result<(), Error> {
    if holds(task, held_in, actor) || (actor.is_operator() && task.claimed_by.is_some()) {
        return Ok(());
    }
    let advice = match task.holder() {
        Some(holder) if holder == actor.name() => OTHER_WINDOW,
        _ if task.claimed_by.is_some() => "Leave it to its holder, and comment what they should know.",
        _ if task.status == Status::Ready => "Nobody has it now, so claim it first.",
        _ => "Call show to see what happened.",
    };
    Err(error!(ClaimLost, "you don't hold its claim ({}). {advice}", task.state()))
}

pub fn check_reserve(task: &Task, held_in: Option<&Holder>, actor: &Actor) -> Result<(), Error> {
    require_holder(task, held_in, actor)
        .map_err(|why| Error::new(why.code, format_args!("cannot reserve for {}: {why}", task.id)))
}

fn conflict(why: String) -> Error {
    Error::new(ErrorCode::Conflict, why)
}

fn require(condition: bool, why_not: impl FnOnce() -> String) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(conflict(why_not())) }
}

#[cfg(test)]
impl Actor {
    pub fn for_test(name: &str, window: &str, lanes: Option<&[&str]>) -> Self {
        let lanes = lanes.map(|lanes| lanes.iter().map(|lane| lane.to_string()).collect());
        let settings = switchboard_config::agents::Agent { lanes, ..Default::default() };
        Self {
            agent: Arc::new(Agent::new(name, settings)),
            project: None,
            source: Source::Local,
            mark: None,
            window: Holder { agent: name.into(), id: window.into(), ..Holder::default() },
            lanes: ["claude", "codex", "human"].map(String::from).into(),
            scope: Scope::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lanes_follow_the_setting_and_else_the_name() {
        for (name, declared, worked, own) in [
            ("claude", None, "claude codex", "claude"),
            ("claude-code", None, "claude claude-code codex", "claude claude-code"),
            ("claudette", None, "claude claudette codex", "claudette"),
            ("human", None, "claude codex human", "human"),
            ("human-bot", None, "claude codex human-bot", "human-bot"),
            ("scout", Some(&["Codex"][..]), "codex scout", "codex scout"),
            ("scout", Some(&[][..]), "scout", "scout"),
        ] {
            let actor = Actor::for_test(name, "", declared);
            assert_eq!(
                (actor.worked_lanes().join(" "), actor.own_lanes().join(" ")),
                (worked.into(), own.into())
            );
        }
    }
}
