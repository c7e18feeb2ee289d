//! Signing in with OAuth. This file has an app and its browser, played by hand.

mod browser;
mod documents;
mod inbox;
mod limits;
mod outcomes;
mod signing_in;
mod tokens;

use std::{
    collections::HashMap,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};

use reqwest::Method;
use serde_json::{Value, json};
use url::{Url, form_urlencoded::Serializer};

use crate::support::*;

const CALLBACK: &str = "https://app.example.com/callback";
/// The example of RFC 7636.
const VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

type Pairs<'a> = &'a [(&'a str, &'a str)];

/// What a client holds after signing in.
pub struct SignedIn {
    /// Calls with the access token, which is its `key`.
    pub agent: Agent,
    pub refresh_token: String,
}

/// Opens an existing agent to OAuth, and takes a new client through a whole sign-in as it.
pub async fn sign_in(board: &Board, agent: &str) -> SignedIn {
    board.sb(&["agent", "oauth", agent, "on"]).await;
    App::register(board).await.sign_in(&[("sb_agent", agent)]).await
}

/// With two mock connectors, and the agent `chat` open to sign-in.
async fn open_board(board: Board) -> Board {
    let notices = board.scratch("notices");
    let board = board.env("SB_OAUTH_NOTIFY_FILE", notices.display());
    let board = board.mock("mock", &[], json!({})).mock("mail", &[], json!({})).start().await;
    board.agent("chat", "mock mail").await;
    board.sb(&["agent", "oauth", "chat", "on"]).await;
    board
}

fn notices(board: &Board) -> Vec<Value> {
    let lines = std::fs::read_to_string(board.scratch("notices")).unwrap_or_default();
    lines.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

async fn notice(board: &Board, part: &str) -> Value {
    let is_it = |notice: &Value| notice["text"].as_str().unwrap().contains(part);
    eventually("the notice is sent", async || notices(board).into_iter().find(is_it)).await
}

/// Stands in for the passing of time.
fn alter(board: &Board, sql: &str) {
    let db = rusqlite::Connection::open(board.path("data/switchboard.db")).unwrap();
    db.busy_timeout(PATIENCE).unwrap();
    assert_ne!(db.execute(sql, []).unwrap(), 0, "{sql}");
}

fn encode(pairs: Pairs) -> String {
    Serializer::new(String::new()).extend_pairs(pairs).finish()
}

/// The query that a redirect carries back to the app.
#[track_caller]
fn returned(answer: &Answer) -> HashMap<String, String> {
    assert_eq!(answer.status, 302, "{answer:?}");
    Url::parse(answer.header("location")).unwrap().query_pairs().into_owned().collect()
}

fn refusal(answer: Answer) -> (u16, String) {
    (answer.status, answer.json()["error"].as_str().unwrap_or_default().to_owned())
}

async fn works(agent: &Agent) -> bool {
    let status = agent.post(&message(1, "ping", json!({}))).await.status;
    assert!(matches!(status, 200 | 401), "{status}");
    status == 200
}

#[derive(Clone)]
struct App<'a> {
    board: &'a Board,
    web: Agent,
    id: String,
}

/// The page on which a browser waits.
struct Waiting {
    id: String,
    finish: String,
}

impl Waiting {
    #[track_caller]
    fn on(page: &Answer) -> Self {
        assert_eq!(page.status, 200, "{page:?}");
        let link = &page.text[page.text.find("/oauth/authorize/finish?rid=").unwrap()..];
        let finish = link[..link.find('"').unwrap()].replace("&amp;", "&");
        Self { id: finish.split(['=', '&']).nth(1).unwrap().to_owned(), finish }
    }

    async fn status(&self, app: &App<'_>) -> Value {
        app.web.get(&self.finish.replace("/finish", "/poll")).await.json()["status"].clone()
    }
}

impl<'a> App<'a> {
    fn named(board: &'a Board, id: &str) -> Self {
        Self { board, web: Agent::new(&board.url, ""), id: id.to_owned() }
    }

    async fn register(board: &'a Board) -> Self {
        Self::register_as(board, json!({ "client_name": "Example Chat", "redirect_uris": [CALLBACK] })).await
    }

    async fn register_as(board: &'a Board, metadata: Value) -> Self {
        let answer = Self::named(board, "").try_register(metadata).await;
        assert_eq!(answer.status, 201, "{answer:?}");
        Self::named(board, answer.json()["client_id"].as_str().unwrap())
    }

    async fn try_register(&self, metadata: Value) -> Answer {
        Answer::of(self.web.http(Method::POST, "/oauth/register").body(metadata.to_string())).await
    }

    /// The same app, as a proxy on this machine would present it.
    fn at_address(&self, address: &str) -> Self {
        Self { web: self.web.with_header("x-forwarded-for", address), ..self.clone() }
    }

    /// `changes` replace or add to the parameters of a good request. Unless they give a
    /// `nonce`, it repeats no other.
    async fn authorize(&self, changes: Pairs<'_>) -> Answer {
        static REQUESTS: AtomicUsize = AtomicUsize::new(0);
        let nonce = REQUESTS.fetch_add(1, Relaxed).to_string();
        let mut pairs = vec![
            ("client_id", self.id.as_str()),
            ("nonce", &nonce),
            ("response_type", "code"),
            ("code_challenge", CHALLENGE),
            ("code_challenge_method", "S256"),
            ("state", "a&b é"),
        ];
        pairs.retain(|(name, _)| changes.iter().all(|(changed, _)| changed != name));
        self.web.get(&format!("/oauth/authorize?{}", encode(&[&pairs, changes].concat()))).await
    }

    async fn code(&self, changes: Pairs<'_>) -> String {
        let waiting = Waiting::on(&self.authorize(changes).await);
        self.board.sb(&["oauth", "approve", &waiting.id]).await;
        returned(&self.web.get(&waiting.finish).await)["code"].clone()
    }

    async fn post(&self, path: &str, pairs: Pairs<'_>) -> Answer {
        let form = self.web.with_header("content-type", "application/x-www-form-urlencoded");
        Answer::of(form.http(Method::POST, path).body(encode(&[pairs, &[("client_id", &self.id)]].concat())))
            .await
    }

    async fn exchange(&self, code: &str, more: Pairs<'_>) -> Answer {
        let pairs = [("grant_type", "authorization_code"), ("code", code), ("code_verifier", VERIFIER)];
        self.post("/oauth/token", &[&pairs, more].concat()).await
    }

    async fn try_refresh(&self, token: &str) -> Answer {
        self.post("/oauth/token", &[("grant_type", "refresh_token"), ("refresh_token", token)]).await
    }

    async fn refresh(&self, old: &SignedIn) -> SignedIn {
        self.keep(self.try_refresh(&old.refresh_token).await)
    }

    async fn sign_in(&self, changes: Pairs<'_>) -> SignedIn {
        self.keep(self.exchange(&self.code(changes).await, &[]).await)
    }

    #[track_caller]
    fn keep(&self, answer: Answer) -> SignedIn {
        assert_eq!(answer.status, 200, "{answer:?}");
        let token = |name: &str| answer.json()[name].as_str().unwrap().to_owned();
        SignedIn {
            agent: Agent::new(&self.board.url, &token("access_token")),
            refresh_token: token("refresh_token"),
        }
    }
}
