//! Search by meaning, with the real model: what it may show, and the helper's life.

mod install;
mod quality;
mod team;

use std::{
    fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{assert_has, edge_sandbox::proc_field, support::*};

const FILES: [&str; 3] = ["config.json", "tokenizer.json", "model.safetensors"];
/// It shares no word with the fact that answers it.
const QUESTION: &str = "how do we ship to production?";

/// The default model's folder, which `tests/run` fetches.
pub fn model(test: &str) -> Option<PathBuf> {
    let folder = third_party(test)?.join("model");
    if folder.join(".installed").exists() { Some(folder) } else { skip(test, "the model was not fetched") }
}

/// Links the model in, since `sb model install` would copy and hash 90 MB for each test.
pub fn with_model(board: Board, model: &Path) -> Board {
    board.write("data/model/switchboard.json", json!({"name": "linked", "id": "1"}).to_string());
    FILES.iter().for_each(|name| symlink(model.join(name), board.path("data/model").join(name)).unwrap());
    board
}

async fn model_status(board: &Board) -> Value {
    board.sb_json(&["model", "status"]).await
}

pub async fn until_indexed(board: &Board) {
    until("all is indexed", async || model_status(board).await["waiting"].as_u64().unwrap_or(0) == 0).await;
}

async fn helper(board: &Board) -> Option<u32> {
    children_named(board.part("sb-core").await, "sb-embed").pop()
}

async fn add_facts(board: &Board) {
    for (key, value) in [("app.deploy_command", "make release"), ("office.wifi_name", "Harbour")] {
        board.sb(&["memory", "set", key, value]).await;
    }
}

async fn recall(agent: &Agent, q: &str) -> String {
    agent.done("memory__recall", json!({ "q": q })).await
}

/// A busy machine can miss a search's deadline, and that search is then by words.
async fn until_recalled(agent: &Agent, q: &str, wanted: &str) -> String {
    eventually(&format!("{q:?} finds {wanted}"), async || {
        Some(recall(agent, q).await).filter(|found| found.contains(wanted))
    })
    .await
}

async fn search_check(board: &Board) -> Value {
    let report: Value = board.try_sb(&["doctor", "--json"]).await.stdout.parse().unwrap();
    report["checks"].as_array().unwrap().iter().find(|check| check["name"] == "search").unwrap().clone()
}

fn vectors(board: &Board) -> Vec<Vec<u8>> {
    let db = rusqlite::Connection::open(board.path("data/switchboard.db")).unwrap();
    let mut query = db.prepare("SELECT vector FROM search_vectors ORDER BY row").unwrap();
    query.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect()
}

#[tokio::test]
async fn without_a_model_stems_and_the_words_of_a_key_are_found() {
    let board = Board::new().start().await;
    let agent = board.agent("a", "memory").await;
    add_facts(&board).await;
    board.sb(&["memory", "set", "app.retry", "Set maxRetryCount in the HTTPClient"]).await;

    assert_has!(recall(&agent, "how is it deployed").await, "app.deploy_command");
    assert_has!(recall(&agent, "retries of clients").await, "app.retry");
    assert!(!recall(&agent, QUESTION).await.contains("app."));
    assert_has!(search_check(&board).await["summary"], "sb model install");
    assert_eq!(helper(&board).await, None);
}

#[tokio::test]
async fn a_question_finds_its_answer_or_nothing_and_a_key_comes_first() {
    let Some(model) = model("a question finds its answer") else { return };
    let board = with_model(Board::new(), &model).start().await;
    let agent = board.agent("a", "memory").await;
    add_facts(&board).await;
    board
        .sb(&["memory", "note", "tip", "On app.deploy_command", "--body", "What is the deploy command?"])
        .await;

    assert!(!until_recalled(&agent, QUESTION, "app.deploy_command").await.contains("wifi"));
    assert!(recall(&agent, "app.deploy_command").await.starts_with("fact app.deploy_command"));
    let unanswered = recall(&agent, "How tall is Kilimanjaro?").await;
    assert!(!unanswered.contains("app.") && !unanswered.contains("office."), "{unanswered}");
}

#[tokio::test]
async fn what_an_agent_may_not_read_is_not_found_and_crowds_out_nothing() {
    let Some(model) = model("what an agent may not read") else { return };
    let board = with_model(Board::new(), &model).start().await;
    let (agent, other) = (board.agent("a", "memory").await, board.agent("b", "memory").await);
    let hidden = (0..60).map(|n| match n % 2 {
        0 => json!({"kind": "tip", "title": format!("Shipping to production {n}"), "body": "Hidden.", "applies_to": "b"}),
        _ => json!({"kind": "tip", "title": format!("Shipping to production {n}"), "body": "Hidden.", "sensitivity": "restricted"}),
    });
    board.write("notes.json", json!({"notes": Value::from_iter(hidden)}).to_string());
    add_facts(&board).await;
    board.sb(&["memory", "import", "home/notes.json"]).await;
    until_indexed(&board).await;

    assert!(!until_recalled(&agent, QUESTION, "app.deploy_command").await.contains("Shipping"));
    assert_has!(recall(&other, QUESTION).await, "Shipping");
    board.sb(&["memory", "set", "app.deploy_command", "make release", "--sensitivity", "secret"]).await;
    assert!(!recall(&agent, QUESTION).await.contains("app.deploy_command"));
}

#[tokio::test]
async fn a_restricted_value_is_not_embedded_and_a_purge_erases_the_vector() {
    let Some(model) = model("a restricted value is not embedded") else { return };
    let board = with_model(Board::new(), &model).start().await;
    let mut made = Vec::new();
    for (value, level) in
        [("an oak", "restricted"), ("a red sports car", "restricted"), ("an oak", "internal")]
    {
        board.sb(&["memory", "set", "owner.gift", value, "--sensitivity", level]).await;
        until_indexed(&board).await;
        made.extend(vectors(&board));
    }
    assert!(made.len() == 3 && made[0] == made[1] && made[1] != made[2]);

    board.sb(&["memory", "purge", "owner.gift", "--why", "private"]).await;
    assert_eq!(vectors(&board).len(), 0);
    for file in ["data/switchboard.db", "data/switchboard.db-wal"] {
        let bytes = fs::read(board.path(file)).unwrap_or_default();
        assert!(!bytes.windows(32).any(|window| made.iter().any(|vector| vector[..32] == *window)), "{file}");
    }
}

#[tokio::test]
async fn the_helper_is_sandboxed_starts_on_demand_and_ends_when_idle() {
    let Some(model) = model("the helper is sandboxed") else { return };
    let board = with_model(Board::new(), &model).env("A_SECRET", "kept-from-the-helper").start().await;
    let agent = board.agent("a", "memory").await;
    assert_eq!(helper(&board).await, None);
    add_facts(&board).await;
    until_recalled(&agent, QUESTION, "app.deploy_command").await;

    let dir = format!("/proc/{}", helper(&board).await.unwrap());
    assert_eq!([proc_field(&dir, "Seccomp"), proc_field(&dir, "NoNewPrivs")], ["2", "1"]);
    assert!(!fs::read_to_string(format!("{dir}/environ")).unwrap_or_default().contains("A_SECRET"));
    assert_eq!(search_check(&board).await["findings"], json!([]));

    board.write("config/secrets.env", "SB_MODEL_IDLE=200ms");
    board.write("config/connections.yaml", "env_files: [secrets.env]\nconnections: {}");
    board.sb(&["reload"]).await;
    recall(&agent, QUESTION).await;
    until("the idle helper has ended", async || helper(&board).await.is_none()).await;
    until_recalled(&agent, QUESTION, "app.deploy_command").await;
}

#[tokio::test]
async fn with_the_helper_frozen_killed_or_broken_writes_and_words_go_on() {
    let Some(model) = model("with the helper frozen") else { return };
    let board = with_model(Board::new(), &model).start().await;
    let agent = board.agent("a", "memory tasks").await;
    add_facts(&board).await;
    until_recalled(&agent, QUESTION, "app.deploy_command").await;

    let frozen = helper(&board).await.unwrap();
    kill(frozen, Signal::STOP);
    let note = json!({"kind": "tip", "title": "Feed the cat", "body": "At noon."});
    assert_has!(agent.done("memory__remember", note).await, "Saved as");
    agent.done("tasks__create", json!({"title": "Water the plants"})).await;
    assert_has!(recall(&agent, "cats").await, "Feed the cat");

    let weights = board.path("data/model/model.safetensors");
    fs::remove_file(&weights).unwrap();
    fs::write(&weights, "not a model").unwrap();
    kill(frozen, Signal::KILL);
    let check = eventually("doctor finds it", async || {
        Some(search_check(&board).await).filter(|check| check["result"] == "problem")
    });
    assert_has!(check.await["findings"][0]["text"], "search is by words only");
    assert_has!(recall(&agent, "deploying").await, "app.deploy_command");
    assert_has!(recall(&agent, QUESTION).await, "by words only");

    fs::remove_file(&weights).unwrap();
    symlink(model.join("model.safetensors"), weights).unwrap();
    until_recalled(&agent, "when does the kitten eat?", "Feed the cat").await;
    assert_eq!(model_status(&board).await["failure"], Value::Null);
}

#[tokio::test]
async fn steady_searches_do_not_keep_a_large_import_from_being_indexed() {
    let Some(model) = model("steady searches") else { return };
    let board = with_model(Board::new(), &model).start().await;
    let agent = board.agent("a", "memory").await;
    let facts = (0..210).map(|n| json!({"key": format!("shop.n{n}"), "value": n}));
    board.write("facts.json", json!({"facts": Value::from_iter(facts)}).to_string());
    let searching = async {
        loop {
            recall(&agent, QUESTION).await;
        }
    };
    let importing = async {
        board.sb(&["memory", "import", "home/facts.json"]).await;
        until_indexed(&board).await;
    };
    tokio::select! { () = searching => {}, () = importing => {} }
    assert_eq!(vectors(&board).len(), 210);
}
