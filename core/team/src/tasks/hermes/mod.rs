//! Tasks on Hermes Agent's kanban boards. Hermes knows nothing of lanes, windows or reservations, so
//! a change reads the task, checks the rules here, and only then asks for it.

mod bridge;

use bridge::Bridge;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use switchboard_model::{Error, ErrorCode, marks::items};
use switchboard_store::{Store, rusqlite};
use tokio::sync::{Mutex, MutexGuard, watch};

use super::{
    arguments::{Action, Change, List, Next, Query, Reserve, Target},
    holders,
    holders::Holder,
    overview::{Claim, MAX_CLAIMS, MAX_READY, Overview},
    reservations, rules,
    rules::{Actor, Claiming},
    task::{Status, Task},
};
use crate::{Context, StartError};

type Result<T> = std::result::Result<T, Error>;

/// The ready tasks that `next` tries, in case Hermes' own workers take the first.
const CANDIDATES: i64 = 3;

pub struct Hermes {
    bridge: Bridge,
    store: Store,
    readied: watch::Sender<i64>,
    /// Held from a check to the change that it allows.
    turn: Mutex<()>,
}

fn member<T: DeserializeOwned>(data: &Value, name: &str) -> Result<T> {
    T::deserialize(&data[name])
        .map_err(|error| error!(ConnectorLost, "the Hermes bridge's {name} cannot be read: {error}"))
}

impl Hermes {
    pub fn new(context: Context, readied: watch::Sender<i64>) -> std::result::Result<Self, StartError> {
        Ok(Self {
            store: context.store().clone(),
            bridge: Bridge::new(context)?,
            readied,
            turn: Mutex::new(()),
        })
    }

    pub async fn query(&self, actor: &Actor, query: Query) -> Result<Value> {
        let (op, args) = match query {
            Query::Boards => ("boards", json!({})),
            Query::Active => {
                let _turn = self.turn().await?;
                return self.active(actor).await;
            }
            Query::List(list) => ("list", json!(list)),
            Query::Find(find) => ("find", json!(find)),
            Query::Show(target) => ("show", json!(target)),
        };
        self.bridge.ask(op, actor.name(), args).await
    }

    pub async fn change(&self, actor: &Actor, change: Change) -> Result<Value> {
        let _turn = self.turn().await?;
        let outcome = match change {
            Change::Create(create) => self.create("create", actor, json!(create)).await,
            Change::Start(start) => self.start(actor, json!(start)).await,
            Change::Of(target, action) => self.act(actor, target, action).await,
        };
        outcome.inspect(|_| self.readied.send_modify(|count| *count += 1))
    }

