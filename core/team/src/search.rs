//! Starting the search of the team's data.

use std::time::Duration;

use switchboard_process::embedding;
use switchboard_search::{
    meaning::{Collection, Settings},
    renew_tokens,
};

use crate::{Context, lookup, memory, notes, tasks};

const DEFAULT_IDLE_TIME: Duration = Duration::from_secs(300);
const LONGEST_IDLE_TIME: Duration = Duration::from_secs(365 * 86_400);

pub(crate) fn with_caveat(answer: String, caveat: Option<&str>) -> String {
    caveat.into_iter().fold(answer, |answer, caveat| format!("{answer}\n{caveat}"))
}

pub(crate) async fn start(context: &Context) {
    let env = context.env.clone();
    let idle_time = move || {
        let setting = env.borrow().get("SB_MODEL_IDLE").and_then(|time| humantime::parse_duration(time).ok());
        setting.unwrap_or(DEFAULT_IDLE_TIME).min(LONGEST_IDLE_TIME)
    };
    let settings = Settings {
        folder: context.data_dir.join(embedding::FOLDER),
        // The last is indexed first.
        collections: vec![
            Collection::of::<lookup::Entry>(),
            Collection::of::<tasks::TaskText>(),
            Collection::of::<notes::Note>(),
            Collection::of::<memory::Entry>(),
        ],
        idle_time: Box::new(idle_time),
        indexes_unasked: !context.is_ephemeral,
    };
    context.meaning().start(settings).await;

    if context.is_ephemeral {
        return;
    }
    let store = context.store().clone();
    // What fails, or is cut short, goes on at the next start.
    tokio::spawn(async move {
        renew_tokens::<memory::Entry>(store.clone()).await?;
        renew_tokens::<notes::Note>(store.clone()).await?;
        renew_tokens::<lookup::Entry>(store).await
    });
}
