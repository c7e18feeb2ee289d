//! What a release promises, so that a later break shows: its database, its documented gRPC API, its built-in
//! tools and its flags. Each listing has one fact to a line. Facts may be added, and never taken away.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
};

use prost_reflect::{DescriptorPool, EnumDescriptor, Kind, MessageDescriptor};
use serde_json::{Value, json};

use crate::{assert_has, support::*};

type Facts = BTreeSet<String>;

fn compare(name: &str, current: &Facts) {
    let path = repository().join("tests/fixtures/released").join(name);
    let released: Facts = fs::read_to_string(&path).unwrap_or_default().lines().map(str::to_owned).collect();
    let broken: Vec<_> = released.difference(current).collect();
    assert!(broken.is_empty(), "{name} promises what is no longer so: {broken:#?}");
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        return fs::write(path, current.iter().map(|fact| format!("{fact}\n")).collect::<String>()).unwrap();
    }
    let added: Vec<_> = current.difference(&released).collect();
    assert!(added.is_empty(), "{name} lacks these; set UPDATE_SNAPSHOTS=1 to add them: {added:#?}");
}

/// The services and methods that the docs show. The rest of the API serves only our own programs.
const DOCUMENTED: [&str; 4] = ["Gateway.", "Admin.Status", "Usage.ReportUsage", "Knowledge."];

/// These messages, and every message and enum that their fields lead to, by name.
pub fn reached_from(
    roots: impl IntoIterator<Item = MessageDescriptor>,
) -> (Vec<MessageDescriptor>, Vec<EnumDescriptor>) {
    let (mut left, mut messages, mut enums) = (Vec::from_iter(roots), BTreeMap::new(), BTreeMap::new());
    while let Some(message) = left.pop() {
        if messages.insert(message.full_name().to_owned(), message.clone()).is_some() {
            continue;
        }
        for kind in message.fields().map(|field| field.kind()) {
            left.extend(kind.as_message().cloned());
            enums.extend(kind.as_enum().map(|choices| (choices.full_name().to_owned(), choices.clone())));
        }
    }
    (messages.into_values().collect(), enums.into_values().collect())
}

#[test]
fn the_documented_grpc_api_keeps_its_methods_fields_and_numbers() {
    let (api, mut facts) = (DescriptorPool::decode(switchboard_proto::DESCRIPTORS).unwrap(), Facts::new());
    let mut methods: Vec<_> =
        api.services().flat_map(|service| service.methods().collect::<Vec<_>>()).collect();
    methods.retain(|method| {
        DOCUMENTED.iter().any(|name| method.full_name().starts_with(&format!("switchboard.v1.{name}")))
    });
    let (messages, enums) = reached_from(methods.iter().flat_map(|method| [method.input(), method.output()]));
    for method in methods {
        let stream = |is_stream| if is_stream { "stream " } else { "" };
        let (sends, gets) = (stream(method.is_client_streaming()), stream(method.is_server_streaming()));
        facts.insert(format!(
            "rpc {}({sends}{}) {gets}{}",
            method.full_name(),
            method.input().name(),
            method.output().name()
        ));
    }
    for field in messages.iter().flat_map(MessageDescriptor::fields) {
        let kind = match field.kind() {
            Kind::Message(message) => message.name().to_owned(),
            Kind::Enum(choices) => choices.name().to_owned(),
            scalar => format!("{scalar:?}"),
        };
        facts.insert(format!(
            "field {} = {} {:?} {kind}",
            field.full_name(),
            field.number(),
            field.cardinality()
        ));
    }
    for value in enums.iter().flat_map(EnumDescriptor::values) {
        facts.insert(format!("value {} = {}", value.full_name(), value.number()));
    }
    compare("grpc.txt", &facts);
}

#[tokio::test]
async fn the_built_in_tools_keep_their_arguments() {
    let board = Board::new().start().await;
    let agent = board.agent("a", "*").await;
    board
        .sb(&[
            "agent",
            "set",
            "a",
            "--tools",
            "both",
            "--max-result-kb",
            "9",
            "--ask",
            "tasks:park",
            "--memory-admin",
        ])
        .await;
    let released = fs::read_to_string(repository().join("tests/fixtures/released/tools.txt")).unwrap();
    let mut facts = Facts::new();
    for tool in agent.rpc("tools/list", json!({})).await["result"]["tools"].as_array().unwrap() {
        // These are listed without the dot of their real names, which calls still take.
        let name = tool["name"].as_str().unwrap().replace("agents__agents_", "agents__agents.");
        let schema = &tool["inputSchema"];
        // An argument may become optional, so the fact is that a call with only these works.
        let required: Vec<&str> =
            schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str).collect();
        let lead = format!("{name} requires ");
        let promised = released.lines().filter(|fact| {
            fact.strip_prefix(&lead)
                .is_some_and(|list| required.iter().all(|argument| list.contains(&format!("\"{argument}\""))))
        });
        facts.extend(promised.map(str::to_owned));
        facts.insert(format!("{lead}{}", json!(required)));
        for (argument, shape) in schema["properties"].as_object().into_iter().flatten() {
            facts.insert(format!("{name} takes {argument}: {}", shape["type"]));
            let choices = shape["enum"].as_array().into_iter().flatten();
            facts.extend(choices.map(|choice| format!("{name} takes {argument} = {choice}")));
        }
    }
    compare("tools.txt", &facts);
}

