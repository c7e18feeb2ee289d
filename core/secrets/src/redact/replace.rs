//! Putting markers in the place of credentials. Every other byte survives.

use super::finder::{Found, Replacement};
use crate::escapes;

/// Three asterisks in base64.
const MASK: &[u8] = b"Kioq";

/// `None` if nothing was replaced. With `is_json`, valid JSON stays valid.
pub(super) fn replace(text: &[u8], mut found: Vec<Found>, is_json: bool) -> Option<Vec<u8>> {
    found.sort_by_key(|(range, _)| (range.start, std::cmp::Reverse(range.end)));
    let (mut out, mut copied, mut strings) = (Vec::new(), 0, escapes::Strings::new(text));
    let mut open_number = None;
    for (range, replacement) in found {
        let is_bare = is_json && !strings.holds(range.start);
        let fits = match is_bare {
            true => text[range.clone()].iter().all(is_in_number),
            false => !is_json || !escapes::has_bare_quote(&text[range.clone()]),
        };
        // A match that spans JSON punctuation is a coincidence, and is skipped.
        if !fits {
            continue;
        }
        let is_apart = range.start >= copied;
        if is_apart {
            if let Some(end) = open_number.take_if(|end| *end <= range.start) {
                close_number(&mut out, text, &mut copied, end);
            }
            // A number that holds a credential becomes a string.
            if is_bare && open_number.is_none() {
                let start =
                    range.start - text[..range.start].iter().rev().take_while(|b| is_in_number(b)).count();
                open_number =
                    Some(range.end + text[range.end..].iter().take_while(|b| is_in_number(b)).count());
                out.extend_from_slice(&text[copied..start]);
                out.push(b'"');
                copied = start;
            }
            out.extend_from_slice(&text[copied..range.start]);
            copied = range.start;
        }
        match replacement {
            Replacement::Marker(name) if is_apart => out.extend([super::MARKER, name, "]"].concat().bytes()),
            Replacement::Marker(_) => {}
            // The base64 keeps its length, in which an escaped `/` counts once.
            Replacement::Mask(phase) => {
                let mut hidden = text.get(copied..range.end).unwrap_or_default().to_vec();
                while let Some(plain) = escapes::unescape(&hidden) {
                    hidden = plain;
                }
                out.extend(MASK.iter().cycle().skip(phase).take(hidden.len()));
            }
        }
        copied = copied.max(range.end);
    }
    open_number.into_iter().for_each(|end| close_number(&mut out, text, &mut copied, end));
    (!out.is_empty()).then(|| [&out, &text[copied..]].concat())
}

fn is_in_number(byte: &u8) -> bool {
    byte.is_ascii_digit() || b"+-.eE".contains(byte)
}

fn close_number(out: &mut Vec<u8>, text: &[u8], copied: &mut usize, end: usize) {
    out.extend_from_slice(&text[*copied..end]);
    out.push(b'"');
    *copied = end;
}
