//! JSON that is opened one level at a time and otherwise kept as the bytes that arrived, so that
//! unknown fields, key order and big numbers survive.

use std::{collections::HashSet, fmt};

use bytes::Bytes;
use compact_str::CompactString;
use serde::{
    Serialize,
    de::{DeserializeOwned, Deserializer, Error as _, MapAccess, SeqAccess, Visitor},
};
use serde_json::value::RawValue;
use tokio::{sync::Semaphore, task::JoinSet};
use unicase::UniCase;

use crate::limits::{HEAVY_JSON_BYTES, MAX_JSON_ITEMS, MAX_JSON_KEYS, string_end};

/// Heavy jobs that run at once, which bounds the copies that they make. They wait in order, and a
/// server's next long message waits among them, so results cannot pile up faster than they are done.
static HEAVY_JOBS: Semaphore = Semaphore::const_new(2);

/// An object whose values are unparsed JSON.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Object(Vec<(CompactString, Bytes)>);

impl Object {
    pub fn parse(json: &Bytes) -> serde_json::Result<Self> {
        Self::parse_at_most(json, MAX_JSON_KEYS)
    }

    pub fn parse_at_most(json: &Bytes, max_keys: usize) -> serde_json::Result<Self> {
        let mut parser = serde_json::Deserializer::from_slice(json);
        let object = parser.deserialize_map(Members(json, max_keys))?;
        parser.end()?;
        Ok(object)
    }

    /// As [`Self::parse`], for JSON that a parser has accepted already. It only finds where each
    /// value ends, which is several times faster.
    pub fn split(valid: &Bytes) -> Option<Self> {
        let mut members = Vec::with_capacity(4);
        let mut rest = valid.trim_ascii().strip_prefix(b"{")?.trim_ascii_start();
        while rest.starts_with(b"\"") {
            if members.len() == MAX_JSON_KEYS {
                return None;
            }
            let (key, after) = first_value(rest);
            let (value, after) = first_value(after.strip_prefix(b":")?.trim_ascii_start());
            members.push((serde_json::from_slice(key).ok()?, valid.slice_ref(value)));
            rest = after.strip_prefix(b",").unwrap_or(after).trim_ascii_start();
        }
        Some(Self(members))
    }

    /// As [`Self::parse`], but nothing and `null` are the empty object.
    pub fn parse_optional(json: &Bytes) -> serde_json::Result<Self> {
        if matches!(json.trim_ascii(), b"" | b"null") { Ok(Self::default()) } else { Self::parse(json) }
    }

    /// The value of `key`; of several, the last, as most parsers have it.
    pub fn get(&self, key: &str) -> Option<&Bytes> {
        self.0.iter().rev().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    /// The value of `key`, if it is there and is a `T`.
    pub fn read<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        serde_json::from_slice(self.get(key)?).ok()
    }

    pub fn string(&self, key: &str) -> Option<String> {
        self.read(key)
    }

    pub fn object(&self, key: &str) -> Option<Self> {
        Self::parse(self.get(key)?).ok()
    }

    pub fn array(&self, key: &str) -> Option<Vec<Bytes>> {
        parse_array(self.get(key)?).ok()
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_some()
    }

    /// Sets `key` to JSON that is already encoded, in its old place if it had one.
    pub fn set_raw(&mut self, key: &str, value: Bytes) {
        match self.0.iter_mut().rev().find(|(name, _)| name == key) {
            Some((_, old)) => *old = value,
            None => self.0.push((key.into(), value)),
        }
    }

    pub fn set(&mut self, key: &str, value: impl Serialize) {
        self.set_raw(key, encode(&value));
    }

    pub fn with(mut self, key: &str, value: impl Serialize) -> Self {
        self.set(key, value);
        self
    }

    pub fn with_raw(mut self, key: &str, value: Bytes) -> Self {
        self.set_raw(key, value);
        self
    }

