//! What only the operator can do.

use std::time::Duration;

use jiff::Timestamp;
use switchboard_model::{Error, ErrorCode, identity::Agent, marks::items, time::iso_time};
use switchboard_proto::v1::*;
use switchboard_search::fold;
use switchboard_store::{Store, rusqlite::params};

use super::{
    edit,
    entry::Entry,
    history, import,
    write::{Author, MAX_REMARK_CHARS, check_version, free_note_id},
};

use crate::marks::HISTORY;

const HISTORY_LINES: usize = 200;
const ACCESS_LINES: usize = 100_000;

#[derive(Clone)]
pub struct Operator {
    pub(super) store: Store,
    who: Author,
}

impl Operator {
    pub(super) fn new(store: Store, operator: &Agent) -> Self {
        Self { store, who: Author::trusted(operator) }
    }

    pub async fn list(self, request: ListMemoryRequest) -> Result<MemoryEntries, Error> {
        let listed = self.store.read(move |db| {
            let ListMemoryRequest { entity, topic, flagged, limit } = request;
            let most = if limit == 0 { u32::MAX } else { limit };
            let mut entries = Vec::new();
            if topic.is_none() {
                let clauses =
                    "WHERE kind = 'fact' AND (?1 IS NULL OR entity = ?1) AND (NOT ?2 OR flag IS NOT NULL)
                               ORDER BY ref LIMIT ?3";
                let entity = entity.as_deref().map(str::to_lowercase);
                entries = Entry::select(db, clauses, params![entity, flagged, most])?;
            }
            if entity.is_none() {
                let clauses = "WHERE kind != 'fact' AND (NOT ? OR flag IS NOT NULL AND NOT retired) LIMIT ?";
                let notes =
                    Entry::select(db, clauses, params![flagged, topic.as_ref().map_or(most, |_| u32::MAX)])?;
                let topic = fold(&topic.unwrap_or_default());
                entries.extend(
                    notes.into_iter().filter(|note| fold(&note.topics).contains(&topic)).take(most as usize),
                );
            }
            let mut listed = MemoryEntries::default();
            for MemoryEntry { fact, note } in entries.into_iter().map(MemoryEntry::from) {
                listed.facts.extend(fact);
                listed.notes.extend(note);
            }
            Ok(listed)
        });
        listed.await
    }

    pub async fn get(self, request: MemoryRef) -> Result<MemoryEntry, Error> {
        self.store.read(move |db| self.who.reader.entry(db, &request.reference).map(Into::into)).await
    }

    pub async fn set_fact(self, mut request: SetFactRequest) -> Result<MemoryEntry, Error> {
        request.why.get_or_insert_with(|| "sb memory set".to_owned());
        edit(&self.store, move |ledger| self.who.set_fact(ledger, request).map(Into::into)).await
    }

    pub async fn add_note(self, request: AddNoteRequest) -> Result<MemoryEntry, Error> {
        let added = edit(&self.store, move |ledger| {
            self.who.add_note(ledger, &free_note_id(ledger.db)?, request, "sb memory note")
        });
        added.await.map(Into::into)
    }

    pub async fn edit_note(self, mut request: EditNoteRequest) -> Result<MemoryEntry, Error> {
        request.why.get_or_insert_with(|| "sb memory edit".to_owned());
        edit(&self.store, move |ledger| self.who.edit_note(ledger, request).map(Into::into)).await
    }

    pub async fn verify(self, request: MemoryRef) -> Result<MemoryEntry, Error> {
        self.mark(request, "verify", |entry| Ok(Entry { is_verified: true, ..entry })).await
    }

    pub async fn unflag(self, request: MemoryRef) -> Result<MemoryEntry, Error> {
        self.mark(request, "unflag", |entry| Ok(Entry { flag: None, flagged_by: None, ..entry })).await
    }

    pub async fn retire(self, request: MemoryRef) -> Result<MemoryEntry, Error> {
        self.who.required("why", request.why.as_deref().unwrap_or_default(), MAX_REMARK_CHARS)?;
        let retire = |entry: Entry| match entry.is_fact() {
            true => Err(error!(
                InvalidArguments,
                "a fact cannot be retired: correct it with `sb memory set`, or purge it"
            )),
            false => Ok(Entry { is_retired: true, ..entry }),
        };
        self.mark(request, "retire", retire).await
    }

    pub async fn restore(self, request: MemoryRef) -> Result<MemoryEntry, Error> {
        let restore = |entry: Entry| match entry.is_retired {
            true => Ok(Entry { is_retired: false, ..entry }),
            false => Err(error!(Conflict, "{} is not retired", entry.reference)),
        };
        self.mark(request, "restore", restore).await
    }

