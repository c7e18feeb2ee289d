//! The bridge's part in its session: saying where it works, and keeping the session open.

use std::{path::Path, time::Duration};

use bytes::Bytes;
use indexmap::IndexMap;
use switchboard_proto::{
    json::Object,
    link::Reply,
    v1::{Empty, Message, open::RequestKind, refusal::Reason},
};
use tokio::{
    task::AbortHandle,
    time::{sleep, timeout},
};
use url::Url;

use super::{Bridge, LISTEN_RETRY, REFUSED_RETRY};

pub(super) const ROOTS_REQUEST: &str = r#""switchboard-roots""#;
const ROOTS_TIMEOUT: Duration = Duration::from_secs(2);
const THREAD: &str = "threadId";
const MAX_THREADS: usize = 64;

/// Codex may give several threads one server, and never says when one has ended. So each stays
/// attached until the bridge ends, or until it is the least recently used of too many.
#[derive(Default)]
pub(super) struct Threads(IndexMap<String, AbortHandle>);

impl Threads {
    pub(super) fn latest(&self) -> String {
        self.0.last().map(|(thread, _)| thread.clone()).unwrap_or_default()
    }

    pub(super) fn detach(&mut self) {
        self.0.drain(..).for_each(|(_, attached)| attached.abort());
    }
}

/// An editor may start its servers in the home, and name its folder only as a root.
pub(super) fn is_home_or_root(folder: &Path) -> bool {
    folder.parent().is_none()
        || std::env::home_dir().and_then(|home| home.canonicalize().ok()).as_deref() == Some(folder)
}

pub(super) fn offers_roots(initialize: &Message) -> bool {
    let capabilities = Object::parse(&initialize.body).ok().and_then(|params| params.object("capabilities"));
    capabilities.is_some_and(|capabilities| capabilities.object("roots").is_some())
}

impl Bridge {
    /// Attaches again after each restart of the core, and whenever the folder changes.
    pub(super) async fn stay_attached(self, thread: String) {
        let mut changes = self.location.subscribe();
        loop {
            let attached = async {
                let mut exchange = self.open_in(thread.clone(), RequestKind::Attach(Empty {})).await;
                loop {
                    match exchange.next().await {
                        Reply::Accepted => {}
                        Reply::Refused(refusal) if refusal.reason() != Reason::Restarting => {
                            break sleep(REFUSED_RETRY).await;
                        }
                        _ => break sleep(LISTEN_RETRY).await,
                    }
                }
            };
            tokio::select! { () = attached => {}, _ = changes.changed() => {} }
        }
    }

    /// The thread that a request names, or else the last one that was named.
    pub(super) fn thread_of(&self, request: &Message) -> String {
        // Most clients send none, and a search costs less than a parse.
        let named = memchr::memmem::find(&request.body, THREAD.as_bytes())
            .and_then(|_| Object::parse(&request.body).ok()?.object("_meta")?.string(THREAD));
        let mut threads = self.threads.lock();
        if let Some(thread) = named.filter(|thread| !thread.is_empty()) {
            let attach = || tokio::spawn(self.clone().stay_attached(thread.clone())).abort_handle();
            let attached = threads.0.shift_remove(&thread).unwrap_or_else(attach);
            threads.0.insert(thread, attached);
            if threads.0.len() > MAX_THREADS {
                threads.0.shift_remove_index(0).iter().for_each(|(_, oldest)| oldest.abort());
            }
        }
        threads.latest()
    }

    /// Requests wait for the answer, so that none is made from the wrong folder.
    pub(super) async fn ask_for_roots(&self) {
        self.awaits_roots.send_replace(true);
        self.print(&Message::request(ROOTS_REQUEST, "roots/list", Bytes::from_static(b"{}"))).await;
    }

    pub(super) fn take_roots(&self, answer: &Message) {
        let roots =
            Object::parse(&answer.body).ok().and_then(|result| result.array("roots")).unwrap_or_default();
        let folder =
            |root: &Bytes| Url::parse(&Object::parse(root).ok()?.string("uri")?).ok()?.to_file_path().ok();
        // An editor with no folder open must not open the home to a server.
        let folder = roots.iter().filter_map(folder).find(|folder| folder.is_dir()).unwrap_or_default();
        let folder = folder.to_string_lossy().into_owned();
        self.location
            .send_if_modified(|location| std::mem::replace(&mut location.folder, folder.clone()) != folder);
        self.awaits_roots.send_replace(false);
    }

    pub(super) async fn wait_for_roots(&self) {
        if *self.awaits_roots.borrow() {
            let _ = timeout(ROOTS_TIMEOUT, self.awaits_roots.subscribe().wait_for(|awaits| !awaits)).await;
            self.awaits_roots.send_replace(false);
        }
    }
}