    pub fn remove(&mut self, key: &str) -> Option<Bytes> {
        self.0.extract_if(.., |(name, _)| name == key).last().map(|(_, value)| value)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&str) -> bool) {
        self.0.retain(|(key, _)| keep(key));
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &Bytes)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A key that another parser could read differently from ours: one that repeats, in any
    /// letter case, or that is one of `meaningful` in another case.
    pub fn ambiguous_key(&self, meaningful: &[&str]) -> Option<&str> {
        let mut seen = HashSet::new();
        let few = self.0.len() <= 8;
        let mut keys = self.0.iter().map(|(key, _)| key.as_str()).enumerate();
        let found = keys.find(|&(index, key)| {
            let repeats = match few {
                true => self.0[..index].iter().any(|(earlier, _)| is_alike(earlier, key)),
                false => !seen.insert(UniCase::new(key)),
            };
            repeats || meaningful.iter().any(|known| *known != key && is_alike(known, key))
        });
        found.map(|(_, key)| key)
    }

    pub fn to_bytes(&self) -> Bytes {
        let size: usize = self.0.iter().map(|(key, value)| key.len() + value.len() + 4).sum();
        let mut out = Vec::with_capacity(size + 2);
        out.push(b'{');
        for (index, (key, value)) in self.0.iter().enumerate() {
            if index > 0 {
                out.push(b',');
            }
            write(&mut out, key);
            out.push(b':');
            out.extend_from_slice(value);
        }
        out.push(b'}');
        out.into()
    }
}

/// The value with which `json` begins, and what follows it past any white space.
fn first_value(json: &[u8]) -> (&[u8], &[u8]) {
    let (mut depth, mut end) = (0_usize, 0);
    while let Some(byte) = json.get(end) {
        match byte {
            b',' | b':' | b'}' | b']' | ..=b' ' if depth == 0 => break,
            b'"' => end = string_end(json, end + 1) - 1,
            b'{' | b'[' => depth += 1,
            b'}' | b']' => depth -= 1,
            _ => {}
        }
        end += 1;
    }
    (&json[..end], json[end..].trim_ascii_start())
}

fn is_alike(left: &str, right: &str) -> bool {
    // Most pairs differ in their first letter, which settles it.
    match (left.as_bytes().first(), right.as_bytes().first()) {
        (Some(a), Some(b)) if a.is_ascii() && b.is_ascii() && !a.eq_ignore_ascii_case(b) => false,
        _ => unicase::eq(left, right),
    }
}

impl FromIterator<(String, Bytes)> for Object {
    fn from_iter<I: IntoIterator<Item = (String, Bytes)>>(members: I) -> Self {
        Self(members.into_iter().map(|(key, value)| (key.into(), value)).collect())
    }
}

/// The JSON, and the most members that it may have.
struct Members<'a>(&'a Bytes, usize);

impl<'a> Visitor<'a> for Members<'a> {
    type Value = Object;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'a>>(self, mut map: A) -> Result<Object, A::Error> {
        let mut members = Vec::with_capacity(4);
        while let Some((key, value)) = map.next_entry::<CompactString, &RawValue>()? {
            if members.len() == self.1 {
                return Err(A::Error::custom(format_args!("it has more than {} keys", self.1)));
            }
            members.push((key, self.0.slice_ref(value.get().as_bytes())));
        }
        Ok(Object(members))
    }
}

/// The JSON, and the most items that it may have.
struct Items<'a>(&'a Bytes, usize);

impl<'a> Visitor<'a> for Items<'a> {
    type Value = Vec<Bytes>;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a JSON array")
    }

    fn visit_seq<A: SeqAccess<'a>>(self, mut array: A) -> Result<Vec<Bytes>, A::Error> {
        let mut items = Vec::new();
        while let Some(item) = array.next_element::<&RawValue>()? {
            if items.len() == self.1 {
                return Err(A::Error::custom(format_args!("it has more than {} items", self.1)));
            }
            items.push(self.0.slice_ref(item.get().as_bytes()));
        }
        Ok(items)
    }
}

pub fn parse_array(json: &Bytes) -> serde_json::Result<Vec<Bytes>> {
    parse_array_at_most(json, MAX_JSON_ITEMS)
}

pub fn parse_array_at_most(json: &Bytes, max_items: usize) -> serde_json::Result<Vec<Bytes>> {
    let mut parser = serde_json::Deserializer::from_slice(json);
    let items = parser.deserialize_seq(Items(json, max_items))?;
    parser.end()?;
    Ok(items)
}

