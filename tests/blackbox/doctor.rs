//! `sb doctor`: each fault is made, found, and where its fix is a command, cured by that command.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Stdio,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    assert_has,
    remote::web::{self, Web},
    support::*,
};

struct Examination(Value);

impl Examination {
    async fn of(board: &Board) -> Self {
        let ran = board.try_sb(&["doctor", "--json"]).await;
        let report: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
        assert_eq!(ran.code, Some(i32::from(report["problems"] != 0)), "{ran:?}");
        assert_eq!(report["ok"], report["problems"] == 0);
        Self(report)
    }

    fn check(&self, name: &str) -> &Value {
        let found = self.0["checks"].as_array().unwrap().iter().find(|check| check["name"] == name);
        found.unwrap_or_else(|| panic!("no check of {name} in {:#}", self.0))
    }

    /// Its findings are these, in this order, each as the parts of `level: text → fix`.
    #[track_caller]
    fn finds(&self, name: &str, expected: &[&[&str]]) {
        let findings = &self.check(name)["findings"];
        let [levels, texts, fixes] = ["level", "text", "fix"].map(|key| each(findings, key));
        assert_eq!(levels.len(), expected.len(), "{findings:#}");
        for (index, parts) in expected.iter().enumerate() {
            assert_ne!(fixes[index], "");
            parts.iter().for_each(|part| {
                assert_has!(format!("{}: {} → {}", levels[index], texts[index], fixes[index]), part)
            });
        }
    }
}

