//! The edge's cage, and what is not in its memory.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
    process::Stdio,
};

use command_fds::{CommandFdExt, FdMapping};
use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use switchboard_proto::{
    dial,
    v1::{CallToolRequest, Empty, admin_client::AdminClient, gateway_client::GatewayClient},
};
use tokio::process::Child;
use tonic::Code;

use crate::{assert_has, support::*, tls};

pub fn as_root(test: &str) -> Option<()> {
    if rustix::process::geteuid().is_root() { Some(()) } else { skip(test, "it needs root") }
}

/// One line of a `status` file in /proc.
pub fn proc_field(dir: &str, name: &str) -> String {
    let status = fs::read_to_string(format!("{dir}/status")).unwrap_or_default();
    status
        .lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
        .unwrap_or_default()
        .trim()
        .to_owned()
}

/// The report of `--check-sandbox`, and its exit status.
async fn check(flags: &[&str]) -> (Value, Option<i32>) {
    let board = Board::new();
    fs::create_dir(board.scratch("tmp")).unwrap();
    let mut edge = board.command("sb-edge");
    let ran =
        Ran::of(edge.args(["--check-sandbox", "--json"]).args(flags).env("TMPDIR", board.scratch("tmp")))
            .await;
    assert_eq!(fs::read_dir(board.scratch("tmp")).unwrap().count(), 0, "its scratch targets are removed");
    (serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}")), ran.code)
}

fn acts(report: &Value, verdict: &str) -> Vec<String> {
    let acts = report["acts"].as_array().unwrap().iter().filter(|trial| trial["verdict"] == verdict);
    acts.map(|trial| trial["act"].as_str().unwrap().to_owned()).collect()
}

/// Returns what the cage is made of.
async fn assert_all_denied(flags: &[&str]) -> String {
    let (report, code) = check(flags).await;
    assert_eq!(acts(&report, "allowed"), [""; 0], "{report:#}");
    // Containers forbid these two to everyone.
    let untested = acts(&report, "untested");
    for act in &untested {
        assert!(["use io_uring", "trace another process"].contains(&act.as_str()), "{report:#}");
        skip::<()>(&format!("the trial to {act}"), "this system forbids it even outside the cage");
    }
    assert_eq!(acts(&report, "denied").len() + untested.len(), 18);
    assert_eq!(code, Some((!untested.is_empty()).into()));
    report["cage"].as_str().unwrap().to_owned()
}

#[tokio::test]
async fn each_forbidden_act_works_free_and_fails_caged() {
    assert!(assert_all_denied(&[]).await.starts_with("seccomp, "));
}

#[tokio::test]
async fn the_cage_holds_with_an_old_landlock_or_none() {
    assert_has!(assert_all_denied(&["--landlock-abi", "0"]).await, "no Landlock");
    match assert_all_denied(&["--landlock-abi", "1"]).await {
        cage if cage.contains("the kernel") => drop(skip::<()>("Landlock ABI 1", &cage)),
        cage => assert_eq!(cage, "seccomp, Landlock ABI 1"),
    }
}

#[tokio::test]
async fn the_check_fails_without_seccomp_and_shows_what_landlock_stops_alone() {
    let (report, code) = check(&["--no-seccomp", "--landlock-abi", "0"]).await;
    assert_eq!((code, &report["ok"]), (Some(1), &json!(false)));
    assert!(acts(&report, "allowed").len() >= 15, "{report:#}");

    let (report, code) = check(&["--no-seccomp", "--landlock-abi", "1"]).await;
    if report["cage"].as_str().unwrap().contains("Landlock ABI 1") {
        assert_eq!(code, Some(1));
        assert_has!(
            acts(&report, "denied").join(","),
            "read a file,write to a file,create a file,list a folder"
        );
        assert_has!(acts(&report, "allowed").join(","), "connect to a Unix socket");
    }
}

