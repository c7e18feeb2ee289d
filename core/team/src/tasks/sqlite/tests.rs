use std::collections::HashSet;

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, from_value, json};
use switchboard_store::rusqlite::{Connection, StatementStatus};

use super::{Result, Transaction, claims, queries, rows};
use crate::tasks::{
    arguments::{Action, Change, Next, Target},
    rules::Actor,
    task::{Status, Task},
};

pub fn empty_database() -> Connection {
    let db = switchboard_store::in_memory().unwrap();
    db.set_prepared_statement_cache_capacity(128);

    db
}

/// One call at `now`, undone if it is refused.
fn at<T>(db: &Connection, now: i64, job: impl FnOnce(&Transaction) -> Result<T>) -> Result<T> {
    let outer = db.unchecked_transaction().unwrap();
    let transaction = Transaction::open(db, now, jiff::tz::TimeZone::UTC);
    transaction.sweep().unwrap();
    job(&transaction).inspect(|_| outer.commit().unwrap())
}

fn create(db: &Connection, actor: &Actor) -> String {
    let create = from_value(json!({ "board": "default", "title": "t", "assignee": "codex" })).unwrap();
    at(db, 0, |transaction| transaction.change(actor, Change::Create(create))).unwrap()["task"]["id"]
        .as_str()
        .unwrap()
        .into()
}

fn act(db: &Connection, now: i64, actor: &Actor, id: &str, verb: &str, arguments: Value) -> Result<Value> {
    let action = match verb {
        "claim" => from_value(arguments).map(Action::Claim),
        "heartbeat" => from_value(arguments).map(Action::Heartbeat),
        "complete" => from_value(arguments).map(Action::Complete),
        "release" => from_value(arguments).map(Action::Release),
        "block" => from_value(arguments).map(Action::Block),
        "park" => from_value(arguments).map(Action::Park),
        "unpark" => from_value(arguments).map(Action::Unpark),
        "answer" => from_value(arguments).map(Action::Answer),
        "accept" | "send_back" => from_value(arguments).map(Action::Review),
        "cancel" => from_value(arguments).map(Action::Cancel),
        "reopen" => from_value(arguments).map(Action::Reopen),
        _ => from_value(arguments).map(Action::Edit),
    };
    at(db, now, |transaction| {
        transaction.change(
            actor,
            Change::Of(Target { id: id.into(), board: None, seen_version: None }, action.unwrap()),
        )
    })
}

#[test]
fn heartbeats_keep_a_task_and_silence_frees_it() {
    let db = empty_database();
    let [a, b, c] = ["a", "b", "c"].map(|name| Actor::for_test(name, "", None));
    let (kept, lost) = (create(&db, &a), create(&db, &a));
    let (five, done) = (json!({ "ttl_minutes": 5 }), json!({ "result": "r" }));
    act(&db, 0, &a, &kept, "claim", five.clone()).unwrap();
    act(&db, 0, &b, &lost, "claim", five.clone()).unwrap();
    act(&db, 299, &a, &kept, "heartbeat", five.clone()).unwrap();
    assert!(act(&db, 299, &c, &lost, "claim", five.clone()).is_err());

    let refusal = act(&db, 300, &b, &lost, "complete", done.clone()).unwrap_err().message;
    assert!(refusal.contains("don't hold its claim (status=ready, claimed_by=nobody)"), "{refusal}");
    act(&db, 300, &c, &lost, "claim", five.clone()).unwrap();
    let refusal = act(&db, 301, &b, &lost, "complete", done.clone()).unwrap_err().message;
    assert!(refusal.contains("claimed_by=switchboard/c until 1970-01-01T00:10:00Z"), "{refusal}");
    assert!(act(&db, 598, &c, &kept, "claim", five).is_err());
    act(&db, 598, &a, &kept, "complete", done).unwrap();
}

/// Every query of `next` and of the overview.
const HOT: [&str; 8] = [
    claims::LAPSED,
    claims::WOKEN,
    claims::BEST_ON_BOARD,
    queries::HELD_BY,
    queries::HELD_BY_OTHERS[0],
    queries::HELD_BY_OTHERS[1],
    queries::COUNT_READY,
    rows::LOAD,
];

#[test]
fn next_and_the_overview_neither_scan_nor_sort() {
    let db = empty_database();
    for sql in HOT {
        let mut plan = db.prepare(&format!("EXPLAIN QUERY PLAN {sql}")).unwrap();
        let steps: Vec<String> = plan.raw_query().mapped(|row| row.get(3)).flatten().collect();
        let is_slow = |step: &String| step.starts_with("SCAN task") || step.contains("TEMP B-TREE");
        assert!(steps.iter().any(|step| step.starts_with("SEARCH tasks")), "{sql}: {steps:?}");
        assert!(!steps.iter().any(is_slow), "{sql}: {steps:?}");
    }
}

