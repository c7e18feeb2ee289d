//! Sessions and projects: real repositories, with a bridge in each as a client would start it.

mod claims;
mod first_start;
mod mcp_tasks;
mod servers;
mod sessions;
mod team;
mod waking;

use std::{fs, path::PathBuf, process::Stdio};

use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;

use crate::support::*;

fn git(board: &Board, folder: &str, args: &[&str]) {
    let mut git = std::process::Command::new("git");
    git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]).args(args);
    let ran = git.current_dir(board.scratch(folder)).env("HOME", board.scratch("")).output().unwrap();
    assert!(ran.status.success(), "{ran:?}");
}

/// The repositories `shop`, `site` and `other/shop`, and `shop`'s worktree `fix`.
fn with_repositories() -> Board {
    let board = Board::new();
    for folder in ["shop", "site", "other/shop"] {
        fs::create_dir_all(board.scratch(folder).join("src")).unwrap();
        git(&board, folder, &["init", "-q"]);
        git(&board, folder, &["commit", "-q", "--allow-empty", "-m", "first"]);
    }
    git(&board, "shop", &["worktree", "add", "-q", "../fix"]);
    board
}

fn real(board: &Board, folder: &str) -> PathBuf {
    board.scratch(folder).canonicalize().unwrap()
}

/// `sb`, run in a folder.
async fn sb_in(board: &Board, folder: &str, args: &[&str]) -> Ran {
    Ran::of(board.command("sb").args(args).current_dir(board.scratch(folder))).await
}

/// The check-in hook of a client whose process is this test's.
async fn hook(board: &Board, agent: &Agent, payload: Value) -> String {
    let mut command = board.command("sb");
    command.args(["check-in", "--text", "--timeout", "60s"]).env("SB_KEY", &agent.key);
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    process.stdin.take().unwrap().write_all(payload.to_string().as_bytes()).await.unwrap();
    String::from_utf8(in_time("the hook", process.wait_with_output()).await.unwrap().stdout).unwrap()
}

struct Client(Bridge);

impl Client {
    /// A window with a process of its own.
    async fn open(board: &Board, agent: &Agent, folder: &str) -> Self {
        let mut shell = board.command("/bin/sh");
        shell.args(["-c", r#""$0" stdio --no-start; :"#, env!("CARGO_BIN_EXE_sb")]);
        Self::greet(Bridge::spawn(shell.env("SB_KEY", &agent.key).current_dir(board.scratch(folder)))).await
    }

    /// One server of a window whose process is this test's.
    async fn server(board: &Board, agent: &Agent, folder: &str, args: &[&str]) -> Self {
        let mut command = board.command("sb");
        command.args(["stdio", "--no-start"]).args(args).env("SB_KEY", &agent.key);
        Self::greet(Bridge::spawn(command.current_dir(board.scratch(folder)))).await
    }

    async fn greet(bridge: Bridge) -> Self {
        let mut client = Self(bridge);
        let hello = json!({ "protocolVersion": "2025-11-25", "capabilities": {} });
        assert!(client.rpc("initialize", hello).await["result"].is_object());
        client
    }

    async fn rpc(&mut self, method: &str, params: Value) -> Value {
        self.0.ask(message(1, method, params)).await
    }

    async fn try_call(&mut self, tool: &str, arguments: Value) -> Value {
        self.0.ask(call_message(1, tool, arguments)).await
    }

    async fn text(&mut self, tool: &str, arguments: Value) -> String {
        let answer = self.try_call(tool, arguments).await;
        assert!(answer["result"].is_object(), "{answer}");
        text_of(&answer["result"]).to_owned()
    }

    async fn json(&mut self, tool: &str, arguments: Value) -> Value {
        let text = self.text(tool, arguments).await;
        serde_json::from_str(&text).unwrap_or_else(|_| panic!("not JSON: {text}"))
    }

    async fn tool_names(&mut self) -> Vec<String> {
        each(&self.rpc("tools/list", json!({})).await["result"]["tools"], "name")
    }

    async fn close(mut self) {
        drop(self.0.process.stdin.take());
        in_time("the bridge to end", self.0.process.wait()).await.unwrap();
    }
}

async fn until_sessions(board: &Board, count: usize) -> Value {
    let listed = async || {
        Some(board.sb_json(&["sessions"]).await).filter(|all| all.as_array().unwrap().len() == count)
    };
    eventually(&format!("{count} sessions are open"), listed).await
}