#[tokio::test]
async fn every_thread_is_caged_and_status_says_so() {
    let board = Board::with_mock().await;
    let edge = board.part("sb-edge").await;
    // Long enough to be parsed on a worker thread.
    let long = "x".repeat(2 << 20);
    let echoed = board.agent("a", "*").await.call("mock__echo", json!({ "long": long })).await;
    assert_eq!(json_of(&echoed)["args"]["long"], long);

    let threads = fs::read_dir(format!("/proc/{edge}/task")).unwrap();
    let fields = |dir: String| ["Seccomp", "NoNewPrivs", "CapPrm"].map(|name| proc_field(&dir, name));
    let mut threads: Vec<_> =
        threads.map(|thread| fields(thread.unwrap().path().display().to_string())).collect();
    threads.retain(|fields| fields.iter().all(|field| !field.is_empty()));
    assert!(threads.len() >= 2);
    assert!(threads.iter().all(|fields| fields == &["2", "1", "0000000000000000"]), "{threads:?}");
    let status = &board.status().await.unwrap()["edges"][0];
    assert_eq!((&status["pid"], &status["caged"]), (&json!(edge), &json!(true)));
    assert_has!(board.sb(&["status"]).await, format!("Edge pid {edge}, cage on (seccomp, "));
}

/// What `sb status --json` says of an edge that the test started.
async fn attached(board: &Board, edge: &Child) -> Value {
    eventually("the edge is attached", async || {
        board.status().await?["edges"]
            .as_array()?
            .iter()
            .find(|status| status["pid"] == edge.id().unwrap())
            .cloned()
    })
    .await
}

#[tokio::test]
async fn status_says_when_one_edge_has_no_cage() {
    let board = Board::new().start().await;
    let edge = board
        .command("sb-edge")
        .arg("--no-seccomp")
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();

    assert_eq!(attached(&board, &edge).await["caged"], false);
    let status = board.sb(&["status"]).await;
    assert_has!(status, "cage on");
    assert_has!(status, "cage OFF (no seccomp: --no-seccomp");
}

