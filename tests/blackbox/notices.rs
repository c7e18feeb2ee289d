//! Operator notices, against a stand-in for the services that receive them.

use std::sync::Arc;

use axum::{
    Router,
    http::{HeaderMap, StatusCode, Uri},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::{assert_has, support::*};

type Received = Arc<Mutex<Vec<(String, HeaderMap, String)>>>;

async fn receiver() -> (String, Received) {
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
