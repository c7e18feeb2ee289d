//! The memory that each credential ties up in long requests and unread replies. One that has too
//! much is refused more, and no other notices.

use std::{
    collections::HashMap,
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use parking_lot::Mutex;
use switchboard_proto::text::bearer;

use crate::{
    peer::header_text,
    respond::{self, Response},
};

const MAX_BYTES_PER_CREDENTIAL: usize = 256 << 20;
/// A shorter reply fits the socket's buffer, and is not counted.
pub const LONG_BYTES: usize = 64 << 10;

type Totals = Arc<Mutex<HashMap<u64, usize>>>;

#[derive(Default)]
pub struct Held {
    totals: Totals,
    hasher: RandomState,
}

#[derive(Clone)]
pub struct Account {
    totals: Totals,
    key: u64,
}

/// Counts against its account until it is dropped.
pub struct Hold {
    account: Account,
    bytes: usize,
}

impl Held {
    pub fn account(&self, headers: &HeaderMap) -> Account {
        let credential = match bearer(header_text(headers, header::AUTHORIZATION).unwrap_or_default()) {
            "" => header_text(headers, "x-api-key").unwrap_or_default().trim(),
            credential => credential,
        };
        Account { totals: self.totals.clone(), key: self.hasher.hash_one(credential) }
    }

    pub fn admit(&self, headers: &HeaderMap) -> Result<(), Response> {
        if self.totals.lock().is_empty() { Ok(()) } else { self.account(headers).check() }
    }

    pub fn total(&self) -> usize {
        self.totals.lock().values().sum()
    }
}

impl Account {
    pub fn hold(&self, bytes: usize) -> Hold {
        *self.totals.lock().entry(self.key).or_default() += bytes;
        Hold { account: self.clone(), bytes }
    }

    fn check(&self) -> Result<(), Response> {
        if self.totals.lock().get(&self.key).is_none_or(|total| *total <= MAX_BYTES_PER_CREDENTIAL) {
            return Ok(());
        }
        let text =
            "this key has over 256 MiB of long requests and unread replies open; this request did not run";
        Err(respond::with_header(
            respond::error(StatusCode::TOO_MANY_REQUESTS, text),
            header::RETRY_AFTER,
            "1",
        ))
    }
}

impl Hold {
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), Response> {
        *self.account.totals.lock().entry(self.account.key).or_default() += bytes - self.bytes;
        self.bytes = bytes;
        self.account.check()
    }

    /// The same bytes, which keep this hold for as long as any part of them lives.
    pub fn until_dropped(self, bytes: Bytes) -> Bytes {
        struct Counted {
            bytes: Bytes,
            _hold: Hold,
        }
        impl AsRef<[u8]> for Counted {
            fn as_ref(&self) -> &[u8] {
                &self.bytes
            }
        }
        Bytes::from_owner(Counted { bytes, _hold: self })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut totals = self.account.totals.lock();
        let total = totals.entry(self.account.key).or_default();
        *total -= self.bytes;
        if *total == 0 {
            totals.remove(&self.account.key);
        }
    }
}
