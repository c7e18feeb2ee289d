//! JSON-RPC envelopes, to and from [`Message`].

use bytes::Bytes;

use crate::{
    json::{self, Object},
    limits::{self, CHUNK_BYTES, MAX_BATCH, MAX_JSON_VALUES, MAX_NAME_BYTES},
    v1::{Message, message::Kind},
};

pub mod code {
    pub const PARSE_ERROR: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL_ERROR: i64 = -32603;
    /// Transport faults, and a connector that died, before 2026-07-28.
    pub const SERVER_ERROR: i64 = -32000;
    pub const CANCELLED: i64 = -32800;
}

const ENVELOPE_KEYS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];
const MAX_ENVELOPE_KEYS: usize = 100;

/// Why some bytes are not a JSON-RPC message.
#[derive(Debug, Clone, PartialEq)]
pub struct Malformed {
    /// As JSON; empty when it could not be read.
    pub id: String,
    pub code: i64,
    pub text: String,
}

impl Malformed {
    fn invalid(id: &str, text: impl std::fmt::Display) -> Self {
        Self { id: id.to_owned(), code: code::INVALID_REQUEST, text: format!("Invalid request: {text}") }
    }

    fn unparsed(error: &serde_json::Error, json: &[u8]) -> Self {
        if error.is_data() && serde_json::from_slice::<serde::de::IgnoredAny>(json).is_ok() {
            return Self::invalid(
                "",
                format_args!("a JSON-RPC message is an object, of at most {MAX_ENVELOPE_KEYS} keys"),
            );
        }
        Self { id: String::new(), code: code::PARSE_ERROR, text: format!("Parse error: {error}") }
    }

    pub fn reply(&self) -> Message {
        Message::error(&self.id, self.code, &self.text)
    }
}

/// What one HTTP body or one line holds.
#[derive(Debug)]
pub enum Incoming {
    One(Message),
    Batch(Vec<Result<Message, Malformed>>),
}

impl Incoming {
    pub fn parse(json: &Bytes) -> Result<Self, Malformed> {
        let json = json::without_bom(json);
        if !json.trim_ascii_start().starts_with(b"[") {
            return Message::parse(&json).map(Self::One);
        }
        match json::parse_array_at_most(&json, MAX_BATCH) {
            Ok(items) if !items.is_empty() => Ok(Self::Batch(items.iter().map(Message::parse).collect())),
            Err(error) if !error.is_data() => Err(Malformed::unparsed(&error, &json)),
            _ => Err(Malformed::invalid("", format_args!("a batch holds 1 to {MAX_BATCH} messages"))),
        }
    }
}

impl Message {
    pub fn request(id: impl Into<String>, method: &str, params: Bytes) -> Self {
        Self::new(Kind::Request, id.into(), method, params)
    }

    pub fn notification(method: &str, params: Bytes) -> Self {
        Self::new(Kind::Notification, String::new(), method, params)
    }

    pub fn result(id: &str, result: Bytes) -> Self {
        Self::new(Kind::Result, id.to_owned(), "", result)
    }

    pub fn error(id: &str, code: i64, text: &str) -> Self {
        Self::raw_error(id, error_object(code, text).to_bytes())
    }

    /// An error of Switchboard's own, with its code in `data`.
    pub fn own_error(id: &str, number: i64, code: crate::ErrorCode, text: impl std::fmt::Display) -> Self {
        Self::raw_error(id, own_error_object(number, code, text))
    }

    pub fn raw_error(id: &str, error: Bytes) -> Self {
        Self::new(Kind::Error, id.to_owned(), "", error)
    }

    fn new(kind: Kind, id: String, method: &str, body: Bytes) -> Self {
        Self { kind: kind.into(), id, method: method.to_owned(), body, remaining: 0 }
    }

    pub fn is_response(&self) -> bool {
        matches!(self.kind(), Kind::Result | Kind::Error)
    }

