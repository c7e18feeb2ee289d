//! The cookies of one connection, by which a load balancer keeps it on one replica.

use std::{convert::Infallible, sync::Arc};

use cookie_store::CookieStore;
use parking_lot::Mutex;
use reqwest::header::HeaderValue;
use url::Url;

use crate::state::ConnectorState;

/// All together, with their attributes. Servers refuse a longer header anyway.
const MAX_BYTES: usize = 16 << 10;

pub(super) struct Cookies {
    /// The `Cookie` in the connector's `headers`.
    configured: Option<HeaderValue>,
    store: Mutex<CookieStore>,
    connector: Arc<ConnectorState>,
}

impl Cookies {
    pub(super) fn new(configured: Option<HeaderValue>, connector: Arc<ConnectorState>) -> Self {
        Self { configured, store: Mutex::default(), connector }
    }
}

impl reqwest::cookie::CookieStore for Cookies {
    fn set_cookies(&self, headers: &mut dyn Iterator<Item = &HeaderValue>, url: &Url) {
        let mut store = self.store.lock();
        for header in headers.filter_map(|header| header.to_str().ok()) {
            let unexpired = store.iter_unexpired().cloned().map(Ok::<_, Infallible>);
            let Ok(mut next) = CookieStore::from_cookies(unexpired, false);
            // A browser ignores an invalid one too.
            let _ = next.parse(header, url);
            if next.iter_any().map(|cookie| cookie.to_string().len()).sum::<usize>() <= MAX_BYTES {
                *store = next;
            } else {
                self.connector.log.note("skipped", b"a cookie past the limit of 16 KiB");
            }
        }
    }

    fn cookies(&self, url: &Url) -> Option<HeaderValue> {
        let configured = self.configured.iter().map(|header| String::from_utf8_lossy(header.as_bytes()));
        let mut pairs: Vec<String> = configured
            .flat_map(|header| header.split(';').map(|pair| pair.trim().to_owned()).collect::<Vec<_>>())
            .collect();
        for (name, value) in self.store.lock().get_request_values(url) {
            pairs.retain(|pair| pair.split('=').next() != Some(name));
            pairs.push(format!("{name}={value}"));
        }
        let mut header = HeaderValue::try_from(pairs.join("; ")).ok().filter(|header| !header.is_empty())?;
        header.set_sensitive(true);
        Some(header)
    }
}
