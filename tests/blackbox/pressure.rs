//! The edge's limits, and restarts under load.

use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
};

use futures::future::join_all;
use hyper::client::conn::http1::SendRequest;
use hyper_util::rt::TokioIo;
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit, setrlimit};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpSocket, TcpStream, UnixStream},
};

use crate::{assert_has, edge_sandbox::proc_field, support::*};

fn address(board: &Board) -> SocketAddr {
    board.url.trim_start_matches("http://").parse().unwrap()
}

/// A connection that has sent this much, and reads little until it is asked to.
pub async fn begin(board: &Board, text: impl AsRef<[u8]>) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(16 << 10).unwrap();
    let mut stream = socket.connect(address(board)).await.unwrap();
    // The edge may have closed it already.
    let _ = stream.write_all(text.as_ref()).await;
    stream
}

pub fn post_head(key: &str, length: usize) -> String {
    format!(
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {key}\r\naccept: */*\r\n\
         content-type: application/json\r\ncontent-length: {length}\r\n\r\n"
    )
}

fn post(agent: &Agent, tool: &str, arguments: Value) -> String {
    let body = call_message(1, tool, arguments).to_string();
    post_head(&agent.key, body.len()) + &body
}

/// All that arrives until the edge closes the connection.
pub async fn rest_of(stream: &mut TcpStream) -> String {
    let mut bytes = Vec::new();
    let _ = in_time("the connection to close", stream.read_to_end(&mut bytes)).await;
    String::from_utf8_lossy(&bytes).into_owned()
}

pub async fn metric(board: &Board, name: &str) -> u64 {
    let value = async || {
        let page = Agent::new(&board.url, "")
            .http(reqwest::Method::GET, "/metrics")
            .send()
            .await
            .ok()?
            .text()
            .await
            .ok()?;
        page.lines().find_map(|line| line.strip_prefix(&format!("switchboard_{name} "))?.parse().ok())
    };
    eventually(&format!("/metrics has {name}"), value).await
}

pub async fn assert_served(agent: &Agent) {
    assert_eq!(json_of(&agent.call("mock__echo", json!({"n": 1})).await)["args"], json!({"n": 1}));
}

async fn mock_with(name: &str, value: impl ToString) -> Board {
    Board::new().env(name, value).mock("mock", &[], json!({})).start().await
}

#[tokio::test]
async fn with_a_thousand_idle_or_dripping_connections_a_good_client_is_served_by_a_small_edge() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }).unwrap();
    let board = mock_with("SB_CLIENT_TIMEOUT", 600).await;
    let (good, slow) = (board.agent("good", "*").await, board.agent("slow", "*").await);
    let long_header = format!("POST /mcp HTTP/1.1\r\nx-padding: {}", "x".repeat(60_000));
    let beginnings = ["", "POST /mcp HTTP/1.1\r\nx-slow: ", &long_header, &post_head(&slow.key, 10_000_000)];
    let mut crowd = Vec::new();
    for beginning in beginnings.repeat(250) {
        crowd.push((begin(&board, beginning).await, !beginning.is_empty()));
    }

    for _ in 0..5 {
        for (dripping, _) in crowd.iter_mut().filter(|(_, drips)| *drips) {
            dripping.write_all(b" ").await.unwrap();
        }
        assert_served(&good).await;
    }
    assert!(metric(&board, "edge_connections").await > 1000);
    let peak = proc_field(&format!("/proc/{}", board.part("sb-edge").await), "VmHWM");
    assert!(peak.trim_end_matches(" kB").parse::<u64>().unwrap() * 1024 < 100_000_000, "{peak}");
}

#[tokio::test]
async fn at_the_limit_idlers_make_room_and_running_calls_are_kept() {
    let board = mock_with("SB_MAX_CONNECTIONS", 10).await;
    let agent = board.agent("a", "*").await;
    let mut held = agent.stream(&call_message(1, "mock__echo", json!({"until": board.scratch("go")}))).await;
    let mut idlers = Vec::new();
    for _ in 0..50 {
        idlers.push(begin(&board, "GET /").await);
    }

    assert_served(&agent).await;
    assert_eq!(rest_of(&mut idlers[0]).await, "");
    assert!(metric(&board, "edge_connections").await <= 10);
    assert!(metric(&board, "edge_evicted_connections_total").await >= 41);
    board.open_gate("go");
    assert!(held.expect().await["result"].is_object());
}

#[tokio::test]
async fn when_every_connection_has_a_call_running_the_next_is_refused_at_once() {
    let board = mock_with("SB_MAX_CONNECTIONS", 1).await;
    let agent = board.agent("a", "*").await;
    let mut held = agent.stream(&call_message(1, "mock__echo", json!({"until": board.scratch("go")}))).await;

    let refusal = rest_of(&mut begin(&board, "").await).await;
    let (head, body) = refusal.split_once("\r\n\r\n").unwrap();
    assert!(
        head.starts_with("HTTP/1.1 503") && head.ends_with(&format!("content-length: {}", body.len())),
        "{head}"
    );
    board.open_gate("go");
    assert!(held.expect().await["result"].is_object());
}

#[tokio::test]
async fn slow_headers_and_bodies_are_cut_off() {
    let board = mock_with("SB_CLIENT_TIMEOUT", 1).await;
    let agent = board.agent("a", "*").await;
    let drip = async |beginning: String| {
        let (mut stream, mut answer) = (begin(&board, beginning).await, [0; 12]);
        let (mut reader, mut writer) = stream.split();
        let dripping = async {
            loop {
                let _ = writer.write_all(b" ").await;
                tokio::time::sleep(std::time::Duration::from_millis(30)).await;
            }
        };
        tokio::select! { _ = in_time("the end", reader.read_exact(&mut answer)) => {}, () = dripping => {} }
        String::from_utf8_lossy(&answer).replace('\0', "")
    };

    let (idle, paused, headers, stranger, known) = tokio::join!(
        async { rest_of(&mut begin(&board, "").await).await },
        async { rest_of(&mut begin(&board, post_head(&agent.key, 100)).await).await },
        drip("POST /mcp HTTP/1.1\r\nx-slow: ".into()),
        drip(post_head("sb_wrong", 60_000)),
        drip(post_head(&agent.key, 60_000)),
    );
    assert_eq!([idle, headers, stranger, known], ["", "", "HTTP/1.1 401", "HTTP/1.1 408"]);
    assert_has!(paused, "the body arrived too slowly");
}

#[tokio::test]
async fn long_headers_and_deep_json_are_refused_before_any_connector_sees_them() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "*").await;
    let nested = |depth| format!(r#"{{"a":{}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    let call =
        |depth| call_message(1, "mock__echo", json!("ARGS")).to_string().replace(r#""ARGS""#, &nested(depth));

    let long = format!("GET /mcp HTTP/1.1\r\nx-padding: {}\r\n\r\n", "x".repeat(66_000));
    assert!(rest_of(&mut begin(&board, long).await).await.starts_with("HTTP/1.1 431"));
    for depth in [126, 1_000_000] {
        let refused = agent.post_text(call(depth)).await;
        assert_eq!((refused.status, &refused.json()["error"]["code"]), (400, &json!(-32600)));
        let by_rest =
            Answer::of(agent.http(reqwest::Method::POST, "/api/call/mock/echo").body(nested(depth + 2)))
                .await;
        assert_eq!(
            by_rest.json(),
            json!({"error": "the JSON is nested more than 128 levels deep", "code": "too_large"})
        );
    }
    assert_eq!(Agent::new(&board.url, "sb_wrong").post_text(call(200)).await.status, 401);
    assert!(board.seen_by("mock", "tools/call").is_empty());
    assert!(agent.post_text(call(120)).await.json()["result"].is_object());
}

#[tokio::test]
async fn an_agent_that_does_not_read_its_replies_is_refused_more_and_no_other_is() {
    let board = mock_with("SB_CLIENT_TIMEOUT", 600).await;
    let (good, slow) = (board.agent("good", "*").await, board.agent("slow", "*").await);
    let mut unread = Vec::new();
    unread.push(begin(&board, post(&slow, "mock__blob", json!({"bytes": 8_000_000}))).await);
    until("the reply waits in the edge", async || metric(&board, "edge_held_bytes").await >= 8_000_000).await;
    assert_served(&good).await;

    // Unfinished requests count too, and are cheaper to make.
    let most_of_a_body = [post_head(&slow.key, 20_000_000).into_bytes(), vec![b' '; 19_000_000]].concat();
    for _ in 0..5 {
        unread.push(begin(&board, &most_of_a_body).await);
    }
    until("they have arrived", async || metric(&board, "edge_held_bytes").await >= 103_000_000).await;
    let mut too_much = begin(&board, &most_of_a_body).await;
    let mut status = [0; 12];
    in_time("a refusal", too_much.read_exact(&mut status)).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 429");
    assert_eq!(text_of(&good.call("mock__blob", json!({"bytes": 1_000_000})).await).len(), 1_000_000);

    drop(unread);
    until("nothing is held", async || metric(&board, "edge_held_bytes").await == 0).await;
    assert_served(&slow).await;
}

#[tokio::test]
async fn a_reply_that_stays_unread_ends_its_connection() {
    let board = mock_with("SB_CLIENT_TIMEOUT", 2).await;
    let mut unread =
        begin(&board, post(&board.agent("a", "*").await, "mock__blob", json!({"bytes": 8_000_000}))).await;
    in_time("the reply to begin", unread.read_u8()).await.unwrap();

    until("only the scrape is open", async || metric(&board, "edge_connections").await == 1).await;
    assert!(rest_of(&mut unread).await.len() < 8_000_000);
}

#[tokio::test]
async fn any_bytes_get_an_answer_or_a_close_and_the_edge_lives_on() {
    let board = Board::with_mock().await;
    let (agent, edge) = (board.agent("a", "*").await, board.part("sb-edge").await);
    let chunked = post_head(&agent.key, 0).replace("content-length: 0", "transfer-encoding: chunked")
        + "2\r\n{}\r\n0\r\n\r\n";
    let rest = post(&agent, "", json!({})).replace("/mcp", "/api/call/mock/ec%68o");
    let proxied = "GET /metrics HTTP/1.1\r\nhost: [::1]:80\r\norigin: http://localhost\r\nx-forwarded-for: 192.0.2.1\r\n\r\n";
    let originals = [post(&agent, "mock__echo", json!({"a": [1]})), chunked, rest, proxied.into()];
    let mut seed = 1u64;
    let mut below = |limit: usize| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) as usize % limit
    };

    let mut statuses = std::collections::BTreeSet::new();
    for original in originals.iter().cycle().take(600) {
        let mut bytes = original.replacen("\r\n", "\r\nconnection: close\r\n", 1).into_bytes();
        for _ in 0..=below(3) {
            let at = below(bytes.len());
            match below(4) {
                0 => bytes[at] = below(256) as u8,
                1 => drop(bytes.remove(at)),
                _ => bytes.insert(at, b"\r\n :,%/\"{[\\0-"[below(13)]),
            }
        }
        let (mut stream, mut answer) = (begin(&board, &bytes).await, [0; 12]);
        // Some are now the start of a longer request, for which the edge rightly waits.
        let read =
            tokio::time::timeout(std::time::Duration::from_millis(100), stream.read_exact(&mut answer)).await;
        if let Ok(Ok(_)) = read {
            assert!(
                answer.starts_with(b"HTTP/1.") && answer[9] != b'5',
                "{}",
                String::from_utf8_lossy(&bytes)
            );
            statuses.insert(answer[9..].to_vec());
        }
    }
    assert!(statuses.len() >= 3, "{statuses:?}");
    assert_served(&agent).await;
    assert_eq!(board.part("sb-edge").await, edge);
    assert!(!board.output().contains("panicked"), "{}", board.output());
}

#[tokio::test]
async fn metrics_are_guarded_like_healthz() {
    let board = mock_with("SB_HEALTHZ_TOKEN", "watch").await;
    let (local, monitor, agent) =
        (Agent::new(&board.url, ""), Agent::new(&board.url, "watch"), board.agent("a", "*").await);
    let through = |caller: &Agent, header| caller.with_header(header, "192.0.2.1");

    for path in ["/healthz", "/metrics"] {
        for header in ["x-forwarded-for", "x-forwarded-host", "forwarded", "via", "x-real-ip"] {
            assert_eq!(through(&local, header).get(path).await.status, 404);
            assert_eq!(through(&agent, header).get(path).await.status, 404);
            assert_eq!(through(&monitor, header).get(path).await.status, 200);
        }
        assert_eq!(through(&monitor, "cf-connecting-ip").get(path).await.status, 404);
    }
    let page = local.get("/metrics").await;
    assert!(page.header("content-type").starts_with("text/plain; version=0.0.4"));
    for line in [
        "# TYPE switchboard_connector_up gauge",
        "switchboard_connector_up{connector=\"mock\"} 1",
        "switchboard_edges_caged 1",
    ] {
        assert!(page.text.lines().any(|found| found == line), "no {line} in {}", page.text);
    }
}

#[tokio::test]
async fn trusted_proxies_are_read_from_an_env_file_and_mistakes_are_named() {
    let board = Board::with_mock().await;
    let agent =
        board.agent("a", "*").await.with_header("x-forwarded-for", "192.0.2.9, 192.0.2.1, 198.51.100.7");
    let audited_address = async || {
        assert_served(&agent).await;
        board.audit().iter().rfind(|line| line["tool"] == "echo").unwrap()["ip"].clone()
    };
    assert_eq!(audited_address().await, "198.51.100.7");

    board.write(
        "config/secrets.env",
        "SB_TRUSTED_PROXIES=proxy.lan, 198.51.100.0/24\nSB_MAX_CONNECTIONS=lots\n",
    );
    assert_eq!(board.try_sb(&["reload"]).await.code, Some(1));
    until("the proxy is trusted", async || audited_address().await == "192.0.2.1").await;
    let status = board.sb(&["status"]).await;
    assert_has!(status, r#"SB_TRUSTED_PROXIES: "proxy.lan" is not an address"#);
    assert_has!(status, r#"SB_MAX_CONNECTIONS: "lots" is not a number"#);
}

/// Keeps its connection until a response says `Connection: close`, and never sends anything twice.
#[derive(Default)]
struct KeepAlive(Option<SendRequest<String>>);

impl KeepAlive {
    async fn call(&mut self, address: SocketAddr, key: &str, number: u64) {
        if self.0.is_none() {
            let stream = TokioIo::new(TcpStream::connect(address).await.expect("the port is always open"));
            let (sender, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
            tokio::spawn(connection);
            self.0 = Some(sender);
        }
        let request = hyper::Request::post("/mcp").header("host", "localhost").header("authorization", key);
        let request = request.header("accept", "*/*").header("content-type", "application/json");
        let request =
            request.body(call_message(1, "mock__echo", json!({"number": number})).to_string()).unwrap();
        let sender = self.0.as_mut().unwrap();
        sender.ready().await.expect("a connection is not closed unannounced");
        let (head, body) =
            in_time("a response", sender.send_request(request)).await.expect("a response").into_parts();
        let body = axum::body::to_bytes(axum::body::Body::new(body), usize::MAX).await.expect("a whole body");
        assert_has!(String::from_utf8_lossy(&body), format!(r#"{{\"number\":{number}}}"#));
        if head.headers.get("connection").is_some_and(|value| value == "close") {
            self.0 = None;
        }
    }
}

#[tokio::test]
async fn through_twenty_restarts_of_core_or_edge_no_call_fails_and_none_runs_twice() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "*").await;
    let (sent, answered, is_over) = (Cell::new(0), RefCell::new([0; 6]), Cell::new(false));
    let client = async |index: usize| {
        let mut client = KeepAlive::default();
        while !is_over.get() {
            client.call(address(&board), &agent.key, sent.replace(sent.get() + 1)).await;
            answered.borrow_mut()[index] += 1;
            // Some are always in a call, and some mostly idle.
            tokio::time::sleep(std::time::Duration::from_millis(index as u64 * 5)).await;
        }
    };
    let restarts = async {
        for part in ["sb-core", "sb-edge"].repeat(10) {
            let (old, before) = (board.part(part).await, *answered.borrow());
            board.replace(part, Signal::TERM).await;
            until("the old one has gone", async || !is_alive(old)).await;
            let all_went_on =
                async || answered.borrow().iter().zip(before).all(|(now, before)| *now > before + 1);
            until("every client has gone on", all_went_on).await;
        }
        is_over.set(true);
    };
    tokio::join!(restarts, join_all((0..6).map(client)));

    let seen = board.seen_by("mock", "tools/call");
    let mut numbers: Vec<_> =
        seen.iter().map(|call| call["params"]["arguments"]["number"].as_u64().unwrap()).collect();
    numbers.sort();
    assert!(numbers.iter().copied().eq(0..sent.get()), "{} sent, {} ran", sent.get(), numbers.len());
    assert_eq!(board.seen_by("mock", "started").len(), 11);
}

