//! The stored vectors, in memory while the helper runs, and their comparison with a query's.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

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

fn dot(a: &[i8], b: &[i8]) -> f32 {
    a.iter().zip(b).fold(0i32, |sum, (a, b)| sum.wrapping_add(i32::from(*a) * i32::from(*b))) as f32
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

pub(crate) struct Nearness {
    /// The nearest first.
    pub nearest: Vec<Neighbour>,
    pub of_known: HashMap<i64, f64>,
}

impl Probe {
    /// The cosine, on a scale where this model's unrelated texts have 0.
    fn scaled(&self, cosine: f32) -> f64 {
        f64::from((cosine - self.baseline) / (1.0 - self.baseline))
    }

    pub(super) fn similarity(&self, other: &[i8]) -> f64 {
        self.scaled(dot(&self.vector, other) / length(&self.vector) / length(other))
    }

    /// Compares it with every row that passes the filter, and with no other.
    pub(crate) fn compare(
        &self,
        db: &Connection,
        collection: &'static str,
        filter: &Filter,
        known: &HashSet<i64>,
        most: usize,
    ) -> Result<Nearness> {
        let mut cache = self.cache.write();
        cache.entry(collection).or_default().catch_up(db, collection, self.vector.len())?;
        let cache = parking_lot::RwLockWriteGuard::downgrade(cache);
        let Vectors { rows, values, tags, places, .. } = &cache[collection];
        let (is_admitted, own_length) =
            (Vec::from_iter(tags.iter().map(|tags| filter.admits(tags))), length(&self.vector));
        let neighbour = |(row, vector): (&Row, &[i8])| {
            let similarity = || self.scaled(dot(&self.vector, vector) / own_length / row.length);
            is_admitted[row.tags as usize].then(|| Neighbour {
                id: row.id,
                similarity: similarity(),
                seq: row.seq,
            })
        };
        let all = rows.iter().zip(values.chunks_exact(self.vector.len()));
        let mut nearest: Vec<_> =
            all.filter_map(neighbour).filter(|near| near.similarity >= LEAST_SIMILARITY).collect();
        let nearer_first =
            |a: &Neighbour, b: &Neighbour| b.similarity.total_cmp(&a.similarity).then(b.id.cmp(&a.id));
        if nearest.len() > most {
            nearest.select_nth_unstable_by(most, nearer_first);
            nearest.truncate(most);
        }
        nearest.sort_unstable_by(nearer_first);

        let mut of_known = HashMap::new();
        for place in known.iter().filter_map(|id| places.get(id)) {
            match neighbour((&rows[*place], &values[place * self.vector.len()..][..self.vector.len()])) {
                Some(found) if found.is_current(db)? => _ = of_known.insert(found.id, found.similarity),
                _ => {}
            }
        }
        Ok(Nearness { nearest, of_known })
    }
}
