//! Decodes JSON escapes in any text, and maps offsets in the result back to the original.

use std::ops::Range;

/// Each escape's place and meaning. A backslash that begins none means itself.
fn escapes(text: &[u8]) -> impl Iterator<Item = (Range<usize>, char)> {
    let mut from = 0;
    std::iter::from_fn(move || {
        loop {
            let start = from + memchr::memchr(b'\\', &text[from..])?;
            let escape = escape_at(&text[start..]);
            from = start + escape.map_or(1, |(length, _)| length);
            if let Some((_, meaning)) = escape {
                return Some((start..from, meaning));
            }
        }
    })
}

fn escape_at(text: &[u8]) -> Option<(usize, char)> {
    let unit = |at: usize| {
        let digits = text.get(at..at + 6)?.strip_prefix(b"\\u")?;
        digits.iter().try_fold(0, |unit, digit| Some(unit * 16 + char::from(*digit).to_digit(16)? as u16))
    };
    let short = match text.get(1)? {
        byte @ (b'"' | b'\\' | b'/') => char::from(*byte),
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        _ => {
            return match char::decode_utf16([unit(0)?].into_iter().chain(unit(6))).next()? {
                Ok(meaning) => Some((6 * meaning.len_utf16(), meaning)),
                Err(_) => Some((6, char::REPLACEMENT_CHARACTER)),
            };
        }
    };
    Some((2, short))
}

/// `None` if there is nothing to unescape.
pub(crate) fn unescape(text: &[u8]) -> Option<Vec<u8>> {
    let mut escapes = escapes(text).peekable();
    escapes.peek()?;
    let (mut plain, mut copied) = (Vec::with_capacity(text.len()), 0);
    for (place, meaning) in escapes {
        plain.extend_from_slice(&text[copied..place.start]);
        plain.extend_from_slice(meaning.encode_utf8(&mut [0; 4]).as_bytes());
        copied = place.end;
    }
    plain.extend_from_slice(&text[copied..]);
    Some(plain)
}

/// Turns offsets in what [`unescape`] made of `text` into offsets in `text`.
pub(crate) fn map_back<'a>(text: &[u8], offsets: impl Iterator<Item = &'a mut usize>) {
    let mut offsets: Vec<_> = offsets.collect();
    offsets.sort_unstable();
    let (mut escapes, mut saved) = (escapes(text).peekable(), 0);
    for offset in offsets {
        while let Some((place, meaning)) = escapes.next_if(|(place, _)| place.start < *offset + saved) {
            saved += place.len() - meaning.len_utf8();
        }
        *offset += saved;
    }
}

/// Whether a piece of a JSON string, cut between escapes, runs past that string's end.
pub(crate) fn has_bare_quote(piece: &[u8]) -> bool {
    let mut is_escaped = false;
    piece.iter().any(|byte| {
        let is_bare = !is_escaped && *byte == b'"';
        is_escaped = !is_escaped && *byte == b'\\';
        is_bare
    })
}

/// Walks forward through JSON, knowing whether it is inside a string.
pub(crate) struct Strings<'a> {
    json: &'a [u8],
    at: usize,
    is_inside: bool,
}

impl<'a> Strings<'a> {
    pub(crate) fn new(json: &'a [u8]) -> Self {
        Self { json, at: 0, is_inside: false }
    }

    /// `offset` is no less than the last one.
    pub(crate) fn holds(&mut self, offset: usize) -> bool {
        while self.at < offset {
            self.is_inside ^= self.json[self.at] == b'"';
            self.at += if self.json[self.at] == b'\\' { 2 } else { 1 };
        }
        self.is_inside
    }
}
