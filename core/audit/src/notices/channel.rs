//! One try at handing a notice to the desktop, a file, a webhook, ntfy or Telegram.

use std::{fs::OpenOptions, io::Write, os::unix::fs::OpenOptionsExt, time::Duration};

use reqwest::{Client, RequestBuilder, StatusCode, header::RETRY_AFTER};
use serde_json::json;
use switchboard_config::env::Env;
use switchboard_model::web;
use switchboard_process::text::{clip, printable};
use tokio::sync::OnceCell;

use super::desktop::{Desktop, has_desktop};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Of a refusal's body: how much is read, and how much of that is reported.
const MAX_REFUSAL_BYTES: usize = 8 << 10;
const MAX_REASON_CHARS: usize = 200;
/// A shorter part of an address is a word, such as `api`.
const MIN_SECRET_BYTES: usize = 8;

pub(super) struct DeliveryError {
    /// It holds neither the channel's address nor the link.
    pub reason: String,
    pub status: Option<StatusCode>,
    pub retry_after: Option<Duration>,
}

impl From<String> for DeliveryError {
    fn from(reason: String) -> Self {
        Self { reason, status: None, retry_after: None }
    }
}

#[derive(Clone, Default, PartialEq)]
pub(super) enum Channel {
    #[default]
    Log,
    Desktop(Desktop),
    File(String),
    Webhook(String),
    Ntfy(String),
    Telegram {
        url: String,
        chat: String,
    },
}

impl Channel {
    pub(super) fn from_env(env: &Env) -> Result<Self, String> {
        if let Some(file) = env.get("SB_OAUTH_NOTIFY_FILE") {
            return Ok(Self::File(file.to_owned()));
        }
        let Some(kind) = env.get("SB_NOTIFY").map(str::to_lowercase) else {
            let desktop = has_desktop(env).then(|| Desktop::find(env).ok()).flatten();
            return Ok(desktop.map_or(Self::Log, Self::Desktop));
        };
        let need =
            |name| env.get(name).map(str::to_owned).ok_or_else(|| format!("SB_NOTIFY={kind} needs {name}"));
        match kind.as_str() {
            "log" => Ok(Self::Log),
            "desktop" => Desktop::find(env).map(Self::Desktop),
            "webhook" => need("SB_NOTIFY_WEBHOOK_URL").map(Self::Webhook),
            "ntfy" => need("SB_NTFY_URL").map(Self::Ntfy),
            "telegram" => {
                let api = env
                    .get("SB_TELEGRAM_API_URL")
                    .unwrap_or("https://api.telegram.org")
                    .trim_end_matches('/');
                let url = format!("{api}/bot{}/sendMessage", need("SB_TELEGRAM_BOT_TOKEN")?);
                Ok(Self::Telegram { url, chat: need("SB_TELEGRAM_CHAT_ID")? })
            }
            _ => Err(format!("SB_NOTIFY={kind} is not log, desktop, webhook, ntfy or telegram")),
        }
    }

    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::Desktop(_) => "desktop",
            Self::File(_) => "file",
            Self::Webhook(_) => "webhook",
            Self::Ntfy(_) => "ntfy",
            Self::Telegram { .. } => "telegram",
        }
    }

    pub(super) async fn deliver(
        &self,
        client: &OnceCell<Client>,
        text: &str,
        link: Option<&str>,
        page: &str,
    ) -> Result<(), DeliveryError> {
        let with_link = |text: &str| link.map_or(text.to_owned(), |link| format!("{text}\n{link}"));
        let post = async |to: &str| {
            let client = client.get_or_try_init(|| web::client(|builder| builder.timeout(TIMEOUT)));
            Ok::<_, String>(client.await?.post(to))
        };
        match self {
            Self::Log => Ok(()),
            Self::Desktop(desktop) => Ok(desktop.show(text, page).await?),
            Self::File(path) => {
                let line = format!("{}\n", json!({ "text": text, "url": link }));
                let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
                let written = file.and_then(|mut file| file.write_all(line.as_bytes()));
                written.map_err(|error| format!("{path}: {error}").into())
            }
            // Slack shows `text` and reads <…> as markup; Discord shows `content` and reads @ as a mention.
            Self::Webhook(to) => {
                let message = json!({
                    "text": with_link(&text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")),
                    "url": link,
                    "content": with_link(text),
                    "allowed_mentions": { "parse": [] },
                });
                self.send(post(to).await?.json(&message), to, link).await
            }
            Self::Ntfy(to) => {
                let request = post(to).await?.header("Title", "Switchboard").body(text.to_owned());
                self.send(
                    link.into_iter().fold(request, |request, link| request.header("Click", link)),
                    to,
                    link,
                )
                .await
            }
            Self::Telegram { url: to, chat } => {
                let message =
                    |text: &str| json!({ "chat_id": chat, "text": text, "disable_web_page_preview": true });
                // Telegram refuses the whole message for a button that it dislikes, as one to `localhost`.
                if link.is_some_and(has_dotted_host) {
                    let mut message = message(text);
                    message["reply_markup"] =
                        json!({ "inline_keyboard": [[{ "text": "Open", "url": link }]] });
                    match self.send(post(to).await?.json(&message), to, link).await {
                        Err(error) if error.status == Some(StatusCode::BAD_REQUEST) => {}
                        outcome => return outcome,
                    }
                }
                self.send(post(to).await?.json(&message(&with_link(text))), to, link).await
            }
        }
    }

    async fn send(&self, request: RequestBuilder, to: &str, link: Option<&str>) -> Result<(), DeliveryError> {
        let mut response =
            request.send().await.map_err(|error| format!("{}: {}", self.name(), web::describe(error)))?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let retry_after =
            response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        let mut body = Vec::new();
        while body.len() < MAX_REFUSAL_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            body.extend_from_slice(&chunk);
        }
        let said = quote(&String::from_utf8_lossy(&body), [to].into_iter().chain(link));
        let reason =
            format!("{}: HTTP {status}{}{said}", self.name(), if said.is_empty() { "" } else { ": " });
        Err(DeliveryError { reason, status: Some(status), retry_after: retry_after.map(Duration::from_secs) })
    }
}

fn has_dotted_host(link: &str) -> bool {
    reqwest::Url::parse(link).is_ok_and(|url| url.host_str().is_some_and(|host| host.contains('.')))
}

/// A receiver's own words on one line, without the parts of `addresses` that it repeats.
fn quote<'a>(body: &str, addresses: impl Iterator<Item = &'a str>) -> String {
    let json: serde_json::Value = serde_json::from_str(body).unwrap_or_default();
    let said = ["description", "message", "error"].iter().find_map(|key| json[key].as_str()).unwrap_or(body);
    let parts = addresses
        .flat_map(|address| address.split(|c: char| !c.is_alphanumeric() && !matches!(c, '-' | '_')));
    let secrets = parts.filter(|part| part.len() >= MIN_SECRET_BYTES);
    let said = secrets.fold(said.to_owned(), |said, secret| said.replace(secret, "[redacted]"));
    printable(clip(&said.split_whitespace().collect::<Vec<_>>().join(" "), MAX_REASON_CHARS))
}
