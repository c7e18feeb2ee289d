//! The chores that would otherwise need a cron line: the daily backup, and dropping old logs.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use jiff::{SignedDuration, Timestamp};
use switchboard_store::{Error, clock};

use crate::{blocking, core::Core};

const EVERY: Duration = Duration::from_secs(3600);
const DEFAULT_LOG_DAYS: u16 = 90;

/// Runs at the start, after each reload and every hour. The operator hears once of a chore that keeps failing.
pub async fn run(core: Arc<Core>) {
    let (mut reloads, mut told) = (core.env.subscribe(), [false; 2]);
    loop {
        let (layout, store) = (core.layout.clone(), core.services().store.clone());
        let backup = blocking(move || match store.file_error() {
            // The operator hears of that by itself, and the good copies stay.
            Some(_) => Ok(()),
            None => layout.back_up_daily().or_else(|error| store.check().map_or(Ok(()), |()| Err(error))),
        });
        let backup = backup.await.context("The daily backup failed");
        let pruning = prune_logs(&core).await.context("Old logs were not deleted");
        for (outcome, told) in [backup, pruning].into_iter().zip(&mut told) {
            if let (Err(error), false) = (&outcome, *told) {
                core.notices.send(format!("{error:#}."), None);
            }
            *told = outcome.is_err();
        }
        let _ = tokio::time::timeout(EVERY, reloads.changed()).await;
    }
}

async fn prune_logs(core: &Core) -> Result<()> {
    let chosen = core.setting("SB_LOG_DAYS").map(|days| days.parse::<u16>()).transpose();
    let chosen = chosen.ok().context("SB_LOG_DAYS must be a number of days, or 0 to keep them all")?;
    let days = chosen.unwrap_or(DEFAULT_LOG_DAYS);
    let now = core
        .services()
        .store
        .write(|db| Ok::<_, Error>(clock::retention_time(db, Timestamp::now().as_second())?));
    // On a full disk the time cannot be noted. Then nothing goes, and the backup's notice says why.
    let Ok(now) = now.await else { return Ok(()) };
    let before = Timestamp::from_second(now)? - SignedDuration::from_hours(24 * i64::from(days));
    // Somebody who has just moved in has not yet chosen to lose the logs that they brought.
    let is_newcomer =
        chosen.is_none() && switchboard_migrate::moved_in_at(&core.services().store).await? > Some(before);
    if days == 0 || is_newcomer {
        return Ok(());
    }
    let dir = core.layout.logs.clone();
    Ok(blocking(move || switchboard_audit::prune(&dir, before)).await?)
}
