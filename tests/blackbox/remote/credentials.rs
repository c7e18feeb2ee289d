//! Where a remote connector's credentials go, and where they do not.

use std::sync::Arc;

use axum::response::{IntoResponse, Redirect};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use serde_json::json;
use tokio::net::TcpListener;

use super::web::*;
use crate::{assert_has, support::*};

#[tokio::test]
async fn headers_are_expanded_and_nothing_of_an_agents_goes_upstream() {
    let web = Web::start(Seen::as_usual).await;
    let board = Board::new().env("REGION", "eu");
    board.write("config/secrets.env", "MY_TOKEN=upstream-secret\n");
    let headers = json!({"Authorization": "Bearer ${MY_TOKEN}", "X-Region": "${env:REGION}", "X-Tier": "${TIER:-free}"});
    let unset = json!({"url": format!("{}/unset", web.origin), "headers": {"X-Key": "${MISSING}"}});
    let board =
        board.connector("web", json!({"url": web.url(), "headers": headers})).connector("unset", unset);
    let mut board = board.start().await;
    let agent = board.agent("a", "*").await.with_header("cookie", "of=the-agent");

    assert_eq!(text_of(&agent.call("web__work", json!({})).await), "done");

    let call = &web.seen("tools/call")[0];
    let sent = ["authorization", "x-region", "x-tier", "mcp-session-id", "mcp-protocol-version"];
    assert_eq!(
        sent.map(|name| call.header(name)),
        ["Bearer upstream-secret", "eu", "free", "first", "2025-11-25"]
    );
    let everything = format!("{:?}", web.all());
    for absent in [agent.key.as_str(), "the-agent", "/unset"] {
        assert!(!everything.contains(absent), "{absent} in {everything}");
    }
    assert_has!(board.sb(&["status"]).await, "MISSING is not set");
    board.stop().await;
    assert_eq!(web.seen("DELETE /mcp")[0].header("mcp-session-id"), "first");
}

#[tokio::test]
async fn credentials_stay_at_their_origin_and_out_of_what_is_shown() {
    let elsewhere = Web::start(Seen::as_usual).await;
    let away = elsewhere.url();
    let web = Web::start(move |seen| match seen.uri.path() {
        "/moved" => Redirect::temporary("/mcp").into_response(),
        "/away" => Redirect::temporary(&away).into_response(),
        "/sse" if seen.what == "GET /sse" => {
            ([("content-type", "text/event-stream")], format!("event: endpoint\ndata: {away}\n\n"))
                .into_response()
        }
        "/sse" => status(405),
        "/refusing" => status(401),
        "/quoting" => {
            let error =
                json!({"code": -32000, "message": format!("bad {} at {}", seen.header("x-key"), seen.uri)});
            reply(json!({"jsonrpc": "2.0", "id": seen.body["id"], "error": error}))
        }
        _ => seen.as_usual(),
    });
    let (web, mut board) = (web.await, Board::new());
    for name in ["moved", "away", "sse", "refusing", "quoting"] {
        let url = format!("{}/{name}?key=hush-in-query", web.origin);
        board.declare(name, json!({"url": url, "headers": {"X-Key": "hush-in-header"}}));
    }
    let board = board.start().await;
    let agent = board.agent("a", "*").await;

    assert_eq!(text_of(&agent.call("moved__work", json!({})).await), "done");
    assert_eq!(web.seen("tools/call").last().unwrap().header("x-key"), "hush-in-header");
    let mut shown = board.sb(&["status", "--json"]).await;
    for (name, why) in [
        ("away", "put its final address in `url`"),
        ("sse", "another origin"),
        ("refusing", "Check its `headers`"),
        ("quoting", "bad [redacted:X-Key] at"),
    ] {
        assert_has!(board.connector_status(name).await["error"], why);
        shown += &agent.try_call(&format!("{name}__work"), json!({})).await.to_string();
    }
    shown += &format!("{}{:?}", board.output(), board.events("start_failed"));
    assert!(!shown.contains("hush"), "{shown}");
    assert!(elsewhere.all().is_empty());
}

#[tokio::test]
async fn a_proxy_is_used_for_all_but_loopback() {
    let (proxy, local) = (Web::start(Seen::as_usual).await, Web::start(Seen::as_usual).await);
    let board = Board::new().env("HTTP_PROXY", &proxy.origin).connector("local", json!({"url": local.url()}));
    let board = board.connector("far", json!({"url": "http://far.invalid/mcp"})).start().await;
    let agent = board.agent("a", "*").await;

    for tool in ["far__work", "local__work"] {
        assert_eq!(text_of(&agent.call(tool, json!({})).await), "done");
    }

    assert!(proxy.all().iter().all(|seen| seen.uri == "http://far.invalid/mcp"), "{:?}", proxy.all());
    assert_eq!((proxy.seen("tools/call").len(), local.seen("tools/call").len()), (1, 1));
}

#[tokio::test]
async fn https_trusts_the_systems_roots_and_no_others() {
    let certify = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (trusted, web, board) = (certify(), Web::start(Seen::as_usual).await, Board::new());
    let roots = board.scratch("roots.pem");
    std::fs::write(&roots, trusted.cert.pem()).unwrap();
    let mut board = board.env("SSL_CERT_FILE", roots.display());
    for (name, identity) in [("trusted", trusted), ("stranger", certify())] {
        let key = identity.signing_key.serialize_der().try_into().unwrap();
        let config =
            rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_no_client_auth();
        let config = config.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
        let (tls, router) = (tokio_rustls::TlsAcceptor::from(Arc::new(config)), web.router.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        board.declare(name, json!({"url": format!("https://{}/{name}", listener.local_addr().unwrap())}));
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let Ok(stream) = tls.accept(stream).await else { continue };
                let (http, service) =
                    (hyper::server::conn::http1::Builder::new(), TowerToHyperService::new(router.clone()));
                tokio::spawn(http.serve_connection(TokioIo::new(stream), service));
            }
        });
    }
    let board = board.start().await;

    assert_eq!(text_of(&board.agent("a", "*").await.call("trusted__work", json!({})).await), "done");
    assert_has!(board.connector_status("stranger").await["error"], "certificate");
    assert!(web.all().iter().all(|seen| seen.uri == "/trusted"));
}
