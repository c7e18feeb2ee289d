//! What each connector offered when it last ran.

use bytes::Bytes;
use switchboard_gateway::catalog::Description;
use switchboard_proto::json::Object;
use switchboard_store::{Error, Store, rusqlite::OptionalExtension};

/// `None` if it has not run with this definition.
pub(crate) async fn load(
    store: &Store,
    connector: &str,
    fingerprint: &str,
) -> Result<Option<Description>, Error> {
    let key = (connector.to_owned(), fingerprint.to_owned());
    let stored = store.read(move |db| {
        let query = "SELECT offer FROM connector_offers WHERE connector = ? AND fingerprint = ?";
        Ok::<Option<Vec<u8>>, Error>(db.query_row(query, key, |row| row.get(0)).optional()?)
    });
    Ok(stored.await?.and_then(|json| Description::read(&Object::parse(&Bytes::from(json)).ok()?)))
}

pub(crate) async fn save(
    store: &Store,
    connector: &str,
    fingerprint: &str,
    description: &Description,
) -> Result<(), Error> {
    let row = (connector.to_owned(), fingerprint.to_owned(), Vec::from(description.to_bytes()));
    store
        .write(move |db| {
            Ok(db.execute("INSERT OR REPLACE INTO connector_offers VALUES (?, ?, ?)", row).map(drop)?)
        })
        .await
}
