//! What listening clients may need to be told.

use std::sync::Arc;

use bytes::Bytes;
use tokio::sync::{broadcast, watch};

use crate::instance_key::InstanceKey;

/// Notifications outside calls that a slow listener may fall behind by before it loses some.
const QUEUED_NEWS: usize = 1024;

/// A notification that belongs to no call.
#[derive(Debug)]
pub struct News {
    pub connector: String,
    /// The only callers that may hear it, when it comes from their own process.
    pub owner: Option<InstanceKey>,
    pub method: String,
    pub params: Bytes,
}

/// How connectors and reloads reach the streams that are listening.
#[derive(Clone)]
pub struct Changes {
    lists: watch::Sender<()>,
    news: broadcast::Sender<Arc<News>>,
}

impl Default for Changes {
    fn default() -> Self {
        Self { lists: watch::Sender::new(()), news: broadcast::Sender::new(QUEUED_NEWS) }
    }
}

impl Changes {
    /// Each listener then compares what it may see, and tells its client only of a real change.
    pub fn lists_may_differ(&self) {
        self.lists.send_replace(());
    }

    pub fn publish(&self, news: News) {
        // An error means that nobody is listening.
        let _ = self.news.send(Arc::new(news));
    }

    pub fn watch_lists(&self) -> watch::Receiver<()> {
        self.lists.subscribe()
    }

    pub fn watch_news(&self) -> broadcast::Receiver<Arc<News>> {
        self.news.subscribe()
    }
}
