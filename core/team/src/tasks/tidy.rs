//! The limits on the tools' arguments. Numbers are brought within theirs. Text is taken whole or refused.

use serde_json::{Map, Value};
use switchboard_model::Error;

use super::{arguments::DEFAULT_TTL_MINUTES, task::MAX_BODY_CHARS};
use crate::{arguments::number, secrets};

const MAX_TITLE_CHARS: usize = 300;
/// Of ids, keys, queries and other short text.
const MAX_NAME_CHARS: usize = 500;
const MAX_PARENTS: usize = 100;
/// Claude Code gives up on a call that has sent no headers after 60 s.
const MAX_WAIT_SECONDS: f64 = 50.0;
const PROSE: [&str; 9] =
    ["title", "body", "append_body", "result", "summary", "note", "reason", "answer", "comment"];
/// What other agents get to read, besides the prose.
const SHARED: [&str; 4] = ["branch", "repo", "paths", "metadata"];
const NAMES: [&str; 14] = [
    "reviewer",
    "repeat",
    "id",
    "board",
    "assignee",
    "lane",
    "status",
    "until",
    "branch",
    "repo",
    "task",
    "query",
    "idempotency_key",
    "claim_token",
];

pub fn tidy(tool: &str, arguments: &mut Map<String, Value>) -> Result<(), Error> {
    let withholds = arguments.get("withhold_secrets") == Some(&Value::Bool(true));
    for (name, value) in arguments.iter_mut() {
        let name = name.as_str();
        let is_withheld = withholds && PROSE.contains(&name);
        match (name, &*value) {
            ("ttl_minutes" | "limit" | "offset" | "page" | "priority" | "wait_seconds" | "cursor", _) => {
                *value = whole_number(name, value)?.into();
            }
            ("parents", Value::Array(parents)) if parents.len() > MAX_PARENTS => {
                return Err(error!(InvalidArguments, "parents: a task can have {MAX_PARENTS} at most"));
            }
            // `clear` has named it.
            ("body" | "assignee" | "reviewer" | "repeat", Value::String(text))
                if tool == "edit" && text.is_empty() => {}
            (_, Value::String(text)) if text.trim().is_empty() => *value = Value::Null,
            (_, Value::String(text)) => {
                // Leading blanks may be the indentation of code.
                let text = if name.ends_with("body") { text } else { text.trim() };
                let text = if is_withheld { secrets::without_secrets(text) } else { text.to_owned() };
                check_length(tool, name, &text)?;
                *value = text.into();
            }
            _ => {}
        }
        if !is_withheld && let Some(class) = secret_in(name, value) {
            return Err(error!(
                InvalidArguments,
                "{name} seems to hold a secret ({class}), so nothing was changed. Say where the secret is kept instead."
            ));
        }
    }
    arguments.retain(|_, value| !value.is_null());
    Ok(())
}

fn secret_in(name: &str, value: &Value) -> Option<&'static str> {
    match value {
        _ if !PROSE.contains(&name) && !SHARED.contains(&name) => None,
        Value::String(text) => secrets::find_in_work(text),
        _ => secrets::find_in_json(value),
    }
}

fn whole_number(name: &str, value: &Value) -> Result<Option<i64>, Error> {
    let number = number(value).ok_or_else(|| error!(InvalidArguments, "{name}: expected a number"))?;
    Ok(Some(match name {
        "ttl_minutes" if number == 0.0 => return Ok(Some(DEFAULT_TTL_MINUTES)),
        "limit" | "page" if number == 0.0 => return Ok(None),
        "ttl_minutes" => number.clamp(5.0, 480.0),
        "limit" => number.clamp(1.0, 200.0),
        "page" => number.clamp(1.0, u32::MAX.into()),
        "offset" => number.max(0.0),
        "wait_seconds" => number.ceil().clamp(0.0, MAX_WAIT_SECONDS),
        _ => number,
    } as i64))
}

fn check_length(tool: &str, name: &str, text: &str) -> Result<(), Error> {
    let (limit, way_out) = match (tool, name) {
        (_, "title") => (MAX_TITLE_CHARS, " Put the rest in the body."),
        ("reserve", "reason") => (MAX_NAME_CHARS, ""),
        _ if PROSE.contains(&name) => (MAX_BODY_CHARS, " Put the rest in a file, and give its path."),
        _ if NAMES.contains(&name) => (MAX_NAME_CHARS, ""),
        _ => return Ok(()),
    };
    match text.chars().count() {
        length if length > limit => Err(error!(
            InvalidArguments,
            "{name} is over {limit} characters (it has {length}), so nothing was changed.{way_out}"
        )),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn tidied(tool: &str, arguments: Value) -> Result<Value, Error> {
        let mut arguments = arguments.as_object().unwrap().clone();
        tidy(tool, &mut arguments).map(|()| arguments.into())
    }

    #[test]
    fn numbers_may_be_text_and_are_clamped() {
        for (given, minutes) in [(json!("30"), 30), (json!(1), 5), (json!(1e9), 480), (json!(0), 60)] {
            assert_eq!(tidied("claim", json!({ "ttl_minutes": given })).unwrap()["ttl_minutes"], minutes);
        }
        assert!(tidied("claim", json!({ "ttl_minutes": "soon" })).is_err());
        assert_eq!(tidied("next", json!({ "wait_seconds": 3600 })).unwrap(), json!({ "wait_seconds": 50 }));
    }

    #[test]
    fn talk_of_passwords_is_taken_and_a_password_is_not() {
        for title in ["Forgot password: emails are not sent", "Reset password: broken"] {
            assert_eq!(tidied("create", json!({ "title": title })).unwrap()["title"], title);
        }
        assert!(tidied("complete", json!({ "result": "-  password: plain,\n+  password: hashed," })).is_ok());
        assert!(tidied("create", json!({ "title": "Use password: hunter2 there" })).is_err());
        assert!(tidied("complete", json!({ "metadata": { "password": "swordfish" } })).is_err());
    }

    #[test]
    fn text_is_counted_in_characters_and_never_cut() {
        let longest = json!({ "title": "é".repeat(300) });
        assert_eq!(tidied("create", longest.clone()).unwrap(), longest);
        assert!(tidied("create", json!({ "title": "é".repeat(301) })).is_err());
    }
}
