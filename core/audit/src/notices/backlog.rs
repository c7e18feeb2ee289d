//! The table of notices that have failed, by which they outlive their core.

use jiff::Timestamp;
use switchboard_store::{Error, Store};

pub(super) struct Stored {
    pub id: i64,
    pub text: String,
    pub since: Timestamp,
    pub error: String,
}

/// Oldest first.
pub(super) async fn load(store: &Store) -> Result<Vec<Stored>, Error> {
    let rows = store.read(|db| {
        let mut select = db.prepare("SELECT id, text, since, error FROM undelivered_notices ORDER BY id")?;
        let rows = select.query_map([], |row| {
            let (id, text, since, error) = row.try_into()?;
            Ok(Stored { id, text, since: Timestamp::from_second(since).unwrap_or_default(), error })
        })?;
        Ok(rows.collect::<Result<_, _>>()?)
    });
    rows.await
}

pub(super) async fn add(store: &Store, text: String, since: Timestamp, error: String) -> Result<i64, Error> {
    let insert = "INSERT INTO undelivered_notices (text, since, error) VALUES (?, ?, ?) RETURNING id";
    store.write(move |db| Ok(db.query_row(insert, (text, since.as_second(), error), |row| row.get(0))?)).await
}

pub(super) async fn remove(store: &Store, id: i64) -> Result<(), Error> {
    store
        .write(move |db| Ok(db.execute("DELETE FROM undelivered_notices WHERE id = ?", [id]).map(drop)?))
        .await
}
