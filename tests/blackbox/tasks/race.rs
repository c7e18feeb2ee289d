//! Many agents at once, while the core is killed again and again.

use std::{
    collections::{HashMap, HashSet},
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{database, id_of};
use crate::support::{Agent, Board, eventually, json_of, text_of, until};

const AGENTS: usize = 64;
const TASKS: usize = 2000;
const KILLS: usize = 20;
/// The tasks that are completed between two kills.
const STRETCH: usize = TASKS / (KILLS + 2);

/// What the agents have been told is stored.
#[derive(Default)]
struct Ledger {
    /// Task ids to titles.
    created: Mutex<HashMap<String, String>>,
    /// Task ids to agents.
    claimed: Mutex<HashMap<String, String>>,
    /// The titles of notes, and the bodies of messages.
    remembered: Mutex<Vec<String>>,
    sent: Mutex<Vec<String>>,
    completed: AtomicUsize,
    begun: AtomicUsize,
    kills: AtomicUsize,
    cut_calls: AtomicUsize,
}

struct Worker<'a> {
    name: String,
    agent: Agent,
    ledger: &'a Ledger,
}

impl Worker<'_> {
    /// The result, or `None` if a kill cut the call short, so that it may or may not have run.
    async fn attempt(&self, tool: &str, arguments: &Value) -> Option<Value> {
        let result = self.agent.try_call(tool, arguments.clone()).await.get("result").cloned();
        self.ledger.cut_calls.fetch_add(usize::from(result.is_none()), SeqCst);
        result
    }

    /// Repeats a call until it is answered.
    async fn insist(&self, tool: &str, arguments: Value) -> Value {
        eventually("a call is answered", async || self.attempt(tool, &arguments).await).await
    }

    async fn work(&self) {
        let ledger = self.ledger;
        while let number @ ..TASKS = ledger.begun.fetch_add(1, SeqCst) {
            // The work must not run out before the kills do.
            while ledger.kills.load(SeqCst) < KILLS
                && number > (ledger.kills.load(SeqCst) + 3) * STRETCH - AGENTS
            {
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
            self.create(number).await;
            let id = eventually("a task is claimed", async || self.claim().await).await;
            assert_eq!(
                ledger.claimed.lock().insert(id.clone(), self.name.clone()),
                None,
                "{id} was held twice"
            );
            self.tell_of(number).await;
            self.complete(&id).await;
        }
    }

    async fn create(&self, number: usize) {
        let title = format!("task {number}");
        let task =
            json!({ "board": "default", "title": title, "assignee": "codex", "idempotency_key": title });
        let id = id_of(&json_of(&self.insist("tasks__create", task).await));
        assert_eq!(self.ledger.created.lock().insert(id, title), None);
    }

    /// Neither write is repeated: what counts is that an acknowledged one is kept.
    async fn tell_of(&self, number: usize) {
        let text = format!("about task {number}");
        let (tool, arguments, acknowledged) = match number % 2 {
            0 => ("talk__send", json!({ "to": "agent-0", "message": text }), &self.ledger.sent),
            _ => (
                "memory__remember",
                json!({ "kind": "tip", "title": text, "body": "b", "force": true }),
                &self.ledger.remembered,
            ),
        };
        if let Some(result) = self.attempt(tool, &arguments).await {
            assert_ne!(result["isError"], true, "{result}");
            acknowledged.lock().push(text);
        }
    }

    async fn claim(&self) -> Option<String> {
        if let Some(result) = self.attempt("tasks__next", &json!({})).await {
            return Some(id_of(&json_of(&result)));
        }
        let active = json_of(&self.insist("tasks__active", json!({})).await);
        let mut running = active["working_now"].as_array().unwrap().iter();
        let own = running.find(|task| task["claimed_by"] == format!("switchboard/{}", self.name))?;
        own["id"].as_str().map(str::to_owned)
    }

    async fn complete(&self, id: &str) {
        let done = json!({ "id": id, "result": self.name });
        match self.attempt("tasks__complete", &done).await {
            Some(result) => assert_ne!(result["isError"], true, "{result}"),
            None => {
                let again = self.insist("tasks__complete", done).await;
                assert!(again["isError"] != true || text_of(&again).contains("status=done"), "{again}");
            }
        }
        self.ledger.completed.fetch_add(1, SeqCst);
    }
}

impl Ledger {
    fn check_tasks(&self, db: &rusqlite::Connection) {
        let sql = "SELECT id, title, result, (
                       SELECT group_concat(kind || ' by ' || agent, ', ' ORDER BY id) FROM task_events
                       WHERE task_id = tasks.id AND kind != 'created')
                   FROM tasks";
        let mut query = db.prepare(sql).unwrap();
        let rows: Vec<(String, String, String, String)> =
            query.query_map([], |row| row.try_into()).unwrap().map(Result::unwrap).collect();
        let (created, claimed) = (self.created.lock(), self.claimed.lock());
        assert_eq!((rows.len(), created.len(), claimed.len()), (TASKS, TASKS, TASKS));
        for (id, title, result, history) in rows {
            let agent = &claimed[&id];
            assert_eq!((&title, &result), (&created[&id], agent));
            assert_eq!(history, format!("claimed by {agent}, completed by {agent}"));
        }
    }
}

#[tokio::test]
async fn nothing_is_lost_or_done_twice_while_the_core_is_killed() {
    let board = Board::new();
    let names: Vec<_> = (0..AGENTS).map(|n| format!("agent-{n}")).collect();
    let key = |name: &str| format!("sb_key-of-{name}");
    let entry = |name: &String| {
        let digest = hex::encode(Sha256::digest(key(name)));
        format!("  {name}: {{token_sha256: '{digest}', grants: {{'*': '*'}}}}\n")
    };
    board.write("config/agents.yaml", format!("agents:\n{}", names.iter().map(entry).collect::<String>()));
    let board = board.start().await;
    let ledger = Ledger::default();
    let worker = |name: String| Worker { agent: Agent::new(&board.url, &key(&name)), name, ledger: &ledger };
    let workers: Vec<_> = names.into_iter().map(worker).collect();

    let killer = async {
        for kill in 1..=KILLS {
            until("more tasks are done", async || ledger.completed.load(SeqCst) >= kill * STRETCH).await;
            board.replace("sb-core", Signal::KILL).await;
            ledger.kills.store(kill, SeqCst);
        }
    };
    tokio::join!(killer, join_all(workers.iter().map(Worker::work)));

    assert!(ledger.cut_calls.load(SeqCst) > 0, "no kill hit a call");
    let db = database(&board);
    assert_eq!(db.query_row("PRAGMA integrity_check", [], |row| row.get::<_, String>(0)).unwrap(), "ok");
    ledger.check_tasks(&db);
    for (sql, acknowledged) in [
        ("SELECT body FROM talk_messages", &ledger.sent),
        ("SELECT title FROM memory_entries", &ledger.remembered),
    ] {
        let stored: HashSet<String> =
            db.prepare(sql).unwrap().query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
        let acknowledged = acknowledged.lock();
        assert!(
            acknowledged.len() > TASKS / 8 && acknowledged.iter().all(|text| stored.contains(text)),
            "{sql}"
        );
    }
}
