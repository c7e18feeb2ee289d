//! A scratch home, and the Switchboard that runs in it.

use std::{
    collections::BTreeMap,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use rustix::process::Signal;
use serde_json::{Value, json};
use switchboard_process::run_lock::RunLock;
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Agent, children_named, eventually, in_time, kill, mock_server, until};

pub struct Board {
    dir: TempDir,
    env: BTreeMap<String, String>,
    connections: Value,
    up: Option<Child>,
    /// `http://127.0.0.1:PORT`, once started.
    pub url: String,
}

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    pub async fn of(command: &mut Command) -> Self {
        let output = in_time("a command to end", command.output()).await.unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Its standard output; it must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}\n{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Its standard error; it must have failed.
    #[track_caller]
    pub fn failed(self) -> String {
        assert_eq!(self.code, Some(1), "{self:?}");
        self.stderr
    }
}

impl Board {
    /// Nothing exists yet, not even the home.
    pub fn new() -> Self {
        let dir = tempfile::Builder::new().prefix("sb").tempdir().unwrap();
        let path = |name| dir.path().join(name).display().to_string();
        let env = [
            ("HOME", path("")),
            ("SB_HOME", path("home")),
            ("SB_LISTEN", "127.0.0.1:0".into()),
            ("PATH", std::env::var("PATH").unwrap()),
        ];
        let env = env.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        Self { dir, env, connections: json!({}), up: None, url: String::new() }
    }

    /// Running, with one mock connector named `mock`.
    pub async fn with_mock() -> Self {
        Self::new().mock("mock", &[], json!({})).start().await
    }

    pub fn env(mut self, name: &str, value: impl ToString) -> Self {
        self.env.insert(name.to_owned(), value.to_string());
        self
    }

    pub fn without(mut self, name: &str) -> Self {
        self.env.remove(name);
        self
    }

    pub fn variables(&self) -> &BTreeMap<String, String> {
        &self.env
    }

    pub fn connector(mut self, name: &str, definition: Value) -> Self {
        self.declare(name, definition);
        self
    }

    /// A mock server with these flags, and `keys` added to its definition.
    pub fn mock(self, name: &str, flags: &[&str], keys: Value) -> Self {
        let definition = self.mock_definition(name, flags, keys);
        self.connector(name, definition)
    }

    pub fn mock_definition(&self, name: &str, flags: &[&str], mut keys: Value) -> Value {
        let journal = self.scratch(&format!("{name}.journal"));
        keys["command"] = json!(mock_server());
        keys["args"] = [flags, &["--journal", journal.to_str().unwrap()]].concat().into();
        keys
    }

    /// Writes one entry of `connections.yaml`; null removes it.
    pub fn declare(&mut self, name: &str, definition: Value) {
        self.connections[name] = definition;
        self.connections.as_object_mut().unwrap().retain(|_, definition| !definition.is_null());
        self.write(
            "config/connections.yaml",
            format!("{:#}", json!({ "env_files": ["secrets.env"], "connections": self.connections })),
        );
    }

    /// A path in the home.
    pub fn path(&self, name: &str) -> PathBuf {
        Path::new(&self.env["SB_HOME"]).join(name)
    }

