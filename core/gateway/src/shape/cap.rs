//! A result that is too large becomes its start, and a handle to all of it.

use bytes::Bytes;
use jiff::Timestamp;
use switchboard_model::{call::Call, identity::Agent};
use switchboard_process::text::clip;
use switchboard_proto::{
    json::{self, Object},
    limits::CLIENT_LIMIT,
    tool_result::{ToolResult, text_result},
};

use super::{Shaper, compact, kept::MAX_BYTES_PER_AGENT};
use crate::catalog::{View, own_name};

/// What is shown of a result over [`CLIENT_LIMIT`].
const TRIMMED_CHARS: usize = 1 << 20;
/// Room for a short note, and for the JSON around the text in any revision.
pub(crate) const NOTE_BYTES: usize = 256;

pub(super) fn limit(agent: &Agent) -> usize {
    agent.result_cap().map_or(CLIENT_LIMIT, |cap| cap.min(CLIENT_LIMIT))
}

/// What a cap leaves for text. One too small for the note still shows something.
pub(crate) fn room(cap: usize, note_bytes: usize) -> usize {
    cap.saturating_sub(note_bytes).max(cap / 2)
}

/// As much as takes `room` bytes in a JSON string, and one character at least. It ends with a
/// whole line where that keeps more than half.
pub(crate) fn start_of(text: &str, room: usize) -> &str {
    let mut used = 0;
    let overflows = |(at, c): &(usize, char)| {
        used += match c {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            '\0'..' ' => 6,
            c => c.len_utf8(),
        };
        used > room && *at > 0
    };
    text.char_indices().find(overflows).map_or(text, |(end, _)| whole_lines(&text[..end]))
}

fn whole_lines(start: &str) -> &str {
    start.rfind('\n').filter(|at| *at > start.len() / 2).map_or(start, |at| &start[..at])
}

pub(crate) fn with_note(text: &str, note: &str) -> String {
    format!("{text}\n\n[Switchboard: {note}]")
}

fn kb(bytes: usize) -> f64 {
    (bytes as f64 / 102.4).round() / 10.0
}

impl Shaper {
    pub(crate) fn within_cap(&self, call: &Call, result: Object) -> Object {
        let size = result.to_bytes().len();
        if size > limit(&call.caller.agent) { self.cut(call, &result, size, &[]) } else { result }
    }

    /// `changes` are those made to the call's arguments.
    pub(super) fn cut(&self, call: &Call, result: &Object, size: usize, changes: &[String]) -> Object {
        let agent = &call.caller.agent;
        let cap = agent.result_cap().filter(|cap| *cap <= CLIENT_LIMIT);
        let (mut text, readable) = as_text(result);
        let mut notes = vec![match cap {
            Some(cap) => format!("this result is {} KB, over your limit of {} KB", kb(size), kb(cap)),
            None => format!("this result is {} KB, trimmed to fit {} KB", kb(size), kb(CLIENT_LIMIT)),
        }];
        notes.extend_from_slice(changes);
        if text.len() > MAX_BYTES_PER_AGENT {
            text.truncate(text.floor_char_boundary(MAX_BYTES_PER_AGENT));
            notes.push(format!("only its first {} KB are kept", kb(text.len())));
        }
        let mut is_error = result.read("isError") == Some(true);
        // A client refuses a success without the structured content that the list promised.
        if !is_error && self.lists_output_schema(call) {
            is_error = true;
            notes.push("the call succeeded, and is marked as an error only for being cut".into());
        }
        let handle = switchboard_model::random::random_token::<12>();
        let reader =
            own_name(&self.services, &call.caller, call.caller.origin.endpoint.as_deref(), "read_result");
        let note = |offset: usize| {
            format!(
                r#"{}. Narrow the query, or page or search it with {reader} {{"handle":"{handle}","offset":{offset}}}"#,
                notes.join("; ")
            )
        };
        let readable = &text[..readable.min(text.len())];
        let shown = match cap {
            Some(cap) => start_of(readable, room(cap, note(size).len() + NOTE_BYTES)),
            None if readable.len() <= TRIMMED_CHARS => readable,
            None => whole_lines(clip(readable, TRIMMED_CHARS)),
        };
        let cut = text_result(&with_note(shown, &note(shown.len())));
        self.kept.keep(call, handle, text, Timestamp::now());
        if is_error { cut.with("isError", true) } else { cut }
    }

