//! `sb service`, and the files in `deploy/`.

use std::{
    fs::{self, Permissions},
    net::TcpListener,
    os::{
        fd::OwnedFd,
        unix::{
            fs::{PermissionsExt, chown},
            net::UnixListener,
        },
    },
    path::{Path, PathBuf},
    process::Stdio,
};

use command_fds::{CommandFdExt, FdMapping};
use rustix::process::Signal;
use serde_json::json;
use tokio::{
    net::UnixDatagram,
    process::{Child, Command},
};

use crate::{assert_has, edge_sandbox::as_root, support::*};

fn binaries() -> &'static Path {
    Path::new(env!("CARGO_BIN_EXE_sb")).parent().unwrap()
}

fn files_in(dir: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// A key's first value in one of the system units.
fn setting(unit: &str, key: &str) -> String {
    let text = fs::read_to_string(repository().join("deploy/systemd").join(unit)).unwrap();
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('=')).unwrap().to_owned()
}

async fn has(program: &str) -> Option<()> {
    let found = Command::new(program).arg("--version").output().await.ok().map(drop);
    found.or_else(|| skip("a deployment test", &format!("{program} is not on PATH")))
}

/// A warning, as about an unknown key, fails it too.
async fn verify(board: &Board, scope: &str, dir: &Path) {
    let mut analyze = Command::new("systemd-analyze");
    analyze.env_clear().env("HOME", board.scratch("")).env("XDG_RUNTIME_DIR", board.scratch(""));
    let ran = Ran::of(analyze.args([scope, "verify", "--man=no"]).args(files_in(dir))).await;
    assert!(!ran.stderr.contains("switchboard"), "{}", ran.stderr);
    ran.ok();
}

#[tokio::test]
async fn the_system_units_verify_and_the_edge_is_rated_1_5_or_lower() {
    let Some(()) = has("systemd-analyze").await else { return };
    let (board, units) = (Board::new(), repository().join("deploy/systemd"));
    fs::create_dir(board.scratch("units")).unwrap();
    for unit in files_in(&units) {
        let text = fs::read_to_string(&unit).unwrap().replace("/usr/local/bin", binaries().to_str().unwrap());
        fs::write(board.scratch("units").join(unit.file_name().unwrap()), text).unwrap();
    }
    verify(&board, "--system", &board.scratch("units")).await;

    let mut rate = Command::new("systemd-analyze");
    rate.args(["security", "--offline=true", "--threshold=15"]).arg(units.join("switchboard-edge.service"));
    assert_has!(Ran::of(&mut rate).await.ok(), "Overall exposure level for switchboard-edge.service");
}

/// A board whose `systemctl` only notes what it is asked.
fn with_noting_systemctl() -> Board {
    let board = Board::new();
    fs::create_dir(board.scratch("bin")).unwrap();
    let script = "printf '#!/bin/sh\\necho \"$*\" >>\"$HOME/systemctl.log\"\\n' >\"$0\"; chmod +x \"$0\"";
    // Written by another process, lest one that is being forked here hold it open for writing.
    assert!(
        std::process::Command::new("sh")
            .args(["-c", script])
            .arg(board.scratch("bin/systemctl"))
            .status()
            .unwrap()
            .success()
    );
    let path = board.scratch("bin");
    board.env("PATH", path.display())
}

