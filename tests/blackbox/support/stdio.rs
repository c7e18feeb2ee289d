//! A client of `sb stdio`.

use std::process::Stdio;

use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
};

use super::{Board, in_time};

pub struct Bridge {
    pub process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

/// Runs a program from a process of its own, as a client does. Were the test its parent, the test's
/// other commands would count as an agent's.
pub const AS_A_CLIENT: [&str; 3] = ["/usr/bin/timeout", "--foreground", "1h"];

impl Bridge {
    pub fn start(board: &Board, key: &str, args: &[&str]) -> Self {
        Self::spawn(board.command("sb").arg("stdio").args(args).env("SB_KEY", key))
    }

    pub fn spawn(command: &mut Command) -> Self {
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    pub async fn send(&mut self, line: impl std::fmt::Display) {
        self.process.stdin.as_mut().unwrap().write_all(format!("{line}\n").as_bytes()).await.unwrap();
    }

    /// `None` when its output has ended.
    pub async fn next(&mut self) -> Option<Value> {
        in_time("a line from sb stdio", self.output.next_line())
            .await
            .unwrap()
            .map(|line| serde_json::from_str(&line).unwrap())
    }

    /// Sends a line, and returns the next one.
    pub async fn ask(&mut self, line: impl std::fmt::Display) -> Value {
        self.send(line).await;
        self.next().await.expect("sb stdio ended")
    }
}
