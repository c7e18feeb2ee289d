//! A call's arguments as a person reads them: each by itself, and a text without its escapes.

use serde::Serialize;
use switchboard_process::text::clip;

use crate::json::{self, Object};

/// Past this many, they are shown as one text.
const MAX_ARGUMENTS: usize = 100;

#[derive(Serialize)]
pub struct Argument {
    pub name: String,
    pub text: String,
    /// Otherwise it is JSON.
    pub is_string: bool,
    pub is_cut: bool,
}

/// A long argument is cut at `max_chars`, so that it hides no other. A repeated key shows each time.
pub fn arguments(json: &str, max_chars: usize) -> Vec<Argument> {
    let argument = |name: &str, json: &str| {
        let string = serde_json::from_str::<String>(json).ok();
        let (is_string, whole) = (string.is_some(), string.as_deref().unwrap_or(json));
        let shown = clip(whole, max_chars);
        let text = if is_string { shown.to_owned() } else { json::indented(shown) };
        Argument { name: name.to_owned(), text, is_string, is_cut: shown.len() < whole.len() }
    };
    match Object::parse_at_most(&json.to_owned().into(), MAX_ARGUMENTS) {
        Ok(members) => members.iter().map(|(name, value)| argument(name, &json::to_text(value))).collect(),
        Err(_) => vec![argument("arguments", json)],
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_argument_hides_another() {
        let shown = super::arguments(r#"{"body":"a\nbcdef","to":"x","to":12345678901234567891}"#, 4);
        let shown: Vec<_> = shown.iter().map(|it| (&*it.name, &*it.text, it.is_cut)).collect();
        assert_eq!(shown, [("body", "a\nbc", true), ("to", "x", false), ("to", "1234", true)]);
    }
}
