//! TLS at the edge, with the key in the core.

use std::sync::Arc;

use futures::future::join_all;
use rcgen::{CertificateParams, KeyPair, SignatureAlgorithm};
use reqwest::{Client, ClientBuilder, Version};
use rustix::process::Signal;
use rustls::SignatureScheme;
use serde_json::json;
use switchboard_proto::{
    dial,
    v1::{SignHandshakeRequest, edge_client::EdgeClient},
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    process::Command,
};
use tonic::Code;

use crate::{assert_has, support::*};

pub struct Identity {
    pub key: KeyPair,
    pub der: Vec<u8>,
}

impl Identity {
    fn install(board: &Board, algorithm: &'static SignatureAlgorithm) -> Self {
        let key = KeyPair::generate_for(algorithm).unwrap();
        let certificate =
            CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().self_signed(&key).unwrap();
        // As an editor on Windows would save it.
        board.write("config/cert.pem", format!("\u{feff}{}", certificate.pem().replace('\n', "\r\n")));
        board.write("config/key.pem", key.serialize_pem());
        Self { key, der: certificate.der().to_vec() }
    }

    /// A client that trusts this certificate alone.
    pub fn client(&self) -> ClientBuilder {
        let trusted = reqwest::Certificate::from_der(&self.der).unwrap();
        Client::builder().no_proxy().retry(reqwest::retry::never()).tls_certs_only([trusted])
    }
}

pub fn with_certificate(board: Board, algorithm: &'static SignatureAlgorithm) -> (Board, Identity) {
    let identity = Identity::install(&board, algorithm);
    (
        board.env("SB_TLS_LISTEN", "127.0.0.1:0").env("SB_TLS_CERT", "cert.pem").env("SB_TLS_KEY", "key.pem"),
        identity,
    )
}

async fn started(board: Board, algorithm: &'static SignatureAlgorithm) -> (Board, Identity, Agent) {
    let (board, identity) = with_certificate(board, algorithm);
    let board = board.mock("mock", &[], json!({})).start().await;
    let agent = board.agent("a", "*").await;
    (board, identity, agent)
}

/// `127.0.0.1:PORT`, as `sb up` printed it.
async fn address(board: &Board) -> String {
    let printed = async || Some(board.output().split_once("https://")?.1.split_once('/')?.0.to_owned());
    eventually("sb up names the TLS port", printed).await
}

