//! Storing entries, so that their history, counts and index always go with them.

use jiff::Timestamp;
use switchboard_model::time::iso_time;
use switchboard_search::{Changes, Searchable};
use switchboard_store::rusqlite::{self, Connection, Result, params};

use super::entry::Entry;

pub struct Ledger<'a> {
    pub db: &'a Connection,
    pub now: String,
    index: Changes,
}

impl<'a> Ledger<'a> {
    /// Runs `work` in the caller's transaction.
    pub fn with<T, E>(db: &'a Connection, work: impl FnOnce(&mut Self) -> Result<T, E>) -> Result<T, E>
    where
        E: From<rusqlite::Error>,
    {
        let mut ledger = Self { db, now: iso_time(Timestamp::now()), index: Changes::default() };
        let outcome = work(&mut ledger)?;
        ledger.index.apply(db, &Entry::INDEX)?;
        Ok(outcome)
    }

    /// Stores the next version of an entry, and logs the previous one.
    pub fn change(&mut self, before: Option<&Entry>, mut after: Entry, change: Change) -> Result<Entry> {
        if let Some(before) = before {
            after.version = before.version + 1;
            self.remove(before)?;
        }
        self.log(&after.reference, change, before)?;
        self.add(after)
    }

    pub fn log(&self, reference: &str, change: Change, before: Option<&Entry>) -> Result<()> {
        let sql =
            "INSERT INTO memory_history (ts, ref, action, author, why, snapshot) VALUES (?, ?, ?, ?, ?, ?)";
        let row =
            params![self.now, reference, change.action, change.by, change.why, before.map(Entry::snapshot)];
        self.db.prepare_cached(sql)?.execute(row).map(drop)
    }

    pub fn add(&mut self, mut entry: Entry) -> Result<Entry> {
        let id = entry.insert(self.db)?;
        entry.id = Some(id);
        if !entry.is_retired {
            self.count(&entry, 1)?;
            self.index.add(id, entry.rank(), entry.tokens());
        }
        Ok(entry)
    }

    pub fn remove(&mut self, entry: &Entry) -> Result<()> {
        self.db.prepare_cached("DELETE FROM memory_entries WHERE id = ?")?.execute([entry.id])?;
        if let Some(id) = entry.id.filter(|_| !entry.is_retired) {
            self.count(entry, -1)?;
            self.index.remove(id, entry.rank());
        }
        Ok(())
    }

    /// The index only notes a removal, and keeps the words until its segments are merged.
    pub fn erase_removed_words(&mut self) -> Result<()> {
        std::mem::take(&mut self.index).apply(self.db, &Entry::INDEX)?;
        self.db.execute_batch("INSERT INTO memory_fts (memory_fts) VALUES ('optimize')")
    }

    fn count(&self, entry: &Entry, step: i64) -> Result<()> {
        let mut add = self.db.prepare_cached(
            "INSERT INTO memory_tally VALUES (?, ?, ?, ?, ?, ?6) ON CONFLICT DO UPDATE SET entries = entries + ?6",
        )?;
        let mut prune = self.db.prepare_cached(
            "DELETE FROM memory_tally WHERE (facet, name, level, audience, project) = (?, ?, ?, ?, ?) AND entries = 0",
        )?;
        let (level, audience) = (entry.level as u8, entry.audience().column());
        for (facet, name) in entry.facets() {
            add.execute(params![facet, name, level, audience, entry.project, step])?;
            if step < 0 {
                prune.execute(params![facet, name, level, audience, entry.project])?;
            }
        }
        Ok(())
    }
}

/// A line of the history.
pub struct Change<'a> {
    pub action: &'a str,
    pub by: &'a str,
    pub why: &'a str,
}
