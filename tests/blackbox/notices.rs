//! Operator notices, against a stand-in for the services that receive them.

use std::sync::Arc;

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
    response::IntoResponse,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{
    assert_has,
    remote::web::{self, Web},
    support::*,
};

type Received = Arc<Mutex<Vec<(String, HeaderMap, String)>>>;

pub async fn receiver() -> (String, Received) {
    let (listener, received) =
        (tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(), Received::default());
    let (url, kept) = (format!("http://{}", listener.local_addr().unwrap()), received.clone());
    let app = Router::new().fallback(async move |uri: Uri, headers: HeaderMap, body: String| {
        kept.lock().push((uri.path().to_owned(), headers, body));
        if uri.path().contains("refuse") { StatusCode::FORBIDDEN } else { StatusCode::OK }
    });
    tokio::spawn(axum::serve(listener, app).into_future());
    (url, received)
}

#[tokio::test]
async fn each_channel_gets_its_own_shape() {
    let ((url, received), board) = (receiver().await, Board::new());
    let send = async |settings: String| {
        board.write("config/connections.yaml", "env_files: [secrets.env]");
        board.write("config/secrets.env", settings);
        let ran = board.try_sb(&["notify", "<!channel> hello"]).await;
        (ran, received.lock().pop())
    };
    let body =
        |sent: Option<(String, HeaderMap, String)>| serde_json::from_str::<Value>(&sent.unwrap().2).unwrap();

    let webhook = body(send(format!("SB_NOTIFY=Webhook\nSB_NOTIFY_WEBHOOK_URL={url}/hook")).await.1);
    assert_eq!(
        (&webhook["text"], &webhook["content"]),
        (&json!("&lt;!channel&gt; hello"), &json!("<!channel> hello"))
    );

    let (_, headers, text) = send(format!("SB_NOTIFY=ntfy\nSB_NTFY_URL={url}/topic")).await.1.unwrap();
    assert_eq!((headers["title"].to_str().unwrap(), text.as_str()), ("Switchboard", "<!channel> hello"));

    let telegram = |token| {
        format!(
            "SB_NOTIFY=telegram\nSB_TELEGRAM_API_URL={url}\nSB_TELEGRAM_BOT_TOKEN={token}\nSB_TELEGRAM_CHAT_ID=7"
        )
    };
    let sent = send(telegram("1:abc")).await.1;
    assert_eq!(sent.as_ref().unwrap().0, "/bot1:abc/sendMessage");
    assert_eq!(
        body(sent),
        json!({"chat_id": "7", "text": "<!channel> hello", "disable_web_page_preview": true})
    );

    let refused = send(telegram("refuse-secret")).await.0.failed();
    assert!(refused.contains("403") && !refused.contains("refuse-secret"), "{refused}");
    assert_has!(send(String::new()).await.0.ok(), "log");
    assert_eq!(board.events("operator_notify").len(), 5);
}

#[tokio::test]
async fn the_operator_hears_of_a_connector_that_keeps_failing() {
    let (url, received) = receiver().await;
    let _board = Board::new()
        .env("SB_NOTIFY", "ntfy")
        .env("SB_NTFY_URL", url)
        .mock("frail", &["--exit"], json!({}))
        .start()
        .await;
    assert_has!(
        eventually("a notice", async || received.lock().pop()).await.2,
        "Connector frail keeps failing: it exited with status 3"
    );
}

/// Running, with an agent whose every call sends a notice with a link.
async fn asking(board: Board) -> (Board, Agent) {
    let board = board.env("SB_APPROVAL_WAIT", "1ms").mock("mock", &[], json!({})).start().await;
    let agent = board.agent("a", "mock").await;
    board.sb(&["agent", "set", "a", "--ask", "mock"]).await;
    (board, agent)
}

async fn doctors_check(board: &Board) -> Value {
    let report: Value = serde_json::from_str(&board.try_sb(&["doctor", "--json"]).await.stdout).unwrap();
    report["checks"].as_array().unwrap().iter().find(|check| check["name"] == "notices").unwrap().clone()
}

#[tokio::test]
async fn a_failed_notice_is_reported_with_its_reason_and_tried_again_even_by_the_next_core() {
    let taken = Arc::new(Mutex::new(None::<Vec<Value>>));
    let shared = taken.clone();
    let hook = Web::start(move |seen| match &mut *shared.lock() {
        Some(taken) => {
            taken.push(seen.body.clone());
            web::status(200)
        }
        None => (
            StatusCode::INTERNAL_SERVER_ERROR,
            format!("out of order at {} for {}", seen.uri, seen.body["url"]),
        )
            .into_response(),
    });
    let hook = hook.await;
    let url = format!("{}/invented-secret", hook.origin);
    let (mut board, agent) =
        asking(Board::new().env("SB_NOTIFY", "webhook").env("SB_NOTIFY_WEBHOOK_URL", url)).await;
    let delivered = async |count: usize| {
        eventually("it is delivered", async || taken.lock().as_ref()?.get(count - 1).cloned()).await
    };

    agent.call("mock__echo", json!({})).await;
    until("it has failed", async || !board.events("notify_failed").is_empty()).await;
    let check = doctors_check(&board).await;
    assert_eq!(check["result"], "problem");
    assert_has!(check, "HTTP 500 Internal Server Error: out of order");
    *taken.lock() = Some(Vec::new());
    let link = delivered(1).await["url"].as_str().unwrap().to_owned();
    let shown = format!("{check}{}", board.output());
    assert!(
        !shown.contains("invented-secret") && !shown.contains(link.split_once("t=").unwrap().1),
        "{shown}"
    );
    until("all is well", async || doctors_check(&board).await["result"] == "ok").await;

    *taken.lock() = None;
    agent.call("mock__blob", json!({})).await;
    until("it has failed", async || board.events("notify_failed").len() == 2).await;
    board.stop().await;
    assert_has!(doctors_check(&board).await, "1 will be tried again");
    *taken.lock() = Some(Vec::new());
    board.up().await;
    assert_has!(delivered(1).await["text"], "mock/blob");
    until("all is well", async || doctors_check(&board).await["result"] == "ok").await;
}

#[tokio::test]
async fn telegram_gets_the_link_as_text_when_it_refuses_the_button() {
    for (public_url, tries) in [("http://nas:3930", 1), ("http://192.0.2.1:3930", 2)] {
        let telegram =
            Web::start(|seen| web::status(if seen.body["reply_markup"].is_null() { 200 } else { 400 })).await;
        let board = Board::new().env("SB_NOTIFY", "telegram").env("SB_TELEGRAM_API_URL", &telegram.origin);
        let board = board.env("SB_TELEGRAM_BOT_TOKEN", "1:abc").env("SB_TELEGRAM_CHAT_ID", "7");
        let (board, agent) = asking(board.env("SB_PUBLIC_URL", public_url)).await;

        agent.call("mock__echo", json!({})).await;

        let message = telegram.until_seen("POST /bot1:abc/sendMessage", tries).await.body;
        assert_has!(message["text"], format!("{public_url}/approve?t="));
        assert!(message["reply_markup"].is_null() && board.events("notify_failed").is_empty());
    }
}