fn chmod(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// With a home as private as one that Switchboard makes.
fn private() -> Board {
    let board = Board::new();
    fs::create_dir(board.path("")).unwrap();
    chmod(&board.path(""), 0o700);
    board
}

#[tokio::test]
async fn a_sound_set_up_passes_every_check_and_the_look_is_not_audited() {
    let board = private().mock("mock", &[], json!({})).start().await;
    board.agent("a", "mock:echo,del* tasks memory:recall").await;
    board.sb(&["agent", "set", "a", "--guard"]).await;
    board.sb(&["backup"]).await;
    let audited = board.audit().len();

    let examination = Examination::of(&board).await;
    assert_eq!(each(&examination.0["checks"], "result"), ["ok"; 19], "{:#}", examination.0);
    let ran = board.try_sb(&["doctor"]).await;
    assert_eq!(ran.stderr, "");
    let printed = ran.ok();
    assert_has!(printed, "✓ cage        the edge is caged (seccomp");
    assert_has!(printed, "No problems, 0 warning(s).");
    assert_eq!(board.audit().len(), audited);
}

#[tokio::test]
async fn with_the_core_down_it_checks_the_files_and_starts_no_connector() {
    let board = private()
        .mock("mock", &[], json!({ "env": { "TOKEN": "${NOT_THERE}" }, "serialise": true }))
        .connector("absent", json!({ "command": "no-such-\u{1b}[2Jcommand" }))
        .connector("astray", json!({ "command": "sh", "cwd": "/no/such/folder" }))
        .connector("off", json!({ "command": "no-such-command", "enabled": false }))
        .connector("loose", json!({ "command": "/absent/npx", "args": ["-y", "@acme/server@latest"] }))
        .connector("pinned", json!({ "command": "/absent/uvx", "args": ["server==1.2"] }));

    let examination = Examination::of(&board).await;
    examination.finds("config", &[&["warning: ", "connections.yaml:", "nearest known one is `serialize`"]]);
    examination.finds(
        "variables",
        &[&["problem: ", "mock.env.TOKEN: NOT_THERE is not set → ", "config/secrets.env"]],
    );
    examination.finds("sockets", &[&["warning: Switchboard is not running", "`sb up`"]]);
    let commands: [&[&str]; 4] = [
        &["problem: absent: no-such-", "this shell's PATH"],
        &["astray: its `cwd`"],
        &["loose: /absent/npx is missing"],
        &["pinned"],
    ];
    examination.finds("commands", &commands);
    examination.finds("packages", &[&["warning: loose: @acme/server is not pinned", "@acme/server@VERSION"]]);
    assert_eq!(examination.check("cage")["result"], "skipped");
    assert_eq!(board.seen_by("mock", "started").len(), 0);

    let ran = board.try_sb(&["doctor"]).await;
    assert_has!(ran.stdout, "✗ commands    absent: no-such-\\u{1b}[2Jcommand is not on");
    assert_has!(ran.failed(), "5 problem(s)");
}

#[tokio::test]
async fn broken_files_are_named_and_the_other_checks_still_run() {
    let mut board = private().mock("mock", &[], json!({})).start().await;
    board.declare("late", json!({ "command": "sh" }));
    Examination::of(&board).await.finds("config", &[&["warning: connections.yaml differs", "`sb reload`"]]);

    board.write("config/connections.yaml", "connections:\n  x: [\n");
    board.write("config/agents.yaml", "agents:\n  a:\n    denny: {}\n");
    chmod(&board.path(""), 0o755);
    for is_running in [true, false] {
        let examination = Examination::of(&board).await;
        examination.finds(
            "config",
            &[&["problem: ", "connections.yaml:"], &["problem: ", "agents.yaml:3", "`deny`"]],
        );
        assert_eq!(examination.check("commands")["summary"], "connections.yaml has a mistake");
        assert_eq!(examination.check("file modes")["result"], "problem");
        assert_eq!(examination.check("connectors")["result"], if is_running { "ok" } else { "skipped" });
        if is_running {
            board.stop().await;
        }
    }
}

#[tokio::test]
async fn a_home_that_no_core_can_open_is_a_finding_too() {
    let board = private();
    board.write(
        "data/switchboard.db",
        "not a database, but long enough to be taken for one's header".repeat(9),
    );

    Examination::of(&board).await.finds("core", &[&["problem: ", "switchboard.db", "`sb restore`"]]);
}

#[tokio::test]
async fn the_commands_that_it_gives_for_file_modes_cure_them() {
    let board = private().mock("mock", &[], json!({}));
    let logs = board.scratch("my logs");
    let board = board.env("SB_LOG_DIR", logs.display());
    board.write("config/secrets.env", "A=b\n");
    chmod(&board.path("config/secrets.env"), 0o644);
    Examination::of(&board).await.finds("file modes", &[&["warning: ", "only its folder keeps it private"]]);

    for folder in [board.path(""), board.path("config"), logs] {
        chmod(&folder, 0o755);
    }
    chmod(&board.path("config/connections.yaml"), 0o666);
    let examination = Examination::of(&board).await;
    let expected: [&[&str]; 4] = [
        &["problem: ", "home is open to other users (mode 755)"],
        &["my logs is open"],
        &["secrets.env can be read by other users"],
        &["connections.yaml can be changed by other users"],
    ];
    examination.finds("file modes", &expected);

    for fix in each(&examination.check("file modes")["findings"], "fix") {
        Ran::of(Command::new("sh").args(["-c", fix.split('`').nth(1).unwrap()])).await.ok();
    }
    Examination::of(&board).await.finds("file modes", &[]);
}

#[tokio::test]
async fn a_server_pointed_at_the_home_is_a_problem_unless_it_is_sandboxed() {
    let board = private();
    fs::create_dir(board.scratch("work")).unwrap();
    let server = |mut keys: Value| {
        keys["command"] = "true".into();
        keys
    };
    let board = board
        .connector("argument", server(json!({ "args": ["-v", "${userHome}"] })))
        .connector("flag", server(json!({ "args": ["--root=~"] })))
        .connector("here", server(json!({ "args": ["."] })))
        .connector("variable", server(json!({ "env": { "ALLOWED": "${userHome}/work,/" } })))
        .connector("roots", server(json!({ "roots": ["${userHome}"] })))
        .connector("narrow", server(json!({ "args": ["${userHome}/work", "https://example.test/"] })))
        .connector("confined", server(json!({ "args": ["${userHome}"], "sandbox": { "write": ["~"] } })))
        .connector("mistaken", server(json!({ "sandbox": { "read": ["~/absent"] } })));

    let examination = Examination::of(&board).await;
    let expected: [&[&str]; 5] = [
        &["problem: argument: argument 2 is a folder that holds", "`sandbox: "],
        &["flag: argument 1"],
        &["here: argument 1"],
        &["variable: `env.ALLOWED`"],
        &["roots: one of its `roots`"],
    ];
    examination.finds("exposure", &expected);
    if examination.check("sandboxes").to_string().contains("cannot enforce") {
        return skip("the doctor's review of sandboxes", "this system cannot enforce one").unwrap_or(());
    }
    let expected: [&[&str]; 2] = [
        &["problem: mistaken: item 1 of `sandbox.read` does not exist → Create it"],
        &["warning: confined: item 1 of `sandbox.write`", "cannot list that folder"],
    ];
    examination.finds("sandboxes", &expected);
}

#[tokio::test]
async fn patterns_that_match_nothing_are_found_from_the_stored_tool_lists_too() {
    let board = private().mock("mock", &[], json!({})).mock("off", &[], json!({ "enabled": false }));
    let mut board = board.start().await;
    board.agent("a", "mock:echo,ehco mokc off:any *:blob").await;
    board.set("a", &["deny: {mock: [delete_all, remove_*]}"]).await;
    board.stop().await;

    let expected: [&[&str]; 3] = [
        &["problem: a: mock:ehco under `grants` matches no tool", "`sb tools`"],
        &["problem: a: mokc under `grants` matches no connector"],
        &["warning: a: mock:remove_* under `deny` matches no tool"],
    ];
    Examination::of(&board).await.finds("grants", &expected);
}

#[tokio::test]
async fn dead_connectors_missing_sign_ins_and_withheld_tools_are_told_apart() {
    let (board, web) = (private(), Web::start(|_| web::status(401)).await);
    let (tools, object) = (board.scratch("tools.json"), json!({ "type": "object" }));
    let listed = json!([{ "name": "add_tool", "inputSchema": object }, { "name": "hopeless", "inputSchema": { "type": "string" } }]);
    fs::write(&tools, listed.to_string()).unwrap();
    let board = board
        .mock("odd", &["--tools", tools.to_str().unwrap()], json!({ "on_change": "hold" }))
        .mock("dead", &["--exit"], json!({}))
        .connector("web", json!({ "url": web.url() }))
        .start()
        .await;
    board.agent("a", "odd:add_tool,fresh").await.call("odd__add_tool", json!({ "name": "fresh" })).await;
    until("the new tool is seen", async || board.sb_json(&["changes"]).await[0].is_object()).await;

    let examination = Examination::of(&board).await;
    examination.finds("connectors", &[&["problem: dead: it exited with status 3", "`sb restart dead`"]]);
    examination.finds("sign-ins", &[&["problem: web: it needs a sign-in → Run `sb login web`."]]);
    let withheld: [&[&str]; 2] =
        [&["odd: tool \"hopeless\" is withheld"], &["\"fresh\" is held", "`sb changes accept`"]];
    examination.finds("tools", &withheld);
    examination.finds("grants", &[]);
}

#[tokio::test]
async fn an_uncaged_edge_and_a_lost_socket_are_problems() {
    let board = private().start().await;
    let mut edge = board.command("sb-edge");
    let edge = edge.arg("--no-seccomp").stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    until("it is attached", async || {
        board.status().await.is_some_and(|status| status["edges"][1].is_object())
    })
    .await;
    fs::remove_file(board.path("run/core.sock")).unwrap();
    chmod(&board.path("run"), 0o777);

    let examination = Examination::of(&board).await;
    examination
        .finds("cage", &[&[&format!("problem: the edge with pid {} is not caged", edge.id().unwrap())]]);
    examination.finds("sockets", &[&["any user can replace the sockets"], &["core.sock does not answer"]]);
}

#[tokio::test]
async fn a_missing_or_old_backup_is_found() {
    let board = private();
    Examination::of(&board).await.finds("backup", &[&["warning: there is no backup yet", "`sb backup`"]]);

    board.sb(&["backup"]).await;
    Examination::of(&board).await.finds("backup", &[]);

    for copy in fs::read_dir(board.path("data/backups")).unwrap() {
        let long_ago = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
        File::open(copy.unwrap().path()).unwrap().set_modified(long_ago).unwrap();
    }
    Examination::of(&board).await.finds("backup", &[&["the last backup was made 2023-11-14 22:13 UTC"]]);
}

#[tokio::test]
async fn it_shows_progress_on_a_terminal_while_a_connector_is_starting() {
    let mut board =
        private().env("TERM", "xterm").mock("slow", &["--hang"], json!({ "connect_timeout": "1h" }));
    board.up().await;

    let mut on_a_terminal = Command::new("python3");
    on_a_terminal.args([
        "-c",
        "import pty, sys; pty.spawn(sys.argv[1:])",
        env!("CARGO_BIN_EXE_sb"),
        "doctor",
    ]);
    let sb = board.command("sb");
    on_a_terminal
        .envs(sb.as_std().get_envs().filter_map(|(name, value)| Some((name, value?))))
        .stdin(Stdio::null());
    let shown = Ran::of(&mut on_a_terminal).await.ok();

    assert_has!(shown, "Checking, and waiting for connectors");
    assert_has!(shown, "! connectors  slow is still starting");
}
