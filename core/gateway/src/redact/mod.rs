//! Taking a connector's credentials out of what it says. Every other byte survives.
//!
//! A credential may be escaped in many ways, and again inside JSON text inside JSON. So the text
//! is unescaped, one level after another, and one automaton looks for the plain values in each.

mod escapes;

use std::{collections::VecDeque, ops::Range, sync::Arc};

use aho_corasick::{AhoCorasick, Input, MatchKind};
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use switchboard_config::secrets::Secret;
use switchboard_proto::json;

use crate::connector::Failure;

/// How many times over a credential may be escaped.
const MAX_LEVELS: usize = 4;
/// Tokens that have been replaced are still hidden, up to this many.
const MAX_LEARNT: usize = 32;

/// One connector's credentials. Clones share them.
#[derive(Clone, Default)]
pub struct Redactor(Arc<Shared>);

#[derive(Default)]
struct Shared {
    declared: Vec<Secret>,
    learnt: Mutex<VecDeque<Secret>>,
    /// `None` while there is nothing to hide.
    finder: RwLock<Option<Arc<Finder>>>,
}

impl Redactor {
    pub fn new(declared: &[Secret]) -> Self {
        let finder = RwLock::new(Finder::new(declared.iter()));
        Self(Arc::new(Shared { declared: declared.to_vec(), learnt: Mutex::default(), finder }))
    }

    /// Hides an upstream token from now on. Call it before the token is first sent.
    pub fn learn(&self, name: &str, token: &str) {
        let mut learnt = self.0.learnt.lock();
        if token.is_empty() || learnt.iter().any(|known| known.value() == token) {
            return;
        }
        learnt.push_front(Secret::new(name, token));
        learnt.truncate(MAX_LEARNT);
        *self.0.finder.write() = Finder::new(self.0.declared.iter().chain(&*learnt));
    }

    pub fn is_empty(&self) -> bool {
        self.0.finder.read().is_none()
    }

    fn finder(&self) -> Option<Arc<Finder>> {
        self.0.finder.read().clone()
    }

    /// Valid JSON stays valid.
    pub fn json(&self, json: Bytes) -> Bytes {
        self.finder().and_then(|finder| finder.replace(&json, true)).map_or(json, Bytes::from)
    }

    /// Any bytes. `None` if they hold no credential.
    pub fn bytes(&self, text: &[u8]) -> Option<Vec<u8>> {
        self.finder()?.replace(text, false)
    }

    pub fn text(&self, text: String) -> String {
        self.bytes(text.as_bytes()).map_or(text, |clean| json::to_text(&clean))
    }

    /// How a request ended, off the serving thread if that is long.
    pub async fn outcome(&self, outcome: Result<Bytes, Failure>) -> Result<Bytes, Failure> {
        if self.is_empty() {
            return outcome;
        }
        let size = match &outcome {
            Ok(json) | Err(Failure::Rejected(json)) => json.len(),
            Err(_) => 0,
        };
        let redactor = self.clone();
        json::off_thread_if_heavy(size, move || match outcome {
            Ok(result) => Ok(redactor.json(result)),
            Err(Failure::Rejected(error)) => Err(Failure::Rejected(redactor.json(error))),
            Err(Failure::NotSent(why)) => Err(Failure::NotSent(redactor.text(why))),
            Err(Failure::Lost(why)) => Err(Failure::Lost(redactor.text(why))),
            Err(failure @ Failure::TimedOut(_)) => Err(failure),
        })
        .await
    }
}

struct Finder {
    automaton: AhoCorasick,
    /// What replaces each of its patterns.
    markers: Vec<String>,
}

/// Where a credential is, and which.
type Found = (Range<usize>, usize);

impl Finder {
    fn new<'a>(secrets: impl Iterator<Item = &'a Secret>) -> Option<Arc<Self>> {
        let (values, markers): (Vec<_>, Vec<_>) =
            secrets.map(|secret| (secret.value(), format!("[redacted:{}]", secret.name()))).unzip();
        let build = || {
            let automaton = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(&values);
            automaton.expect("credentials are far below the automaton's limit of 2 GiB")
        };
        (!values.is_empty()).then(|| Arc::new(Self { automaton: build(), markers }))
    }

    /// Credentials in `text` as it stands, in order. Two may overlap.
    fn find_plain(&self, text: &[u8]) -> Vec<Found> {
        let (mut all, mut from) = (Vec::<Found>::new(), 0);
        while let Some(found) = self.automaton.find(Input::new(text).range(from..)) {
            let which = found.pattern().as_usize();
            match all.last_mut() {
                Some((last, same)) if *same == which && found.start() < last.end => last.end = found.end(),
                _ => all.push((found.range(), which)),
            }
            from = found.start() + 1;
        }
        all
    }

    /// Credentials that show once `text` is unescaped, up to `levels` times. `None` if it has no escape.
    fn find_escaped(&self, text: &[u8], levels: usize) -> Option<Vec<Found>> {
        let plain = (levels > 0).then(|| escapes::unescape(text))??;
        let mut found = self.find_plain(&plain);
        found.extend(self.find_escaped(&plain, levels - 1).unwrap_or_default());
        escapes::trace_back(text, found.iter_mut().flat_map(|(range, _)| [&mut range.start, &mut range.end]));
        Some(found)
    }

    fn replace(&self, text: &[u8], is_json: bool) -> Option<Vec<u8>> {
        let mut found = match self.find_escaped(text, MAX_LEVELS) {
            // What JSON says is what it decodes to. A match in its bytes could split an escape.
            Some(found) if is_json => found,
            escaped => [escaped.unwrap_or_default(), self.find_plain(text)].concat(),
        };
        found.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
        let (mut out, mut copied, mut strings) = (Vec::new(), 0, escapes::Strings::new(text));
        let mut open_number = None;
        for (range, which) in found {
            let is_bare = is_json && !strings.holds(range.start);
            let fits = match is_bare {
                true => text[range.clone()].iter().all(is_in_number),
                false => !is_json || !escapes::has_bare_quote(&text[range.clone()]),
            };
            // What runs across JSON's own punctuation only looks like a credential.
            if !fits {
                continue;
            }
            if range.start >= copied {
                if let Some(end) = open_number.take_if(|end| *end <= range.start) {
                    close_number(&mut out, text, &mut copied, end);
                }
                // A number that holds a credential becomes a string.
                if is_bare && open_number.is_none() {
                    let start = range.start
                        - text[..range.start].iter().rev().take_while(|b| is_in_number(b)).count();
                    open_number =
                        Some(range.end + text[range.end..].iter().take_while(|b| is_in_number(b)).count());
                    out.extend_from_slice(&text[copied..start]);
                    out.push(b'"');
                    copied = start;
                }
                out.extend_from_slice(&text[copied..range.start]);
                out.extend_from_slice(self.markers[which].as_bytes());
            }
            copied = copied.max(range.end);
        }
        open_number.into_iter().for_each(|end| close_number(&mut out, text, &mut copied, end));
        (!out.is_empty()).then(|| [&out, &text[copied..]].concat())
    }
}

