//! Sign-ins and unfinished attempts in the database: one JSON value for each connector.

use std::collections::HashMap;

use serde::{Serialize, de::DeserializeOwned};
use switchboard_store::{Error, Store};

pub(super) const GRANTS: &str = "connector_logins";
pub(super) const ATTEMPTS: &str = "connector_login_attempts";

/// Each connector's value. One that cannot be parsed is left out.
pub(super) async fn load<T: DeserializeOwned>(
    store: &Store,
    table: &'static str,
) -> Result<HashMap<String, T>, Error> {
    let rows = store.read(move |db| {
        let mut query = db.prepare(&format!("SELECT * FROM {table}"))?;
        let rows = query.query_map([], |row| row.try_into())?;
        Ok::<Vec<(String, String)>, Error>(rows.collect::<Result<_, _>>()?)
    });
    let parse = |(connector, json): (String, String)| Some((connector, serde_json::from_str(&json).ok()?));
    Ok(rows.await?.into_iter().filter_map(parse).collect())
}

/// `None` removes the row.
pub(super) async fn save(
    store: &Store,
    table: &'static str,
    connector: &str,
    value: Option<&impl Serialize>,
) -> Result<(), Error> {
    let (connector, json) = (connector.to_owned(), value.map(|value| serde_json::json!(value).to_string()));
    let written = store.write(move |db| {
        match json {
            Some(json) => db.execute(&format!("REPLACE INTO {table} VALUES (?, ?)"), (connector, json)),
            None => db.execute(&format!("DELETE FROM {table} WHERE connector = ?"), [connector]),
        }?;
        Ok(())
    });
    written.await
}
