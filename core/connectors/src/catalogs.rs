//! Building catalogs, and storing the latest ones of each connector.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use switchboard_model::catalog::{Catalog, Description};
use switchboard_proto::json::{self, Object};
use switchboard_store::{Error, Store};

/// The most that are stored for one connector. Past it, the oldest is deleted.
const MAX_CATALOGS: u32 = 256;

/// Its catalogs under this definition, by their keys. A row is named `connector`, or `connector/folder`.
pub(crate) async fn load(
    store: &Store,
    connector: &str,
    fingerprint: &str,
) -> Result<Vec<(String, Description, Timestamp)>, Error> {
    let key = (connector.to_owned(), fingerprint.to_owned());
    let stored = store.read(move |db| {
        let mut query = db.prepare_cached(
            "SELECT substr(connector, length(?1) + 1), offer, learnt_at FROM connector_offers
             WHERE (connector = ?1 OR connector GLOB ?1 || '/*') AND fingerprint = ?2",
        )?;
        let rows = query.query_map(key, |row| row.try_into())?;
        Ok::<Vec<(String, Vec<u8>, i64)>, Error>(rows.collect::<Result<_, _>>()?)
    });
    let read = |(key, json, at)| {
        let description = Description::read(&Object::parse(&Bytes::from(json)).ok()?)?;
        Some((key, description, Timestamp::from_millisecond(at).ok()?))
    };
    Ok(stored.await?.into_iter().filter_map(read).collect())
}

/// `key` is empty or a full path.
pub(crate) async fn save(
    store: &Store,
    connector: &str,
    key: &str,
    fingerprint: &str,
    description: &Description,
) -> Result<(), Error> {
    let (json, now) = (Vec::from(description.to_bytes()), Timestamp::now().as_millisecond());
    let row = (format!("{connector}{key}"), fingerprint.to_owned(), json, now);
    let own = format!("{connector}/*");
    let saved = store.write(move |db| {
        db.execute("INSERT OR REPLACE INTO connector_offers VALUES (?, ?, ?, ?)", row)?;
        let oldest = "DELETE FROM connector_offers WHERE rowid IN
             (SELECT rowid FROM connector_offers WHERE connector GLOB ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
        Ok(db.execute(oldest, (own, MAX_CATALOGS)).map(drop)?)
    });
    saved.await
}

/// Validates a description and builds its catalog, off the serving thread if it is long.
pub(crate) async fn build(name: &str, description: Description, warnings: Vec<String>) -> Arc<Catalog> {
    // Schemas are parsed whole, which costs about ten times a scan.
    let cost = 10 * description.lists.iter().flatten().map(|item| item.len()).sum::<usize>();
    let name = name.to_owned();
    let mut catalog = json::off_thread_if_heavy(cost, move || Catalog::new(&name, description)).await;
    catalog.warnings.extend(warnings);
    Arc::new(catalog)
}
