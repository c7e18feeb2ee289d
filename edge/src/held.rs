//! The memory that each credential ties up in requests and unread replies. One that has too much
//! is refused more requests, or waits for its long replies, and no other notices.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use switchboard_process::text::bearer;
use switchboard_proto::{
    budget::{Budget, Hold},
    limits::{EXCHANGE_BYTES, TOO_MUCH_OPEN},
};

use crate::{
    peer::header_text,
    respond::{self, Response},
};

#[derive(Default)]
pub struct Held {
    accounts: Mutex<HashMap<u64, Account>>,
    hasher: RandomState,
}

#[derive(Clone, Default)]
pub struct Account {
    pub requests: Budget,
    pub replies: Budget,
}

impl Held {
    pub fn account(&self, headers: &HeaderMap) -> Account {
        let credential = match bearer(header_text(headers, header::AUTHORIZATION).unwrap_or_default()) {
            "" => header_text(headers, "x-api-key").unwrap_or_default().trim(),
            credential => credential,
        };
        let (key, mut accounts) = (self.hasher.hash_one(credential), self.accounts.lock());
        // Anyone can make up credentials, so the table drops the unused before it grows.
        if accounts.len() == accounts.capacity() && !accounts.contains_key(&key) {
            accounts.retain(|_, account| account.requests.is_shared() || account.replies.is_shared());
            let kept = accounts.len();
            accounts.reserve(kept);
        }
        accounts.entry(key).or_default().clone()
    }

    pub fn total(&self) -> usize {
        self.accounts.lock().values().map(|account| account.requests.used() + account.replies.used()).sum()
    }
}

impl Account {
    /// Room for this many exchanges, each of which has a copy of the headers.
    pub fn admit(&self, headers: &HeaderMap, exchanges: usize) -> Result<Hold, Response> {
        let header_bytes: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        self.requests.admit(exchanges * (EXCHANGE_BYTES + 2 * header_bytes)).ok_or_else(too_much_open)
    }
}

pub fn too_much_open() -> Response {
    respond::with_header(
        respond::error(StatusCode::TOO_MANY_REQUESTS, TOO_MUCH_OPEN),
        header::RETRY_AFTER,
        "1",
    )
}
