//! One transaction: who acts, when, and what must follow once it is stored.

use std::{
    cell::{Cell, RefCell},
    str::FromStr,
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use switchboard_model::{
    Error, ErrorCode, ErrorCode::InvalidArguments, policy::Policy, random::random_hex, time::iso_time,
};
use switchboard_store::rusqlite::{Connection, OptionalExtension, Params, Result as Sql, Row};

use super::Result;
use crate::secrets;

/// The actor of what nobody asked for, such as an expiry.
pub(super) const SYSTEM: &str = "system";

pub(super) struct Session<'a> {
    pub db: &'a Connection,
    pub policy: Arc<Policy>,
    pub actor: String,
    pub time: Timestamp,
    notices: RefCell<Vec<String>>,
    loans_changed: Cell<bool>,
}

impl<'a> Session<'a> {
    pub fn new(db: &'a Connection, policy: Arc<Policy>, actor: String) -> Self {
        Self {
            db,
            policy,
            actor,
            time: Timestamp::now(),
            notices: RefCell::default(),
            loans_changed: Cell::new(false),
        }
    }

    pub fn now(&self) -> String {
        iso_time(self.time)
    }

    pub fn hours_from_now(&self, hours: i64) -> String {
        iso_time(self.time + SignedDuration::from_hours(hours))
    }

    pub fn is_operator(&self, name: &str) -> bool {
        self.policy.registry.operator().name == name
    }

    pub fn notify(&self, text: &str) {
        self.notices.borrow_mut().push(format!("ARP: {}", switchboard_process::text::printable(text)));
    }

    pub fn into_notices(self) -> Vec<String> {
        self.notices.into_inner()
    }

    pub fn loans_changed(&self) {
        self.loans_changed.set(true);
    }

    pub fn have_loans_changed(&self) -> bool {
        self.loans_changed.get()
    }

    pub fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    pub fn all<T>(&self, sql: &str, params: impl Params, read: impl FnMut(&Row) -> Sql<T>) -> Result<Vec<T>> {
        Ok(self.db.prepare_cached(sql)?.query_map(params, read)?.collect::<Sql<_>>()?)
    }

    pub fn first<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&Row) -> Sql<T>,
    ) -> Result<Option<T>> {
        Ok(self.db.prepare_cached(sql)?.query_row(params, read).optional()?)
    }

    pub fn count(&self, sql: &str, params: impl Params) -> Result<u64> {
        Ok(self.db.prepare_cached(sql)?.query_row(params, |row| row.get(0))?)
    }
}

pub(super) fn new_id(prefix: &str) -> String {
    format!("{prefix}_{}", random_hex::<10>())
}

pub(super) fn require(code: ErrorCode, holds: bool, why: impl FnOnce() -> String) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::new(code, why())) }
}

/// Refuses a field that is too long, or that holds a secret.
pub(super) fn vet(field: &str, value: &Value, max_chars: usize) -> Result<()> {
    let chars = value.as_str().map_or_else(|| value.to_string().chars().count(), |text| text.chars().count());
    require(InvalidArguments, chars <= max_chars, || {
        format!("{field:?} has {chars} characters, and the limit is {max_chars}")
    })?;
    match secrets::find_in_json(value) {
        None => Ok(()),
        Some(class) => Err(error!(
            NotAllowed,
            "refused: {field:?} seems to hold a secret ({class}). To use a tool of another agent, ask for tool_access."
        )),
    }
}

/// What a column holds as text: a time, or an enum's name. Any other text reads as the default,
/// which is long ago, expired, or nothing to decide.
pub(super) fn typed<T: FromStr + Default + Into<Field>, Field>(text: String) -> Field {
    text.parse::<T>().unwrap_or_default().into()
}

pub(super) fn time(text: String) -> switchboard_proto::Timestamp {
    typed::<Timestamp, _>(text)
}

/// A JSON column's value; `null` if it has none or is not JSON.
pub(super) fn parsed(column: Option<&str>) -> Value {
    column.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}
