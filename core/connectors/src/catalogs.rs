//! What each connector offered when it last ran.

use bytes::Bytes;
use jiff::Timestamp;
use switchboard_model::catalog::Description;
use switchboard_proto::json::Object;
use switchboard_store::{Error, Store};

/// The most that is kept for one connector. Past it, the catalog that was stored first is learnt again.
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
        Some((
            key,
            Description::read(&Object::parse(&Bytes::from(json)).ok()?)?,
            Timestamp::from_millisecond(at).ok()?,
        ))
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
    let row = (
        format!("{connector}{key}"),
        fingerprint.to_owned(),
        Vec::from(description.to_bytes()),
        Timestamp::now().as_millisecond(),
    );
    let own = format!("{connector}/*");
    let saved = store.write(move |db| {
        db.execute("INSERT OR REPLACE INTO connector_offers VALUES (?, ?, ?, ?)", row)?;
        let oldest = "DELETE FROM connector_offers WHERE rowid IN
             (SELECT rowid FROM connector_offers WHERE connector GLOB ? ORDER BY rowid DESC LIMIT -1 OFFSET ?)";
        Ok(db.execute(oldest, (own, MAX_CATALOGS)).map(drop)?)
    });
    saved.await
}
