//! Words, stems and ranking.
//!
//! `text` is the one tokenizer. [`ranking`] ranks a few thousand documents that are in memory, such
//! as tools. The rest ranks the rows of a table, with an FTS5 index to find candidates.

mod index;
mod mirror;
mod query;
pub mod ranking;
#[cfg(test)]
mod tests;
mod text;
mod thesaurus;

pub use index::{Changes, Filter, Found, Hit, Index, Searchable, search, tagged};
pub use mirror::{Mirrored, Stored, mirror};
pub use query::Query;
pub use text::{fold, one_line};

/// BM25's usual `k1` and `b`.
const SATURATION: f64 = 1.2;
const LENGTH_EFFECT: f64 = 0.75;
