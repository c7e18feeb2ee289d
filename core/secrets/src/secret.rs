//! One credential, and the forms in which it may be printed.

use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Serialize;

use crate::{escapes, values};

/// A shorter value is not hidden at all.
pub const MIN_CHARS: usize = 3;
/// From this length, a value that is no word is unlikely to turn up as a word of ordinary text.
const MIN_WHOLE_WORD_CHARS: usize = 6;
/// From this length, it is unlikely to turn up inside one either.
const MIN_ANYWHERE_CHARS: usize = 8;
/// A line of a longer credential, such as a private key, may be printed by itself.
const MIN_LINE_CHARS: usize = 20;
pub(crate) const MAX_NAME_CHARS: usize = 64;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// RFC 3986's, Python's `quote` and JavaScript's `encodeURIComponent`.
const URL_ENCODINGS: [&AsciiSet; 3] = [
    RESERVED,
    &RESERVED.remove(b'/'),
    &RESERVED.remove(b'!').remove(b'*').remove(b'\'').remove(b'(').remove(b')'),
];
const FORM_ENCODING: &AsciiSet = &RESERVED.remove(b'*').remove(b' ').add(b'~');

/// The contexts in which a value is redacted, from narrowest to widest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) enum Scope {
    /// After a credential's name, or as a URL's password.
    InContext,
    WholeWord,
    Anywhere,
}

impl Scope {
    pub(crate) fn of(value: &str) -> Self {
        match value.chars().count() {
            _ if values::is_word(value) => Self::InContext,
            MIN_ANYWHERE_CHARS.. => Self::Anywhere,
            MIN_WHOLE_WORD_CHARS.. if !values::is_number(value) => Self::WholeWord,
            _ => Self::InContext,
        }
    }
}

#[derive(Clone, PartialEq, Serialize)]
pub struct Secret {
    name: String,
    value: String,
    pub(crate) reach: Scope,
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.name)
    }
}

impl Secret {
    /// A value that could be ordinary text is hidden only where it stands as a credential.
    pub fn new(name: &str, value: &str) -> Self {
        Self::with_scope(name, value, Scope::of(value))
    }

    /// A value that the user has listed, and so is hidden even if it is an ordinary word.
    pub fn listed(name: &str, value: &str) -> Self {
        let value = value.trim();
        let value =
            value.split_once(' ').filter(|(first, _)| values::is_scheme(first)).map_or(value, |it| it.1);
        let is_long = value.chars().count() >= MIN_ANYWHERE_CHARS;
        Self::with_scope(name, value, if is_long { Scope::Anywhere } else { Scope::WholeWord })
    }

    /// The name is reduced to what needs no escaping anywhere.
    pub(crate) fn with_scope(name: &str, value: &str, reach: Scope) -> Self {
        let name = name.trim_start_matches('-').chars().filter(|c| values::is_in_name(*c));
        Self { name: name.take(MAX_NAME_CHARS).collect(), value: value.to_owned(), reach }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn value(&self) -> &str {
        &self.value
    }

    /// The value as written and as decoded, the parts of it that are credentials by themselves, and
    /// its URL encodings. Some may repeat.
    pub(crate) fn forms(&self) -> Vec<(String, Scope)> {
        let unescaped = escapes::unescape(self.value.as_bytes()).and_then(|it| String::from_utf8(it).ok());
        let decoded = percent_decode_str(&self.value).decode_utf8().ok().map(String::from);
        let mut forms = vec![(self.value.clone(), self.reach)];
        for plain in unescaped.into_iter().chain(decoded).filter(|plain| *plain != self.value) {
            let reach = Scope::of(&plain).min(self.reach);
            forms.push((plain, reach));
        }
        for (whole, reach) in forms.clone() {
            let encoded = URL_ENCODINGS.map(|set| utf8_percent_encode(&whole, set).to_string());
            let in_a_form = utf8_percent_encode(&whole, FORM_ENCODING).to_string().replace(' ', "+");
            forms.extend(encoded.into_iter().chain([in_a_form]).map(|form| (form, reach)));
            forms.extend(parts(&whole).map(|part| (part.to_owned(), Scope::of(part).min(reach))));
        }
        forms.retain(|(form, _)| form.chars().count() >= MIN_CHARS);
        forms
    }
}

/// The lines of a key, the tokens of a list, the password of `user:password`, and what precedes a comment.
fn parts(whole: &str) -> impl Iterator<Item = &str> {
    let is_key_material = |line: &&str| line.len() >= MIN_LINE_CHARS && !line.contains([' ', '"']);
    let lines = whole.lines().map(str::trim).filter(is_key_material);
    let tokens = whole.split([',', ';', ':', '|', ' ']).filter(|token| values::looks_random(token));
    let pair = whole.split_once(':').filter(|(user, password)| {
        user.chars().all(|c| values::is_in_name(c) || c == '@') && !password.starts_with("//")
    });
    let commented =
        whole.split_once(" #").or_else(|| whole.split_once("\t#")).map(|(value, _)| value.trim_end());
    lines.chain(tokens).chain(pair.map(|(_, password)| password)).chain(commented)
}