/// An array of values that are already encoded.
pub fn array(items: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Bytes {
    let mut out = vec![b'['];
    for item in items {
        if out.len() > 1 {
            out.push(b',');
        }
        out.extend_from_slice(item.as_ref());
    }
    out.push(b']');
    out.into()
}

pub fn encode(value: &impl Serialize) -> Bytes {
    let mut out = Vec::new();
    write(&mut out, value);
    out.into()
}

/// Appends `value`. Only a map with keys that are not strings could fail, and we have none.
pub fn write(out: &mut Vec<u8>, value: &(impl Serialize + ?Sized)) {
    serde_json::to_writer(out, value).expect("our own types encode as JSON");
}

/// JSON laid out for reading: numbers as they were written, and strings with no needless escape,
/// which could hide what they say. It may be cut short.
pub fn indented(json: &str) -> String {
    const MAX_INDENT: usize = 16;
    let (mut out, mut depth, mut in_string, mut is_escaped) = (String::new(), 0_usize, false, false);
    let line = |out: &mut String, depth: usize| *out += &format!("\n{}", "  ".repeat(depth.min(MAX_INDENT)));
    let mut start = 0;
    for c in json.chars() {
        if in_string {
            out.push(c);
            (in_string, is_escaped) = (is_escaped || c != '"', !is_escaped && c == '\\');
            if !in_string && let Ok(text) = serde_json::from_str::<String>(&out[start..]) {
                out.replace_range(start.., &to_text(&encode(&text)));
            }
            continue;
        } else if c.is_ascii_whitespace() {
            continue;
        }
        let has_opened = out.ends_with(['{', '[']);
        if matches!(c, '}' | ']') {
            depth = depth.saturating_sub(1);
        }
        if has_opened != matches!(c, '}' | ']') || out.ends_with(',') {
            line(&mut out, depth);
        }
        out.push(c);
        match c {
            '{' | '[' => depth += 1,
            ':' => out.push(' '),
            '"' => (in_string, start) = (true, out.len() - 1),
            _ => {}
        }
    }
    out
}

pub fn without_bom(json: &Bytes) -> Bytes {
    json.slice(if json.starts_with("\u{feff}".as_bytes()) { 3.. } else { 0.. })
}

/// JSON as a string, for gRPC fields and terminals.
pub fn to_text(json: &[u8]) -> String {
    String::from_utf8_lossy(json).into_owned()
}

/// Runs `work` on JSON of `size` bytes: in place if that is quick, else on another thread.
pub async fn off_thread_if_heavy<T: Send + 'static>(
    size: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if size <= HEAVY_JSON_BYTES {
        return work();
    }
    // It waits in a task of its own: a caller that is no longer polled must not keep a turn.
    let mut job = JoinSet::new();
    job.spawn(async {
        let turn = HEAVY_JOBS.acquire().await;
        let work = move || {
            let _turn = turn;
            work()
        };
        tokio::task::spawn_blocking(work).await
    });
    match job.join_next().await {
        Some(Ok(Ok(value))) => value,
        Some(Ok(Err(error))) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and this task with it.
        _ => std::future::pending().await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn indenting_changes_no_value() {
        assert_eq!(indented(r#""\u0065\u00e9\n""#), r#""eé\n""#);
        let laid_out = indented(r#"{"a":[1e400, {}],"b\"{":"x,\\"}"#);
        assert_eq!(laid_out, "{\n  \"a\": [\n    1e400,\n    {}\n  ],\n  \"b\\\"{\": \"x,\\\\\"\n}");
    }

    fn object(json: &'static str) -> Object {
        Object::parse(&Bytes::from(json)).unwrap()
    }

    #[test]
    fn values_survive_byte_for_byte() {
        let json = r#"{"z":1.10,"a":10000000000000000000001,"s":"\ud83d","o":{"b": 1e3, "a":[]}}"#;
        assert_eq!(object(json).to_bytes(), json);
    }

    #[test]
    fn keys_that_parsers_disagree_on_are_found() {
        let ambiguous = |json| object(json).ambiguous_key(&["name", "arguments"]).map(str::to_owned);
        assert_eq!(ambiguous(r#"{"name":1,"n\u0061me":2}"#).unwrap(), "name");
        assert_eq!(ambiguous(r#"{"x":1,"X":2}"#).unwrap(), "X");
        assert_eq!(ambiguous(r#"{"name":1,"argumentſ":2}"#).unwrap(), "argumentſ");
        assert_eq!(ambiguous(r#"{"a":0,"b":0,"c":0,"d":0,"e":0,"f":0,"g":0,"h":0,"A":0}"#).unwrap(), "A");
        assert_eq!(ambiguous(r#"{"name":1,"arguments":{"a":1,"A":2}}"#), None);
    }

    #[test]
    fn editing_keeps_the_order() {
        let mut edited = object(r#"{"a":1,"b":2,"c":3,"c":4}"#).with("a", "x").with("d", true);
        assert_eq!(edited.remove("c").unwrap(), "4");
        assert_eq!(edited.to_bytes(), r#"{"a":"x","b":2,"d":true}"#);
    }
}
