//! `tasks`: one task list for all agents, in our database or in Hermes'. The arguments are read and
//! the rules are kept here, so both engines behave alike.

mod advice;
mod arguments;
mod board;
mod engine;
mod globs;
mod hermes;

mod holders;
mod inbox;
mod keeper;
mod lane_runs;
pub(crate) mod news;
mod overview;
mod presence;
mod repos;
mod reservations;
mod rules;
mod sqlite;
mod task;
mod tidy;
mod tools;
mod waiting;

use std::sync::Arc;

use arguments::{Action, Change, List, Query};
use engine::Engine;
use jiff::Timestamp;
use keeper::Keeper;
pub(crate) use overview::MAX_CLAIMS;
pub use overview::{Claim, Overview};
use rules::Actor;
use serde_json::{Value, json};
pub(crate) use sqlite::TaskText;
use switchboard_model::{Error, delivery::Delivery, identity::Caller};
use task::Status;
use tokio::sync::watch;

use crate::{
    Context, StartError,
    builtin::{BuiltIn, Reply, ToolCall},
    check_in,
    scope::Scope,
};

const DEFAULT_BOARD: &str = "default";
const DEFAULT_LANES: &str = "claude,codex,human";

pub struct Tasks {
    context: Context,
    engine: Engine,
    keeper: Option<Keeper>,
    /// Grows whenever a task may have become ready.
    readied: watch::Sender<i64>,
}

impl Tasks {
    pub async fn start(context: Context) -> Result<Arc<Self>, StartError> {
        // From the clock, so that no cursor of an earlier core is taken for a current one.
        let readied = watch::Sender::new(Timestamp::now().as_microsecond());
        let engine = Engine::choose(&context, readied.clone())?;
        let keeper = engine.own("sessions").ok().filter(|_| !context.is_ephemeral).cloned().map(Keeper::new);
        keeper.iter().for_each(|keeper| drop(tokio::spawn(keeper.clone().run())));
        Ok(Arc::new(Self { engine, keeper, context, readied }))
    }

    /// Adds a board, or renames one and brings it back from the archive. Only the operator does.
    pub async fn add_board(&self, slug: String, name: Option<String>) -> Result<(), Error> {
        match &self.engine {
            Engine::Sqlite(sqlite) => {
                sqlite.write(move |transaction| transaction.add_board(&slug, name)).await
            }
            Engine::Hermes(_) => {
                Err(error!(NotAllowed, "the boards are Hermes'. Add one with `hermes kanban boards create`."))
            }
        }
    }

    fn actor(&self, caller: &Caller) -> Actor {
        Actor::new(caller, "", lanes(&self.context), Scope::of(self.context.sessions(), caller))
    }

    fn actor_of_call(&self, call: &ToolCall) -> Result<Actor, Error> {
        let token = call.arguments.get("claim_token").and_then(Value::as_str).unwrap_or_default();
        let mut actor = Actor::new(
            &call.caller,
            token,
            lanes(&self.context),
            Scope::of_call(self.context.sessions(), call)?,
        );
        actor.mark.clone_from(&call.mark);
        Ok(actor)
    }

    /// A project gets its board with its first task, or when somebody looks for it. Hermes' boards are its own.
    async fn open_board(&self, scope: &Scope) -> Result<(), Error> {
        let (Engine::Sqlite(sqlite), Some(project)) = (&self.engine, scope.project.clone()) else {
            return Ok(());
        };
        let name = project.clone();
        if sqlite.read(move |transaction| transaction.board_of(&name)).await?.is_none() {
            sqlite.write(move |transaction| transaction.add_project_board(&project)).await?;
        }
        Ok(())
    }

    async fn answer(&self, call: ToolCall) -> Result<(Value, Option<Delivery>), Error> {
        let actor = self.actor_of_call(&call)?;
        if let (Some(keeper), Some(_)) = (&self.keeper, &call.caller.session) {
            // A restarted client may be quicker than the keeper's next tick.
            let _ = keeper.tend(Some(actor.name().to_owned())).await;
        }
        if call.tool == "boards" || call.arguments.contains_key("board") {
            // Tasks stay readable on a full disk, and a call that needs the board says that it is missing.
            let _ = self.open_board(&actor.scope).await;
        }
        match call.tool.as_str() {
            "next" => self.next(call.parse()?, call).await,
            _ => Ok((self.answer_at_once(actor, call).await?, None)),
        }
    }

