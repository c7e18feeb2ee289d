//! `talk`: mail between agents, and to and from their operator.

mod address;
mod arguments;
mod draft;
mod mailbox;
mod operator;
mod page;
mod reader;
mod reading;
mod search;
mod tools;
mod upkeep;
mod waking;

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

pub(crate) use address::READING_TOOLS;
use draft::{Address, Draft};
use jiff::{SignedDuration, Timestamp};
pub(crate) use mailbox::{Unread, mark_unread, untold};
use parking_lot::Mutex;
pub(crate) use reader::Reader;
use switchboard_model::{Error, ErrorCode, policy::Policy};
use switchboard_proto::v1::MailMessage;
use switchboard_store::rusqlite::Connection;
use tokio::sync::watch;
pub(crate) use waking::{Waking, mark_told, stop_waking, waking};

use crate::{Context, StartError, secrets};

const DEFAULT_MESSAGE_CHARS: usize = 2000;
const DEFAULT_KEEP_DAYS: u16 = 30;
const PURGE_EVERY: Duration = Duration::from_secs(3600);
/// The operator is told of new mail this often at most.
const NOTICE_PAUSE: Duration = Duration::from_secs(60);

pub struct Talk {
    context: Context,
    wakers: Arc<Wakers>,
    /// The policy that the mailboxes were last brought in step with.
    followed: tokio::sync::Mutex<Arc<Policy>>,
    last_notice: Mutex<Option<Instant>>,
}

/// One per agent that has looked at its mail, rung when more arrives.
#[derive(Default)]
struct Wakers(Mutex<HashMap<String, watch::Sender<()>>>);

impl Wakers {
    fn listen(&self, reader: &str) -> watch::Receiver<()> {
        self.0.lock().entry(reader.to_owned()).or_default().subscribe()
    }

    fn wake(&self, readers: &[String]) {
        let wakers = self.0.lock();
        readers.iter().filter_map(|reader| wakers.get(reader)).for_each(|waker| waker.send_replace(()));
    }

    fn ring_all(&self) {
        self.0.lock().retain(|_, waker| waker.send(()).is_ok());
    }
}

impl Talk {
    pub async fn start(context: Context) -> Result<Arc<Self>, StartError> {
        let (wakers, followed, last_notice) = Default::default();
        let talk = Arc::new(Self { context, wakers, followed, last_notice });
        if !talk.context.is_ephemeral {
            tokio::spawn(follow_changes(Arc::downgrade(&talk), talk.context.services.changes.watch_lists()));
            tokio::spawn(purge_regularly(Arc::downgrade(&talk)));
        }
        Ok(talk)
    }

    /// Delivers what a new agent, grant or alias is owed. It is free while the policy stays as it is.
    async fn follow_agents(&self) -> Result<(), Error> {
        let mut followed = self.followed.lock().await;
        let policy = self.context.policy();
        if Arc::ptr_eq(&followed, &policy) {
            return Ok(());
        }
        let (known, mut newcomers) = (address::audience(&followed), address::audience(&policy));
        newcomers.retain(|name| !known.contains(name));
        let current = policy.clone();
        let following = self.context.store().write(move |db| {
            upkeep::forward_to_aliases(db, &current)?;
            Ok::<_, Error>(upkeep::catch_up(db, &current, &newcomers)?)
        });
        following.await?;
        *followed = policy;
        self.wakers.ring_all();
        Ok(())
    }

    fn vet(&self, body: &str) -> Result<(), Error> {
        let setting = self.context.setting("MCP_TALK_MAX_MESSAGE_CHARS");
        let limit = setting.and_then(|limit| limit.trim().parse().ok()).unwrap_or(DEFAULT_MESSAGE_CHARS);
        let length = body.chars().count();
        Err(Error::new(
            ErrorCode::NotAllowed,
            if limit > 0 && length > limit {
                format!(
                    "Message too long: {length} chars (max {limit}). Put the detail in a file or a task, and say where."
                )
            } else if body.trim().is_empty() {
                "The message is empty".to_owned()
            } else if let Some(class) = secrets::find(body) {
                format!(
                    "Message refused: it seems to hold a secret ({class}). Say where the secret is kept instead."
                )
            } else {
                return Ok(());
            },
        ))
    }

    /// Stores a message and wakes its readers, who are returned in `unread_by`.
    async fn post(&self, draft: Draft) -> Result<MailMessage, Error> {
        self.vet(&draft.body)?;
        if let Some(class) = secrets::find(&draft.namespace) {
            return Err(error!(
                NotAllowed,
                "Message refused: its namespace seems to hold a secret ({class})."
            ));
        }
        let (store, wakers, policy) =
            (self.context.store().clone(), self.wakers.clone(), self.context.policy());
        let (operator, services) = (policy.registry.operator().name.clone(), self.context.services.clone());
        // Apart from the call, so that readers are woken even if the sender hangs up during the commit.
        let bell = self.context.bell.clone();
        let posting = tokio::spawn(async move {
            let sent = store.write(move |db| draft.deliver(db, &policy, &services.sessions)).await;
            sent.inspect(|sent| wakers.wake(&sent.unread_by)).inspect(|_| bell.ring())
        });
        let sent = posting.await.map_err(|_| switchboard_store::Error::Interrupted)??;
        if sent.unread_by.contains(&operator) {
            self.tell_operator(&sent.from);
        }
        Ok(sent)
    }

    /// The notice goes through other people's servers, so it holds none of the message.
    fn tell_operator(&self, sender: &str) {
        let mut last = self.last_notice.lock();
        if last.is_none_or(|last| last.elapsed() > NOTICE_PAUSE) {
            *last = Some(Instant::now());
            let text = format!("You have mail from {sender}. Read it with: sb talk inbox");
            self.context.notices.send_about("mail", text, None);
        }
    }

    async fn purge(&self) -> Result<(), Error> {
        let days = self.context.setting("SB_TALK_KEEP_DAYS").and_then(|days| days.trim().parse().ok());
        let hours = i64::from(days.unwrap_or(DEFAULT_KEEP_DAYS)) * 24;
        let batch = move |db: &Connection| {
            let now = switchboard_store::clock::retention_time(db, Timestamp::now().as_second())?;
            let cutoff = Timestamp::from_second(now).unwrap_or_default() - SignedDuration::from_hours(hours);
            Ok::<_, Error>(upkeep::purge(db, cutoff)?)
        };
        while hours > 0 && self.context.store().write(batch).await? == upkeep::PURGE_BATCH {}
        Ok(())
    }
}

/// For agents that are waiting or checking in. Each call of a tool makes sure for itself.
async fn follow_changes(talk: Weak<Talk>, mut changes: watch::Receiver<()>) {
    while let (Ok(()), Some(talk)) = (changes.changed().await, talk.upgrade()) {
        // A failure is met again, and reported, by the next call.
        let _ = talk.follow_agents().await;
    }
}

async fn purge_regularly(talk: Weak<Talk>) {
    loop {
        tokio::time::sleep(PURGE_EVERY).await;
        let Some(talk) = talk.upgrade() else { return };
        if let Err(error) = talk.purge().await {
            tracing::info!(event = "talk_purge_failed", error = %error);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    pub fn database() -> Connection {
        switchboard_store::in_memory().unwrap()
    }

    pub fn mail(n: u64, to: &str) -> MailMessage {
        let (id, created) = (format!("m{n}"), mailbox::time(Timestamp::UNIX_EPOCH));
        MailMessage {
            thread: id.clone(),
            id,
            from: "a".into(),
            to: to.into(),
            created,
            ..MailMessage::default()
        }
    }
}
