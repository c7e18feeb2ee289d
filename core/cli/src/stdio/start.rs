//! When a bridge starts Switchboard.

use std::{io, sync::Arc};

use switchboard_process::output;
use switchboard_proto::{
    dial,
    link::Link,
    v1::{Open, message::Kind, open::RequestKind},
};
use tokio::sync::Mutex;

use super::LISTEN;
use crate::launch;

/// Starts it now if it is down, and later for each request that finds it so.
pub async fn whenever_needed(link: &Link) {
    if link.channel().await.is_err_and(|error| dial::is_down(&error))
        && let Err(error) = launch::start().await
    {
        output::warn(&format!("{error:#}"));
    }
    let turns = Arc::new(Mutex::new(()));
    link.set_starter(Box::new(move |open| {
        let turns = is_wanted(open).then(|| turns.clone())?;
        Some(Box::pin(async move {
            let _turn = turns.lock().await;
            launch::start().await.map(drop).map_err(|error| io::Error::other(format!("{error:#}")))
        }))
    }));
}

/// Clients ping and listen by themselves, which must not undo `sb down`.
fn is_wanted(open: &Open) -> bool {
    match &open.request_kind {
        Some(RequestKind::Message(message)) => {
            message.kind() == Kind::Request && !["ping", LISTEN].contains(&message.method.as_str())
        }
        Some(RequestKind::Check(_)) => true,
        _ => false,
    }
}