    async fn answer_at_once(&self, actor: Actor, call: ToolCall) -> Result<Value, Error> {
        let sessions = self.context.sessions();
        let query = match call.tool.as_str() {
            "boards" => Query::Boards,
            "active" => return self.active(actor).await,
            "list" => return self.list(actor, call.parse()?).await,
            "find" => return self.find(actor, call.parse::<arguments::Find>()?.checked()?).await,
            "show" => {
                let mut shown = self.engine.query(actor, Query::Show(call.parse()?)).await?;
                if let Some(comments) = shown["comments"].as_array_mut() {
                    comments.retain(|comment| {
                        call.caller.agent.listens_to(comment["author"].as_str().unwrap_or_default())
                    });
                }
                return Ok(shown);
            }
            "reserve" => {
                let mut request: arguments::Reserve = call.parse()?;
                request.repo = repos::resolve(sessions, &call.caller, &actor.scope, &request.repo).await?;
                return self.engine.reserve(actor, request).await;
            }
            "unreserve" => {
                let mut request: arguments::Unreserve = call.parse()?;
                request.repo = repos::resolve(sessions, &call.caller, &actor.scope, &request.repo).await?;
                return self.context.store().write(move |db| reservations::end(db, &actor, request)).await;
            }
            _ => return self.engine.change(actor, self.change(&call)?).await,
        };
        self.engine.query(actor, query).await
    }

    fn change(&self, call: &ToolCall) -> Result<Change, Error> {
        let own_tools =
            ["answer", "review", "cancel", "reopen"].into_iter().filter(|tool| call.tool == *tool);
        let own_arguments =
            ["reviewer", "repeat"].into_iter().filter(|name| call.arguments.contains_key(*name));
        own_tools
            .chain(own_arguments)
            .try_for_each(|name| self.engine.own(&format!("`{name}`")).map(drop))?;
        let action = match call.tool.as_str() {
            "create" => {
                let mut create: arguments::Create = call.parse()?;
                create.branch = create.branch.or_else(|| self.branch_of_worktree(call));
                return Ok(Change::Create(create));
            }
            "start" => return Ok(Change::Start(call.parse()?)),
            "claim" => call.parse().map(Action::Claim),
            "heartbeat" => call.parse().map(Action::Heartbeat),
            "comment" => call.parse().map(Action::Comment),
            "complete" => call.parse().and_then(arguments::Complete::checked).map(Action::Complete),
            "release" => call.parse().map(Action::Release),
            "block" => call.parse().map(Action::Block),
            "edit" => call.parse().and_then(arguments::Edit::checked).map(Action::Edit),
            "park" => call
                .parse::<arguments::Park>()
                .and_then(|park| park.checked(self.context.zone()))
                .map(Action::Park),
            "unpark" => call.parse().map(Action::Unpark),
            "answer" => call.parse().map(Action::Answer),
            "review" => call.parse().map(Action::Review),
            "cancel" => call.parse().map(Action::Cancel),
            "reopen" => call.parse().map(Action::Reopen),
            other => Err(error!(UnknownTool, "unknown tool {other:?}")),
        };
        Ok(Change::Of(call.parse()?, action?))
    }

    /// Work that is filed from a linked worktree builds on its branch, and not on the main checkout's.
    fn branch_of_worktree(&self, call: &ToolCall) -> Option<String> {
        let is_for_here =
            ["project", "board", "repeat"].iter().all(|name| !call.arguments.contains_key(*name));
        let worktree = call.caller.workspace.as_ref().filter(|workspace| workspace.common_dir.is_some())?;
        (is_for_here && matches!(self.engine, Engine::Sqlite(_))).then(|| worktree.branch())?
    }

