//! Telling the operator: by log, webhook, ntfy or Telegram.

use std::{fs::OpenOptions, io::Write, os::unix::fs::OpenOptionsExt, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use switchboard_config::env::Env;
use switchboard_proto::text::clip;
use tokio::sync::{OnceCell, Semaphore};

use crate::{logs::EventLog, web};

const TIMEOUT: Duration = Duration::from_secs(10);
/// Past this many on their way, a notice goes to the log only.
const MAX_SENDING: usize = 32;
/// Discord, the strictest of the usual receivers, takes 2,000 characters with the link.
const MAX_CHARS: usize = 1700;

#[derive(Clone, Default)]
enum Channel {
    #[default]
    Log,
    File(String),
    Webhook(String),
    Ntfy(String),
    Telegram {
        url: String,
        chat: String,
    },
}

impl Channel {
    fn from_env(env: &Env) -> Result<Self, String> {
        if let Some(file) = env.get("SB_OAUTH_NOTIFY_FILE") {
            return Ok(Self::File(file.to_owned()));
        }
        let kind = env.get("SB_NOTIFY").unwrap_or("log").to_lowercase();
        let need =
            |name| env.get(name).map(str::to_owned).ok_or_else(|| format!("SB_NOTIFY={kind} needs {name}"));
        match kind.as_str() {
            "log" => Ok(Self::Log),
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
            _ => Err(format!("SB_NOTIFY={kind} is not log, webhook, ntfy or telegram")),
        }
    }

    fn name(&self) -> &'static str {
        match self {
            Self::Log => "log",
            Self::File(_) => "file",
            Self::Webhook(_) => "webhook",
            Self::Ntfy(_) => "ntfy",
            Self::Telegram { .. } => "telegram",
        }
    }
}

#[derive(Clone)]
pub struct Notices(Arc<Shared>);

struct Shared {
    events: EventLog,
    channel: Mutex<Channel>,
    client: OnceCell<reqwest::Client>,
    slots: Arc<Semaphore>,
}

impl Notices {
    pub fn new(events: EventLog) -> Self {
        let slots = Arc::new(Semaphore::new(MAX_SENDING));
        Self(Arc::new(Shared { events, channel: Mutex::default(), client: OnceCell::new(), slots }))
    }

    /// Chooses the channel. On an error, which is a warning for the operator, it is the log.
    pub fn configure(&self, env: &Env) -> Result<(), String> {
        let channel = Channel::from_env(env);
        *self.0.channel.lock() = channel.clone().unwrap_or_default();
        channel.map(drop).map_err(|why| format!("{why}, so notices go to the log only"))
    }

    /// Sends in the background, once. `url` may be a secret link, so it is never logged.
    pub fn send(&self, text: impl Into<String>, url: Option<String>) {
        let (notices, text) = (self.clone(), text.into());
        self.0.events.emit("operator_notify", json!({ "text": text }));
        let Ok(slot) = self.0.slots.clone().try_acquire_owned() else { return };
        tokio::spawn(async move {
            if let Err(error) = notices.deliver(&text, url.as_deref()).await {
                notices.0.events.emit("notify_failed", json!({ "error": error }));
            }
            drop(slot);
        });
    }

    /// Sends now, and names the channel that took it.
    pub async fn send_and_wait(&self, text: &str) -> Result<&'static str, String> {
        self.0.events.emit("operator_notify", json!({ "text": text }));
        self.deliver(text, None).await
    }

    /// Waits for the notices that are on their way.
    pub async fn settle(&self) {
        let _ = self.0.slots.acquire_many(MAX_SENDING as u32).await;
    }

    async fn deliver(&self, text: &str, url: Option<&str>) -> Result<&'static str, String> {
        let channel = self.0.channel.lock().clone();
        let text = clip(text, MAX_CHARS);
        let with_link = |text: &str| url.map_or(text.to_owned(), |url| format!("{text}\n{url}"));
        let post = async |to: &str| {
            let client = self.0.client.get_or_try_init(|| web::client(|builder| builder.timeout(TIMEOUT)));
            Ok::<_, String>(client.await?.post(to))
        };
        let request = match &channel {
            Channel::Log => return Ok(channel.name()),
            Channel::File(path) => {
                let line = format!("{}\n", json!({ "text": text, "url": url }));
                let file = OpenOptions::new().create(true).append(true).mode(0o600).open(path);
                let written = file.and_then(|mut file| file.write_all(line.as_bytes()));
                return written.map(|()| channel.name()).map_err(|error| format!("{path}: {error}"));
            }
            // Slack shows `text` and reads <…> as markup; Discord shows `content` and reads @ as a mention.
            Channel::Webhook(to) => post(to).await?.json(&json!({
                "text": with_link(&text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")),
                "url": url,
                "content": with_link(text),
                "allowed_mentions": { "parse": [] },
            })),
            Channel::Ntfy(to) => {
                let request = post(to).await?.header("Title", "Switchboard").body(text.to_owned());
                url.into_iter().fold(request, |request, url| request.header("Click", url))
            }
            Channel::Telegram { url: to, chat } => {
                let mut message = json!({ "chat_id": chat, "text": text, "disable_web_page_preview": true });
                if let Some(url) = url {
                    message["reply_markup"] =
                        json!({ "inline_keyboard": [[{ "text": "Open", "url": url }]] });
                }
                post(to).await?.json(&message)
            }
        };
        let sent = request.send().await.and_then(reqwest::Response::error_for_status);
        sent.map(|_| channel.name()).map_err(|error| format!("{}: {}", channel.name(), web::describe(error)))
    }
}