fn is_in_number(byte: &u8) -> bool {
    byte.is_ascii_digit() || b"+-.eE".contains(byte)
}

fn close_number(out: &mut Vec<u8>, text: &[u8], copied: &mut usize, end: usize) {
    out.extend_from_slice(&text[*copied..end]);
    out.push(b'"');
    *copied = end;
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::{Value, json};

    use super::*;

    fn redactor(values: &[&str]) -> Redactor {
        let names = ["A", "B"].into_iter();
        Redactor::new(&names.zip(values).map(|(name, value)| Secret::new(name, value)).collect::<Vec<_>>())
    }

    fn clean(values: &[&str], json: &str) -> String {
        json::to_text(&redactor(values).json(json.to_owned().into()))
    }

    #[test]
    fn every_spelling_goes_and_every_other_byte_stays() {
        for spelling in
            [r#"p/é<\"😀word"#, r#"p\/\u00e9\u003C\u0022\ud83d\uDE00word"#, r#"p\\/\\u00e9<\\\"😀word"#]
        {
            let around = |inner| format!(r#"{{"z": 1.10, "a":"\ud83d\/ {inner}\u0041", "{inner}":1e3}}"#);
            assert_eq!(clean(&["p/é<\"😀word"], &around(spelling)), around("[redacted:A]"));
        }
    }

    #[test]
    fn json_stays_json() {
        assert_eq!(clean(&["12345678"], "[-912345678.5,12345678]"), r#"["-9[redacted:A].5","[redacted:A]"]"#);
        for (secret, json) in [
            ("nonsense", r#"["\nonsense"]"#),
            (r#"abc","def"#, r#"["abc","def"]"#),
            ("true,true", "[true,true]"),
        ] {
            assert_eq!(clean(&[secret], json), json);
        }
    }

    #[test]
    fn no_part_of_overlapping_credentials_is_left() {
        assert_eq!(
            clean(&["abcdefgh", "efghijkl"], r#""abcdefghijkl efghijkl""#),
            r#""[redacted:A] [redacted:B]""#
        );
        assert_eq!(clean(&["abcdefgh", "abcdefgh-more"], r#""abcdefgh-more""#), r#""[redacted:B]""#);
    }

    #[test]
    fn tokens_are_hidden_once_learnt_and_after_they_are_replaced() {
        let redactor = Redactor::default();
        assert!(redactor.is_empty());
        ["first-token", "second-token"].iter().for_each(|token| redactor.clone().learn("token", token));
        assert_eq!(redactor.text("first-token, second-token".into()), "[redacted:token], [redacted:token]");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn a_credential_at_any_depth_becomes_its_marker(
            secret in r#"S[a-z"\\/\né😀 ]{6,10}Z"#, before in r#"[nu0"\né ]{0,4}"#, after in r#"[nu0"\\\né]{0,4}"#, depth in 1..=MAX_LEVELS,
        ) {
            let nested = |inner: &str| (0..depth).fold(format!("{before}{inner}{after}"), |text, _| json!({"k": text}).to_string());
            prop_assert_eq!(clean(&[&secret], &nested(&secret)), nested("[redacted:A]"));
            prop_assert_eq!(redactor(&[&secret]).text(nested(&secret)), nested("[redacted:A]"));
        }

        #[test]
        fn any_json_stays_valid(secret in r#"[1n"\\,]{1,3}"#, texts in prop::collection::vec(r#"[1n"\\,\n]{0,5}"#, 0..4), number: u32) {
            let cleaned = clean(&[&secret], &json!([texts, number, null, number]).to_string());
            prop_assert!(serde_json::from_str::<Value>(&cleaned).is_ok(), "{}", cleaned);
        }
    }
}
