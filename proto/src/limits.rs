//! The limits that both ends of a socket must agree on.

use std::{net::IpAddr, time::Duration};

use ipnet::IpNet;

/// The largest request an agent may send.
pub const MAX_REQUEST_BYTES: usize = 20 << 20;
/// The most messages in one JSON-RPC batch.
pub const MAX_BATCH: usize = 100;
/// The longest JSON-RPC id or method, so that an envelope always fits one frame.
pub const MAX_NAME_BYTES: usize = 1024;
/// How deeply the arrays and objects of a request may nest.
pub const MAX_JSON_DEPTH: usize = 128;
/// A longer body crosses a pipe or socket in pieces of this size, so that small calls can pass it.
pub const CHUNK_BYTES: usize = 128 << 10;
/// The largest frame on the shared stream: a chunk, and the headers that came with it.
pub const MAX_FRAME_BYTES: usize = 2 * CHUNK_BYTES;
/// Notifications waiting for one slow reader. Later ones are dropped; the result never is.
pub const MAX_QUEUED_NOTIFICATIONS: usize = 1024;
/// JSON longer than this is parsed off the serving thread.
pub const HEAVY_JSON_BYTES: usize = 256 << 10;
/// How long a new request waits for the next core.
pub const HOLD_FOR_CORE: Duration = Duration::from_secs(10);
/// How long a stopping process lets running calls finish.
pub const DRAIN: Duration = Duration::from_secs(5);
/// HTTP/2 flow-control window on the sockets.
pub const WINDOW_BYTES: u32 = 1 << 20;
/// All that the core signs for an edge is this and a handshake's hash (RFC 8446, section 4.4.3).
pub const TLS_SIGNED_PREFIX: &[u8] = b"                                                                \
    TLS 1.3, server CertificateVerify\0";

/// Whether `json` nests deeper than [`MAX_JSON_DEPTH`], which would overflow some connectors' parsers.
pub fn is_too_deep(json: &[u8]) -> bool {
    if memchr::memchr2_iter(b'{', b'[', json).nth(MAX_JSON_DEPTH).is_none() {
        return false;
    }
    let (mut depth, mut in_string, mut bytes) = (0usize, false, json.iter());
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'{' | b'[', false) if depth == MAX_JSON_DEPTH => return true,
            (b'{' | b'[', false) => depth += 1,
            (b'}' | b']', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}

/// What the operator may set about the edge's clients. The edge obeys it; the core reports its mistakes.
#[derive(Clone, Debug, PartialEq)]
pub struct ClientLimits {
    pub max_connections: usize,
    /// How long a client may idle, take over its headers, pause in its body or leave a reply unread.
    pub timeout: Duration,
    /// Beside loopback.
    pub trusted_proxies: Vec<IpNet>,
}

impl ClientLimits {
    /// The limits, and what was wrong with the values that were passed over.
    pub fn read(variable: impl Fn(&str) -> Option<String>) -> (Self, Vec<String>) {
        let mut mistakes = Vec::new();
        let mut number = |name: &str, usual: usize, most: usize| {
            let Some(text) = variable(name) else { return usual };
            text.trim().parse().ok().filter(|number| (1..=most).contains(number)).unwrap_or_else(|| {
                mistakes
                    .push(format!("{name}: {text:?} is not a number from 1 to {most}, so {usual} is used"));
                usual
            })
        };
        let max_connections = number("SB_MAX_CONNECTIONS", 4096, 60_000);
        // Longer than proxies' usual 60 s, so that it is they who close an idle connection.
        let timeout = Duration::from_secs(number("SB_CLIENT_TIMEOUT", 65, 3600) as u64);
        let mut trusted_proxies = Vec::new();
        let listed = variable("SB_TRUSTED_PROXIES").unwrap_or_default();
        for text in listed.split(',').map(str::trim).filter(|text| !text.is_empty()) {
            match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
                Ok(range) => trusted_proxies.push(range),
                Err(_) => mistakes.push(format!(
                    "SB_TRUSTED_PROXIES: {text:?} is not an address or a range such as 10.0.0.0/8, so it is not trusted"
                )),
            }
        }
        (Self { max_connections, timeout, trusted_proxies }, mistakes)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn depth_counts_nesting_and_not_strings_or_siblings(
            in_object in prop::collection::vec(any::<bool>(), MAX_JSON_DEPTH - 3..MAX_JSON_DEPTH + 3),
            text in r#"[\[\]{}"\\a]{0,8}"#,
        ) {
            let text = serde_json::to_string(&text).unwrap();
            let json = in_object.iter().fold("[]".to_owned(), |inner, in_object| match in_object {
                true => format!(r#"{{{text}:{inner},"z":{{}}}}"#),
                false => format!("[[],{text},{inner}]"),
            });
            prop_assert_eq!(is_too_deep(json.as_bytes()), in_object.len() + 1 > MAX_JSON_DEPTH);
        }
    }
}