    pub fn parse(json: &Bytes) -> Result<Self, Malformed> {
        let envelope = Object::parse_at_most(json, MAX_ENVELOPE_KEYS)
            .map_err(|error| Malformed::unparsed(&error, json))?;
        let id = envelope.get("id").filter(|id| is_id(id)).map(|id| json::to_text(id)).unwrap_or_default();
        let invalid = |text: &str| Err(Malformed::invalid(&id, text));
        if let Some(key) = envelope.ambiguous_key(&ENVELOPE_KEYS) {
            return invalid(&format!(
                "the key {:?} is repeated or in the wrong case",
                switchboard_process::text::clip(key, 40)
            ));
        }
        if envelope.get("jsonrpc").is_none_or(|version| version != r#""2.0""#) {
            return invalid(r#""jsonrpc" must be "2.0""#);
        }
        let present = |key| envelope.get(key).filter(|value| *value != "null").cloned();
        if !envelope.has("method") {
            return match (present("error"), envelope.get("result")) {
                (Some(error), _) => Ok(Self::new(Kind::Error, id, "", error)),
                (None, Some(result)) if !id.is_empty() => Ok(Self::new(Kind::Result, id, "", result.clone())),
                _ => invalid(r#"it has no "method""#),
            };
        }
        let Some(method) = envelope.string("method").filter(|method| method.len() <= MAX_NAME_BYTES) else {
            return invalid(r#""method" must be a short string"#);
        };
        if envelope.has("id") && id.is_empty() {
            return invalid(r#""id" must be a number or a short string"#);
        }
        let body = present("params").unwrap_or_default();
        if !matches!(body.first(), None | Some(b'{' | b'[')) {
            return invalid(r#""params" must be an object"#);
        }
        let kind = if id.is_empty() { Kind::Notification } else { Kind::Request };
        Ok(Self { kind: kind.into(), id, method, body, remaining: 0 })
    }

    /// Applies the limits on what an agent may send, and counts the values of its body.
    pub fn check_limits(&self) -> Result<usize, Malformed> {
        limits::count_values(&self.body, 1, MAX_JSON_VALUES)
            .map_err(|error| Malformed::invalid(&self.id, error))
    }

    /// Appends the message as JSON on one line, with no line end.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.reserve(self.body.len() + self.method.len() + self.id.len() + 64);
        let start = out.len();
        self.write_opening(out);
        out.extend_from_slice(&self.body);
        out.push(b'}');
        // In valid JSON a raw line end can only be white space.
        let mut rest = &mut out[start..];
        while let Some(at) = memchr::memchr2(b'\n', b'\r', rest) {
            rest[at] = b' ';
            rest = &mut rest[at..];
        }
    }

    /// The envelope, up to where the body begins.
    fn write_opening(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(br#"{"jsonrpc":"2.0""#);
        if self.kind() != Kind::Notification {
            out.extend_from_slice(br#","id":"#);
            out.extend_from_slice(if self.id.is_empty() { "null" } else { &self.id }.as_bytes());
        }
        if !self.is_response() {
            out.extend_from_slice(br#","method":"#);
            json::write(out, &self.method);
        }
        if !self.body.is_empty() {
            out.extend_from_slice(match self.kind() {
                Kind::Request | Kind::Notification => br#","params":"#,
                Kind::Result => br#","result":"#,
                Kind::Error => br#","error":"#,
            });
        }
    }

    /// The message as JSON, with no copy of its body. It may have line ends.
    pub fn into_parts(self) -> [Bytes; 3] {
        let mut opening = Vec::new();
        self.write_opening(&mut opening);
        [opening.into(), self.body, Bytes::from_static(b"}")]
    }

    /// As [`Self::to_line`], with no copy of a long body that is on one line already.
    pub fn into_line_parts(self) -> Vec<Bytes> {
        if self.body.len() < CHUNK_BYTES || memchr::memchr2(b'\n', b'\r', &self.body).is_some() {
            return vec![self.to_line().into()];
        }
        self.into_parts().into_iter().chain([Bytes::from_static(b"\n")]).collect()
    }

    pub fn to_json(&self) -> Vec<u8> {
        let mut json = Vec::new();
        self.write(&mut json);
        json
    }

    pub fn to_line(&self) -> Vec<u8> {
        let mut line = self.to_json();
        line.push(b'\n');
        line
    }
}

/// Whether this valid JSON can be a request id or a progress token.
pub fn is_id(json: &[u8]) -> bool {
    json.len() <= MAX_NAME_BYTES && matches!(json.first(), Some(b'"' | b'-' | b'0'..=b'9'))
}

/// Whether a message that came over gRPC, and so through no parser, has a usable id and method.
pub fn is_well_formed(message: &Message) -> bool {
    let id = message.id.as_bytes();
    let has_id = is_id(id) && serde_json::from_slice::<serde::de::IgnoredAny>(id).is_ok();
    message.method.len() <= MAX_NAME_BYTES && (has_id || id.is_empty() && message.kind() != Kind::Request)
}

/// The `message` of a JSON-RPC error object.
pub fn error_text(error: &Bytes) -> String {
    Object::parse(error)
        .ok()
        .and_then(|error| error.string("message"))
        .unwrap_or_else(|| json::to_text(error))
}

/// The `code` of a JSON-RPC error object.
pub fn error_code(error: &Bytes) -> Option<i64> {
    Object::parse(error).ok()?.read("code")
}

pub fn error_object(code: i64, text: impl std::fmt::Display) -> Object {
    Object::default().with("code", code).with("message", text.to_string())
}

pub fn own_error_object(number: i64, code: crate::ErrorCode, text: impl std::fmt::Display) -> Bytes {
    error_object(number, format_args!("Switchboard: {text}")).with_raw("data", code.details()).to_bytes()
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn code_of(json: &str) -> i64 {
        Incoming::parse(&Bytes::copy_from_slice(json.as_bytes())).unwrap_err().code
    }

    #[test]
    fn malformed_input_gets_the_code_of_the_specification() {
        for json in ["", "{", "[1,", "{} x", "1 x"] {
            assert_eq!(code_of(json), code::PARSE_ERROR, "{json}");
        }
        for json in [
            "1",
            "[]",
            "{}",
            r#"{"jsonrpc":"1.0","id":1,"method":"a"}"#,
            r#"{"jsonrpc":"2.0","id":null,"method":"a"}"#,
            r#"{"jsonrpc":"2.0","id":{},"method":"a"}"#,
            r#"{"jsonrpc":"2.0","id":1,"method":5}"#,
            r#"{"jsonrpc":"2.0","id":1,"method":"a","params":3}"#,
            r#"{"jsonrpc":"2.0","id":1,"method":"a","Method":"b"}"#,
        ] {
            assert_eq!(code_of(json), code::INVALID_REQUEST, "{json}");
        }
    }

    #[test]
    fn a_pretty_message_is_written_on_one_line() {
        let message = Message::parse(&"{\"jsonrpc\":\"2.0\",\"id\":0,\"result\":{\r\n\"a\":\"\\n\"}}".into());
        assert_eq!(message.unwrap().to_json(), br#"{"jsonrpc":"2.0","id":0,"result":{  "a":"\n"}}"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn requests_round_trip(id in ".{0,9}", method in ".{0,9}", key in ".{0,9}", value in any::<i64>()) {
            let params = Object::default().with(&key, value).to_bytes();
            let sent = Message::request(json::to_text(&json::encode(&id)), &method, params);
            prop_assert_eq!(Message::parse(&sent.to_json().into()), Ok(sent));
        }

        #[test]
        fn a_damaged_message_is_refused_or_reads_back_the_same(at in 0..66usize, byte: u8) {
            let mut json = br#"{"jsonrpc":"2.0","id":12,"method":"a/b","params":{"x":[1,"\u00e9"]}}"#.to_vec();
            json[at] = byte;
            if let Ok(message) = Message::parse(&json.into()) {
                let again = Message::parse(&message.to_json().into()).unwrap();
                prop_assert_eq!((again.kind, again.id, again.method), (message.kind, message.id, message.method));
            }
        }
    }
}
