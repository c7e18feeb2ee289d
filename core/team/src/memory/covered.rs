//! Memory without its restricted and secret texts, so that watching it needs no audit line.

use serde_json::Value;
use switchboard_model::Error;
use switchboard_proto::v1::{
    EntryReport, MemoryEntry, MemoryFact, MemoryMatches, MemoryNote, MemoryRef, MemorySearch,
};
use switchboard_store::rusqlite::{self, Connection};

use super::{Operator, entry::Entry};

fn is_sensitive(sensitivity: &str) -> bool {
    !matches!(sensitivity, "public" | "internal")
}

/// Returns whether there was anything to cover.
fn cover(facts: &mut [MemoryFact], notes: &mut [MemoryNote]) -> bool {
    let mut has_covered = false;
    for fact in facts.iter_mut().filter(|fact| is_sensitive(&fact.sensitivity)) {
        (fact.value, fact.note, has_covered) = (String::new(), None, true);
    }
    for note in notes.iter_mut().filter(|note| is_sensitive(&note.sensitivity)) {
        (note.body, has_covered) = (String::new(), true);
    }
    has_covered
}

/// A covered text is not searched, or a search could spell it out.
const MATCHES: &str = "
    SELECT ref, project, iif(?3, concat_ws(' ', ref, title, topics, updated_by, iif(level < 2, body, '')), '')
    FROM memory_entries
    WHERE ?1 IN ('', kind) AND retired = (?2 = 'retired') AND (?2 != 'flagged' OR flag NOT NULL) AND (?2 != 'unverified' OR NOT verified)
    ORDER BY updated_at DESC, ref";

fn search(
    db: &Connection,
    MemorySearch { paging, kind, state }: MemorySearch,
) -> rusqlite::Result<MemoryMatches> {
    let paging = paging.unwrap_or_default();
    let (words, mut found, mut query) = (paging.search(), Vec::new(), db.prepare_cached(MATCHES)?);
    for row in query.query_map((kind, state, !words.is_empty()), |row| row.try_into())? {
        let (reference, project, text): (String, String, String) = row?;
        found.extend((paging.shows(&project) && words.are_in(&[&text])).then_some(reference));
    }
    let ((page, total), mut entries) = (paging.take(found), Vec::new());
    for reference in page {
        let MemoryEntry { mut fact, mut note } =
            Entry::find(db, &reference)?.map(Into::into).unwrap_or_default();
        let is_covered = cover(fact.as_mut_slice(), note.as_mut_slice());
        entries.push(EntryReport { fact, note, is_covered, changes: Vec::new() });
    }
    Ok(MemoryMatches { entries, total })
}

impl Operator {
    pub async fn search_covered(self, request: MemorySearch) -> Result<MemoryMatches, Error> {
        self.store.read(move |db| Ok(search(db, request)?)).await
    }

    pub async fn covered_entry(self, entry: MemoryRef) -> Result<EntryReport, Error> {
        let mut changes = self.clone().history(entry.clone()).await?.changes;
        let MemoryEntry { mut fact, mut note } = self.get(entry).await?;
        let is_sensitive_now = cover(fact.as_mut_slice(), note.as_mut_slice());
        let mut is_covered = is_sensitive_now;
        let was_sensitive = |snapshot: &str| {
            is_sensitive(
                snapshot.parse::<Value>().unwrap_or_default()["sensitivity"].as_str().unwrap_or_default(),
            )
        };
        for change in &mut changes {
            is_covered |=
                change.snapshot.take_if(|before| is_sensitive_now || was_sensitive(before)).is_some();
        }
        Ok(EntryReport { fact, note, changes, is_covered })
    }
}