/// Which of `needles` are in the writable memory of a process.
pub fn found_in_memory(pid: u32, needles: &[(&'static str, Vec<u8>)]) -> Vec<&'static str> {
    let (memory, mut found) = (File::open(format!("/proc/{pid}/mem")).unwrap(), Vec::new());
    // Most of the allocator's reservation has never been touched.
    let (pagemap, page) = (File::open(format!("/proc/{pid}/pagemap")).unwrap(), 4096);
    for region in
        fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().lines().filter(|line| line.contains(" rw"))
    {
        let (start, end) = region.split(' ').next().unwrap().split_once('-').unwrap();
        let [start, end] = [start, end].map(|hex| u64::from_str_radix(hex, 16).unwrap() / page);
        let mut entries = vec![0; (end - start) as usize * 8];
        pagemap.read_exact_at(&mut entries, start * 8).unwrap();
        let mut dump = Vec::new();
        for (number, _) in (start..).zip(entries.chunks(8)).filter(|(_, entry)| entry[7] >> 6 != 0) {
            let mut bytes = vec![0; page as usize];
            let _ = memory.read_exact_at(&mut bytes, number * page);
            dump.extend(bytes);
        }
        found.extend(
            needles
                .iter()
                .filter(|(_, needle)| memchr::memmem::find(&dump, needle).is_some())
                .map(|(name, _)| *name),
        );
    }
    found.sort();
    found.dedup();
    found
}

#[tokio::test]
async fn the_edges_memory_holds_none_of_the_secrets_that_the_cores_does() {
    let Some(()) = as_root("the memory dump") else { return };
    let board =
        Board::new().env("FROM_SHELL", "shell-secret-4be1a0").env("SB_HEALTHZ_TOKEN", "health-secret-77c2d9");
    board.write("config/secrets.env", "FROM_FILE=file-secret-90e3f7\n");
    let (board, identity) = tls::with_certificate(board, &rcgen::PKCS_ECDSA_P256_SHA256);
    let board =
        board.mock("mock", &[], json!({"env": {"A": "${FROM_FILE}", "B": "${FROM_SHELL}"}})).start().await;
    let agent = board.agent("a", "*").await;

    agent.call("mock__echo", json!({})).await;
    assert_eq!(agent.rest("mock/echo", json!({})).await.status, 200);
    assert_eq!(agent.get("/healthz").await.status, 200);
    crate::oauth::sign_in(&board, "a").await.agent.call("mock__echo", json!({})).await;
    tls::call(&identity.client().build().unwrap(), &board, &agent).await.unwrap();

    let (hash, key) = (Sha256::digest(&agent.key), identity.key.serialize_der());
    let scalar_at = memchr::memmem::find(&key, &[2, 1, 1, 4, 32]).unwrap() + 5;
    let scalar = &key[scalar_at..scalar_at + 32];
    let needles = [
        ("certificate", identity.der.clone()),
        ("connector secret from a file", b"file-secret-90e3f7".to_vec()),
        ("connector secret from the shell", b"shell-secret-4be1a0".to_vec()),
        ("health token", b"health-secret-77c2d9".to_vec()),
        ("key hash", hash.to_vec()),
        ("key hash", hex::encode(hash).into()),
        ("TLS key", scalar.to_vec()),
        // As a big number, it is kept with its low end first.
        ("TLS key", scalar.iter().rev().copied().collect()),
        ("TLS key", identity.key.serialize_pem().lines().nth(1).unwrap().into()),
    ];
    let (core, edge) = (board.part("sb-core").await, board.part("sb-edge").await);
    assert_eq!(found_in_memory(core, &needles).len(), 6, "{:?}", found_in_memory(core, &needles));
    assert_eq!(found_in_memory(edge, &needles), ["certificate"]);
    assert_eq!(found_in_memory(children_named(edge, "sb-dialer")[0], &needles), [""; 0]);
}

#[tokio::test]
async fn an_edge_started_by_hand_sheds_the_variables_and_files_that_it_inherits() {
    let Some(()) = as_root("reading the edge's environment") else { return };
    let board = Board::with_mock().await;
    let stray = FdMapping {
        parent_fd: File::open(board.path("config/connections.yaml")).unwrap().into(),
        child_fd: 40,
    };
    let mut command = board.command("sb-edge");
    command.env("API_TOKEN", "shell-secret-4be1a0").stdout(Stdio::null()).fd_mappings(vec![stray]).unwrap();
    let edge = command.spawn().unwrap();
    let (status, pid) = (attached(&board, &edge).await, edge.id().unwrap());

    let agent = Agent::new(status["urls"][0].as_str().unwrap(), &board.agent("a", "*").await.key);
    assert_eq!(json_of(&agent.call("mock__echo", json!({})).await)["tool"], "echo");
    let environment = fs::read_to_string(format!("/proc/{pid}/environ")).unwrap();
    assert_eq!(environment, format!("SB_LISTEN=127.0.0.1:0\0SB_RUN_DIR={}\0", board.path("run").display()));
    assert_eq!(found_in_memory(pid, &[("secret", b"shell-secret-4be1a0".to_vec())]), [""; 0]);
    assert!(fs::read_link(format!("/proc/{pid}/fd/40")).is_err());
    assert_eq!(
        (proc_field(&format!("/proc/{pid}"), "Name"), &status["caged"]),
        ("sb-edge".into(), &json!(true))
    );
}

#[tokio::test]
async fn the_edge_and_its_dialer_end_together() {
    let board = Board::with_mock().await;
    let (agent, edge) = (board.agent("a", "*").await, board.part("sb-edge").await);

    kill(children_named(edge, "sb-dialer")[0], Signal::KILL);
    until("the edge has given way", async || !is_alive(edge)).await;
    assert_eq!(json_of(&agent.call("mock__echo", json!({})).await)["tool"], "echo");

    let edge = board.part("sb-edge").await;
    let dialer = children_named(edge, "sb-dialer")[0];
    kill(edge, Signal::KILL);
    until("the dialer has ended", async || !is_alive(dialer)).await;
}

#[tokio::test]
async fn the_edges_socket_opens_no_tool_and_nothing_administrative() {
    let board = Board::with_mock().await;
    let as_edge = dial::connect(&board.path("run/edge.sock")).await.unwrap();

    let call = CallToolRequest { connector: "mock".into(), tool: "echo".into(), ..Default::default() };
    assert_eq!(
        GatewayClient::new(as_edge.clone()).call_tool(call).await.unwrap_err().code(),
        Code::Unauthenticated
    );
    let refusal = AdminClient::new(as_edge).list_agents(Empty {}).await.unwrap_err();
    assert!(matches!(refusal.code(), Code::Unimplemented | Code::Unauthenticated), "{refusal}");
    assert!(board.seen_by("mock", "tools/call").is_empty());
}
