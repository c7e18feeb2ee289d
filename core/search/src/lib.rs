//! Search by words and, with a model, by meaning.
//!
//! `text` is the one tokenizer, and `relevance` the one mix of words and meaning. [`search`] ranks
//! the rows of a table, with an FTS5 index to find candidates, and [`scan`] those of one without.
//! [`ranking`] ranks a few thousand documents that are in memory, such as tools.

mod filter;
mod index;
mod initials;
pub mod meaning;
mod mirror;
mod query;
pub mod ranking;
mod relevance;
#[cfg(test)]
mod tests;
mod text;
mod thesaurus;

pub use filter::Filter;
pub use index::{Changes, Index, Searchable, renew_tokens, scan, search, tagged};
pub use initials::spelt_out;
pub use mirror::{Mirrored, Stored, mirror};
pub use query::Query;
pub use relevance::{Found, Hit, Likeness};
pub use text::{fold, one_line, spaced};

/// BM25's usual `k1` and `b`.
const SATURATION: f64 = 1.2;
const LENGTH_EFFECT: f64 = 0.75;
