//! The limits that both ends of a socket must agree on.

use std::{net::IpAddr, time::Duration};

use ipnet::IpNet;

/// The largest request an agent may send.
pub const MAX_REQUEST_BYTES: usize = 20 << 20;
/// Some clients refuse a message of 10 MB.
pub const CLIENT_LIMIT: usize = 9 << 20;
/// The most messages in one JSON-RPC batch.
pub const MAX_BATCH: usize = 100;
/// The longest JSON-RPC id or method, so that an envelope always fits one frame.
pub const MAX_NAME_BYTES: usize = 1024;
/// How deeply the arrays and objects of a request may nest.
pub const MAX_JSON_DEPTH: usize = 128;
/// The most values in a request, at every level together. 20 MiB of measurements has fewer.
pub const MAX_JSON_VALUES: usize = 2_000_000;
/// The most keys in one JSON object that is opened, and in any object of a request.
pub const MAX_JSON_KEYS: usize = 100_000;
/// The most items in one JSON array that is opened.
pub const MAX_JSON_ITEMS: usize = 1_000_000;
/// The most values in JSON that is parsed whole, where one can take hundreds of bytes.
pub const MAX_PARSED_VALUES: usize = 250_000;
/// The most values in the arguments of a built-in tool, which stay parsed throughout its call.
pub const MAX_BUILT_IN_VALUES: usize = 10_000;
/// The levels of a `tools/call` message that lie outside its arguments.
pub const LEVELS_AROUND_ARGUMENTS: usize = 2;
/// What one agent's open requests may take in each process.
pub const MAX_OPEN_REQUEST_BYTES: usize = 96 << 20;
/// What its short requests may take beyond that.
pub const SHORT_REQUEST_RESERVE: usize = 32 << 20;
/// Why a request past those two is refused.
pub const TOO_MUCH_OPEN: &str = "this agent has over 96 MiB of requests open; this one did not run";
/// What the core sends in a paced exchange before it waits to be asked for more.
pub const UNASKED_BYTES: usize = 16 << 10;
/// What an open exchange costs its client: those bytes as they arrive and as they leave, and its state.
pub const EXCHANGE_BYTES: usize = 3 * UNASKED_BYTES;
/// The edge and `sb stdio` fetch no long reply for a key that has this much unread.
pub const MAX_UNREAD_BYTES: usize = 48 << 20;
/// A longer body crosses a pipe or socket in pieces of this size, so that small calls can pass it.
pub const CHUNK_BYTES: usize = 128 << 10;
/// The largest frame on the shared stream: a chunk, and the headers that came with it.
pub const MAX_FRAME_BYTES: usize = 2 * CHUNK_BYTES;
/// Of the diff that is stored with a task. `sb tasks diff` reads the whole from the repository.
pub const MAX_DIFF_BYTES: usize = 256 << 10;
/// Notifications waiting for one slow reader. Later ones are dropped; the result never is.
pub const MAX_QUEUED_NOTIFICATIONS: usize = 1024;
/// JSON longer than this is parsed off the serving thread.
pub const HEAVY_JSON_BYTES: usize = 256 << 10;
/// How long a new request waits for the next core.
pub const HOLD_FOR_CORE: Duration = Duration::from_secs(10);
/// A core that sends nothing for this long is pinged, and given up on after as long again.
pub const CORE_SILENCE: Duration = Duration::from_secs(15);
/// How long a stopping process lets running calls finish.
pub const DRAIN: Duration = Duration::from_secs(5);
/// HTTP/2 flow-control window on the sockets.
pub const WINDOW_BYTES: u32 = 1 << 20;
/// All that the core signs for an edge is this and a handshake's hash (RFC 8446, section 4.4.3).
pub const TLS_SIGNED_PREFIX: &[u8] = b"                                                                \
    TLS 1.3, server CertificateVerify\0";

#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum JsonLimitError {
    #[error("the JSON is nested more than {MAX_JSON_DEPTH} levels deep")]
    Depth,
    #[error("the JSON has more than {0} values")]
    Values(usize),
    #[error("the JSON has an object with more than {MAX_JSON_KEYS} keys")]
    Keys,
}

