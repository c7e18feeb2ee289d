//! `recall`: a search, a list or an overview. None of them reads more rows as the memory grows.

use std::{cmp::Reverse, collections::BTreeMap};

use switchboard_process::text::clip;
use switchboard_search::{Filter, Hit, Query, Searchable, fold, meaning::Probe, search, tagged};
use switchboard_store::rusqlite::{Connection, Result, params};

use super::{
    access::{READABLE, Reader},
    entry::{Entry, FACT, names},
    lines::footnote,
    similar::title_key,
};

pub(super) const MAX_LIMIT: usize = 25;
/// How many notes of a topic or kind are looked at.
const LISTED: usize = 100;
/// How many topics one `topic` can stand for.
const MATCHED_TOPICS: usize = 10;
const OVERVIEW_ENTITIES: usize = 50;
const OVERVIEW_TOPICS: usize = 10;
/// A topic has a row of the tally for each level and audience; this many rows are added up.
const TOPIC_ROWS: usize = 500;

#[derive(Default)]
pub struct Recall {
    pub q: Option<String>,
    pub entity: Option<String>,
    pub topic: Option<String>,
    pub kind: Option<String>,
    pub limit: usize,
}

#[derive(Default)]
struct Listing {
    entries: Vec<Entry>,
    /// How many there are in all, and whether that is only a lower bound.
    total: usize,
    is_cut: bool,
}

impl Recall {
    pub fn answer(&self, db: &Connection, reader: &Reader, probe: Option<&Probe>) -> Result<String> {
        let mut filter = reader.filter();
        self.kind.iter().for_each(|kind| filter.require(&format!("kind:{kind}")));
        let (asked, listing) = match (&self.q, &self.entity, &self.topic, &self.kind) {
            (Some(q), ..) => (q, self.search(db, reader, q, filter, probe)?),
            (_, Some(entity), ..) => (entity, facts_of(db, reader, entity, self.limit)?),
            (_, _, Some(topic), _) => (topic, self.list(db, &topic_tags(db, reader, topic)?, &filter)?),
            (.., Some(kind)) => (kind, self.list(db, &[format!("kind:{kind}")], &reader.filter())?),
            _ => return overview(db, reader),
        };
        let readable = listing.entries.iter().filter(|entry| reader.may_read(entry));
        let mut lines: Vec<String> = readable.map(Entry::line).collect();
        if lines.is_empty() {
            lines.push(format!("No match for \"{}\".", clip(asked, 200)));
        }
        let more = if listing.is_cut { "or more not shown" } else { "more not shown" };
        let more = format!("{more}: narrow the search or raise limit (at most {MAX_LIMIT})");
        lines.extend(footnote(&[(listing.total - listing.entries.len(), &more), hidden(db, reader)?]));
        Ok(lines.join("\n"))
    }

    fn search(
        &self,
        db: &Connection,
        reader: &Reader,
        q: &str,
        mut filter: Filter,
        probe: Option<&Probe>,
    ) -> Result<Listing> {
        if let Some(entity) = &self.entity {
            filter.exclude_unless(&format!("kind:{FACT}"), [format!("entity:{entity}")]);
        }
        let exact = Entry::find(db, q)?.filter(|entry| {
            reader.may_read(entry)
                && !entry.is_retired
                && self.kind.as_ref().is_none_or(|kind| *kind == entry.kind)
                && self.entity.as_ref().is_none_or(|entity| !entry.is_fact() || *entity == entry.entity)
        });
        let found = search::<Entry>(db, &Query::new(&Entry::INDEX, q), &filter, probe)?.without_strangers();
        let mut hits = found.hits;
        hits.retain(|hit| exact.as_ref().is_none_or(|exact| exact.id != hit.row.id));
        let total = hits.len() + exact.iter().len();

        let name = title_key(q);
        let is_named = |hit: &Hit<Entry>| !hit.row.title.is_empty() && title_key(&hit.row.title) == name;
        // Shared words say less than meaning does, so without a model a verified entry goes first.
        let rank = |hit: &Hit<Entry>| Reverse(if found.by_meaning { 0 } else { hit.row.rank() });
        hits.sort_by_cached_key(|hit| {
            (!is_named(hit), Reverse((hit.has_every_term && !found.by_meaning).then(|| hit.row.rank())))
        });
        hits.truncate(self.limit - exact.iter().len());
        hits.sort_by_cached_key(|hit| (!is_named(hit), rank(hit)));
        let entries = exact.into_iter().chain(hits.into_iter().map(|hit| hit.row)).collect();
        Ok(Listing { entries, total, is_cut: !found.is_complete })
    }

    fn list(&self, db: &Connection, tags: &[String], filter: &Filter) -> Result<Listing> {
        let most = (LISTED / tags.len().max(1)).max(self.limit + 1);
        let mut listing = Listing::default();
        for tag in tags {
            let entries = tagged::<Entry>(db, tag, filter, most)?;
            listing.is_cut |= entries.len() == most;
            listing.entries.extend(entries);
        }
        listing.entries.sort_by_key(|entry| Reverse((entry.rank(), entry.id)));
        listing.entries.dedup_by_key(|entry| entry.id);
        listing.total = listing.entries.len();
        listing.entries.truncate(self.limit);
        Ok(listing)
    }
}

