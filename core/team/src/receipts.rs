//! Records of "read" and "told" that hold only if their reply arrives.
//!
//! A record is stored with what undoes it. That is dropped once the reply has arrived, and carried out
//! if it has not, or may not have. So a fault may tell something twice, and never loses it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use switchboard_model::{
    delivery::{Arrival, Delivery},
    random::random_bytes,
};
use switchboard_store::{
    Error, Store,
    rusqlite::{Connection, OptionalExtension, Result},
};
use tokio::runtime::Handle;

use crate::{check_in, talk};

const RETRY: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(crate) enum Undo {
    Read { reader: String, messages: Vec<u64> },
    Told(Box<check_in::Change>),
}

#[derive(Clone)]
pub(crate) struct Receipts {
    store: Store,
    /// A delivery may be dropped on the database's thread.
    runtime: Handle,
}

impl Receipts {
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), runtime: Handle::current() }
    }

    /// For the transaction that makes the record. `undone` runs if it is taken back.
    pub fn record(
        self,
        db: &Connection,
        undo: Undo,
        undone: impl FnOnce() + Send + Sync + 'static,
    ) -> Result<Delivery> {
        // Random, since the transaction may fail and leave a counted id to another.
        let id = i64::from_le_bytes(random_bytes());
        db.prepare_cached("INSERT INTO unconfirmed_marks VALUES (?, ?)")?.execute((id, json!(undo)))?;
        Ok(Delivery::new(move |arrival| {
            Some(self.runtime.spawn(async move {
                let is_kept = arrival == Arrival::Received;
                if self.store.write(move |db| settle(db, id, is_kept)).await.is_err() {
                    drop(tokio::spawn(async move {
                        keep_trying(&self.store, vec![id], is_kept).await;
                        undone();
                    }));
                } else if !is_kept {
                    undone();
                }
            }))
        }))
    }

    /// Undoes the records whose replies were on their way when the last core ended.
    pub async fn recover(self) -> Result<(), Error> {
        let left = self.store.read(|db| {
            let mut query = db.prepare("SELECT id FROM unconfirmed_marks")?;
            Ok::<Vec<i64>, Error>(query.query_map([], |row| row.get(0))?.collect::<Result<_>>()?)
        });
        let ids = left.await?;
        if !ids.is_empty() && settle_all(&self.store, ids.clone(), false).await.is_err() {
            tokio::spawn(async move { keep_trying(&self.store, ids, false).await });
        }
        Ok(())
    }
}

/// For a full disk, which passes.
async fn keep_trying(store: &Store, ids: Vec<i64>, is_kept: bool) {
    while settle_all(store, ids.clone(), is_kept).await.is_err() {
        tokio::time::sleep(RETRY).await;
    }
}

async fn settle_all(store: &Store, ids: Vec<i64>, is_kept: bool) -> Result<(), Error> {
    store.write(move |db| ids.iter().try_for_each(|id| settle(db, *id, is_kept))).await
}

fn settle(db: &Connection, id: i64, is_kept: bool) -> Result<(), Error> {
    let mut take = db.prepare_cached("DELETE FROM unconfirmed_marks WHERE id = ? RETURNING undo")?;
    let undo: Option<Value> = take.query_row([id], |row| row.get(0)).optional()?;
    match undo.filter(|_| !is_kept).and_then(|undo| serde_json::from_value(undo).ok()) {
        Some(Undo::Read { reader, messages }) => talk::mark_unread(db, &reader, &messages)?,
        Some(Undo::Told(change)) => change.undo(db)?,
        None => {}
    }
    Ok(())
}
