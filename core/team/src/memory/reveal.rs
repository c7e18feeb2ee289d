//! Reading entries whole. A gated one is shown only once the reason for it is on disk.

use jiff::Timestamp;
use switchboard_model::{Error, time::iso_time};
use switchboard_process::text::clip;
use switchboard_store::{Store, rusqlite::params};

use super::{
    access::level_name,
    entry::Entry,
    lines::footnote,
    recall::{count_facts, first_facts},
    write::{Author, MAX_REMARK_CHARS},
};

const MIN_REASON_CHARS: usize = 8;
const PROFILE_FACTS: usize = 200;

/// One fact or note.
pub async fn entry(
    store: &Store,
    who: Author,
    reference: String,
    reason: Option<String>,
) -> Result<String, Error> {
    let reader = who.reader.clone();
    let entry = store.read(move |db| reader.entry(db, &reference)).await?;
    let Entry { reference, level, .. } = &entry;
    if entry.is_retired {
        return Err(error!(NotFound, "{reference} is retired"));
    } else if entry.is_gated() {
        let reason = reason.filter(|reason| is_enough(reason)).ok_or_else(|| {
            let level = level_name(*level);
            error!(InvalidArguments, "{reference} is {level} and requires a \"reason\" of {MIN_REASON_CHARS} characters or more, which is logged")
        })?;
        log_reads(store, who, vec![reference.clone()], reason).await?;
    }
    Ok(entry.in_full())
}

/// An entity's facts.
pub async fn profile(
    store: &Store,
    who: Author,
    entity: String,
    reason: Option<String>,
) -> Result<String, Error> {
    let (reader, name) = (who.reader.clone(), entity.clone());
    let read = store.read(move |db| {
        Ok::<_, Error>((first_facts(db, &reader, &name, PROFILE_FACTS)?, count_facts(db, &reader, &name)?))
    });
    let (facts, (readable, hidden)) = read.await?;
    if facts.is_empty() {
        let (entity, level) = (clip(&entity, 200), level_name(who.reader.level));
        return Ok(format!("There are no facts about {entity:?} within your clearance ({level})."));
    }
    let mut gated: Vec<_> =
        facts.iter().filter(|fact| fact.is_gated()).map(|fact| fact.reference.clone()).collect();
    if let Some(reason) = reason.filter(|reason| is_enough(reason) && !gated.is_empty()) {
        log_reads(store, who, std::mem::take(&mut gated), reason).await?;
    }
    let lines =
        facts.iter().map(|fact| format!("  {}", fact.fact_line("", gated.is_empty() || !fact.is_gated())));
    let footnote = footnote(&[
        (gated.len(), "withheld: showing them requires a \"reason\", which is logged"),
        (readable - facts.len(), "more not shown: use recall"),
        (hidden, "hidden: they need higher clearance"),
    ]);
    Ok([format!("{entity}:")].into_iter().chain(lines).chain(footnote).collect::<Vec<_>>().join("\n"))
}

fn is_enough(reason: &str) -> bool {
    reason.chars().count() >= MIN_REASON_CHARS
}

async fn log_reads(store: &Store, who: Author, references: Vec<String>, reason: String) -> Result<(), Error> {
    let logged = store.write(move |db| {
        who.required("reason", &reason, MAX_REMARK_CHARS)?;
        let now = iso_time(Timestamp::now());
        let mut log =
            db.prepare_cached("INSERT INTO memory_access (ts, agent, ref, reason) VALUES (?, ?, ?, ?)")?;
        for reference in references {
            log.execute(params![now, who.reader.name, reference, reason])?;
        }
        Ok(())
    });
    logged.await
}
