//! Making a table and its index match rows that were read from elsewhere.

use std::collections::HashMap;

use serde::Serialize;
use sha2::{Digest, Sha256};
use switchboard_proto::json::off_thread_if_heavy;
use switchboard_store::{
    Error, Store,
    rusqlite::{Connection, Result, Row},
};

use crate::{Changes, Searchable};

/// One transaction holds this much at most, so that agents' writes never wait long for a refresh.
const ROWS_PER_WRITE: usize = 500;
const TEXT_BYTES_PER_WRITE: usize = 256 << 10;

pub trait Mirrored: Searchable + Serialize + Send + 'static {
    const TABLE: &'static str;

    /// What an earlier version of this row has in common with it.
    fn identity(&self) -> &str;
    /// Stores the row, with its [`Self::digest`] and rank.
    fn insert(&self, db: &Connection) -> Result<()>;

    fn digest(&self) -> i64 {
        let digest = Sha256::digest(serde_json::to_vec(self).unwrap_or_default());
        i64::from_le_bytes(std::array::from_fn(|at| digest[at]))
    }

    /// Stores and indexes `rows` in the caller's transaction.
    fn insert_all(db: &Connection, rows: Vec<Self>) -> Result<()> {
        write(db, rows.into_iter().map(|row| (None, Some((row.tokens(), row)))).collect())
    }
}

/// What is needed to tell whether a stored row has changed.
pub struct Stored {
    id: i64,
    rank: u16,
    digest: i64,
    pub identity: String,
}

impl Stored {
    /// From the columns id, rank, digest and identity.
    pub fn from_row(row: &Row) -> Result<Self> {
        let (id, rank, digest, identity) = row.try_into()?;
        Ok(Self { id, rank, digest, identity })
    }
}

/// A row to remove, and one to add in the same transaction.
type Replacement<T> = (Option<Stored>, Option<T>);

/// Replaces `stored` by `wanted`, writing only what differs. At any moment, a reader finds either
/// the old or the new version of a row.
pub async fn mirror<T: Mirrored>(store: &Store, stored: Vec<Stored>, wanted: Vec<T>) -> Result<(), Error> {
    for batch in off_thread_if_heavy(usize::MAX, || batches(differences(stored, wanted))).await {
        let tokenize = |(old, new): Replacement<T>| (old, new.map(|row| (row.tokens(), row)));
        let batch = off_thread_if_heavy(usize::MAX, move || batch.into_iter().map(tokenize).collect()).await;
        store.write(|db| write(db, batch).map_err(Error::from)).await?;
    }
    Ok(())
}

fn differences<T: Mirrored>(stored: Vec<Stored>, mut wanted: Vec<T>) -> Vec<Replacement<T>> {
    let mut by_digest: HashMap<i64, Vec<Stored>> = HashMap::new();
    stored.into_iter().for_each(|old| by_digest.entry(old.digest).or_default().push(old));
    wanted.retain(|row| by_digest.get_mut(&row.digest()).and_then(Vec::pop).is_none());

    let mut outdated: HashMap<String, Vec<Stored>> = HashMap::new();
    by_digest
        .into_values()
        .flatten()
        .for_each(|old| outdated.entry(old.identity.clone()).or_default().push(old));
    let pair = |row: T| (outdated.get_mut(row.identity()).and_then(Vec::pop), Some(row));
    let mut replacements: Vec<_> = wanted.into_iter().map(pair).collect();
    replacements.extend(outdated.into_values().flatten().map(|old| (Some(old), None)));
    replacements
}

fn batches<T: Mirrored>(replacements: Vec<Replacement<T>>) -> Vec<Vec<Replacement<T>>> {
    let (mut batches, mut bytes) = (Vec::<Vec<_>>::new(), 0);
    for replacement in replacements {
        let size: usize = replacement.1.iter().flat_map(T::fields).map(|field| field.len()).sum();
        bytes += size;
        match batches.last_mut() {
            Some(batch) if batch.len() < ROWS_PER_WRITE && bytes <= TEXT_BYTES_PER_WRITE => {
                batch.push(replacement)
            }
            _ => {
                batches.push(vec![replacement]);
                bytes = size;
            }
        }
    }
    batches
}

fn write<T: Mirrored>(db: &Connection, batch: Vec<Replacement<(String, T)>>) -> Result<()> {
    let mut changes = Changes::default();
    let mut delete = db.prepare_cached(&format!("DELETE FROM {} WHERE id = ?", T::TABLE))?;
    for (old, new) in batch {
        if let Some(old) = old {
            delete.execute([old.id])?;
            changes.remove(old.id, old.rank);
        }
        if let Some((tokens, row)) = new {
            row.insert(db)?;
            changes.add(db.last_insert_rowid(), row.rank(), tokens);
        }
    }
    changes.apply(db, &T::INDEX)
}
