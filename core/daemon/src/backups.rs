//! `data/backups/`: a copy each day, copies on request, and restoring.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::json;
use switchboard_audit::{Audit, notices::Notices};
use switchboard_config::env::Env;
use switchboard_model::identity::AgentRegistry;
use switchboard_store::backup;

use crate::{
    core,
    layout::{Layout, create_private},
    lock::{HomeLock, Role},
};

const DAILY: &str = "daily-";
const DAILY_KEPT: usize = 7;

impl Layout {
    /// A new name for a copy, in a folder that is there. Blocks.
    pub fn prepare_backup(&self, kind: &str) -> PathBuf {
        self.prepare_backup_of(kind, Timestamp::now())
    }

    pub fn prepare_backup_of(&self, kind: &str, time: Timestamp) -> PathBuf {
        let _ = create_private(&self.backups());
        self.backups().join(format!("{kind}-{}.db", time.strftime("%FT%H%M%S%.3fZ")))
    }

    /// The copies of these kinds, in the order of their names.
    fn copies(&self, kinds: &[&str]) -> Vec<PathBuf> {
        let mut paths = files_named(&self.backups(), kinds);
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "db"));
        paths.sort();
        paths
    }

    fn write_backup(&self, path: &Path) -> Result<()> {
        create_private(&self.backups())?;
        let written = backup::snapshot(&self.database(), &self.backups())
            .and_then(|snapshot| Ok(backup::keep(snapshot, path)?));
        written.with_context(|| format!("cannot write {}", path.display()))
    }

    /// A copy that is never deleted. Blocks.
    pub fn back_up(&self) -> Result<PathBuf> {
        let path = self.prepare_backup("manual");
        self.write_backup(&path).map(|()| path)
    }

    /// Makes today's copy unless it is there, and only then drops the oldest. Blocks.
    pub fn back_up_daily(&self) -> Result<()> {
        let today = self.backups().join(format!("{DAILY}{}.db", Timestamp::now().strftime("%F")));
        if !today.exists() {
            self.write_backup(&today)?;
        }
        // A copy from the future means that one clock was wrong, and it is not known which.
        let mut copies = self.copies(&[DAILY]);
        copies.retain(|copy| *copy <= today);
        Ok(copies.iter().rev().skip(DAILY_KEPT).try_for_each(fs::remove_file)?)
    }

    /// When the newest daily or requested copy was written. Blocks.
    pub fn last_backup(&self) -> Option<Timestamp> {
        self.copies(&[DAILY, "manual-"]).iter().filter_map(|copy| written_at(copy)).max()
    }

    pub fn has_backups(&self) -> bool {
        !self.copies(&[""]).is_empty()
    }

    /// Blocks.
    pub fn newest_good_backup(&self) -> Option<PathBuf> {
        let mut copies = self.copies(&[DAILY, "manual-", "rescued-"]);
        copies.sort_by_cached_key(|copy| written_at(copy).filter(|at| *at <= Timestamp::now()));
        copies
            .into_iter()
            .rfind(|copy| backup::read_only(copy).is_ok_and(|copy| backup::check(&copy).is_ok()))
    }

    /// Removes what a killed core left half written. Only for the process that has just taken the home.
    pub fn drop_unfinished_files(&self) {
        for dir in [&self.backups(), &self.data, &self.config] {
            for path in files_named(dir, &[backup::UNFINISHED]) {
                let _ = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
            }
        }
    }
}

fn files_named(dir: &Path, prefixes: &[&str]) -> Vec<PathBuf> {
    let is_named = |file: &fs::DirEntry| {
        prefixes.iter().any(|prefix| file.file_name().to_string_lossy().starts_with(prefix))
    };
    fs::read_dir(dir).into_iter().flatten().flatten().filter(is_named).map(|file| file.path()).collect()
}

pub fn written_at(file: &Path) -> Option<Timestamp> {
    file.metadata().ok()?.modified().ok()?.try_into().ok()
}

/// `sb restore`. It opens no store, so it works on a home whose database is damaged.
pub async fn restore(file: &Path) -> Result<()> {
    let layout = Layout::prepare(&Env::of_process())?;
    let _lock = HomeLock::acquire(&layout.data, Role::Ephemeral).await.context("nothing was restored")?;
    layout.drop_unfinished_files();
    let aside = layout.prepare_backup("replaced");
    let replaced = backup::restore(file, &layout.database(), &aside)
        .with_context(|| format!("{} was not restored", file.display()))?;
    let audit = Audit::open_dir(&layout.logs, Notices::default());
    let operator = core::operator(&AgentRegistry::new(&Default::default(), core::operator_name(&layout.env)));
    audit.administered(&operator, "Restore", &file.to_string_lossy()).done(None);
    println!(
        "{}",
        json!({ "restored": file.to_string_lossy(), "replaced": replaced.then(|| aside.to_string_lossy()) })
    );
    Ok(())
}
