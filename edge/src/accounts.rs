//! Accounts for the memory that each credential uses in open requests and unread replies. A credential
//! over its limit has new requests refused and long replies delayed. Others are not affected.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
};

use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use switchboard_proto::{
    ErrorCode,
    budget::{Budget, Hold},
    limits::{EXCHANGE_BYTES, TOO_MUCH_OPEN},
};

use crate::{
    peer::{bearer_token, header_text},
    respond::{self, Response},
};

#[derive(Default)]
pub struct MemoryAccounts {
    accounts: Mutex<HashMap<u64, Account>>,
    hasher: RandomState,
}

#[derive(Clone, Default)]
pub struct Account {
    pub requests: Budget,
    pub replies: Budget,
}

impl MemoryAccounts {
    pub fn account(&self, headers: &HeaderMap) -> Account {
        let credential = match bearer_token(headers) {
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
    /// Reserves memory for this many exchanges, each of which has a copy of the headers.
    pub fn admit(&self, headers: &HeaderMap, exchanges: usize) -> Result<Hold, Response> {
        let header_bytes: usize = headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        self.requests.admit(exchanges * (EXCHANGE_BYTES + 2 * header_bytes)).ok_or_else(too_much_open)
    }
}

pub fn too_much_open() -> Response {
    let response = respond::refusal(StatusCode::TOO_MANY_REQUESTS, ErrorCode::Busy, TOO_MUCH_OPEN);
    respond::with_header(response, header::RETRY_AFTER, "1")
}
