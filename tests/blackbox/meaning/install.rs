//! `sb model`.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use super::{FILES, QUESTION, add_facts, model, model_status, recall, until_recalled, vectors, with_model};
use crate::{assert_has, support::*};

const COMMIT: &str = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41";

/// A hub that serves a folder's files, and breaks off its first answer. It keeps each request's head.
async fn hub(folder: PathBuf) -> (String, Arc<Mutex<Vec<String>>>) {
    let (listener, seen) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let (url, heads) = (format!("http://{}", listener.local_addr().unwrap()), seen.clone());
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (mut stream, mut head) = (BufReader::new(stream), String::new());
            while stream.read_line(&mut head).await.unwrap() > 2 {}
            let name =
                FILES.iter().find(|name| head.contains(&format!("/resolve/{COMMIT}/{name} "))).unwrap();
            let mut body = fs::read(folder.join(name)).unwrap();
            let answer =
                format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}\r\n\r\n", body.len());
            if heads.lock().unwrap().is_empty() {
                body.truncate(100);
            }
            heads.lock().unwrap().push(head);
            let _ = stream.write_all(&[answer.as_bytes(), &body].concat()).await;
        }
    });
    (url, seen)
}

#[tokio::test]
async fn the_pinned_model_is_fetched_and_what_exists_is_indexed_with_switchboard_stopped() {
    let Some(model) = model("the pinned model is fetched") else { return };
    let (url, seen) = hub(model).await;
    let board = Board::new().env("HF_ENDPOINT", url).env("HF_TOKEN", "a-token");
    add_facts(&board).await;
    board.sb(&["tasks", "add", "Water the plants"]).await;

    let installed = board.sb_json(&["model", "install"]).await;
    assert_eq!(installed["name"], "all-MiniLM-L6-v2");
    assert_eq!(installed["indexed"], json!({"memory": 2, "tasks": 1}));
    let heads = seen.lock().unwrap().clone();
    assert!(heads.len() == 4 && heads[1].contains("bytes=100-") && heads[0].contains("Bearer a-token"));

    let board = board.start().await;
    let agent = board.agent("a", "memory").await;
    until_recalled(&agent, QUESTION, "app.deploy_command").await;
    assert_has!(board.sb(&["model", "remove"]).await, "by words only");
    assert!(!recall(&agent, QUESTION).await.contains("app.") && !board.path("data/model").exists());
    assert_eq!(vectors(&board).len(), 0);
}

#[tokio::test]
async fn what_cannot_be_installed_says_why_and_leaves_the_model_in_use() {
    let Some(model) = model("what cannot be installed") else { return };
    let board = with_model(Board::new(), &model).start().await;
    let folder = board.scratch("other");
    fs::create_dir(&folder).unwrap();
    let refusal = async |source: &str, variable: (&str, &str)| {
        Ran::of(board.command("sb").args(["model", "install", source]).envs([variable])).await.failed()
    };
    let offline = ("HF_HUB_OFFLINE", "1");

    assert_has!(refusal("multilingual", offline).await, "HF_HUB_OFFLINE is set");
    assert_has!(refusal("englsh", offline).await, "no folder, and neither english nor multilingual");
    assert_has!(refusal("other", offline).await, "has no config.json");
    FILES.iter().for_each(|name| fs::write(folder.join(name), "{}".repeat(100)).unwrap());
    assert_has!(refusal("other", offline).await, "config.json");
    fs::remove_file(board.path("data/model/config.json")).unwrap();
    assert_has!(refusal("english", ("HF_ENDPOINT", &hub(folder).await.0)).await, "pinned checksum");

    assert_eq!(model_status(&board).await["name"], "linked");
    assert!(!board.path("data/model.new").exists());
}

#[tokio::test]
async fn another_model_rebuilds_the_vectors() {
    let Some(model) = model("another model rebuilds") else { return };
    let board = with_model(Board::new(), &model).start().await;
    let agent = board.agent("a", "memory").await;
    add_facts(&board).await;
    until_recalled(&agent, QUESTION, "app.deploy_command").await;
    let before = vectors(&board);

    let folder = board.scratch("first-token");
    fs::create_dir_all(folder.join("1_Pooling")).unwrap();
    FILES.iter().for_each(|name| std::os::unix::fs::symlink(model.join(name), folder.join(name)).unwrap());
    fs::write(folder.join("1_Pooling/config.json"), r#"{"pooling_mode_cls_token": true}"#).unwrap();
    assert_has!(board.sb(&["model", "install", "first-token"]).await, "with first-token. Indexed: memory 2.");

    let after = vectors(&board);
    assert!(after.len() == 2 && after.iter().all(|vector| !before.contains(vector)));
}
