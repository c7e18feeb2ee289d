//! The verbs that the tests are written in.

mod board;
mod http;
mod processes;
pub mod sdk;
mod stdio;
mod team;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub use board::{Board, Ran};
pub use http::{Agent, Answer, call_message, message, new_era};
pub use processes::{children_named, descendants, is_alive, kill};
use serde_json::Value;
pub use stdio::{AS_A_CLIENT, Bridge};

/// Far longer than anything takes on a busy machine; reaching it means that it will not happen.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Waits until `probe` gives something.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Waits until `probe` is true.
pub async fn until(what: &str, mut probe: impl AsyncFnMut() -> bool) {
    eventually(what, async || probe().await.then_some(())).await;
}

pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, future).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

pub fn mock_server() -> PathBuf {
    let path = Path::new(env!("CARGO_BIN_EXE_sb")).with_file_name("examples/mock-server");
    assert!(path.exists(), "run `cargo build --examples` before a filtered `cargo test`");
    path
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Copies a folder of `tests/fixtures/`, since opening a database changes its folder.
pub fn copy_fixture(name: &str, to: &Path) {
    std::fs::create_dir_all(to).unwrap();
    let from = repository().join("tests/fixtures").join(name).join(".");
    assert!(std::process::Command::new("cp").arg("-R").args([&from, to]).status().unwrap().success());
}

/// The repository's file must be `current`. With `UPDATE_SNAPSHOTS` set, it is made so.
pub fn assert_generated(name: &str, current: &str) {
    let path = repository().join(name);
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, current).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == current, "{name} is stale: set UPDATE_SNAPSHOTS=1");
}

/// The text of a tool result's first block.
pub fn text_of(result: &Value) -> &str {
    result["content"][0]["text"].as_str().unwrap_or_else(|| panic!("no text in {result}"))
}

/// The same, read as JSON.
pub fn json_of(result: &Value) -> Value {
    serde_json::from_str(text_of(result)).unwrap_or_else(|_| panic!("no JSON text in {result}"))
}

/// One member of each object in a list.
pub fn each(list: &Value, key: &str) -> Vec<String> {
    let items = list.as_array().unwrap_or_else(|| panic!("not a list: {list}"));
    items.iter().map(|item| item[key].as_str().unwrap_or_default().to_owned()).collect()
}

/// Where `tests/run` has installed other people's servers and clients. Without them a test skips, aloud.
pub fn third_party(test: &str) -> Option<PathBuf> {
    let dir = std::env::var_os("SB_TEST_TOOLS").map(PathBuf::from);
    dir.or_else(|| skip(test, "it needs the servers and clients that tests/run installs"))
}

/// Writes past the test harness's capture.
pub fn skip<T>(test: &str, why: &str) -> Option<T> {
    use std::io::Write;
    std::io::stderr().write_all(format!("SKIPPED {test}: {why}\n").as_bytes()).unwrap();
    None
}

#[macro_export]
macro_rules! assert_has {
    ($text:expr, $part:expr) => {{
        let (text, part) = ($text.to_string(), $part.to_string());
        assert!(text.contains(&part), "expected {part:?} in:\n{text}");
    }};
}
