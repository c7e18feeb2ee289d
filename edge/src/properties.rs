//! Seeded property tests of what the edge reads from unauthenticated clients.

use std::net::IpAddr;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Request};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use serde_json::{Value, json};
use switchboard_process::{home::Scheme, text::bearer};
use switchboard_proto::{jsonrpc::Incoming, v1::Message};

use crate::{accounts::MemoryAccounts, mcp, peer::Peer};

const HEADER_NAMES: [&str; 9] = [
    "accept",
    "authorization",
    "cf-connecting-ip",
    "content-type",
    "forwarded",
    "x-api-key",
    "x-forwarded-for",
    "x-forwarded-proto",
    "x-real-ip",
];
const HEADER_PIECES: [&str; 15] = [
    "127.0.0.1",
    "192.0.2.1",
    "::1",
    "[",
    "]",
    ":80",
    ",",
    " ",
    ";",
    "é",
    "Bearer",
    "*/*",
    "application/json",
    "text/event-stream",
    "q=0",
];
const JSON_PIECES: [&str; 19] = [
    "{",
    "}",
    "[",
    "]",
    ",",
    ":",
    "\"",
    "\\",
    "\u{feff}",
    "\n",
    "null",
    "-1e999",
    r#""jsonrpc":"2.0""#,
    r#""id":1"#,
    r#""method":"a""#,
    r#""params":"#,
    r#""result":"#,
    r#""error":"#,
    r#""\ud800""#,
];

fn pieced(pieces: &'static [&'static str], most: usize) -> impl Strategy<Value = String> {
    vec(select(pieces), 0..most).prop_map(|pieces| pieces.concat())
}

fn headers() -> impl Strategy<Value = HeaderMap> {
    let header = |(name, value): (_, String)| {
        (HeaderName::from_static(name), HeaderValue::from_bytes(value.as_bytes()).unwrap())
    };
    vec((select(&HEADER_NAMES[..]), pieced(&HEADER_PIECES, 6)).prop_map(header), 0..6)
        .prop_map(HeaderMap::from_iter)
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf =
        prop_oneof![Just(Value::Null), any::<i64>().prop_map(Value::from), ".{0,4}".prop_map(Value::from)];
    leaf.prop_recursive(3, 12, 3, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..3).prop_map(Value::from),
            vec((".{0,3}", inner), 0..3).prop_map(Value::from_iter)
        ]
    })
}

/// Whatever was read, what is then sent on or sent back is one line of JSON.
fn assert_answerable(json: Vec<u8>) {
    let messages = match mcp::parse(&Bytes::from(json)) {
        Ok(Incoming::One(message)) => vec![Ok(message)],
        Ok(Incoming::Batch(messages)) => messages,
        Err(malformed) => vec![Err(malformed)],
    };
    for message in messages {
        let line = Message::to_json(&message.unwrap_or_else(|malformed| malformed.reply()));
        assert!(serde_json::from_slice::<serde::de::IgnoredAny>(&line).is_ok() && !line.contains(&b'\n'));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1024, ..ProptestConfig::default() })]

    #[test]
    fn no_header_changes_an_untrusted_peers_address_or_makes_it_local(headers in headers()) {
        let untrusted = IpAddr::from([203, 0, 113, 5]);
        let peer = Peer::new(untrusted, Scheme::Http, &headers, &[]);
        prop_assert_eq!((peer.is_local, peer.address), (false, untrusted));
    }

    #[test]
    fn forged_hops_before_the_proxys_own_are_ignored(mut headers in headers(), forged in pieced(&HEADER_PIECES, 6)) {
        headers.append("x-forwarded-for", HeaderValue::from_bytes(format!("{forged}, 203.0.113.5").as_bytes()).unwrap());
        let peer = Peer::new([127, 0, 0, 1].into(), Scheme::Http, &headers, &[]);
        prop_assert_eq!((peer.is_local, peer.address), (false, IpAddr::from([203, 0, 113, 5])));
    }

    #[test]
    fn media_types_pass_only_if_json_was_named(headers in headers()) {
        let (mut head, ()) = Request::new(()).into_parts();
        head.headers = headers;
        prop_assert!(MemoryAccounts::default().account(&head.headers).admit(&head.headers, 1).is_ok());
        if mcp::check_media_types(&head).is_ok() {
            prop_assert!(head.headers["content-type"].to_str().unwrap().contains("application/json"));
        }
    }

    #[test]
    fn a_credential_is_read_whatever_surrounds_it(scheme in " *([bB]earer +|BEARER )?", key in "sb_[!-~]{0,9}") {
        let value = format!("{scheme}{key} ");
        prop_assert_eq!(bearer(&value), key);
    }

    #[test]
    fn any_bytes_can_be_answered(json in prop_oneof![vec(any::<u8>(), 0..40), pieced(&JSON_PIECES, 14).prop_map(Vec::from)]) {
        assert_answerable(json);
    }

    #[test]
    fn any_envelope_can_be_answered(
        members in vec((select(&["id", "method", "params", "result", "error", "ID"][..]), any_json()), 0..5),
        in_batch: bool,
    ) {
        let envelope = Value::from_iter(members.into_iter().chain([("jsonrpc", json!("2.0"))]));
        assert_answerable(format!("{:#}", if in_batch { json!([envelope, 1]) } else { envelope }).into());
    }
}