/// Calls a tool over TLS, and says which HTTP was spoken.
pub async fn call(client: &Client, board: &Board, agent: &Agent) -> reqwest::Result<Version> {
    let request = client.post(format!("https://{}/mcp", address(board).await)).bearer_auth(&agent.key);
    let request =
        request.header("accept", "*/*").json(&call_message(1, "mock__echo", json!({"over": "tls"})));
    let response = in_time("a response", request.send()).await?;
    let version = response.version();
    assert_has!(response.text().await?, r#"{\"over\":\"tls\"}"#);
    Ok(version)
}

#[tokio::test]
async fn http_1_and_2_are_served_over_tls_1_3_with_each_kind_of_key() {
    for algorithm in [&rcgen::PKCS_ECDSA_P384_SHA384, &rcgen::PKCS_ED25519, &rcgen::PKCS_RSA_SHA256] {
        let (board, identity, agent) = started(Board::new(), algorithm).await;
        let call = async |client: ClientBuilder| call(&client.build().unwrap(), &board, &agent).await;

        assert_eq!(call(identity.client()).await.unwrap(), Version::HTTP_2);
        assert_eq!(call(identity.client().http1_only()).await.unwrap(), Version::HTTP_11);
        assert!(call(identity.client().tls_version_max(reqwest::tls::Version::TLS_1_2)).await.is_err());
    }
}

#[tokio::test]
async fn over_http_2_long_replies_arrive_and_the_api_names_its_https_url() {
    let (board, identity, agent) = started(Board::new(), &rcgen::PKCS_ECDSA_P256_SHA256).await;
    let (client, url) = (identity.client().build().unwrap(), format!("https://{}", address(&board).await));

    let document = Answer::of(client.get(format!("{url}/api/openapi.json")).bearer_auth(&agent.key)).await;
    assert_eq!(document.json()["servers"][0]["url"], url);
    let blob = client
        .post(format!("{url}/api/call/mock/blob"))
        .bearer_auth(&agent.key)
        .json(&json!({"bytes": 1_000_000}));
    assert_eq!(Answer::of(blob).await.json()["text"].as_str().unwrap().len(), 1_000_000);
    assert_eq!(board.status().await.unwrap()["urls"], json!([board.url, url]));
}

#[tokio::test]
async fn a_renewed_certificate_loads_on_reload_and_a_broken_one_leaves_the_last() {
    let (board, old, agent) = started(Board::new(), &rcgen::PKCS_ECDSA_P256_SHA256).await;
    let works =
        async |identity: &Identity| call(&identity.client().build().unwrap(), &board, &agent).await.is_ok();

    let renewed = Identity::install(&board, &rcgen::PKCS_ED25519);
    assert!(works(&old).await);
    board.sb(&["reload"]).await;
    until("the edge presents the new one", async || works(&renewed).await).await;
    assert!(!works(&old).await);

    for (key, why) in
        [(old.key.serialize_pem(), "cannot sign for"), ("junk".into(), "is not a PEM private key")]
    {
        board.write("config/key.pem", key);
        assert_eq!(board.try_sb(&["reload"]).await.code, Some(1));
        assert_has!(board.sb(&["status"]).await, format!("key.pem {why}"));
        assert!(works(&renewed).await);
    }
}

#[tokio::test]
async fn without_a_certificate_status_says_so_and_plain_http_works() {
    let board = Board::new().env("SB_TLS_LISTEN", "127.0.0.1:0").start().await;

    assert_has!(board.sb(&["status"]).await, "TLS needs both SB_TLS_CERT and SB_TLS_KEY");
    assert_eq!(Agent::new(&board.url, "").get("/healthz").await.status, 200);
}

#[tokio::test]
async fn the_core_signs_tls_1_3_handshakes_and_nothing_else() {
    let (board, identity, _) = started(Board::new(), &rcgen::PKCS_RSA_SHA256).await;
    let as_edge = EdgeClient::new(dial::connect(&board.path("run/edge.sock")).await.unwrap());
    let sign = async |certificate: &[u8], scheme: SignatureScheme, text: &[u8]| {
        let (certificate, transcript_hash) = (certificate.to_vec().into(), text.to_vec().into());
        let request = SignHandshakeRequest { certificate, scheme: u16::from(scheme).into(), transcript_hash };
        as_edge
            .clone()
            .sign_handshake(request)
            .await
            .map(|signed| signed.into_inner().signature)
            .map_err(|refusal| refusal.code())
    };
    let (pss, hash) = (SignatureScheme::RSA_PSS_SHA256, [7; 32]);

    assert_eq!(sign(&identity.der, pss, b"pay the bearer 100").await, Err(Code::InvalidArgument));
    assert_eq!(
        sign(&identity.der, SignatureScheme::RSA_PKCS1_SHA256, &hash).await,
        Err(Code::InvalidArgument)
    );
    assert_eq!(sign(b"another certificate", pss, &hash).await, Err(Code::NotFound));

    // Even a text of the right length is signed only inside a server's CertificateVerify.
    let signature = sign(&identity.der, pss, &hash).await.unwrap();
    let algorithms = rustls::crypto::aws_lc_rs::default_provider().signature_verification_algorithms;
    let verifier = algorithms.mapping.iter().find(|(scheme, _)| *scheme == pss).unwrap().1[0];
    let verifies =
        |text: &[u8]| verifier.verify_signature(identity.key.public_key_raw(), text, &signature).is_ok();
    assert!(verifies(&[&[b' '; 64][..], b"TLS 1.3, server CertificateVerify\0", &hash].concat()));
    assert!(!verifies(&hash));
}

fn client_hello() -> Vec<u8> {
    let config =
        rustls::ClientConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_root_certificates(rustls::RootCertStore::empty());
    let client = rustls::ClientConnection::new(
        Arc::new(config.with_no_client_auth()),
        "localhost".try_into().unwrap(),
    );
    let mut hello = Vec::new();
    client.unwrap().write_tls(&mut hello).unwrap();
    hello
}

#[tokio::test]
async fn stalled_handshakes_keep_nobody_out_and_are_ended() {
    let (board, identity, agent) = started(Board::new(), &rcgen::PKCS_ECDSA_P256_SHA256).await;
    let (address, hello, mut stalled) = (address(&board).await, client_hello(), Vec::new());
    for sent in [0, 10, hello.len()].repeat(20) {
        let mut stream = TcpStream::connect(&address).await.unwrap();
        stream.write_all(&hello[..sent]).await.unwrap();
        stalled.push(stream);
    }

    call(&identity.client().build().unwrap(), &board, &agent).await.unwrap();
    let threads: usize =
        crate::edge_sandbox::proc_field(&format!("/proc/{}", board.part("sb-edge").await), "Threads")
            .parse()
            .unwrap();
    assert!(threads <= 18, "{threads}");
    let ended = stalled.iter_mut().map(async |stream| stream.read_to_end(&mut Vec::new()).await.is_ok());
    in_time("the stalled to be dropped", join_all(ended)).await;
}

#[tokio::test]
async fn a_handshake_that_waits_for_the_core_does_not_stop_the_serving_thread() {
    let (board, _, _) = started(Board::new(), &rcgen::PKCS_ECDSA_P256_SHA256).await;
    let (core, edge) = (board.part("sb-core").await, board.part("sb-edge").await);
    let threads = || crate::edge_sandbox::proc_field(&format!("/proc/{edge}"), "Threads");
    let before = threads();
    kill(core, Signal::STOP);
    let mut waiting = TcpStream::connect(address(&board).await).await.unwrap();
    waiting.write_all(&client_hello()).await.unwrap();
    until("a worker has the handshake", async || threads() != before).await;

    let status = Agent::new(&board.url, "").get("/nothing").await.status;
    kill(core, Signal::CONT);
    assert_eq!(status, 404);
    assert_eq!(in_time("the server's hello", waiting.read_u8()).await.unwrap(), 22);
}

#[tokio::test]
async fn handshakes_succeed_while_the_core_is_replaced_and_after_the_edge_is() {
    let (board, identity, agent) = started(Board::new(), &rcgen::PKCS_ECDSA_P256_SHA256).await;
    let client = identity.client().pool_max_idle_per_host(0).build().unwrap();

    for part in ["sb-core", "sb-edge"] {
        let old = board.part(part).await;
        kill(old, Signal::TERM);
        until("it has ended", async || !is_alive(old)).await;
        call(&client, &board, &agent).await.unwrap();
    }
}

#[tokio::test]
async fn openssl_completes_a_handshake_that_needs_a_second_hello() {
    if Command::new("openssl").arg("version").output().await.is_err() {
        return skip("the OpenSSL handshake", "openssl is not on PATH").unwrap_or(());
    }
    let (board, _, _) = started(Board::new(), &rcgen::PKCS_ECDSA_P256_SHA256).await;
    let mut openssl = Command::new("openssl");
    // It offers a share only for the first group, which rustls does not have.
    openssl.args(["s_client", "-msg", "-groups", "X448:P-256", "-connect", &address(&board).await]);

    let printed = Ran::of(openssl.stdin(std::process::Stdio::null())).await.ok();
    assert_eq!(printed.matches(", ClientHello").count(), 2);
    assert_has!(printed, "New, TLSv1.3");
}

#[tokio::test]
async fn an_idle_http_2_connection_is_closed() {
    let (board, identity, agent) =
        started(Board::new().env("SB_CLIENT_TIMEOUT", 2), &rcgen::PKCS_ED25519).await;
    let client = identity.client().pool_idle_timeout(None).build().unwrap();
    until("a call is served", async || call(&client, &board, &agent).await.is_ok()).await;

    until("only the scrape is open", async || crate::pressure::metric(&board, "edge_connections").await == 1)
        .await;
}
