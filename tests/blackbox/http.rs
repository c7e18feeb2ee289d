//! The edge's statuses, and what it does with bad input.

use reqwest::Method;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpStream,
};

use crate::{assert_has, support::*};

const LIMIT: usize = 20 << 20;

/// Sends only the head of a POST, and returns the status line.
async fn status_before_any_body(board: &Board, headers: &str) -> String {
    let mut stream = TcpStream::connect(board.url.trim_start_matches("http://")).await.unwrap();
    stream
        .write_all(format!("POST /mcp HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n\r\n").as_bytes())
        .await
        .unwrap();
    in_time("a status line", BufReader::new(stream).lines().next_line()).await.unwrap().unwrap()
}

#[tokio::test]
async fn a_stranger_gets_401_whatever_it_asks_and_before_its_body_is_read() {
    let board = Board::with_mock().await;
    for key in ["", "sb_wrong"] {
        let stranger = Agent::new(&board.url, key);
        for (method, path) in [
            ("POST", "/mcp"),
            ("GET", "/mcp/mock/"),
            ("DELETE", "/mcp/absent"),
            ("GET", "/api/tools"),
            ("PUT", "/api/x"),
        ] {
            let answer = Answer::of(stranger.http(method.parse().unwrap(), path).body("not json")).await;
            assert_eq!(answer.status, 401, "{method} {path}");
            if path.starts_with("/api") {
                assert_eq!(
                    (answer.json(), answer.header("www-authenticate")),
                    (json!({"error": "invalid or missing API key", "code": "unauthenticated"}), "")
                );
            } else {
                assert_eq!(
                    answer.json(),
                    json!({"error": "invalid or missing token", "code": "unauthenticated"})
                );
                let metadata = format!(
                    "{}/.well-known/oauth-protected-resource{}",
                    board.url,
                    path.trim_end_matches('/')
                );
                assert_eq!(
                    answer.header("www-authenticate"),
                    format!(r#"Bearer resource_metadata="{metadata}""#)
                );
            }
        }
        for framing in ["Content-Length: 10", "Content-Length: 99999999", "Transfer-Encoding: chunked"] {
            assert_has!(
                status_before_any_body(&board, &format!("Authorization: Bearer {key}\r\n{framing}")).await,
                " 401 "
            );
        }
    }
    assert_eq!(Agent::new(&board.url, "").get("/elsewhere").await.json(), json!({"error": "not found"}));
}

#[tokio::test]
async fn a_key_may_come_with_any_scheme_case_or_none_and_to_rest_as_an_api_key() {
    let board = Board::with_mock().await;
    let (key, bare) = (board.agent("a", "mock").await.key, Agent::new(&board.url, ""));
    for value in [format!("bEARER {key}"), key.clone()] {
        assert_eq!(
            bare.with_header("authorization", &value).rpc("ping", json!({})).await["result"],
            json!({})
        );
    }
    let by_api_key = bare.with_header("x-api-key", &key);
    assert_eq!(
        (
            by_api_key.get("/api/tools").await.status,
            by_api_key.post(&message(1, "ping", json!({}))).await.status
        ),
        (200, 401)
    );
}

#[tokio::test]
async fn malformed_requests_get_the_status_and_code_of_the_specification() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock").await;
    let ping = message(1, "ping", json!({})).to_string();
    let long_batch = format!("[{}]", vec![ping.clone(); 101].join(","));
    for (agent, body, status, code) in [
        (agent.clone(), "", 400, -32700),
        (agent.clone(), r#"{"jsonrpc":"#, 400, -32700),
        (agent.clone(), r#"{"hello":1}"#, 400, -32600),
        (agent.clone(), "[]", 400, -32600),
        (agent.clone(), &long_batch, 400, -32600),
        (agent.clone(), r#"{"jsonrpc":"2.0","id":1,"method":"nothing"}"#, 200, -32601),
        (agent.clone(), r#"{"jsonrpc":"2.0","id":1,"method":"tools/call","params":[1]}"#, 200, -32602),
        (agent.with_header("accept", "application/json"), &ping, 406, -32000),
        (agent.with_header("content-type", "text/plain"), &ping, 415, -32000),
        (agent.with_header("mcp-protocol-version", "1999-01-01"), &ping, 400, -32000),
    ] {
        let answer = agent.post_text(body.to_owned()).await;
        assert_eq!((answer.status, &answer.json()["error"]["code"]), (status, &json!(code)), "{body:.60}");
    }
    assert_eq!(
        agent.at("absent").post_text(ping).await.json(),
        json!({"error": "unknown connector absent", "code": "unknown_connector"})
    );
    let deleted = Answer::of(agent.http(Method::DELETE, "/mcp")).await;
    assert_eq!((deleted.status, deleted.header("allow"), deleted.text.as_str()), (405, "POST", ""));
    let notified = agent.post(&json!({"jsonrpc": "2.0", "method": "notifications/initialized"})).await;
    assert_eq!((notified.status, notified.text.as_str()), (202, ""));
}

#[tokio::test]
async fn a_body_of_20_mib_passes_and_a_longer_one_gets_413() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock").await;
    let body = |size: usize| {
        let call = call_message(1, "mock__blob", json!({"bytes": 3, "pad": ""})).to_string();
        call.replace(r#""pad":""#, &format!(r#""pad":"{}"#, "p".repeat(size - call.len())))
    };

    assert_eq!(text_of(&agent.post_text(body(LIMIT)).await.json()["result"]), "xxx");
    assert_eq!(agent.post_text(body(LIMIT + 1)).await.status, 413);
    let unannounced = futures::stream::iter([Ok::<_, std::io::Error>(body(LIMIT + 1))]);
    assert_eq!(agent.post_text(reqwest::Body::wrap_stream(unannounced)).await.status, 413);
    assert_eq!(board.seen_by("mock", "tools/call").len(), 1);
}

#[tokio::test]
async fn a_foreign_origin_or_host_gets_403_naming_the_setting_that_then_allows_it() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock").await;
    let status = async |name, value| agent.with_header(name, value).get("/api/tools").await.status;

    for (name, value, setting) in [
        ("origin", "https://site.example", "SB_ALLOWED_ORIGINS"),
        ("origin", "null", "SB_ALLOWED_ORIGINS"),
        ("origin", "http://localhost.site.example", "SB_ALLOWED_ORIGINS"),
        ("host", "site.example:3930", "SB_ALLOWED_HOSTS"),
    ] {
        let answer = agent.with_header(name, value).post(&message(1, "ping", json!({}))).await;
        assert_eq!(answer.status, 403);
        assert_has!(answer.text, setting);
    }
    assert_eq!(
        (status("origin", "http://localhost:5173").await, status("host", "[::1]:1").await),
        (200, 200)
    );
    let proxied = agent.with_header("host", "site.example").with_header("x-forwarded-for", "192.0.2.1");
    assert_eq!(proxied.get("/api/tools").await.status, 200);

    board.write(
        "config/secrets.env",
        "SB_ALLOWED_ORIGINS=https://site.example\nSB_PUBLIC_URL=https://site.example/\n",
    );
    board.sb(&["reload"]).await;
    until("both are allowed", async || {
        (status("origin", "https://site.example").await, status("host", "site.example").await) == (200, 200)
    })
    .await;
}

#[tokio::test]
async fn healthz_is_for_this_machine_or_the_token() {
    let board =
        Board::new().env("SB_HEALTHZ_TOKEN", "health-token").mock("mock", &[], json!({})).start().await;
    let (anyone, holder) = (Agent::new(&board.url, ""), Agent::new(&board.url, "health-token"));

    let health = anyone.get("/healthz").await.json();
    let mock = &health["connectors"]["mock"];
    assert_eq!(
        (&health["ok"], &mock["up"], &mock["restarts"], &mock["inflight"]),
        (&json!(true), &json!(true), &json!(0), &json!(0))
    );
    assert!(mock["pid"].is_u64() && mock["since"].is_string());
    for header in ["x-forwarded-for", "forwarded", "x-forwarded-host", "x-real-ip"] {
        assert_eq!(anyone.with_header(header, "192.0.2.1").get("/healthz").await.status, 404);
        assert_eq!(holder.with_header(header, "192.0.2.1").get("/healthz").await.status, 200);
    }
    assert_eq!(holder.with_header("cf-connecting-ip", "192.0.2.1").get("/healthz").await.status, 404);
}

#[tokio::test]
async fn rest_lists_describes_and_calls() {
    let board = Board::with_mock().await;
    let agent = board.agent("a", "mock:echo,raw,fail").await;

    let listing = agent.get("/api/tools").await.json();
    assert_eq!(listing["agent"], "a");
    assert_eq!(
        listing["tools"][0],
        json!({"connector": "mock", "name": "echo", "description": "echo", "input_schema": {"type": "object"}})
    );
    let openapi = agent
        .with_header("x-forwarded-proto", "https")
        .with_header("host", "sb.example")
        .get("/api/openapi.json")
        .await
        .json();
    assert_eq!(openapi["servers"], json!([{"url": "https://sb.example"}]));
    assert_eq!(
        openapi["paths"].as_object().unwrap().keys().collect::<Vec<_>>(),
        ["/api/call/mock/echo", "/api/call/mock/raw", "/api/call/mock/fail"]
    );

    let content = json!([{"type": "text", "text": "a"}, {"type": "image", "data": "", "mimeType": "image/png"}, {"type": "text", "text": "b"}]);
    let result = json!({"content": content, "structuredContent": {"n": 1}, "isError": true});
    let answer = agent.rest("mock/raw/", json!({"result": result.to_string()})).await;
    assert_eq!(
        (answer.status, answer.json()),
        (200, json!({"ok": false, "text": "a\nb", "content": content, "structured": {"n": 1}}))
    );
    let failed = agent.rest("mock/fail", json!({"error": {"code": 5, "message": "no"}})).await;
    assert_eq!(
        (failed.status, failed.json()),
        (502, json!({"ok": false, "error": "no", "code": "connector_rejected"}))
    );

    for (method, path, body, status) in [
        ("POST", "mock/echo", "", 200),
        ("POST", "mock/echo", "null", 200),
        ("GET", "absent/echo", "", 405),
        ("POST", "absent/echo", "[", 404),
        ("POST", "mock/blob", "[", 403),
        ("POST", "mock/echo", "[]", 400),
        ("POST", "mock/echo", r#"{},"name":"delete_all""#, 400),
    ] {
        assert_eq!(
            Answer::of(agent.http(method.parse().unwrap(), &format!("/api/call/{path}")).body(body))
                .await
                .status,
            status,
            "{path} {body}"
        );
    }
}
