//! The boards as the operator watches them.

use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use switchboard_model::{Error, identity::Caller};
use switchboard_proto::v1::{TaskBoard, TaskReport};
use switchboard_store::rusqlite::{self, Connection};

use super::{
    Tasks,
    arguments::{List, Query, Show},
    engine::Engine,
    task::OPEN,
};

const TASKS_PER_STATUS: i64 = 50;
const LATEST_DONE: u32 = 10;

impl Tasks {
    /// The boards, the lanes, and for each status its first tasks and their total.
    pub async fn board(&self, operator: &Caller, board: Option<String>) -> Result<TaskBoard, Error> {
        let actor = self.actor(operator);
        let list = |status: Option<&str>| {
            let status = status.map(str::to_owned);
            let list = List { board: board.clone(), status, limit: TASKS_PER_STATUS, ..List::default() };
            self.engine.query(actor.clone(), Query::List(list))
        };
        // In Hermes each query starts Python, so one serves for every open status while it holds them all.
        let open = list(None).await?;
        let all_open = open["tasks"].as_array().filter(|tasks| open["total"] == tasks.len());
        let mut statuses = Map::new();
        for status in OPEN {
            let listed = match all_open {
                Some(all) => {
                    let tasks: Vec<_> = all.iter().filter(|task| task["status"] == status).collect();
                    json!({ "total": tasks.len(), "tasks": tasks })
                }
                None => list(Some(status)).await?,
            };
            statuses.insert(status.into(), listed);
        }
        let mut done = list(Some("done")).await?;
        if let Engine::Sqlite(sqlite) = &self.engine {
            done["tasks"] =
                sqlite.context.store().read(move |db| Ok::<_, Error>(latest_done(db, board)?)).await?.into();
        }
        statuses.insert("done".into(), done);
        let boards = self.engine.query(actor.clone(), Query::Boards).await?;
        message(json!({ "boards": boards["boards"], "lanes": actor.lanes, "statuses": statuses }))
    }

    pub async fn task(&self, operator: &Caller, id: String) -> Result<TaskReport, Error> {
        let show = Query::Show(Show { id, board: None, page: None, diff: true });
        message(self.engine.query(self.actor(operator), show).await?)
    }
}

/// Both engines answer in the JSON of the tools.
pub(super) fn message<T: DeserializeOwned>(answer: Value) -> Result<T, Error> {
    serde_json::from_value(answer).map_err(|error| error!(Internal, "cannot read a task: {error}"))
}

/// `list` would give the oldest.
fn latest_done(db: &Connection, board: Option<String>) -> rusqlite::Result<Vec<Value>> {
    let mut query = db.prepare_cached(
        "SELECT id, board, title, assignee FROM tasks
         WHERE status = 'done' AND (?1 IS NULL OR board = ?1)
           AND NOT (SELECT archived FROM task_boards WHERE slug = board)
         ORDER BY completed_at DESC, number DESC LIMIT ?2",
    )?;
    let tasks = query.query_map((board, LATEST_DONE), |row| {
        let (id, board, title, assignee): (String, String, String, Option<String>) = row.try_into()?;
        Ok(json!({ "id": id, "board": board, "title": title, "status": "done", "assignee": assignee }))
    })?;
    tasks.collect()
}