#[tokio::test]
async fn a_new_edge_serves_while_the_old_one_finishes_its_call() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "*").await;
    let held = agent.start_call("mock__echo", json!({"until": board.scratch("go")}));
    board.until_seen("mock", "tools/call", 1).await;

    kill(board.part("sb-edge").await, Signal::TERM);
    until("two edges run", async || children_named(board.pid(), "sb-edge").len() == 2).await;
    board.open_gate("go");
    assert!(held.await.unwrap()["result"].is_object());
    assert_served(&agent).await;
}

#[tokio::test]
async fn a_core_short_of_descriptors_keeps_new_connections_waiting() {
    let board = Board::with_mock().await;
    let (agent, core) = (board.agent("good", "*").await, board.part("sb-core").await);
    let (core, plenty) = (Pid::from_raw(core.cast_signed()), getrlimit(Resource::Nofile));
    // A connection takes two, so one of these limits leaves a single one free.
    for limit in [100, 101] {
        assert_served(&agent).await;
        prlimit(core, Resource::Nofile, Rlimit { current: Some(limit), ..plenty }).unwrap();
        let mut crowd = Vec::new();
        for _ in 0..60 {
            let mut stream = UnixStream::connect(board.path("run/core.sock")).await.unwrap();
            stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n").await.unwrap();
            crowd.push(stream);
            // By this answer, the core has seen the connection.
            agent.post_text(r#"{"jsonrpc":"2.0","id":1,"method":"ping"}"#).await;
        }
        prlimit(core, Resource::Nofile, plenty).unwrap();
        for stream in &mut crowd {
            stream.read_u8().await.expect("the core's first frame");
        }
    }
}