    async fn mark(
        self,
        request: MemoryRef,
        action: &'static str,
        change: fn(Entry) -> Result<Entry, Error>,
    ) -> Result<MemoryEntry, Error> {
        let marked = edit(&self.store, move |ledger| {
            let why = request.why.unwrap_or_else(|| format!("sb memory {action}"));
            self.who.optional("why", Some(&why), MAX_REMARK_CHARS)?;
            let before = self.who.reader.entry(ledger.db, &request.reference)?;
            check_version(&before, request.version)?;
            let after = change(before.clone())?;
            if after.is_verified && after.flag.is_none() {
                items::clear(ledger.db, &after.reference)?;
            }
            Ok(ledger.change(Some(&before), after, self.who.change(action, &why))?)
        });
        marked.await.map(Into::into)
    }

    pub async fn purge(self, request: PurgeMemoryRequest) -> Result<Empty, Error> {
        let purged = edit(&self.store, move |ledger| {
            self.who.required("why", &request.why, MAX_REMARK_CHARS)?;
            let reference = request.reference.trim().to_lowercase();
            let last = history::changes(ledger.db, &reference, 1)?.pop();
            let was_proposed =
                ledger.db.execute("DELETE FROM memory_proposals WHERE key = ?", [&reference])? > 0;
            let entry = match self.who.reader.entry(ledger.db, &request.reference) {
                // An earlier purge may not have reached the file.
                Err(_) if was_proposed || last.is_some_and(|change| change.action == "purge") => {
                    return Ok(ledger.erase_removed_words()?);
                }
                entry => entry?,
            };
            check_version(&entry, request.version)?;
            ledger.db.execute("DELETE FROM memory_history WHERE ref = ?", [&entry.reference])?;
            ledger.db.execute("DELETE FROM rule_proposals WHERE subject = ?", [&entry.reference])?;
            items::clear(ledger.db, &format!("{HISTORY}{}", entry.reference))?;
            if !request.keep_current {
                items::clear(ledger.db, &entry.reference)?;
            }

            ledger.remove(&entry)?;
            if request.keep_current {
                // A flag may quote the earlier text.
                ledger
                    .add(Entry { flag: entry.flag.as_ref().map(|_| "(purged)".into()), ..entry.clone() })?;
            }
            ledger.log(&entry.reference, self.who.change("purge", &request.why), None)?;
            Ok(ledger.erase_removed_words()?)
        });
        let purged = purged.await;
        // A denied proposal has no entry, but its text may be in the file.
        if purged.as_ref().is_err_and(|error| error.code != ErrorCode::NotFound) {
            return purged.map(|()| Empty {});
        }
        self.store.vacuum().await.map_err(|error| {
            error!(StorageFailed, "it is purged, but its text may still be in the database's file: {error}. Run the command again.")
        })?;
        purged
            .map(|()| Empty {})
            .map_err(|error| error!(NotFound, "{error} (the text of any denied proposal has been erased)"))
    }

    pub async fn history(self, request: MemoryRef) -> Result<MemoryHistory, Error> {
        let read = self.store.read(move |db| {
            let changes = history::changes(db, &request.reference.trim().to_lowercase(), HISTORY_LINES)?;
            if changes.is_empty() {
                self.who.reader.entry(db, &request.reference)?;
            }
            Ok(MemoryHistory { changes })
        });
        read.await
    }

    pub async fn access(self, request: MemoryAccessRequest) -> Result<MemoryReads, Error> {
        let since = Timestamp::now().checked_sub(Duration::from_secs(request.since_seconds));
        let since = iso_time(since.unwrap_or(Timestamp::MIN).max(Timestamp::UNIX_EPOCH));
        let read = self.store.read(move |db| {
            let mut statement = db.prepare_cached(
                "SELECT ts, agent, ref, reason FROM memory_access WHERE ts >= ?1 AND (?2 IS NULL OR agent = ?2)
                 ORDER BY ts DESC, id DESC LIMIT ?3",
            )?;
            let reads = statement.query_map(params![since, request.agent, ACCESS_LINES], |row| {
                let (ts, agent, key, reason) = row.try_into()?;
                Ok(MemoryRead { ts, agent, key, reason })
            })?;
            Ok(MemoryReads { reads: reads.collect::<Result<_, _>>()? })
        });
        read.await
    }

    pub async fn import(self, request: ImportMemoryRequest) -> Result<ImportMemoryResponse, Error> {
        import::import(&self.store, self.who, request.json).await
    }
}
