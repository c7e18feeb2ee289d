//! The tools' arguments, once tidied. The doc comments are what models read. They are also
//! serialized, as the requests to Hermes' bridge.

use jiff::{Timestamp, civil::Date, tz::TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use switchboard_model::Error;

pub const DEFAULT_TTL_MINUTES: i64 = 60;
const MAX_METADATA_BYTES: usize = 64 << 10;

fn default_ttl() -> i64 {
    DEFAULT_TTL_MINUTES
}

fn default_limit() -> i64 {
    50
}

pub enum Query {
    Boards,
    Active,
    List(List),
    Find(Find),
    Show(Show),
}

pub enum Change {
    Create(Create),
    Start(Start),
    Of(Target, Action),
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Action {
    Claim(Claim),
    Heartbeat(Heartbeat),
    Comment(Comment),
    Complete(Complete),
    Release(Release),
    Block(Block),
    Edit(Edit),
    Park(Park),
    Unpark(Unpark),
    Answer(Answer),
    Review(Review),
    Cancel(Cancel),
    Reopen(Reopen),
}

impl Action {
    /// Whether it leaves anything of its actor's choosing on the task.
    pub fn leaves_words(&self) -> bool {
        !matches!(self, Self::Claim(_) | Self::Heartbeat(Heartbeat { note: None, .. }))
    }

    pub fn verb(&self) -> &'static str {
        match self {
            Self::Claim(_) => "claim",
            Self::Heartbeat(_) => "heartbeat",
            Self::Comment(_) => "comment",
            Self::Complete(_) => "complete",
            Self::Release(_) => "release",
            Self::Block(_) => "block",
            Self::Edit(_) => "edit",
            Self::Park(_) => "park",
            Self::Unpark(_) => "unpark",
            Self::Answer(_) => "answer",
            Self::Review(_) => "review",
            Self::Cancel(_) => "cancel",
            Self::Reopen(_) => "reopen",
        }
    }
}

#[derive(Clone, Deserialize, Serialize, JsonSchema)]
pub struct Target {
    pub id: String,
    pub board: Option<String>,
    /// For the console: the version that the operator saw.
    #[serde(skip_serializing)]
    #[schemars(skip)]
    pub seen_version: Option<i64>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Show {
    pub id: String,
    pub board: Option<String>,
    /// From 1 to `pages`: every comment and event, oldest first. Default: the latest.
    pub page: Option<u32>,
    /// Also give the diff of a lane's work on it.
    #[serde(default, skip_serializing)]
    pub diff: bool,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
pub struct List {
    pub board: Option<String>,
    /// triage, todo, ready, running, review, blocked, scheduled, done, cancelled or archived. Default: all open.
    pub status: Option<String>,
    /// A lane.
    pub assignee: Option<String>,
    /// Only your own lanes.
    #[serde(default)]
    pub mine: bool,
    /// At most 200.
    #[serde(default = "default_limit")]
    pub limit: i64,
    #[serde(default)]
    pub offset: i64,
    /// What `mine` and `assignee` come to.
    #[serde(skip_deserializing)]
    #[schemars(skip)]
    pub assignees: Option<Vec<String>>,
    /// For runners, as is `cursor`; a model waits with `next`.
    #[schemars(skip)]
    pub wait_seconds: Option<u64>,
    #[schemars(skip)]
    pub cursor: Option<i64>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Find {
    /// The work in a few words, an exact phrase, or a task's id.
    pub query: String,
    #[serde(default)]
    pub include_done: bool,
}

impl Find {
    pub fn checked(self) -> Result<Self, Error> {
        match self.query.chars().count() {
            ..3 => Err(Error::invalid_arguments("query must have at least 3 characters")),
            _ => Ok(self),
        }
    }
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
pub struct Create {
    /// A slug from boards. Default: your project's.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub board: String,
    pub title: String,
    /// All that someone without your context needs.
    pub body: Option<String>,
    /// The lane that should do it. Without one it waits in triage.
    pub assignee: Option<String>,
    /// Higher goes first.
    #[serde(default)]
    pub priority: i64,
    /// Ids of tasks on the same board that must be done first.
    #[serde(default)]
    pub parents: Vec<String>,
    pub branch: Option<String>,
    /// Who must accept the result: operator, or a lane.
    #[serde(skip_serializing)]
    pub reviewer: Option<String>,
    /// A cron schedule, such as "0 9 * * MON". A copy of the task is filed each time.
    #[serde(skip_serializing)]
    pub repeat: Option<String>,
    /// A repeat with the same key returns the first task.
    pub idempotency_key: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Start {
    /// A slug from boards. Default: your project's.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub board: String,
    pub title: String,
    pub body: Option<String>,
    pub branch: Option<String>,
    /// A repeat with the same key returns the first task.
    pub idempotency_key: Option<String>,
    /// 5 to 480.
    #[serde(default = "default_ttl")]
    pub ttl_minutes: i64,
}

#[derive(Clone, Deserialize, JsonSchema)]
pub struct Next {
    pub board: Option<String>,
    /// Default: every lane that you work.
    pub lane: Option<String>,
    /// How long to wait if none is ready, 50 at most.
    #[serde(default)]
    pub wait_seconds: u64,
    /// 5 to 480.
    #[serde(default = "default_ttl")]
    pub ttl_minutes: i64,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Claim {
    /// 5 to 480.
    #[serde(default = "default_ttl")]
    pub ttl_minutes: i64,
    /// Take it from another window of yours, such as a session that has ended.
    #[serde(default)]
    pub take_over: bool,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Heartbeat {
    /// 5 to 480, from now.
    #[serde(default = "default_ttl")]
    pub ttl_minutes: i64,
    /// Progress so far.
    pub note: Option<String>,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Comment {
    pub body: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Complete {
    /// What was done, and where it is.
    pub result: String,
    /// The same in one line.
    pub summary: Option<String>,
    pub metadata: Option<Map<String, Value>>,
    /// Send it to review instead of done: operator, or a lane.
    #[serde(skip_serializing)]
    pub reviewer: Option<String>,
}

impl Complete {
    pub fn checked(self) -> Result<Self, Error> {
        match serde_json::to_vec(&self.metadata).is_ok_and(|json| json.len() <= MAX_METADATA_BYTES) {
            true => Ok(self),
            false => {
                Err(Error::invalid_arguments("metadata is over 64 KiB. Put it in a file, and give its path."))
            }
        }
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Release {
    pub reason: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Block {
    /// What is needed, and from whom. A question goes to the operator.
    pub reason: String,
    #[serde(default)]
    pub kind: BlockKind,
}

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum BlockKind {
    #[default]
    NeedsInput,
    Dependency,
    Capability,
    Transient,
}

impl BlockKind {
    /// Whether only a person's answer helps.
    pub fn is_question(self) -> bool {
        matches!(self, Self::NeedsInput | Self::Capability)
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Answer {
    pub answer: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Review {
    pub verdict: Verdict,
    /// Required to send it back: what must change.
    pub comment: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Accept,
    SendBack,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Cancel {
    pub reason: String,
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Reopen {
    /// What is still to do.
    pub reason: String,
}

#[derive(Default, Deserialize, Serialize, JsonSchema)]
pub struct Edit {
    pub title: Option<String>,
    /// Replaces the body.
    pub body: Option<String>,
    pub append_body: Option<String>,
    pub priority: Option<i64>,
    /// A lane. Clearing it sends the task to triage.
    pub assignee: Option<String>,
    /// Replaces the tasks that must be done first.
    pub parents: Option<Vec<String>>,
    #[serde(skip_serializing)]
    pub reviewer: Option<String>,
    #[serde(skip_serializing)]
    pub repeat: Option<String>,
}

impl Edit {
    pub fn checked(self) -> Result<Self, Error> {
        if self.fields().is_empty() {
            Err(Error::invalid_arguments(
                "nothing to change: give title, body, append_body, priority, assignee, parents, reviewer, repeat or clear",
            ))
        } else {
            Ok(self)
        }
    }

    pub fn fields(&self) -> Vec<&'static str> {
        let given = [
            ("title", self.title.is_some()),
            ("body", self.body.is_some() || self.append_body.is_some()),
            ("priority", self.priority.is_some()),
            ("assignee", self.assignee.is_some()),
            ("parents", self.parents.is_some()),
            ("reviewer", self.reviewer.is_some()),
            ("repeat", self.repeat.is_some()),
        ];
        given.into_iter().filter_map(|(field, is_given)| is_given.then_some(field)).collect()
    }

    /// The body after this edit.
    pub fn applied_to(&self, body: Option<&str>) -> String {
        let parts = [self.body.as_deref().or(body), self.append_body.as_deref()];
        parts.into_iter().flatten().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n")
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Park {
    pub reason: String,
    /// YYYY-MM-DD: the day on which it comes back by itself.
    pub until: Option<String>,
    #[serde(skip)]
    pub wakes: Option<Timestamp>,
}

impl Park {
    pub fn checked(mut self, zone: TimeZone) -> Result<Self, Error> {
        let Some(until) = &self.until else { return Ok(self) };
        let today = Timestamp::now().to_zoned_datetime(zone.clone()).date();
        let day = until.parse::<Date>().ok().filter(|day| *day > today);
        let start = day.and_then(|day| day.to_zoned_datetime(zone).ok()).ok_or_else(|| {
            error!(InvalidArguments, "until must be a day after {today}, as YYYY-MM-DD, not '{until}'")
        })?;
        (self.until, self.wakes) = (Some(start.date().to_string()), Some(start.timestamp()));
        Ok(self)
    }
}

#[derive(Deserialize, Serialize, JsonSchema)]
pub struct Unpark {
    pub reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Reserve {
    /// The repository's name, path or URL. Default: your project.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub repo: String,
    /// Files, folders or globs from its root, such as `src/api/**`.
    pub paths: Vec<String>,
    /// The id of a task that you hold. The reservation ends with its claim.
    #[serde(alias = "id", alias = "task_id")]
    pub task: Option<String>,
    /// 5 to 480. Default: as long as the task's claim, or 60 without a task.
    pub ttl_minutes: Option<i64>,
    pub reason: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
pub struct Unreserve {
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub repo: String,
    /// As they were reserved. Default: all of yours there.
    pub paths: Option<Vec<String>>,
}
