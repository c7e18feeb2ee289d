//! `data/backups/`: a copy each day, copies on request, and restoring.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::json;
use switchboard_config::env::Env;
use switchboard_gateway::{
    identity::Roster,
    logs::{Audit, EventLog},
    notices::Notices,
};
use switchboard_store::backup;

use crate::{
    core,
    layout::Layout,
    lock::{HomeLock, Role},
};

const DAILY: &str = "daily-";
const DAILY_KEPT: usize = 7;

impl Layout {
    fn stamped_backup(&self, kind: &str) -> PathBuf {
        self.backups().join(format!("{kind}-{}.db", Timestamp::now().strftime("%FT%H%M%S%.3fZ")))
    }

    fn backups_named(&self, prefix: &str) -> Result<Vec<PathBuf>> {
        let entries = fs::read_dir(self.backups())?.flatten();
        let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
        let mut paths: Vec<_> = named.map(|entry| entry.path()).collect();
        paths.sort();
        Ok(paths)
    }

    fn write_backup(&self, path: &Path) -> Result<()> {
        let written = backup::snapshot(&self.database(), &self.backups())
            .and_then(|snapshot| Ok(backup::keep(snapshot, path)?));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// A copy that is never deleted. Blocks.
    pub fn back_up(&self) -> Result<PathBuf> {
        let path = self.stamped_backup("manual");
        self.write_backup(&path).map(|()| path)
    }

    /// Makes today's copy unless it is there, and only then drops the oldest. Blocks.
    pub fn back_up_daily(&self) -> Result<()> {
        let today = self.backups().join(format!("{DAILY}{}.db", Timestamp::now().strftime("%F")));
        if !today.exists() {
            self.write_backup(&today)?;
        }
        let mut copies = self.backups_named(DAILY)?;
        copies.retain(|path| path.extension().is_some_and(|extension| extension == "db"));
        Ok(copies.iter().rev().skip(DAILY_KEPT).try_for_each(fs::remove_file)?)
    }

    /// When the newest daily or requested copy was written. Blocks.
    pub fn last_backup(&self) -> Option<Timestamp> {
        let copies = [DAILY, "manual-"].into_iter().flat_map(|kind| self.backups_named(kind)).flatten();
        copies.filter_map(|copy| copy.metadata().ok()?.modified().ok()?.try_into().ok()).max()
    }

    /// Removes what a killed core left half written. Only while no copy is being made.
    pub fn drop_unfinished_backups(&self) {
        for path in self.backups_named(backup::UNFINISHED).unwrap_or_default() {
            let _ = fs::remove_file(path);
        }
    }
}

/// `sb restore`. It opens no store, so it works on a home whose database is damaged.
pub async fn restore(file: &Path) -> Result<()> {
    let layout = Layout::prepare(&Env::of_process())?;
    let _lock = HomeLock::acquire(&layout.data, Role::Brief).await.context("nothing was restored")?;
    let aside = layout.stamped_backup("replaced");
    let replaced = backup::restore(file, &layout.database(), &aside)
        .with_context(|| format!("{} was not restored", file.display()))?;
    let audit = Audit::open_dir(&layout.logs, Notices::new(EventLog::new(&layout.logs, false)));
    let operator = core::operator(&Roster::new(&Default::default(), core::operator_name(&layout.env)));
    audit.administered(&operator, "Restore", &file.to_string_lossy()).done(None);
    println!(
        "{}",
        json!({ "restored": file.to_string_lossy(), "replaced": replaced.then(|| aside.to_string_lossy()) })
    );
    Ok(())
}
