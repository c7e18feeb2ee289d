//! Clients whose id is the address of a metadata document, here on a loopback mock.

use std::sync::Arc;

use axum::{
    Router,
    extract::Path,
    response::{IntoResponse, Redirect},
    routing::get,
};
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use parking_lot::Mutex;
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use tokio::net::TcpListener;

use super::*;
use crate::assert_has;

const CHATGPT_CALLBACK: &str = "https://chatgpt.com/connector_platform_oauth_redirect";

struct Site {
    url: String,
    /// `connection` for each connection, and the path of each request.
    seen: Arc<Mutex<Vec<String>>>,
}

fn document(url: &str, name: &str) -> axum::response::Response {
    let mut document = json!({
        "client_id": format!("{url}/{name}"),
        "client_name": "Hosted Chat",
        "redirect_uris": [CHATGPT_CALLBACK, "http://localhost/callback", "app://unusable"],
        "token_endpoint_auth_method": "private_key_jwt",
        "token_endpoint_auth_methods_supported": ["none", "private_key_jwt"],
        "grant_types": ["authorization_code", "refresh_token", "urn:ietf:params:oauth:grant-type:jwt-bearer"],
    });
    match name {
        "moved" => return Redirect::temporary("/target").into_response(),
        "large" => document["padding"] = "x".repeat(64 << 10).into(),
        "impostor" => document["client_id"] = format!("{url}/good").into(),
        _ => {}
    }
    axum::Json(document).into_response()
}

/// An HTTPS site on loopback, and a board that trusts its certificate.
async fn site() -> (Site, Board) {
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = PrivateKeyDer::try_from(issued.signing_key.serialize_der()).unwrap();
    let config = ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![issued.cert.der().clone()], key);
    let tls = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let site = Site {
        url: format!("https://localhost:{}", listener.local_addr().unwrap().port()),
        seen: Arc::default(),
    };
    let (url, requests, connections) = (site.url.clone(), site.seen.clone(), site.seen.clone());
    let answer = async move |Path(name): Path<String>| {
        requests.lock().push(name.clone());
        if name == "slow" {
            std::future::pending::<()>().await;
        }
        document(&url, &name)
    };
    let router = Router::new().route("/{name}", get(answer));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            connections.lock().push("connection".into());
            if let Ok(stream) = tls.accept(stream).await {
                let http = hyper::server::conn::http1::Builder::new();
                tokio::spawn(
                    http.serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone())),
                );
            }
        }
    });
    let board = Board::new();
    let roots = board.scratch("roots.pem");
    std::fs::write(&roots, issued.cert.pem()).unwrap();
    (site, board.env("SSL_CERT_FILE", roots.display()))
}

#[tokio::test]
async fn a_documented_client_signs_in_though_it_prefers_private_key_jwt() {
    let (site, board) = site().await;
    let board = open_board(board.env("SB_OAUTH_PRIVATE_CLIENT_HOSTS", "localhost")).await;
    let app = App::named(&board, &format!("{}/good", site.url));
    let fetches = || site.seen.lock().iter().filter(|seen| *seen == "good").count();

    let held = app.sign_in(&[("redirect_uri", CHATGPT_CALLBACK)]).await;
    assert!(works(&held.agent).await);
    Waiting::on(&app.authorize(&[("redirect_uri", "http://localhost:51212/callback")]).await);
    let pending = &board.sb_json(&["oauth", "pending"]).await[0];
    assert_eq!([&pending["client_name"], &pending["publisher"]], ["Hosted Chat", "localhost"]);
    for uri in [CALLBACK, "app://unusable"] {
        assert_eq!(app.authorize(&[("redirect_uri", uri)]).await.status, 400);
    }

    alter(&board, "UPDATE oauth_clients SET stored_at = stored_at - 3600");
    let held = app.refresh(&held).await;
    assert_eq!(fetches(), 1);
    Waiting::on(&app.authorize(&[("redirect_uri", CHATGPT_CALLBACK)]).await);
    assert_eq!(fetches(), 2);
    assert!(works(&app.refresh(&held).await.agent).await);
}

#[tokio::test]
async fn a_redirect_a_large_or_slow_body_and_a_wrong_id_are_refused() {
    let (site, board) = site().await;
    let board = open_board(board.env("SB_OAUTH_PRIVATE_CLIENT_HOSTS", "localhost")).await;
    let page = async |name| {
        let page = App::named(&board, &format!("{}/{name}", site.url))
            .authorize(&[("redirect_uri", CHATGPT_CALLBACK)])
            .await;
        assert_eq!(page.status, 400);
        page.text
    };

    assert_has!(page("impostor").await, "not its own address");
    for (name, cause) in [("moved", "307"), ("large", "over 64 KiB"), ("slow", "over 5 s")] {
        assert_has!(page(name).await, "could not be fetched");
        assert_has!(board.events("oauth_metadata_failed").last().unwrap()["error"], cause);
    }
    assert!(!site.seen.lock().contains(&"target".into()));
}

#[tokio::test]
async fn a_document_on_this_machine_is_not_fetched() {
    let (site, board) = site().await;
    let board = open_board(board).await;

    for host in [
        "localhost",
        "localhost.",
        "LOCALHOST",
        "a.localhost",
        "127.0.0.1",
        "127.1",
        "2130706433",
        "[::ffff:7f00:1]",
    ] {
        let app = App::named(&board, &format!("{}/good", site.url.replace("localhost", host)));
        let page = app.authorize(&[("redirect_uri", CHATGPT_CALLBACK)]).await;
        assert_has!(page.text, "metadata document cannot be used");
    }
    assert_eq!((site.seen.lock().len(), board.events("oauth_metadata_failed").len()), (0, 0));
}
