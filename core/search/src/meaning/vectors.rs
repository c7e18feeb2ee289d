//! The stored vectors, in memory while the helper runs, and their comparison with a query's.

use std::{collections::HashMap, sync::Arc, thread};

use indexmap::IndexSet;
use parking_lot::RwLock;
use switchboard_store::rusqlite::{Connection, Result};

use super::MAX_ROWS;
use crate::Filter;

/// Below this no search has a use for a row that shares no word with its query.
const LEAST_SIMILARITY: f64 = 0.15;

/// By collection.
pub(super) type Cache = RwLock<HashMap<&'static str, Vectors>>;

#[derive(Default)]
pub(super) struct Vectors {
    last_seq: i64,
    /// Each row's place among `rows`, by its id. A deleted row stays until the cache is dropped.
    places: HashMap<i64, usize>,
    rows: Vec<Row>,
    values: Vec<i8>,
    /// Many rows have the same tags.
    tags: IndexSet<Box<str>>,
}

struct Row {
    id: i64,
    seq: i64,
    length: f32,
    tags: u32,
}

/// In blocks of a fixed length, for which the compiler finds better vector instructions.
fn dot(a: &[i8], b: &[i8]) -> f32 {
    let sum = |a: &[i8], b: &[i8]| {
        (0..a.len().min(b.len())).fold(0, |sum, at| sum + i32::from(a[at]) * i32::from(b[at]))
    };
    let ((a, rest_of_a), (b, rest_of_b)) = (a.as_chunks::<32>(), b.as_chunks::<32>());
    (a.iter().zip(b).map(|(a, b)| sum(a, b)).sum::<i32>() + sum(rest_of_a, rest_of_b)) as f32
}

fn length(vector: &[i8]) -> f32 {
    dot(vector, vector).sqrt().max(1.0)
}

pub(super) fn from_blob(blob: &[u8]) -> impl ExactSizeIterator<Item = i8> {
    blob.iter().map(|byte| byte.cast_signed())
}

pub(super) fn to_blob(vector: &[i8]) -> Vec<u8> {
    vector.iter().map(|value| value.cast_unsigned()).collect()
}

impl Vectors {
    fn catch_up(&mut self, db: &Connection, collection: &str, dimensions: usize) -> Result<()> {
        if self.rows.len() > MAX_ROWS + MAX_ROWS / 4 {
            *self = Self::default();
        }
        let sql =
            "SELECT seq, row, tags, vector FROM search_vectors WHERE collection = ? AND seq > ? ORDER BY seq";
        let mut query = db.prepare_cached(sql)?;
        let mut stored = query.query((collection, self.last_seq))?;
        while let Some(stored) = stored.next()? {
            let (seq, id, tags, blob) =
                (stored.get(0)?, stored.get(1)?, stored.get_ref(2)?.as_str()?, stored.get_ref(3)?.as_blob()?);
            self.last_seq = seq;
            if blob.len() != dimensions {
                continue;
            }
            let place = *self.places.entry(id).or_insert(self.rows.len());
            let range = place * dimensions..(place + 1) * dimensions;
            self.values.resize(self.values.len().max(range.end), 0);
            self.values[range.clone()].iter_mut().zip(from_blob(blob)).for_each(|(value, new)| *value = new);
            let tags =
                self.tags.get_index_of(tags).unwrap_or_else(|| self.tags.insert_full(tags.into()).0) as u32;
            let row = Row { id, seq, length: length(&self.values[range]), tags };
            match self.rows.get_mut(place) {
                Some(earlier) => *earlier = row,
                None => self.rows.push(row),
            }
        }
        Ok(())
    }
}

/// A text's vector, to search with.
pub struct Probe {
    pub(super) vector: Vec<i8>,
    pub(super) baseline: f32,
    pub(super) cache: Arc<Cache>,
}

pub(crate) struct Neighbour {
    pub id: i64,
    pub similarity: f64,
    seq: i64,
}

impl Neighbour {
    /// Whether its row is still as it was when it got this vector and these tags.
    pub fn is_current(&self, db: &Connection) -> Result<bool> {
        db.prepare_cached("SELECT 1 FROM search_vectors WHERE seq = ?")?.exists([self.seq])
    }
}

impl Probe {
    /// The cosine, on a scale where this model's unrelated texts have 0.
    fn scaled(&self, cosine: f32) -> f64 {
        f64::from((cosine - self.baseline) / (1.0 - self.baseline))
    }

    pub(super) fn similarity(&self, other: &[i8]) -> f64 {
        self.scaled(dot(&self.vector, other) / length(&self.vector) / length(other))
    }

    /// The rows nearest to it of those that pass the filter, nearest first, beside what `meanwhile` gives.
    pub(crate) fn nearest<R>(
        &self,
        db: &Connection,
        (collection, filter, most): (&'static str, &Filter, usize),
        meanwhile: impl FnOnce() -> Result<R>,
    ) -> Result<(Vec<Neighbour>, R)> {
        self.cache.write().entry(collection).or_default().catch_up(db, collection, self.vector.len())?;
        let compare = || self.compare(&self.cache.read()[collection], filter, most);
        thread::scope(|scope| {
            let comparing = thread::Builder::new().spawn_scoped(scope, compare);
            let other = meanwhile()?;
            Ok((comparing.ok().and_then(|thread| thread.join().ok()).unwrap_or_else(compare), other))
        })
    }

    fn compare(&self, vectors: &Vectors, filter: &Filter, most: usize) -> Vec<Neighbour> {
        let nearer_first =
            |a: &Neighbour, b: &Neighbour| b.similarity.total_cmp(&a.similarity).then(b.id.cmp(&a.id));
        let (mut nearest, mut floor, own_length) = (Vec::new(), LEAST_SIMILARITY, length(&self.vector));
        let mut is_admitted = vec![None; vectors.tags.len()];
        for (row, vector) in vectors.rows.iter().zip(vectors.values.chunks_exact(self.vector.len())) {
            let (similarity, tags) =
                (self.scaled(dot(&self.vector, vector) / own_length / row.length), row.tags as usize);
            // The filter is the slower test. A row that fails it takes no place, and raises no floor.
            if similarity >= floor
                && *is_admitted[tags].get_or_insert_with(|| filter.admits(&vectors.tags[tags]))
            {
                nearest.push(Neighbour { id: row.id, similarity, seq: row.seq });
            }
            if nearest.len() > 2 * most {
                floor = nearest.select_nth_unstable_by(most, nearer_first).1.similarity;
                nearest.truncate(most);
            }
        }
        nearest.sort_unstable_by(nearer_first);
        nearest.truncate(most);
        nearest
    }

    /// Of a row that has been found otherwise, after [`Self::nearest`].
    pub(crate) fn similarity_of(&self, db: &Connection, collection: &str, id: i64) -> Result<Option<f64>> {
        let found = self.cache.read().get(collection).and_then(|vectors| {
            let place = *vectors.places.get(&id)?;
            let similarity =
                self.similarity(&vectors.values[place * self.vector.len()..][..self.vector.len()]);
            Some(Neighbour { id, similarity, seq: vectors.rows[place].seq })
        });
        Ok(match found {
            Some(found) if found.is_current(db)? => Some(found.similarity),
            _ => None,
        })
    }
}