/// Counts the values inside `json` without building any, and stops at the first limit that it
/// passes. `levels_around` is how deep `json` lies in its message. It need not be valid.
pub fn count_values(json: &[u8], levels_around: usize, max_values: usize) -> Result<usize, JsonLimitError> {
    let mut keys = [0_u32; MAX_JSON_DEPTH + 1];
    let (mut depth, mut values, mut at) = (levels_around.min(MAX_JSON_DEPTH), 0, 0);
    let mut has_opened = false;
    while let Some(&byte) = json.get(at) {
        at += 1;
        if byte <= b' ' {
            continue;
        }
        values += usize::from(byte == b',' || has_opened && byte != b'}' && byte != b']');
        has_opened = byte == b'{' || byte == b'[';
        match byte {
            _ if values > max_values => return Err(JsonLimitError::Values(max_values)),
            b'"' => at = string_end(json, at),
            b'{' | b'[' if depth == MAX_JSON_DEPTH => return Err(JsonLimitError::Depth),
            b'{' | b'[' => {
                depth += 1;
                keys[depth] = 0;
            }
            b'}' | b']' => depth = depth.saturating_sub(1),
            b':' if keys[depth] as usize == MAX_JSON_KEYS => return Err(JsonLimitError::Keys),
            b':' => keys[depth] += 1,
            _ => {}
        }
    }
    Ok(values)
}

/// The offset after the quote that closes the string whose text begins at `at`.
pub(crate) fn string_end(json: &[u8], mut at: usize) -> usize {
    while let Some(found) = json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if json[at + found] == b'"' {
            return at + found + 1;
        }
        at += found + 2;
    }
    json.len()
}

/// Applies a request's limits to the arguments of a tool, and counts their values.
pub fn check_arguments(json: &[u8]) -> Result<usize, JsonLimitError> {
    count_values(json, LEVELS_AROUND_ARGUMENTS, MAX_JSON_VALUES)
}

/// Whether `json` is small enough to become a tree of values.
pub fn check_parsable(json: &[u8]) -> Result<(), JsonLimitError> {
    count_values(json, 0, MAX_PARSED_VALUES).map(drop)
}

/// Whether `json` nests deeper than [`MAX_JSON_DEPTH`], which would overflow some connectors' parsers.
pub fn is_too_deep(json: &[u8]) -> bool {
    memchr::memchr2_iter(b'{', b'[', json).nth(MAX_JSON_DEPTH).is_some()
        && count_values(json, 0, usize::MAX) == Err(JsonLimitError::Depth)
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
    use serde_json::Value;

    use super::*;

    fn any_json() -> impl Strategy<Value = Value> {
        let text = r#"[\[\]{}",:\\a]{0,4}"#;
        prop_oneof![Just(Value::Null), text.prop_map(Value::from)].prop_recursive(4, 30, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((text, inner), 0..4).prop_map(Value::from_iter)
            ]
        })
    }

    fn values_in(json: &Value) -> usize {
        let members = json.as_object().into_iter().flat_map(|object| object.values());
        members.chain(json.as_array().into_iter().flatten()).map(|inner| 1 + values_in(inner)).sum()
    }

    #[test]
    fn keys_are_counted_for_each_object() {
        let object = |keys: usize| format!("{{{}}}", vec![r#""":{"a":0}"#; keys].join(","));
        let two = format!("[{0},{0}]", object(MAX_JSON_KEYS));
        assert_eq!(check_arguments(two.as_bytes()), Ok(2 + 4 * MAX_JSON_KEYS));
        assert_eq!(check_arguments(object(MAX_JSON_KEYS + 1).as_bytes()), Err(JsonLimitError::Keys));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn values_are_counted_as_a_parser_finds_them(json in any_json()) {
            let (text, values) = (format!("{json:#}"), values_in(&json));
            prop_assert_eq!(count_values(text.as_bytes(), 0, values), Ok(values));
            prop_assert!(values == 0 || count_values(text.as_bytes(), 0, values - 1).is_err());
        }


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