#[tokio::test]
async fn the_command_line_keeps_its_commands_and_flags() {
    // Fish's completions have a line for each command and flag.
    let script = Board::new().sb(&["completions", "fish"]).await;
    let mut facts = Facts::new();
    for line in script.lines().filter(|line| line.starts_with("complete ")) {
        let [_, condition, offer] = line.splitn(3, '"').collect::<Vec<_>>()[..] else { continue };
        let parents = condition
            .split("; and ")
            .filter(|part| !part.starts_with("not "))
            .filter_map(|part| part.split_once(' '));
        let command: Vec<&str> = ["sb"].into_iter().chain(parents.map(|(_, name)| name)).collect();
        let words: Vec<&str> = offer.split(" -d ").next().unwrap().split_whitespace().collect();
        for pair in words.windows(2) {
            let word = match pair[0] {
                "-l" => format!("--{}", pair[1]),
                "-s" => format!("-{}", pair[1]),
                "-a" if !words.contains(&"-l") => pair[1].trim_matches('"').to_owned(),
                _ => continue,
            };
            if !command.contains(&"help") && !["help", "--help", "-h"].contains(&&*word) {
                facts.insert(format!("{} {word}", command.join(" ")));
            }
        }
    }
    assert!(facts.contains("sb agent add --grant"));
    compare("cli.txt", &facts);
}

/// A home with the database of a format, which must still have every row that it was exported with.
async fn opened_whole(format: impl std::fmt::Display) -> Board {
    let board = Board::new();
    copy_fixture(&format!("released/format-{format}"), &board.path(""));
    let exported = board.sb(&["export"]).await;
    let rows: Vec<Value> = exported.lines().map(|line| serde_json::from_str(line).unwrap()).collect();

    for line in board.read("export.jsonl").lines() {
        let then: Value = serde_json::from_str(line).unwrap();
        let is_same = |now: &Value| {
            now["table"] == then["table"]
                && then["row"].as_object().unwrap().iter().all(|(column, value)| now["row"][column] == *value)
        };
        assert!(rows.iter().any(is_same), "{line}");
    }
    board
}

#[tokio::test]
async fn a_database_of_the_fourth_format_opens_whole() {
    let board = opened_whole(4).await;
    assert_has!(board.sb(&["inbox"]).await, "Skip the tests");
    assert_has!(board.sb(&["marks"]).await, "mail/echo, read by scout");
    assert_has!(board.sb(&["standing"]).await, "scout may call mail/echo when to is orders@example.com");
}

#[tokio::test]
async fn a_home_of_the_fourth_format_opens_whole_with_its_config_and_its_teams_work() {
    let board = opened_whole("4-in-use").await;
    let inbox = board.sb(&["inbox"]).await;
    for waiting in ["Which rate?", "Export invoices", "shop.city = Leeds", "New pair"] {
        assert_has!(inbox, waiting);
    }
    assert_has!(board.sb(&["talk", "list"]).await, "The export is in review");
    assert_has!(board.sb(&["call", "lookup", "lookup", r#"{"q":"T1"}"#]).await, "Billing");
    assert_has!(board.sb(&["tools", "--as", "codex"]).await, "recall");
    assert_eq!(board.start().await.status().await.unwrap()["problems"], json!([]));
}

#[tokio::test]
async fn a_database_of_the_third_format_opens_whole() {
    let board = opened_whole(3).await;
    let inbox = board.sb(&["inbox"]).await;
    for waiting in ["Which rate?", "Round the total", "shop.city = Leeds"] {
        assert_has!(inbox, waiting);
    }
    assert_has!(board.sb(&["call", "memory", "recall", r#"{"q":"deployed"}"#]).await, "app.deploy_command");
}

#[tokio::test]
async fn a_database_of_the_second_format_opens_whole() {
    let board = opened_whole(2).await;
    assert_eq!(each(&board.sb_json(&["projects"]).await, "name"), ["shop"]);
    assert_has!(board.sb(&["tasks", "list", "--project", "shop"]).await, "Fix the cart");
    assert_has!(
        board.sb(&["call", "memory", "recall", r#"{"q":"migrations","project":"shop"}"#]).await,
        "Run migrations"
    );
    assert_has!(board.sb(&["talk", "list"]).await, "in shop");
}

#[tokio::test]
async fn a_database_of_the_first_format_opens_whole_and_shows_in_every_project() {
    let board = opened_whole(1).await;
    assert_has!(board.sb(&["call", "memory", "recall", r#"{"q":"phone"}"#]).await, "shop.phone");
    assert_has!(board.sb(&["talk", "list"]).await, "amounts in cents");
    assert_has!(board.sb(&["tasks", "list"]).await, "Export invoices");

    let board = board.start().await;
    until("its words have their stems", async || {
        board.sb(&["call", "memory", "recall", r#"{"q":"phoning"}"#]).await.contains("shop.phone")
    })
    .await;
    let reader = board
        .sb_json(&["talk", "list"])
        .await
        .as_array()
        .unwrap()
        .iter()
        .find_map(|mail| Some(mail["unread_by"][0].as_str()?.to_owned()))
        .unwrap();
    fs::create_dir(board.scratch("site")).unwrap();
    let mut command = board.command("sb");
    command
        .arg("stdio")
        .env("SB_KEY", board.agent(&reader, "*").await.key)
        .current_dir(board.scratch("site"));
    let mut bridge = Bridge::spawn(&mut command);
    for (tool, expected) in
        [("tasks__list", "Export invoices"), ("talk__check", "of 1 pending"), ("memory__recall", "shop (1)")]
    {
        assert_has!(bridge.ask(call_message(1, tool, json!({}))).await, expected);
    }
}
