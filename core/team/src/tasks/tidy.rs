//! Arguments as models write them, brought into the form and limits that the tools take.

use serde_json::{Map, Value};
use switchboard_proto::text::clip;

use super::{arguments::DEFAULT_TTL_MINUTES, task::MAX_BODY_CHARS};
use crate::{
    builtin::{Refusal, lenient_number},
    secrets,
};

/// Of ids, keys and other text that would mean something else if it were cut.
const MAX_NAME_CHARS: usize = 500;
const MAX_PARENTS: usize = 100;
/// Claude Code gives up on a call that has sent no headers after 60 s.
const MAX_WAIT_SECONDS: f64 = 50.0;

/// Returns a sentence for each text that it has cut.
pub fn tidy(tool: &str, arguments: &mut Map<String, Value>) -> Result<Vec<String>, Refusal> {
    let withholds = arguments.get("withhold_secrets") == Some(&Value::Bool(true));
    let mut cuts = Vec::new();
    for (name, value) in arguments.iter_mut() {
        let name = name.as_str();
        match (name, &*value) {
            ("ttl_minutes" | "limit" | "offset" | "priority" | "wait_seconds" | "cursor", _) => {
                *value = whole_number(name, value).into();
            }
            ("mine" | "include_done" | "take_over", Value::String(text)) => {
                *value = text.trim().eq_ignore_ascii_case("true").into();
            }
            ("parents" | "paths", Value::String(one)) => {
                *value = Value::from_iter(Some(one.trim()).filter(|one| !one.is_empty()));
            }
            ("parents", Value::Array(parents)) if parents.len() > MAX_PARENTS => {
                return Err(Refusal::new(format_args!("parents: a task can have {MAX_PARENTS} at most")));
            }
            // To `edit`, an empty text is a change.
            ("title" | "body" | "assignee", Value::String(text))
                if tool == "edit" && text.trim().is_empty() =>
            {
                *value = "".into();
            }
            (_, Value::String(text)) if text.trim().is_empty() => *value = Value::Null,
            (_, Value::String(text)) => {
                // Leading blanks may be the indentation of code.
                let text = if name.ends_with("body") { text } else { text.trim() };
                if let Some(limit) = prose_limit(tool, name) {
                    let text = if withholds { without_secrets(text) } else { text.to_owned() };
                    let kept = clip(&text, limit);
                    cuts.extend((kept != text).then(|| format!("{name} was cut to {limit} characters")));
                    *value = kept.into();
                } else if is_name(name) && clip(text, MAX_NAME_CHARS) != text {
                    return Err(Refusal::new(format_args!("{name} is over {MAX_NAME_CHARS} characters")));
                } else {
                    *value = text.into();
                }
            }
            _ => {}
        }
    }
    arguments.retain(|_, value| !value.is_null());
    Ok(cuts)
}

fn whole_number(name: &str, value: &Value) -> Option<i64> {
    let number = lenient_number(value).ok()??;
    Some(match name {
        "ttl_minutes" if number == 0.0 => return Some(DEFAULT_TTL_MINUTES),
        "limit" if number == 0.0 => return None,
        "ttl_minutes" => number.clamp(5.0, 480.0),
        "limit" => number.clamp(1.0, 200.0),
        "offset" => number.max(0.0),
        "wait_seconds" => number.ceil().clamp(0.0, MAX_WAIT_SECONDS),
        _ => number,
    } as i64)
}

fn prose_limit(tool: &str, name: &str) -> Option<usize> {
    Some(match (tool, name) {
        (_, "title") => 300,
        ("comment", "body") | (_, "result" | "summary") => 8000,
        (_, "body" | "append_body") => MAX_BODY_CHARS,
        (_, "note") => 2000,
        ("block", "reason") => 4000,
        ("park", "reason") => 1000,
        (_, "reason" | "query") => 500,
        _ => return None,
    })
}

fn is_name(name: &str) -> bool {
    let names = ["id", "board", "assignee", "lane", "status", "until", "branch", "repo", "task"];
    names.contains(&name) || ["idempotency_key", "claim_token"].contains(&name)
}

fn without_secrets(text: &str) -> String {
    let line =
        |line: &str| secrets::find(line).map_or(line.to_owned(), |class| format!("[withheld: {class}]"));
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn tidied(tool: &str, arguments: Value) -> (Value, Vec<String>) {
        let mut arguments = arguments.as_object().unwrap().clone();
        let cuts = tidy(tool, &mut arguments).unwrap();
        (arguments.into(), cuts)
    }

    #[test]
    fn numbers_may_be_text_and_are_clamped() {
        for (given, minutes) in
            [(json!("30"), json!(30)), (json!(1), json!(5)), (json!(1e9), json!(480)), (json!(0), json!(60))]
        {
            assert_eq!(tidied("claim", json!({ "ttl_minutes": given })).0["ttl_minutes"], minutes);
        }
        assert_eq!(tidied("claim", json!({ "ttl_minutes": "soon" })).0, json!({}));
        assert_eq!(tidied("next", json!({ "wait_seconds": 3600 })).0, json!({ "wait_seconds": 50 }));
    }

    #[test]
    fn blank_text_is_absent_and_a_cut_is_told() {
        let (arguments, cuts) = tidied("create", json!({ "board": " ", "title": "é".repeat(301) }));
        assert_eq!(arguments, json!({ "title": "é".repeat(300) }));
        assert_eq!(cuts, ["title was cut to 300 characters"]);
        assert_eq!(tidied("edit", json!({ "assignee": " " })).0, json!({ "assignee": "" }));
    }
}
