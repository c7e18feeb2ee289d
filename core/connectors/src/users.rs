//! The sessions that have used a process, and so may depend on its state.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use switchboard_model::{identity::Caller, workspace::Session};

/// A caller without a session never says that it has gone, so it counts for this long after a call.
const SESSIONLESS_FOR: Duration = Duration::from_secs(30 * 60);

#[derive(Default)]
pub(crate) struct Users {
    sessions: Vec<Arc<Session>>,
    sessionless_until: Option<Instant>,
}

impl Users {
    pub(crate) fn add(&mut self, caller: &Caller) {
        match &caller.session {
            Some(session) if self.sessions.iter().any(|known| Arc::ptr_eq(known, session)) => {}
            Some(session) => {
                self.sessions.retain(|known| known.is_open());
                self.sessions.push(session.clone());
            }
            None => self.sessionless_until = Some(Instant::now() + SESSIONLESS_FOR),
        }
    }

    pub(crate) fn has_open_session(&self) -> bool {
        self.sessions.iter().any(|session| session.is_open())
    }

    /// How long ago the last of them left. `None` while one is there.
    pub(crate) fn gone_for(&self) -> Option<Duration> {
        let sessionless = self.sessionless_until.map(|until| Instant::now().checked_duration_since(until));
        let all = self.sessions.iter().map(|session| session.closed_for()).chain(sessionless);
        all.min().unwrap_or(Some(Duration::MAX))
    }
}