/// The tags of the topics that hold a word of `asked`.
fn topic_tags(db: &Connection, reader: &Reader, asked: &str) -> Result<Vec<String>> {
    let mut holding = db.prepare_cached(&format!(
        "SELECT DISTINCT name FROM memory_tally WHERE facet = 'topic' AND instr(name, ?4) AND {READABLE}
         LIMIT {MATCHED_TOPICS}"
    ))?;
    let words: Vec<String> = names(clip(asked, 200)).map(fold).take(MATCHED_TOPICS).collect();
    let mut topics: indexmap::IndexSet<String> = words.iter().cloned().collect();
    for word in &words {
        for name in holding
            .query_map(params![reader.clearance(), reader.needle(), reader.projects(), word], |row| {
                row.get(0)
            })?
        {
            topics.insert(name?);
        }
    }
    Ok(topics.iter().take(MATCHED_TOPICS).map(|name| format!("topic:{name}")).collect())
}

fn facts_of(db: &Connection, reader: &Reader, entity: &str, most: usize) -> Result<Listing> {
    let (total, _) = count_facts(db, reader, entity)?;
    Ok(Listing { entries: first_facts(db, reader, entity, most)?, total, is_cut: false })
}

pub fn first_facts(db: &Connection, reader: &Reader, entity: &str, most: usize) -> Result<Vec<Entry>> {
    let clauses = "WHERE kind = 'fact' AND entity = ? AND level <= ? ORDER BY ref LIMIT ?";
    Entry::select(db, clauses, params![entity, reader.clearance(), most])
}

/// How many of an entity's facts are within the reader's clearance, and how many above it.
pub fn count_facts(db: &Connection, reader: &Reader, entity: &str) -> Result<(usize, usize)> {
    db.prepare_cached(
        "SELECT coalesce(sum(entries * (level <= ?1)), 0), coalesce(sum(entries * (level > ?1)), 0)
         FROM memory_tally WHERE facet = 'entity' AND name = ?2",
    )?
    .query_row(params![reader.clearance(), entity], |row| row.try_into())
}

/// The same whatever was asked, so that it tells nothing of what the hidden entries say.
fn hidden(db: &Connection, reader: &Reader) -> Result<(usize, &'static str)> {
    let sql = "SELECT coalesce(sum(entries), 0) FROM memory_tally
               WHERE facet = 'kind' AND level > ?1 AND (audience = '' OR instr(audience, ?2))
        AND (project = '' OR ?3 IS NULL OR project IN (SELECT value FROM json_each(?3)))";
    let count = db
        .prepare_cached(sql)?
        .query_row(params![reader.clearance(), reader.needle(), reader.projects()], |row| row.get(0))?;
    Ok((count, "in all of memory need higher clearance, and were left out"))
}

fn overview(db: &Connection, reader: &Reader) -> Result<String> {
    let tally = |sql: String| {
        let mut statement = db.prepare_cached(&sql)?;
        let rows = statement
            .query_map(params![reader.clearance(), reader.needle(), reader.projects()], |row| {
                row.try_into()
            })?;
        rows.collect::<Result<Vec<(String, usize)>>>()
    };
    let by_name = |facet: &str| {
        tally(format!(
            "SELECT name, sum(entries) FROM memory_tally WHERE facet = '{facet}' AND {READABLE}
             GROUP BY name ORDER BY name LIMIT {OVERVIEW_ENTITIES} + 1"
        ))
    };
    let mut topics = BTreeMap::<String, usize>::new();
    for (name, count) in tally(format!(
        "SELECT name, entries FROM memory_tally INDEXED BY memory_top_topics WHERE facet = 'topic' AND {READABLE}
         ORDER BY entries DESC LIMIT {TOPIC_ROWS}"
    ))? {
        *topics.entry(name).or_default() += count;
    }
    let mut topics = Vec::from_iter(topics);
    topics.sort_by_key(|(_, count)| Reverse(*count));

    let (facts, notes): (Vec<_>, Vec<_>) = by_name("kind")?.into_iter().partition(|(kind, _)| kind == FACT);
    let sum = |counts: &[(String, usize)]| counts.iter().map(|(_, count)| count).sum::<usize>();
    let section = |heading: &str, counts: &[(String, usize)], most: usize| {
        let shown = counts.iter().take(most).map(|(name, count)| format!("{name} ({count})"));
        let shown: Vec<_> = shown.chain((counts.len() > most).then(|| "…".to_owned())).collect();
        (!shown.is_empty()).then(|| format!("{heading}: {}", shown.join(", ")))
    };
    let lines = [
        Some(format!("Memory holds {} facts and {} notes.", sum(&facts), sum(&notes))),
        section("Kinds of note", &notes, notes.len()),
        section("Entities", &by_name("entity")?, OVERVIEW_ENTITIES),
        section("Top topics", &topics, OVERVIEW_TOPICS),
        Some("Search with q, or list by entity, topic or kind.".to_owned()),
        footnote(&[hidden(db, reader)?]),
    ];
    Ok(lines.into_iter().flatten().collect::<Vec<_>>().join("\n"))
}