/// SQLite's own count of its steps, which does not depend on the machine.
fn steps_with(rows: u32) -> i32 {
    let db = empty_database();
    let fill = "
        WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
        INSERT INTO tasks (id, board, title, created_at, status, assignee, priority, claim_lock, claim_expires)
        SELECT format('t_%08x', i), 'default', 't', i, iif(i % 5 = 0, 'running', i % 5 = 1, 'done', 'ready'),
               iif(i % 3 = 0, 'human', i % 3 = 1, 'claude', 'codex'), iif(i % 3 = 0, 9, i % 7),
               iif(i % 5 = 0, iif(i % 50 = 0, 'switchboard/b', 'switchboard/a'), NULL), iif(i % 5 = 0, 9999, NULL)
        FROM n";
    db.execute(fill, [rows]).unwrap();
    let actor = Actor::for_test("a", "", None);
    for board in [None, Some("default".to_owned())] {
        let next = Next { board, lane: None, wait_seconds: 0, ttl_minutes: 5 };
        let task = at(&db, 0, |transaction| transaction.take(&actor, &actor.worked_lanes(), &next))
            .unwrap()
            .unwrap();
        assert_eq!(task.priority, 6);
    }
    let overview = at(&db, 0, |transaction| transaction.overview(&actor)).unwrap();
    assert_eq!((overview.mine.len(), overview.others.len(), overview.ready), (20, 20, 100));
    let steps = HOT.map(|sql| db.prepare_cached(sql).unwrap().get_status(StatementStatus::VmStep));
    assert!(!steps.contains(&0), "{steps:?}");
    steps.iter().sum()
}

#[test]
fn next_and_the_overview_take_as_many_steps_at_100_000_tasks_as_at_1_000() {
    assert_eq!(steps_with(100_000), steps_with(1000));
}

fn waits_for(tasks: &[Task], task: &Task, id: &str, seen: &mut HashSet<String>) -> bool {
    let mut parents = tasks.iter().filter(|parent| task.parents.contains(&parent.id));
    parents.any(|parent| {
        parent.id == id || (seen.insert(parent.id.clone()) && waits_for(tasks, parent, id, seen))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 48, ..ProptestConfig::default() })]

    #[test]
    fn no_sequence_of_calls_breaks_the_status_machine(
        calls in prop::collection::vec((0..12usize, 0..3usize, 0..4usize, 0..4usize, 0..100i64), 0..60),
    ) {
        let db = empty_database();
        let actors = [("a", "1"), ("a", "2"), ("b", "")].map(|(name, window)| Actor::for_test(name, window, None));
        let ids = [(); 4].map(|()| create(&db, &actors[0]));
        let (mut now, mut holders, mut completed) = (0, [None; 4], HashSet::new());
        for (verb, who, which, other, pause) in calls {
            now += pause;
            let verb = [
                "claim", "claim", "claim", "heartbeat", "complete", "release", "block", "park", "unpark", "unpark",
                "parents", "lane",
            ][verb];
            let arguments = match verb {
                "parents" => json!({ "parents": [ids[other]] }),
                "lane" => json!({ "assignee": if other == 0 { "" } else { "claude" } }),
                _ => json!({ "ttl_minutes": 5, "result": "r", "reason": "r" }),
            };
            let was_claimed = at(&db, now, |transaction| transaction.load(&ids[which])).unwrap().unwrap().claimed_by.is_some();
            if act(&db, now, &actors[who], &ids[which], verb, arguments).is_ok() {
                prop_assert!(!was_claimed || holders[which] == Some(who), "{verb} by one who does not hold it");
                prop_assert!(verb != "complete" || (was_claimed && completed.insert(which)));
                holders[which] = Some(who);
            }

            let tasks = at(&db, now, |transaction| transaction.select("SELECT id FROM tasks", [])).unwrap();
            for task in &tasks {
                let waits = tasks.iter().any(|parent| task.parents.contains(&parent.id) && parent.status != Status::Done);
                prop_assert_eq!(task.status == Status::Running, task.claimed_by.is_some());
                prop_assert!(task.status != Status::Ready || (!waits && task.assignee.is_some()));
                prop_assert!(task.status != Status::Todo || waits);
                prop_assert!(!waits_for(&tasks, task, &task.id, &mut HashSet::new()));
            }
        }
    }

    #[test]
    fn no_sequence_of_calls_gets_a_task_past_its_reviewer(
        calls in prop::collection::vec((0..14usize, 0..2usize, 0..200i64), 0..80),
    ) {
        let db = empty_database();
        let actors = ["codex", "claude"].map(|lane| Actor::for_test(lane, "", Some(&[lane])));
        let creator = Actor::for_test("creator", "", None);
        let id = create(&db, &creator);
        act(&db, 0, &creator, &id, "edit", json!({ "reviewer": "claude" })).unwrap();
        let (mut now, mut before) = (0, Status::Ready);
        for (verb, who, pause) in calls {
            now += pause;
            let verb = [
                "claim", "claim", "complete", "complete", "accept", "send_back", "release", "block", "answer",
                "park", "unpark", "cancel", "reopen", "edit",
            ][verb];
            let arguments = json!({
                "ttl_minutes": 5, "result": "r", "reason": "r", "answer": "a", "comment": "c", "verdict": verb,
                "reviewer": "codex",
            });
            let _ = act(&db, now, &actors[who], &id, verb, arguments);

            let task = at(&db, now, |transaction| transaction.existing(&id)).unwrap();
            if task.status == Status::Done && before != Status::Done {
                prop_assert_eq!((verb, who, before), ("accept", 1, Status::Review));
            }
            prop_assert!(task.claimed_by.is_none() || matches!(task.status, Status::Running | Status::Review));
            before = task.status;
        }
    }
}