    /// A path beside the home.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// `sb`, `sb-core`, `sb-edge` or an absolute path, with this home's variables and no others.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(Path::new(env!("CARGO_BIN_EXE_sb")).with_file_name(program));
        command
            .env_clear()
            .envs(&self.env)
            .current_dir(self.dir.path())
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command
    }

    pub async fn try_sb(&self, args: &[&str]) -> Ran {
        Ran::of(self.command("sb").args(args)).await
    }

    pub async fn sb(&self, args: &[&str]) -> String {
        self.try_sb(args).await.ok()
    }

    pub async fn sb_json(&self, args: &[&str]) -> Value {
        serde_json::from_str(&self.sb(&[args, &["--json"]].concat()).await).unwrap()
    }

    /// Runs `sb up`, and waits until it serves and no connector is still starting.
    pub async fn start(mut self) -> Self {
        self.up().await;
        self.settled().await;
        self
    }

    /// Runs `sb up`, and waits only until it serves.
    pub async fn up(&mut self) {
        self.up_by(self.command("sb").arg("up")).await;
    }

    /// The same, for a command that becomes `sb up`.
    pub async fn up_by(&mut self, command: &mut Command) {
        let log = File::create(self.scratch("up.log")).unwrap();
        self.up = Some(command.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap());
        let url = eventually("the edge is attached", async || {
            assert!(self.up.as_mut().unwrap().try_wait().unwrap().is_none(), "sb up ended");
            Some(self.status().await?["urls"][0].as_str()?.to_owned())
        });
        self.url = url.await;
    }

    pub async fn settled(&self) {
        let is_settled =
            |status: Value| !super::each(&status["connectors"], "state").contains(&"starting".into());
        until("no connector is starting", async || self.status().await.is_some_and(is_settled)).await;
    }

    /// Stops `sb up` as Ctrl-C does.
    pub async fn stop(&mut self) {
        kill(self.pid(), Signal::INT);
        assert!(in_time("sb up to end", self.up.take().unwrap().wait()).await.unwrap().success());
    }

    /// What `sb up` has printed.
    pub fn output(&self) -> String {
        fs::read_to_string(self.scratch("up.log")).unwrap_or_default()
    }

    /// `None` while no core answers.
    pub async fn status(&self) -> Option<Value> {
        serde_json::from_str(&self.try_sb(&["status", "--json"]).await.stdout).ok()
    }

    pub async fn connector_status(&self, name: &str) -> Value {
        let status = eventually("the core answers", async || self.status().await).await;
        status["connectors"]
            .as_array()
            .unwrap()
            .iter()
            .find(|connector| connector["name"] == name)
            .cloned()
            .unwrap_or_default()
    }

    pub fn pid(&self) -> u32 {
        self.up.as_ref().unwrap().id().unwrap()
    }

    /// The pid of the supervisor that runs in the background, if one does.
    pub fn background(&self) -> Option<u32> {
        let set = |name| self.env.get(name).filter(|dir| !dir.is_empty()).map(PathBuf::from);
        let home = set("SB_HOME").unwrap_or_else(|| self.scratch(".switchboard"));
        let holder = RunLock::Background.holder(&set("SB_RUN_DIR").unwrap_or_else(|| home.join("run")));
        holder.map(|pid| pid.as_raw_nonzero().get().cast_unsigned())
    }

    /// The pid of `sb-core` or `sb-edge`.
    pub async fn part(&self, name: &str) -> u32 {
        eventually("the part runs", async || children_named(self.pid(), name).pop()).await
    }

    /// Signals `sb-core` or `sb-edge`, and waits until its successor serves.
    pub async fn replace(&self, name: &str, signal: Signal) {
        let old = self.part(name).await;
        kill(old, signal);
        until("it is replaced", async || self.part(name).await != old).await;
        let core = self.part("sb-core").await;
        until("it serves", async || {
            self.status().await.is_some_and(|status| status["pid"] == core && status["urls"][0].is_string())
        })
        .await;
    }

    /// Adds an agent with these grants.
    pub async fn agent(&self, name: &str, grants: &str) -> Agent {
        let printed = self.sb(&["agent", "add", name, "--grant", grants]).await;
        Agent::new(&self.url, printed.lines().last().unwrap())
    }

    /// Edits an agent's entry by hand, adding lines such as `deny: {a: b}`, and reloads.
    pub async fn set(&self, agent: &str, lines: &[&str]) {
        let (head, added) =
            (format!("\n  {agent}:\n"), lines.iter().map(|line| format!("    {line}\n")).collect::<String>());
        self.write(
            "config/agents.yaml",
            self.read("config/agents.yaml").replace(&head, &(head.clone() + &added)),
        );
        self.sb(&["reload"]).await;
    }

    fn dated_log(&self, prefix: &str) -> Vec<Value> {
        let mut names: Vec<_> = fs::read_dir(self.path("logs"))
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
            .iter()
            .filter(|name| name.starts_with(prefix))
            .flat_map(|name| json_lines(&self.path("logs").join(name)))
            .collect()
    }

    pub fn audit(&self) -> Vec<Value> {
        self.dated_log("audit-")
    }

    pub fn events(&self, event: &str) -> Vec<Value> {
        self.dated_log("events-").into_iter().filter(|line| line["event"] == event).collect()
    }

    /// The messages of this method that a mock has received; `started` and `ended` are its own.
    pub fn seen_by(&self, mock: &str, method: &str) -> Vec<Value> {
        json_lines(&self.scratch(&format!("{mock}.journal")))
            .into_iter()
            .filter(|line| line["method"] == method)
            .collect()
    }

    pub async fn until_seen(&self, mock: &str, method: &str, count: usize) {
        until(&format!("{mock} has seen {count} of {method}"), async || {
            self.seen_by(mock, method).len() >= count
        })
        .await;
    }

    /// Lets go of the mock calls that were given `"until": board.scratch(gate)`.
    pub fn open_gate(&self, gate: &str) {
        fs::write(self.scratch(gate), "").unwrap();
    }
}

fn json_lines(path: &Path) -> Vec<Value> {
    fs::read_to_string(path)
        .unwrap_or_default()
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok())
        .collect()
}

impl Drop for Board {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- sb up printed:\n{}", self.output());
        }
        // A bridge or `sb setup` may have started one.
        if let Some(pid) = self.background() {
            kill(pid, Signal::TERM);
            let began = Instant::now();
            while super::is_alive(pid) && began.elapsed() < Duration::from_secs(20) {
                std::thread::sleep(Duration::from_millis(5));
            }
        }
        let Some(mut up) = self.up.take() else { return };
        up.id().into_iter().for_each(|pid| kill(pid, Signal::TERM));
        let began = Instant::now();
        while up.try_wait().is_ok_and(|status| status.is_none()) && began.elapsed() < Duration::from_secs(20)
        {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}
