//! What waits for a vector, and where vectors are stored. The schema's triggers keep both in step
//! with the rows, so a vector never outlives its text.

use switchboard_store::rusqlite::{Connection, OptionalExtension, Result};

use super::{
    MAX_ROWS, MAX_TEXTS,
    vectors::{from_blob, to_blob},
};
use crate::{Index, Searchable, text::tag_token};

pub(super) type Digest = [u8; 32];
type SentenceAndTags = (String, Vec<String>);

/// A table whose rows get vectors.
#[derive(Clone, Copy)]
pub struct Collection {
    name: &'static str,
    rows: &'static str,
    read: fn(&Connection, i64) -> Result<SentenceAndTags>,
}

impl Collection {
    pub fn of<T: Searchable>() -> Self {
        let Index { name, rows, .. } = T::INDEX;
        Self { name, rows, read: |db, id| T::load(db, id).map(|row| (row.sentence(), row.tags())) }
    }
}

pub(super) struct Job {
    pub text: String,
    pub target: Target,
}

pub(super) enum Target {
    Row { seq: i64, tags: String },
    Text(Digest),
}

pub(super) fn model(db: &Connection) -> Result<Option<String>> {
    db.query_row("SELECT id FROM search_model", [], |row| row.get(0)).optional()
}

/// Drops every vector. With a model, every row then waits.
pub(super) fn change_model(db: &Connection, id: Option<&str>, collections: &[Collection]) -> Result<()> {
    db.execute_batch("DELETE FROM search_model; DELETE FROM search_waiting; DELETE FROM search_vectors; DELETE FROM search_texts")?;
    let Some(id) = id else { return Ok(()) };
    db.execute("INSERT INTO search_model VALUES (?)", [id])?;
    for Collection { name, rows, .. } in collections {
        let newest = format!("SELECT id FROM ({rows}) ORDER BY id DESC LIMIT {MAX_ROWS}");
        db.execute(
            &format!("INSERT INTO search_waiting (collection, row) SELECT ?, id FROM ({newest}) ORDER BY id"),
            [name],
        )?;
    }
    Ok(())
}

/// Counted up to `most`.
pub(super) fn waiting(db: &Connection, most: usize) -> Result<usize> {
    db.prepare_cached("SELECT count(*) FROM (SELECT 1 FROM search_waiting LIMIT ?)")?
        .query_row([most], |row| row.get(0))
}

/// The newest first, so that what has just been written is not behind a backlog.
pub(super) fn next_jobs(db: &Connection, collections: &[Collection], most: usize) -> Result<Vec<Job>> {
    let mut query =
        db.prepare_cached("SELECT seq, collection, row FROM search_waiting ORDER BY seq DESC LIMIT ?")?;
    let mut jobs = Vec::new();
    for waiting in query.query_map([most], |row| row.try_into())? {
        let (seq, name, id): (i64, String, i64) = waiting?;
        let collection = collections.iter().find(|collection| collection.name == name);
        let (text, tags) =
            collection.map(|collection| (collection.read)(db, id)).transpose()?.unwrap_or_default();
        let tags = tags.iter().map(|tag| tag_token(tag)).collect::<Vec<_>>().join(" ");
        jobs.push(Job { text, target: Target::Row { seq, tags } });
    }
    Ok(jobs)
}

/// A row that has changed or gone since it was read no longer waits under that `seq`, and gets nothing.
pub(super) fn store(db: &Connection, target: &Target, vector: &[i8]) -> Result<()> {
    match target {
        Target::Row { seq, tags } => {
            let sql = "REPLACE INTO search_vectors (collection, row, tags, vector)
                       SELECT collection, row, ?2, ?3 FROM search_waiting WHERE seq = ?1";
            db.prepare_cached(sql)?.execute((seq, tags, to_blob(vector)))?;
            db.prepare_cached("DELETE FROM search_waiting WHERE seq = ?")?.execute([seq])?;
        }
        Target::Text(digest) => {
            db.prepare_cached("REPLACE INTO search_texts VALUES (?, ?)")?
                .execute((digest, to_blob(vector)))?;
            db.prepare_cached("DELETE FROM search_texts WHERE rowid <= last_insert_rowid() - ?")?
                .execute([MAX_TEXTS])?;
        }
    }
    Ok(())
}

/// Leaves each collection the vectors of its newest rows.
pub(super) fn trim(db: &Connection, collections: &[Collection]) -> Result<()> {
    let sql = "DELETE FROM search_vectors WHERE collection = ?1
                   AND row <= (SELECT row FROM search_vectors WHERE collection = ?1 ORDER BY row DESC LIMIT 1 OFFSET ?2)";
    collections
        .iter()
        .try_for_each(|collection| db.prepare_cached(sql)?.execute((collection.name, MAX_ROWS)).map(drop))
}

pub(super) fn of_text(db: &Connection, digest: &Digest) -> Result<Option<Vec<i8>>> {
    let mut query = db.prepare_cached("SELECT vector FROM search_texts WHERE sha256 = ?")?;
    query.query_row([digest], |row| Ok(from_blob(row.get_ref(0)?.as_blob()?).collect())).optional()
}

/// How many vectors each collection has.
pub(super) fn counts(db: &Connection) -> Result<Vec<(String, usize)>> {
    let mut query =
        db.prepare_cached("SELECT collection, count(*) FROM search_vectors GROUP BY collection")?;
    query.query_map([], |row| row.try_into())?.collect()
}