    fn lists_output_schema(&self, call: &Call) -> bool {
        let view = View::now(&self.services, &call.caller, Some(&call.connector));
        let mut listed = view.listed_tools().filter(|(_, tool)| call.tool.as_ref() == Some(&tool.name));
        listed.any(|(_, tool)| view.definition(tool).has("outputSchema"))
    }
}

/// All that a result says, and how much of that is worth showing unasked. Text comes first, then
/// structured content that does not repeat it, then the other blocks as JSON.
fn as_text(result: &Object) -> (String, usize) {
    let (mut texts, mut others) = (Vec::new(), Vec::new());
    for block in result.array("content").unwrap_or_default() {
        let members = Object::parse(&block).unwrap_or_default();
        match members.object("resource").unwrap_or(members).get("text").filter(|text| text.starts_with(b"\""))
        {
            Some(text) => texts.push(decoded(text)),
            None => others.push(json::to_text(&block)),
        }
    }
    let structured = result.get("structuredContent").filter(|json| *json != "null" && !repeats(json, &texts));
    texts.extend(structured.map(|json| json::to_text(json)));
    let mut text = texts.join("\n");
    let readable = text.len();
    for block in others {
        text.extend([if text.is_empty() { "" } else { "\n" }, &block]);
    }
    (text, readable)
}

/// A JSON string's text, even if a server cut a surrogate pair in two.
fn decoded(string: &Bytes) -> String {
    ToolResult {
        is_error: false,
        error_code: None,
        is_empty: false,
        text: string.clone(),
        content: Bytes::new(),
        structured: None,
    }
    .plain_text()
}

/// Servers give structured content again as JSON text, or wrap their text in one member.
fn repeats(structured: &Bytes, texts: &[String]) -> bool {
    let [text] = texts else { return false };
    let members = Object::parse(structured).unwrap_or_default();
    let wraps = matches!(members.iter().collect::<Vec<_>>()[..], [(key, _)] if members.string(key).as_ref() == Some(text));
    wraps
        || structured == text.as_str()
        || compact::minified(structured)
            .is_some_and(|json| Some(json) == compact::minified(&text.trim().to_owned().into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(result: &'static str) -> (String, usize) {
        as_text(&Object::parse(&result.into()).unwrap())
    }

    #[test]
    fn nothing_is_lost_and_nothing_is_kept_twice() {
        let mixed = r#"{"content":[{"type":"image","data":"AA"},{"type":"text","text":"a"},
            {"type":"resource","resource":{"text":"b"}}],"structuredContent":{"n":1.10}}"#;
        assert_eq!(kept(mixed), ("a\nb\n{\"n\":1.10}\n{\"type\":\"image\",\"data\":\"AA\"}".into(), 14));
        let again = r#"{"content":[{"type":"text","text":"{ \"n\": 1 }"}],"structuredContent":{"n":1}}"#;
        assert_eq!(kept(again).0, r#"{ "n": 1 }"#);
        assert_eq!(
            kept(r#"{"content":[{"type":"text","text":"a"}],"structuredContent":{"result":"a"}}"#).0,
            "a"
        );
    }

    #[test]
    fn the_start_ends_with_a_line_only_past_half() {
        assert_eq!(start_of("abcdef\nghijkl", 10), "abcdef");
        assert_eq!(start_of("ab\ncdefghijkl", 10), "ab\ncdefgh");
        assert_eq!(start_of("天天", 1), "天");
    }
}