    async fn turn(&self) -> Result<MutexGuard<'_, ()>> {
        let turn = tokio::time::timeout(bridge::TIME_LIMIT, self.turn.lock()).await;
        turn.map_err(|_| error!(Busy, "Hermes is busy with other calls; this one did not run"))
    }

    /// Only Hermes knows the new task's id, so its mark follows a moment later.
    async fn create(&self, op: &str, actor: &Actor, args: Value) -> Result<Value> {
        let data = self.bridge.ask(op, actor.name(), args).await?;
        if let Some(mark) = actor.mark.clone() {
            let Task { id, .. } = member(&data, "task")?;
            self.record(move |db| items::stamp(db, &id, Some(&mark))).await?;
        }
        Ok(data)
    }

    async fn start(&self, actor: &Actor, args: Value) -> Result<Value> {
        let data = self.create("start", actor, args).await?;
        let task: Task = member(&data, "task")?;
        if data["existed"] == true {
            return Ok(rules::started_before(&task, self.window(&task).await?.as_ref(), actor));
        }
        self.hold(&task.id, actor, Claiming::Fresh).await?;
        Ok(data)
    }

    async fn act(&self, actor: &Actor, target: Target, action: Action) -> Result<Value> {
        let task = self.show(actor, &target).await?;
        let held_in = self.window(&task).await?;
        rules::check(&action, &task, held_in.as_ref(), actor)?;
        if let Some(mark) = actor.mark.clone().filter(|_| action.leaves_words()) {
            let id = task.id.clone();
            self.store.write(move |db| Ok::<_, Error>(items::stamp(db, &id, Some(&mark))?)).await?;
        }
        let mut args = json!(action);
        (args["id"], args["board"]) = (json!(task.id), json!(task.board));
        // The bridge refuses if someone in Hermes has taken or freed the task since the check.
        args["expected_claim"] = json!(task.claimed_by.as_deref().unwrap_or_default());
        if let Action::Claim(_) = action {
            let claiming = Claiming::of(&task, held_in.as_ref(), actor);
            if claiming == Claiming::TakeOver {
                self.bridge.ask("heartbeat", actor.name(), args.clone()).await?;
            }
            let mut data = self.bridge.ask("claim", actor.name(), args).await?;
            if claiming != Claiming::Repeat || held_in.is_none() {
                self.hold(&task.id, actor, claiming).await?;
            }
            data["note"] = claiming.note().into();
            return Ok(data);
        }
        let data = self.bridge.ask(action.verb(), actor.name(), args).await?;
        if matches!(action, Action::Complete(_) | Action::Release(_) | Action::Block(_)) {
            self.record(move |db| holders::let_go(db, &task.id)).await?;
        }
        Ok(data)
    }

    pub async fn take(&self, actor: &Actor, lanes: Vec<String>, next: &Next) -> Result<Option<Task>> {
        let _turn = self.turn().await?;
        let ready = self.ready(actor, lanes, next.board.clone()).await?;
        let mut refusal = None;
        for task in member::<Vec<Task>>(&ready, "tasks")? {
            let args = json!({ "id": task.id, "board": task.board, "ttl_minutes": next.ttl_minutes });
            match self.bridge.ask("claim", actor.name(), args).await {
                Ok(data) => {
                    self.hold(&task.id, actor, Claiming::Fresh).await?;
                    return member(&data, "task");
                }
                Err(error) => refusal = Some(error),
            }
        }
        refusal.filter(|refusal| refusal.code != ErrorCode::Conflict).map_or(Ok(None), Err)
    }

    pub async fn reserve(&self, actor: Actor, request: Reserve) -> Result<Value> {
        let _turn = self.turn().await?;
        self.active(&actor).await?;
        if let Some(id) = &request.task {
            let task = self.show(&actor, &Target { id: id.clone(), board: None, seen_version: None }).await?;
            rules::check_reserve(&task, self.window(&task).await?.as_ref(), &actor)?;
        }
        self.store.write(move |db| reservations::add(db, &actor, request, Timestamp::now().as_second())).await
    }

    pub async fn overview(&self, actor: &Actor) -> Result<Overview> {
        let active = self.bridge.ask("active", actor.name(), json!({}));
        let (active, ready) = tokio::try_join!(active, self.ready(actor, actor.worked_lanes(), None))?;
        let (mine, others): (Vec<_>, _) = member::<Vec<Task>>(&active, "working_now")?
            .into_iter()
            .partition(|task| task.holder() == Some(actor.name()));
        let claims = |tasks: Vec<Task>| tasks.into_iter().take(MAX_CLAIMS).map(Claim::from).collect();
        Ok(Overview {
            mine: claims(mine),
            others: claims(others),
            ready: MAX_READY.min(member(&ready, "total")?),
            reviews: 0,
        })
    }

    /// Also lets go of the windows and reservations of claims that have lapsed or were ended in Hermes.
    async fn active(&self, actor: &Actor) -> Result<Value> {
        let active = self.bridge.ask("active", actor.name(), json!({})).await?;
        let running: Vec<Task> = member(&active, "working_now")?;
        let is_held = move |id: &String| running.iter().any(|task| task.id == *id && task.holder().is_some());
        let prune = move |db: &rusqlite::Connection| {
            holders::tasks(db)?.iter().filter(|id| !is_held(id)).try_for_each(|id| holders::let_go(db, id))
        };
        self.record(prune).await?;
        Ok(active)
    }

    async fn ready(&self, actor: &Actor, lanes: Vec<String>, board: Option<String>) -> Result<Value> {
        let status = Some(Status::Ready.to_string());
        let list = List { board, status, assignees: Some(lanes), limit: CANDIDATES, ..List::default() };
        self.bridge.ask("list", actor.name(), json!(list)).await
    }

    async fn show(&self, actor: &Actor, target: &Target) -> Result<Task> {
        member(&self.bridge.ask("show", actor.name(), json!(target)).await?, "task")
    }

    async fn window(&self, task: &Task) -> Result<Option<Holder>> {
        let id = task.id.clone();
        self.store.read(move |db| Ok(holders::of(db, &id)?)).await
    }

    async fn hold(&self, id: &str, actor: &Actor, claiming: Claiming) -> Result<()> {
        let (id, window) = (id.to_owned(), actor.window.clone());
        let hold = move |db: &rusqlite::Connection| {
            if claiming == Claiming::Fresh {
                holders::let_go(db, &id)?;
            }
            holders::hold(db, &id, &window)
        };
        self.record(hold).await
    }

    async fn record(
        &self,
        job: impl FnOnce(&rusqlite::Connection) -> rusqlite::Result<()> + Send + 'static,
    ) -> Result<()> {
        // Hermes has made the change by now.
        let written: Result<()> = self.store.write(move |db| Ok(job(db)?)).await;
        written
            .map_err(|error| error!(ConnectorLost, "Hermes made the change, but it is not recorded: {error}"))
    }
}
