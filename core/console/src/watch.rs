//! Pushing changes to the page: a line whenever it should read again.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::Result;
use futures::{Stream, stream};
use switchboard_lanes::{Source, control};
use switchboard_proto::{admin::AdminApi, v1::Empty};
use tokio::{
    sync::{mpsc, watch},
    time::{sleep, timeout},
};

/// How often it looks for a core that has gone, and at the lane runner's files.
const GLANCE: Duration = Duration::from_secs(1);
/// Long enough for a browser to start, or to reload.
const GRACE: Duration = Duration::from_secs(120);

/// How many browsers are watching.
#[derive(Default)]
pub struct Watchers(watch::Sender<usize>);

impl Watchers {
    pub async fn gone(&self) {
        let mut count = self.0.subscribe();
        while timeout(GRACE, count.wait_for(|count| *count > 0)).await.is_ok() {
            drop(count.wait_for(|count| *count == 0).await);
        }
    }

    pub fn lines(&self, lanes: Arc<Source>) -> impl Stream<Item = Result<&'static str, Infallible>> + use<> {
        // One waiting line stands for any number of changes.
        let ((changed, changes), count) = (mpsc::channel(1), self.0.clone());
        count.send_modify(|count| *count += 1);
        tokio::spawn(async move {
            let tell = || _ = changed.try_send(());
            tokio::select! {
                () = changed.closed() => {}
                () = follow_core(tell) => {}
                () = follow_lanes(&lanes, tell) => {}
            }
            count.send_modify(|count| *count -= 1);
        });
        stream::unfold(changes, async |mut changes| changes.recv().await.map(|()| (Ok("\n"), changes)))
    }
}

async fn follow_core(tell: impl Fn()) {
    let open = async || anyhow::Ok(AdminApi::running().await?.admin().watch(Empty {}).await?.into_inner());
    tell();
    loop {
        if let Ok(mut changes) = open().await {
            while let Ok(Some(_)) = changes.message().await {
                tell();
            }
            tell();
        }
        sleep(GLANCE).await;
    }
}

async fn follow_lanes(lanes: &Source, tell: impl Fn()) {
    // The page of the lanes shows a mistake in their config.
    let Ok(activity) = control::activity(lanes) else { return std::future::pending().await };
    let mut told = activity();
    loop {
        sleep(GLANCE).await;
        let now = activity();
        if now != told {
            told = now;
            tell();
        }
    }
}
