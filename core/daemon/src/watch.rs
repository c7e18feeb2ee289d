//! Telling the console when to read again. It runs only while a page is open.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::{Stream, stream};
use switchboard_proto::v1::Empty;
use tokio::time::sleep;

use crate::core::Core;

/// Changes that follow one another this closely are told as one.
const GATHERING: Duration = Duration::from_millis(100);
/// How often it looks at what announces nothing.
const GLANCE: Duration = Duration::from_secs(1);

impl Core {
    /// Differs whenever a connector, a session, an edge, a held call or a file of `config/` does.
    fn unannounced_state(&self) -> String {
        let connectors: Vec<_> =
            self.services().connectors.all().values().map(|connector| connector.status()).collect();
        let sessions = self.services().sessions.list_open().into_iter();
        let sessions: Vec<_> = sessions
            .map(|session| (session.activity().state(Instant::now()), session.last_active(), session))
            .collect();
        let mut files = self.loaded.lock().connections.env_files.clone();
        files.extend([self.layout.connections_file(), self.layout.agents_file()]);
        let saved: Vec<_> =
            files.iter().map(|file| file.metadata().and_then(|found| found.modified()).ok()).collect();
        format!(
            "{:?}",
            (connectors, sessions, saved, self.edges.attached(), self.gateway.approvals.pending_ids())
        )
    }

    pub fn changes(self: Arc<Self>) -> impl Stream<Item = Empty> {
        let services = self.services();
        let watched = [services.store.commits(), services.changes.watch_lists(), self.gateway.audit.watch()];
        let first = (self.clone(), watched, self.events.subscribe(), None);
        stream::unfold(first, async |(core, mut watched, mut events, told)| {
            while let Some(told) = &told {
                let [commits, lists, calls] = &mut watched;
                tokio::select! {
                    Ok(()) = commits.changed() => break,
                    Ok(()) = lists.changed() => break,
                    Ok(()) = calls.changed() => break,
                    _ = events.recv() => break,
                    () = sleep(GLANCE) => if core.unannounced_state() != *told { break },
                }
            }
            sleep(GATHERING).await;
            watched.iter_mut().for_each(|seen| seen.mark_unchanged());
            let (events, state) = (events.resubscribe(), core.unannounced_state());
            Some((Empty {}, (core, watched, events, Some(state))))
        })
    }
}