    async fn active(&self, actor: Actor) -> Result<Value, Error> {
        let hidden = repos::hidden(self.context.sessions(), &actor.scope);
        let (sessions, open) = self.sessions_in(&actor.scope).await;
        let mut active = self.engine.query(actor, Query::Active).await?;
        let (reserved, total) = self.context.store().read(move |db| reservations::list(db, hidden)).await?;
        if let Some(active) = active.as_object_mut() {
            active.extend((total > reserved.len()).then(|| ("reservations_total".to_owned(), json!(total))));
            active.extend((!reserved.is_empty()).then(|| ("reservations".to_owned(), json!(reserved))));
            active.extend((open > sessions.len()).then(|| ("sessions_total".to_owned(), json!(open))));
            active.extend((!sessions.is_empty()).then(|| ("sessions".to_owned(), json!(sessions))));
            let hint = "Do not redo what is in working_now. Before new work, call find; then claim or start.";
            active.insert("hint".into(), hint.into());
        }
        Ok(active)
    }

    async fn list(&self, actor: Actor, mut list: List) -> Result<Value, Error> {
        let status = list.status.as_deref().map(str::parse::<Status>).transpose();
        status.map_err(|error| error!(InvalidArguments, "bad status: {error}"))?;
        list.assignees = match (list.mine, &list.assignee) {
            (true, _) => Some(actor.own_lanes()),
            (false, assignee) => assignee.as_ref().map(|name| vec![name.clone(), name.to_lowercase()]),
        };
        let cursor = match list.wait_seconds {
            Some(seconds) => Some(self.wait_for_ready(list.cursor, seconds).await?),
            None => None,
        };
        let mut listed = self.engine.query(actor, Query::List(list)).await?;
        if let (Some(listed), Some(cursor)) = (listed.as_object_mut(), cursor) {
            listed.insert("cursor".into(), cursor.into());
        }
        Ok(listed)
    }
}

/// The lanes that a task can be put in: the usual ones, and any that an agent's `lanes:` names.
fn lanes(context: &Context) -> Vec<String> {
    let list = context.setting("SB_TASK_LANES").unwrap_or_else(|| DEFAULT_LANES.into());
    let policy = context.policy();
    let worked =
        policy.registry.agents().flat_map(|agent| agent.settings.lanes.iter().flatten()).map(String::as_str);
    let lanes =
        list.split(',').chain(worked).map(|lane| lane.trim().to_lowercase()).filter(|lane| !lane.is_empty());
    lanes.collect::<indexmap::IndexSet<_>>().into_iter().collect()
}

impl BuiltIn for Tasks {
    const NAME: &'static str = "tasks";
    const COMMON: &'static [&'static str] = &[
        "check_in", "list", "find", "show", "create", "start", "next", "claim", "comment", "complete",
        "release", "block",
    ];
    // These say where, or come only from runners and hooks.
    const UNLISTED: &'static [&'static str] = &[
        "id",
        "task_id",
        "board",
        "claim_token",
        "seen_version",
        "withhold_secrets",
        "wait_seconds",
        "cursor",
        "inbox_only",
        "is_subagent",
    ];
    const INSTRUCTIONS: &'static str = "The task list that all agents share. Before you work, call find to see \
        whether someone has done it or is doing it. Then claim it, or start a new one, and end with complete.";

    fn tools() -> Vec<rmcp::model::Tool> {
        [check_in::tool()].into_iter().chain(tools::all()).collect()
    }

    async fn call(&self, mut call: ToolCall) -> Result<Reply, Error> {
        if call.tool == "check_in" {
            return check_in::call(&self.context, self, call).await;
        }
        tidy::tidy(&call.tool, &mut call.arguments)?;
        if call.tool == "unreserve" && !call.arguments.contains_key("paths") {
            let ids = ["id", "task_id"].into_iter().filter(|name| call.arguments.contains_key(*name));
            if let Some(ignored) = call.ignored.iter().map(String::as_str).chain(ids).next() {
                return Err(error!(
                    InvalidArguments,
                    "unreserve does not take {ignored:?}, and without paths it releases everything, so nothing was changed"
                ));
            }
        }
        if call.tool == "release" && matches!(self.engine, Engine::Hermes(_)) {
            call.arguments.entry("reason").or_insert("no reason given".into());
        }
        if matches!(call.tool.as_str(), "create" | "start") && matches!(self.engine, Engine::Hermes(_)) {
            call.arguments.entry("board").or_insert(DEFAULT_BOARD.into());
        }
        let (tool, caller) = (call.tool.clone(), call.caller.clone());
        let (mut answer, delivery) = self.answer(call).await?;
        self.advise(&tool, &caller, &mut answer).await;
        Ok(Reply::Json(answer).with(delivery))
    }
}
