//! `read_result`: the rest of a result that was too large, by page or by search.

use regex::RegexBuilder;
use serde_json::json;
use switchboard_model::{Error, ErrorCode};
use switchboard_proto::{json, limits::CLIENT_LIMIT, tool_result::text_result};

use super::{Invocation, Outcome, OwnTool};
use crate::shape::{cap, cap::NOTE_BYTES, kept::LIFETIME};

/// A page for an agent that has no cap.
const UNCAPPED_PAGE_BYTES: usize = 1 << 20;
const MAX_SEARCH_BYTES: usize = 1000;
/// How much of a long line is shown on each side of a match.
const CONTEXT_BYTES: usize = 120;
const MAX_MATCHES: usize = 100;

pub(super) static TOOL: OwnTool = OwnTool {
    name: "read_result",
    is_listed: |agent| agent.result_cap().is_some(),
    // Any agent's result is cut when no client could take it.
    works_unlisted: true,
    describe: |_| {
        Some(json!({
            "description": "Reads on in a result that was cut for its size, or searches all of it.",
            "inputSchema": {
                "type": "object",
                "properties": {
                    "handle": { "type": "string", "description": "From the note at the end of the cut result." },
                    "offset": { "type": "integer", "minimum": 0, "description": "The byte to start at; 0 by default." },
                    "search": { "type": "string", "description": "Return only the lines with this text, in any letter case." },
                },
                "required": ["handle"],
            },
            "annotations": { "readOnlyHint": true, "openWorldHint": false },
        }))
    },
    run: |invocation| Box::pin(run(invocation)),
};

async fn run(invocation: Invocation) -> Result<Outcome, Error> {
    let handle = invocation.text("handle")?;
    let offset: usize = invocation.optional("offset", "a whole number of bytes")?.unwrap_or(0);
    let search = invocation.optional::<String>("search", "a string")?.filter(|search| !search.is_empty());
    let agent = &invocation.call.caller.agent;
    let text =
        invocation.gateway.shaper.kept_result(&invocation.call.caller, &handle).await.ok_or_else(|| {
            let minutes = LIFETIME.as_secs() / 60;
            let text = format!(
                "no result has this handle. One lasts {minutes} minutes; call the tool again if that is safe"
            );
            Error::new(ErrorCode::NotFound, text)
        })?;
    if offset > text.len() {
        return Err(Error::invalid_arguments(format_args!(
            "the offset is past the end; this result has {} bytes",
            text.len()
        )));
    }
    let room = cap::room(agent.result_cap().unwrap_or(UNCAPPED_PAGE_BYTES).min(CLIENT_LIMIT), NOTE_BYTES);
    let result = json::off_thread_if_heavy(text.len(), move || {
        let start = text.floor_char_boundary(offset);
        let (shown, note) = match search {
            Some(search) => matches(&text, start, &search, room).map_err(Error::invalid_arguments)?,
            None => page(&text, start, room),
        };
        Ok(Outcome::Answer(text_result(&cap::with_note(&shown, &note))))
    });
    result.await
}

fn page(text: &str, start: usize, room: usize) -> (String, String) {
    let shown = cap::start_of(&text[start..], room);
    let end = start + shown.len();
    let next = if end == text.len() { "this is the end".into() } else { format!("go on with offset {end}") };
    (shown.to_owned(), format!("bytes {start} to {end} of {}; {next}", text.len()))
}

/// Each match in its line, after the offset at which that excerpt begins.
fn matches(text: &str, mut from: usize, search: &str, room: usize) -> Result<(String, String), String> {
    let pattern = (search.len() <= MAX_SEARCH_BYTES)
        .then(|| RegexBuilder::new(&regex::escape(search)).case_insensitive(true).build().ok())
        .flatten()
        .ok_or_else(|| format!(r#""search" may have {MAX_SEARCH_BYTES} bytes"#))?;
    let (mut lines, mut used) = (Vec::new(), 0);
    while let Some(found) = pattern.find_at(text, from) {
        let before = text.floor_char_boundary(found.start().saturating_sub(CONTEXT_BYTES));
        let start = text[before..found.start()].rfind('\n').map_or(before, |at| before + at + 1);
        let after = text.floor_char_boundary(found.end() + CONTEXT_BYTES);
        let end = text[found.end()..after].find('\n').map_or(after, |at| found.end() + at);
        let line = format!("{start}: {}", &text[start..end]);
        used += json::encode(&line).len();
        if !lines.is_empty() && (used > room || lines.len() == MAX_MATCHES) {
            let note = format!(
                "each match follows its offset; for more, search again with offset {}",
                found.start()
            );
            return Ok((lines.join("\n"), note));
        }
        lines.push(line);
        // A match that the excerpt's end cuts in two gets an excerpt of its own.
        from = found.end();
        while let Some(shown) = pattern.find_at(&text[..end], from) {
            from = shown.end();
        }
    }
    let note = if lines.is_empty() { "no match" } else { "each match follows its offset; there are no more" };
    Ok((lines.join("\n"), note.into()))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_search_shows_lines_and_goes_on_where_it_stopped() {
        let text = "one\nA.b two a.b\naxb\nlast a.B";
        assert_eq!(matches(text, 0, "a.b", 1000).unwrap().0, "4: A.b two a.b\n20: last a.B");
        let (first, note) = matches(text, 0, "a.b", 20).unwrap();
        assert_eq!((first.as_str(), note.ends_with("offset 25")), ("4: A.b two a.b", true));
        assert_eq!(matches(text, 25, "a.b", 20).unwrap().0, "20: last a.B");
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn pages_fit_and_add_up_to_the_text(text in "[a\n\"é天\u{1}]{0,80}", room in 6..30usize) {
            let mut read = String::new();
            while read.len() < text.len() {
                let (shown, _) = page(&text, read.len(), room);
                prop_assert!(!shown.is_empty() && json::encode(&shown).len() - 2 <= room);
                read.push_str(&shown);
            }
            prop_assert_eq!(read, text);
        }
    }
}
