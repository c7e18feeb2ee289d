//! Batches notices of one kind about one connector: the first is sent at once, and those that soon follow
//! are merged into one.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use switchboard_audit::notices::Notices;

const QUIET: Duration = Duration::from_secs(10 * 60);

#[derive(Default)]
struct Pending {
    count: usize,
    latest: String,
}

#[derive(Default)]
pub(crate) struct NoticeBatch(Mutex<Weak<Mutex<Pending>>>);

impl NoticeBatch {
    pub(crate) fn send(&self, notices: &Notices, page: &'static str, text: String) {
        let mut open = self.0.lock();
        if let Some(waiting) = open.upgrade() {
            let mut waiting = waiting.lock();
            *waiting = Pending { count: waiting.count + 1, latest: text };
            return;
        }
        notices.send_about(page, text, None);
        let (waiting, notices) = (Arc::<Mutex<Pending>>::default(), notices.clone());
        *open = Arc::downgrade(&waiting);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(QUIET).await;
                let Pending { count, latest } = std::mem::take(&mut *waiting.lock());
                match count {
                    0 => return,
                    1 => notices.send_about(page, latest, None),
                    _ => notices.send_about(
                        page,
                        format!("{latest} This is the latest of {count} such notices."),
                        None,
                    ),
                }
            }
        });
    }

    /// Drops the waiting notices once the operator has acted. The next one is sent at once.
    pub(crate) fn reset(&self) {
        if let Some(waiting) = std::mem::take(&mut *self.0.lock()).upgrade() {
            waiting.lock().count = 0;
        }
    }
}