#[tokio::test]
async fn install_writes_user_units_for_this_home_and_uninstall_removes_only_those() {
    let board =
        with_noting_systemctl().env("SB_LISTEN", "127.0.0.1:3931,[::1]:3931").env("SB_HEALTHZ_TOKEN", "hush");
    let board = board.env("HTTPS_PROXY", "http://proxy.test:3128");
    let odd_home = board.scratch(r#"50% "home""#);
    let board = board.env("SB_HOME", odd_home.display()).mock("mock", &[], json!({}));
    board.write("config/secrets.env", "SB_TLS_LISTEN=0.0.0.0:8443\n");
    let dir = board.scratch(".config/systemd/user");
    fs::create_dir_all(&dir).unwrap();
    fs::write(dir.join("switchboard.service"), "[Service]\nExecStart=/bin/true\n").unwrap();
    let (read, asked) = (
        |name| fs::read_to_string(dir.join(name)).unwrap(),
        || fs::read_to_string(board.scratch("systemctl.log")).unwrap(),
    );

    let installed = board.try_sb(&["service", "install"]).await;
    assert_has!(board.read("launch.env"), "SB_HEALTHZ_TOKEN=\"hush\"\n");
    assert_has!(board.read("launch.env"), "HTTPS_PROXY=\"http://proxy.test:3128\"\n");
    assert_has!(read("switchboard.service"), "/50%% \"home\"/launch.env\n");
    assert_has!(installed.ok(), "loginctl enable-linger");
    assert_has!(read("switchboard.service"), r#"/50%% \"home\"""#);
    assert!(!read("switchboard.service").contains("hush"));
    assert_has!(read("switchboard-edge.socket"), "ListenStream=127.0.0.1:3931\nListenStream=[::1]:3931\n");
    assert_has!(read("switchboard-tls.socket"), "ListenStream=0.0.0.0:8443\nFileDescriptorName=https\n");
    assert_has!(
        asked(),
        "--user daemon-reload\n--user enable --now switchboard.service switchboard-edge.socket switchboard-tls.socket\n"
    );
    fs::rename(dir.join("switchboard.service.bak"), board.scratch("theirs")).unwrap();
    if has("systemd-analyze").await.is_some() {
        verify(&board, "--user", &dir).await;
    }

    board.write("config/secrets.env", "");
    assert_eq!(each(&board.sb_json(&["service", "install"]).await["units"], "path").len(), 3);
    fs::write(dir.join("switchboard-tls.socket"), "someone else's").unwrap();
    board.sb(&["service", "uninstall"]).await;
    assert_eq!(files_in(&dir), [dir.join("switchboard-tls.socket")]);
    assert!(asked().ends_with("disable --now switchboard-edge.socket switchboard-edge.service switchboard.service\n--user daemon-reload\n"));
    assert!(board.path("config/connections.yaml").exists());
}

#[tokio::test]
async fn the_lane_runner_is_a_unit_until_it_is_switched_off() {
    let board = with_noting_systemctl().env("SB_LISTEN", "127.0.0.1:3931");
    let dir = board.scratch(".config/systemd/user");
    let unit = dir.join("switchboard-lanes.service");

    board.sb(&["service", "install", "--lanes"]).await;
    board.sb(&["service", "install"]).await;
    for line in ["lanes watch\n", "KillMode=process\n"] {
        assert_has!(fs::read_to_string(&unit).unwrap(), line);
    }
    if has("systemd-analyze").await.is_some() {
        verify(&board, "--user", &dir).await;
    }
    board.sb(&["service", "install", "--lanes", "false"]).await;
    assert!(!unit.exists());
    let asked = fs::read_to_string(board.scratch("systemctl.log")).unwrap();
    assert_has!(asked, "disable --now switchboard-edge.socket switchboard-lanes.service");
    assert!(asked.ends_with("enable --now switchboard.service switchboard-edge.socket\n"));
}

#[tokio::test]
async fn install_says_what_stands_in_its_way() {
    let mut board = with_noting_systemctl();
    assert_has!(board.try_sb(&["service", "install"]).await.failed(), "a service needs a fixed port");
    board.up().await;
    assert_has!(board.try_sb(&["service", "install"]).await.failed(), "Stop `sb up`");
    assert!(!board.scratch(".config").exists());

    let board = Board::new().env("PATH", "/nowhere").env("SB_LISTEN", "127.0.0.1:3931");
    assert_has!(board.try_sb(&["service", "install"]).await.failed(), "cannot run systemctl");
    assert_has!(board.sb(&["service", "install", "--files-only"]).await, "systemctl --user enable --now");
}

/// Plays systemd for one service: passes it its sockets, and hears what it says.
struct Unit {
    command: Command,
    hears: UnixDatagram,
}

impl Unit {
    fn new(mut command: Command, notify: &Path, sockets: Vec<OwnedFd>) -> Self {
        let hears = UnixDatagram::bind(notify).unwrap();
        set_mode(notify, 0o666);
        command
            .env("NOTIFY_SOCKET", notify)
            .env("WATCHDOG_USEC", "300000")
            .env("LISTEN_FDS", sockets.len().to_string());
        let mappings =
            sockets.into_iter().zip(3..).map(|(parent_fd, child_fd)| FdMapping { parent_fd, child_fd });
        command.stdout(Stdio::null()).fd_mappings(mappings.collect()).unwrap();
        Self { command, hears }
    }

    async fn until_heard(&self, state: &str) {
        let mut said = [0; 64];
        let heard = async {
            while self.hears.recv(&mut said).await.map(|length| &said[..length] != state.as_bytes()).unwrap()
            {
            }
        };
        in_time(state, heard).await;
    }

    async fn start(&mut self) -> Child {
        let child = self.command.spawn().unwrap();
        for state in ["READY=1", "WATCHDOG=1", "WATCHDOG=1"] {
            self.until_heard(state).await;
        }
        child
    }

    async fn stop(&self, mut child: Child) {
        // Datagrams that nobody has read would leave no room for the one that is awaited.
        while self.hears.try_recv(&mut [0; 64]).is_ok() {}
        kill(child.id().unwrap(), Signal::TERM);
        self.until_heard("STOPPING=1").await;
        assert!(in_time("it to end", child.wait()).await.unwrap().success());
    }
}

#[tokio::test]
async fn sb_up_tells_systemd_when_it_is_ready_alive_and_stopping() {
    let board = Board::new();
    let mut command = board.command("sb");
    command.arg("up");
    let mut unit = Unit::new(command, &board.scratch("notify"), Vec::new());

    let up = unit.start().await;
    assert!(board.status().await.is_some());
    unit.stop(up).await;
}

#[tokio::test]
async fn core_and_edge_run_as_two_users_on_the_sockets_of_the_system_units() {
    let Some(()) = as_root("the two-user layout") else { return };
    // Each name in sysusers.conf stands for a number that no account has.
    let id = |name: &str| {
        let accounts = fs::read_to_string(repository().join("deploy/sysusers.conf")).unwrap();
        3_930_000
            + accounts.lines().position(|line| line.split_whitespace().nth(1) == Some(name)).unwrap() as u32
    };
    let [core_user, edge_user] =
        ["switchboard.service", "switchboard-edge.service"].map(|unit| id(&setting(unit, "User")));
    let board = Board::new();
    let (run, bin) = (board.scratch("run"), board.scratch("bin"));
    let board =
        board.env("SB_RUN_DIR", run.display()).connector("mock", json!({"command": bin.join("mock-server")}));
    // The build's folder may be closed to other users.
    fs::create_dir(&bin).unwrap();
    let programs = ["sb", "sb-core", "sb-edge"].map(|name| binaries().join(name));
    Ran::of(Command::new("cp").args(programs).arg(mock_server()).arg(&bin)).await.ok();
    fs::create_dir_all(run.join("processes")).unwrap();
    [board.scratch(""), run.clone(), bin.clone()].iter().for_each(|dir| set_mode(dir, 0o755));
    Ran::of(
        Command::new("chown")
            .args(["-R", &core_user.to_string()])
            .args([board.path(""), run.join("processes")]),
    )
    .await
    .ok();
    set_mode(&board.path(""), 0o700);

    let listen = |unit: &str| {
        let path = run.join(setting(unit, "ListenStream").strip_prefix("/run/switchboard/").unwrap());
        let listener = UnixListener::bind(&path).unwrap();
        chown(&path, Some(id(&setting(unit, "SocketUser"))), Some(id(&setting(unit, "SocketGroup"))))
            .unwrap();
        set_mode(&path, u32::from_str_radix(&setting(unit, "SocketMode"), 8).unwrap());
        OwnedFd::from(listener)
    };
    let as_user = |user: u32, program: &Path| {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("SB_RUN_DIR", &run)
            .env("SB_HOME", board.path(""))
            .env("HOME", board.path(""));
        command.uid(user).gid(user).current_dir("/").stdin(Stdio::null()).kill_on_drop(true);
        command
    };
    let sockets = setting("switchboard.service", "Requires").split(' ').map(listen).collect();
    let mut core_unit =
        Unit::new(as_user(core_user, &bin.join("sb-core")), &board.scratch("core.notify"), sockets);
    let port = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", port.local_addr().unwrap());
    let mut edge_unit =
        Unit::new(as_user(edge_user, &bin.join("sb-edge")), &board.scratch("edge.notify"), vec![port.into()]);
    let (core, edge) = (core_unit.start().await, edge_unit.start().await);

    let agent = Agent::new(&url, &board.agent("a", "*").await.key);
    let server = json_of(&agent.call("mock__echo", json!({})).await)["pid"].clone();
    assert!(
        crate::edge_sandbox::proc_field(&format!("/proc/{server}"), "Uid")
            .starts_with(&core_user.to_string())
    );
    assert_eq!(board.status().await.unwrap()["edges"][0]["caged"], true);

    // Even outside its cage, the edge's user reaches neither the home nor the other sockets.
    let read_as = async |user, path: PathBuf| Ran::of(as_user(user, Path::new("/bin/cat")).arg(path)).await;
    assert_has!(read_as(edge_user, board.path("config/agents.yaml")).await.failed(), "Permission denied");
    assert_has!(
        Ran::of(as_user(edge_user, &bin.join("sb")).arg("status")).await.failed(),
        "Permission denied"
    );
    // Nor can the core's own user look into the core, as it can into a connector.
    read_as(core_user, format!("/proc/{server}/environ").into()).await.ok();
    assert_has!(
        read_as(core_user, format!("/proc/{}/environ", core.id().unwrap()).into()).await.failed(),
        "Permission denied"
    );

    core_unit.stop(core).await;
    edge_unit.stop(edge).await;
    let meanwhile = agent.start_call("mock__echo", json!({}));
    let (core, edge) = (core_unit.start().await, edge_unit.start().await);
    assert!(meanwhile.await.unwrap()["result"].is_object());
    edge_unit.stop(edge).await;
    core_unit.stop(core).await;
}

async fn watchdog(board: &Board, timeout: &str, args: &[&str]) {
    let mut script = Command::new("sh");
    script.arg(repository().join("deploy/watchdog.sh")).args(args).env("SB_HOME", board.path(""));
    script.env("SB_PORT", board.url.rsplit(':').next().unwrap()).env("SB_HEALTHZ_TOKEN", "unneeded");
    Ran::of(script.env("SB_WATCHDOG_TIMEOUT", timeout).env("SB_WATCHDOG_PAUSE", "0")).await.ok();
}

#[tokio::test]
async fn the_watchdog_leaves_a_healthy_switchboard_and_restarts_a_hung_one() {
    let (Some(()), Some(())) = (has("curl").await, has("pgrep").await) else { return };
    let board = Board::with_mock().await;
    let (agent, core) = (board.agent("a", "*").await, board.part("sb-core").await);
    watchdog(&board, "60", &[]).await;
    assert_eq!((board.part("sb-core").await, board.read("logs/watchdog.log")), (core, String::new()));

    kill(core, Signal::STOP);
    watchdog(&board, "0.3", &["touch", board.scratch("restarted").to_str().unwrap()]).await;
    assert!(board.scratch("restarted").exists() && is_alive(core));
    watchdog(&board, "0.3", &[]).await;
    until("the hung core has gone", async || !is_alive(core)).await;
    assert_eq!(json_of(&agent.call("mock__echo", json!({})).await)["tool"], "echo");
    assert_eq!(board.read("logs/watchdog.log").matches("failed twice").count(), 2);
}
