//! Hit rates on the model-labelled sets. `--nocapture` prints them.

use std::{collections::BTreeMap, fs};

use serde_json::{Value, json};

use super::{model, recall, until_indexed, with_model};
use crate::{
    shaping::{agent_with, with_tools},
    support::*,
};

/// Hits and trials, by what was tried.
#[derive(Default)]
struct Tally(BTreeMap<&'static str, (usize, usize)>);

impl Tally {
    fn count(&mut self, what: &'static str, is_hit: bool) {
        let (hits, trials) = self.0.entry(what).or_default();
        (*hits, *trials) = (*hits + usize::from(is_hit), *trials + 1);
    }

    fn rate(&self, what: &str) -> f64 {
        self.0[what].0 as f64 / self.0[what].1 as f64
    }
}

fn items<'a>(set: &'a Value, name: &str) -> impl Iterator<Item = &'a Value> {
    set[name].as_array().unwrap().iter()
}

fn text<'a>(item: &'a Value, name: &str) -> &'a str {
    item[name].as_str().unwrap_or_default()
}

async fn import(board: &Board, entries: Value) {
    board.write("import.json", entries.to_string());
    board.sb(&["memory", "import", "home/import.json"]).await;
    until_indexed(board).await;
}

async fn facts(board: &Board, agent: &Agent, set: &Value, tally: &mut Tally) {
    import(board, json!({"facts": set["facts"]})).await;
    for (name, what) in [("questions", "facts"), ("foreign_questions", "facts, asked in other languages")] {
        for question in items(set, name) {
            let (found, line) =
                (recall(agent, text(question, "q")).await, format!("fact {} ", text(question, "key")));
            tally.count(what, found.contains(&line));
            if name == "questions" {
                tally.count("facts, in first place", found.starts_with(&line));
            }
        }
    }
    for (number, question) in items(set, "unanswerable").enumerate() {
        let what =
            if number < 15 { "nothing for another subject" } else { "nothing for a fact that is missing" };
        tally.count(what, !recall(agent, question.as_str().unwrap()).await.starts_with("fact "));
    }
}

async fn tools(agent: &Agent, set: &Value, tally: &mut Tally) {
    for query in items(set, "tool_queries") {
        let found = agent.done_json("find_tools", json!({"query": query["q"]})).await;
        tally.count(
            "tools",
            each(&found["tools"], "name").contains(&text(query, "tool").replace('/', "-mcp__")),
        );
    }
}

async fn notes_and_tasks(board: &Board, agent: &Agent, set: &Value, tally: &mut Tally) {
    import(board, json!({"notes": set["notes"]})).await;
    for task in items(set, "tasks") {
        let started =
            agent.done_json("tasks__start", json!({"title": task["title"], "body": task["body"]})).await;
        match task["notes"][0].as_str() {
            Some(title) => tally.count("a note for a task", started["notes"].to_string().contains(title)),
            None => tally.count("no note for a task that has none", started["notes"].is_null()),
        }
        agent.done("tasks__release", json!({"id": started["task"]["id"], "reason": "later"})).await;
    }
    until_indexed(board).await;
    for task in items(set, "new_tasks") {
        let made =
            agent.done_json("tasks__create", json!({"title": task["title"], "body": task["body"]})).await;
        match task["duplicates"].as_str() {
            Some(title) => tally.count("duplicate tasks", made["similar"].to_string().contains(title)),
            None => tally.count("no remark on new work", made["similar"].is_null()),
        }
        agent.done("tasks__cancel", json!({"id": made["task"]["id"], "reason": "tried"})).await;
    }
    for note in items(set, "new_notes") {
        let arguments = json!({"kind": "tip", "title": note["title"], "body": note["body"], "force": true});
        let saved = agent.done("memory__remember", arguments).await;
        match note["of"].as_str() {
            Some(title) => tally.count("notes that repeat or contradict", saved.contains(title)),
            None => tally.count("no remark on a new note", !saved.contains("Related")),
        }
        board.sb(&["memory", "retire", &saved["Saved as ".len()..][..8], "--why", "tried"]).await;
    }
}

/// `SB_TEST_SET=tuning` takes the other half.
async fn measure(mut board: Board, title: &str) -> Tally {
    let name = std::env::var("SB_TEST_SET").unwrap_or("held_out".into());
    let set: Value = fs::read_to_string(repository().join(format!("tests/fixtures/search/{name}.json")))
        .unwrap()
        .parse()
        .unwrap();
    let mut servers = BTreeMap::<String, Vec<Value>>::new();
    for tool in items(&set, "tools") {
        let definition = json!({"name": tool["name"], "description": tool["description"], "inputSchema": {"type": "object"}});
        servers.entry(format!("{}-mcp", text(tool, "server"))).or_default().push(definition);
    }
    for (name, tools) in servers {
        board = with_tools(board, &name, &tools.into(), json!({}));
    }
    let (board, mut tally) = (board.start().await, Tally::default());
    let (agent, searcher) =
        (board.agent("a", "memory tasks").await, agent_with(&board, "b", "*-mcp", &["tools: search"]).await);
    facts(&board, &agent, &set, &mut tally).await;
    searcher.done("find_tools", json!({"query": "anything"})).await;
    until_indexed(&board).await;
    tools(&searcher, &set, &mut tally).await;
    notes_and_tasks(&board, &agent, &set, &mut tally).await;
    let lines = tally.0.iter().map(|(what, (hits, trials))| format!("\n  {what}: {hits} of {trials}"));
    println!("{name}, {title}:{}", lines.collect::<String>());
    tally
}

#[tokio::test]
async fn by_words_a_quarter_of_the_reworded_facts_are_found() {
    let tally = measure(Board::new(), "without a model").await;
    assert!(tally.rate("facts") >= 0.25);
}

#[tokio::test]
async fn by_meaning_nine_in_ten_reworded_facts_are_found() {
    let Some(model) = model("nine in ten reworded facts") else { return };
    let model = std::env::var_os("SB_TEST_MODEL").map_or(model, Into::into);
    let tally = measure(with_model(Board::new(), &model), "with the model").await;
    assert!(tally.rate("facts") >= 0.9 && tally.rate("nothing for another subject") >= 0.8);
}
