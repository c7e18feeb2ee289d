//! Refusing a database that is lost or damaged, at the start and while the core runs.

use std::{fs::OpenOptions, os::unix::fs::OpenOptionsExt, path::Path, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use switchboard_store::{FileError, OpenError, Store, backup, salvage::salvage};

use crate::{backups::written_at, blocking, core::Core, layout::Layout};

const INSPECT_EVERY: Duration = Duration::from_secs(2);

impl Layout {
    /// None is made for a home that has had one. Blocks.
    pub fn open_store(&self) -> Result<Store> {
        let marker = backup::side_file(&self.database(), "-exists");
        let open = if marker.exists() || self.has_backups() { Store::open_existing } else { Store::open };
        let opened = open(&self.database())
            .inspect(|_| drop(OpenOptions::new().write(true).create_new(true).mode(0o600).open(marker)));
        opened.map_err(|error| match error {
            OpenError::Lost(_) | OpenError::File(_) => anyhow!(
                "{error}. {} To start with no data instead, move {}* and {} away.",
                self.recover(matches!(error, OpenError::File(_))),
                self.database().display(),
                self.backups().display()
            ),
            other => other.into(),
        })
    }

    /// Saves what can be read of a damaged file, and says what to restore and what that lacks. Blocks.
    fn recover(&self, is_damaged: bool) -> String {
        let backup = self.newest_good_backup();
        match (is_damaged.then(|| self.save_readable_rows(backup.as_deref())).flatten(), backup) {
            (Some(advice), _) => advice,
            (None, Some(backup)) => {
                let made = written_at(&backup).unwrap_or_default().strftime("%F %R UTC");
                format!("{} It lacks what was stored after {made}.", run_restore(&backup))
            }
            (None, None) => {
                "No good backup is here; if you have one elsewhere, run `sb restore FILE`.".into()
            }
        }
    }

    fn save_readable_rows(&self, backup: Option<&Path>) -> Option<String> {
        // Named by the damaged file's time, so that each start does not add another copy.
        let path = self.prepare_backup_of("salvaged", written_at(&self.database())?);
        let saved = salvage(&self.database(), backup, &self.backups()).ok()?;
        backup::keep(saved.copy, &path).ok()?;
        let extent = match saved.damaged_tables.join(", ") {
            none if none.is_empty() => "Every table could be read into that copy.".to_owned(),
            tables => format!(
                "That copy is current, but may lack rows of {tables}, or have them as in the last backup."
            ),
        };
        Some(format!("{} {extent}", run_restore(&path)))
    }
}

fn run_restore(backup: &Path) -> String {
    format!("Run `sb restore {}`.", shlex::try_quote(&backup.to_string_lossy()).unwrap_or_default())
}

impl Core {
    /// Saves what can be saved, once, and says what the operator is to do.
    pub async fn database_advice(&self) -> String {
        let (mut given, store) = (self.restore_advice.lock().await, &self.services().store);
        if let Some(advice) = &*given {
            return advice.clone();
        }
        let layout = self.layout.clone();
        let path = blocking(move || layout.prepare_backup("rescued")).await;
        let rescued = store.rescue(path.clone()).await;
        // Our log must not be applied to a file that has taken the database's name.
        let _ = store.checkpoint().await;
        let layout = self.layout.clone();
        let restore = match (&rescued, store.file_error()) {
            (Ok(()), Some(FileError::Gone(_))) => {
                format!("{} That copy has all that was stored.", run_restore(&path))
            }
            (Ok(()), _) => run_restore(&path),
            (Err(_), error) => {
                blocking(move || layout.recover(matches!(error, Some(FileError::Damaged { .. })))).await
            }
        };
        let advice = format!("Run `sb down`. {restore}");
        // A rescue that has failed, as on a full disk, is tried again.
        *given = rescued.is_ok().then(|| advice.clone());
        advice
    }

    /// Leaves the database whole in its own file, with an empty log.
    pub async fn close_database(&self) {
        let store = &self.services().store;
        if store.file_error().is_some() {
            self.database_advice().await;
        }
        let error = match store.checkpoint().await {
            Ok(true) => return,
            Ok(false) => "another program is reading it".into(),
            Err(error) => error.to_string(),
        };
        let text =
            format!("Part of the database is still in its -wal file, so copy the two together: {error}");
        tracing::info!(event = "config_warning", error = text);
    }
}

/// Tells the operator within seconds.
pub async fn watch(core: Arc<Core>) {
    let mut told: Option<FileError> = None;
    loop {
        tokio::time::sleep(INSPECT_EVERY).await;
        let _ = core.services().store.inspect().await;
        let found = core.services().store.file_error();
        match &found {
            Some(error) if told.is_none() => {
                let advice = core.database_advice().await;
                core.notices.send(format!("{error}, so nothing more is stored. {advice}"), None);
            }
            Some(_) => {}
            None => *core.restore_advice.lock().await = None,
        }
        told = found;
    }
}
