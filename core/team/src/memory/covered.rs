//! Memory without its restricted and secret texts, so that watching it needs no audit line.

use serde_json::Value;
use switchboard_model::Error;
use switchboard_proto::{
    json::off_thread_if_heavy,
    v1::{
        EntryReport, ListMemoryRequest, MemoryEntries, MemoryEntry, MemoryFact, MemoryMatches, MemoryNote,
        MemoryRef, MemorySearch,
    },
};

use super::Operator;

/// Facts, and as many notes.
const SEARCHED_ENTRIES: u32 = 5000;
const SHOWN_ENTRIES: usize = 200;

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

fn matches(MemoryEntries { mut facts, mut notes }: MemoryEntries, words: &str) -> MemoryMatches {
    let is_all_searched = facts.len().max(notes.len()) < SEARCHED_ENTRIES as usize;
    // First, or a search could spell a secret out.
    cover(&mut facts, &mut notes);
    let words = words.to_lowercase();
    let has_every_word = |texts: [&str; 3]| {
        let text = texts.join(" ").to_lowercase();
        words.split_whitespace().all(|word| text.contains(word))
    };
    facts.retain(|fact| has_every_word([&fact.key, fact.label(), &fact.value]));
    notes.retain(|note| has_every_word([&note.title, &note.topics, &note.body]));
    let (total_facts, total_notes) = (facts.len() as u32, notes.len() as u32);
    facts.truncate(SHOWN_ENTRIES);
    notes.truncate(SHOWN_ENTRIES);
    MemoryMatches { facts, notes, total_facts, total_notes, is_all_searched }
}

impl Operator {
    pub async fn search_covered(
        self,
        MemorySearch { words, flagged }: MemorySearch,
    ) -> Result<MemoryMatches, Error> {
        let request = ListMemoryRequest { flagged, limit: SEARCHED_ENTRIES, ..ListMemoryRequest::default() };
        let entries = self.list(request).await?;
        Ok(off_thread_if_heavy(usize::MAX, move || matches(entries, &words)).await)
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
