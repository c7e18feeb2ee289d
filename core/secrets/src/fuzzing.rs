//! What must hold for any text. A target in `tests/fuzz/` calls this.

use bytes::Bytes;
use serde::de::IgnoredAny;
use serde_json::json;

use crate::{Redactor, Secret, Setting, markdown, secret::Scope, text};

/// The first line is a setting's name, the second its value, and the rest what a server says.
pub fn redaction(input: &str) {
    let mut lines = input.splitn(3, '\n');
    let [name, value, said] = [(); 3].map(|()| lines.next().unwrap_or_default());
    text::find(said);
    text::without_private_keys(said);
    markdown::redact(said);

    for setting in
        [Setting::new, Setting::header, Setting::argument, Setting::inherited, Setting::in_env_file]
    {
        assert!(setting(name, value).ranges().into_iter().all(|range| value.get(range).is_some()));
        let redactor = Redactor::new(&setting(name, value).secrets());
        assert!(redactor.bytes(said.as_bytes()).is_none_or(|clean| str::from_utf8(&clean).is_ok()));
        let is_json = |json: &[u8]| serde_json::from_slice::<IgnoredAny>(json).is_ok();
        assert!(
            !is_json(said.as_bytes()) || is_json(&redactor.json(Bytes::copy_from_slice(said.as_bytes())))
        );
    }

    let redactor = Redactor::new(&[Secret::new("N", value)]);
    let printed = format!("{said} {value} {said}");
    // As text in a result, and as JSON within such text.
    let result = json!({ "a": printed, "b": json!({ "c": printed }).to_string() }).to_string();
    let clean: serde_json::Value = serde_json::from_slice(&redactor.json(result.into())).expect("valid JSON");
    // A value that shares characters with the marker can be put together again from it.
    if Scope::of(value) == Scope::Anywhere && !value.contains(['[', ']']) && !"redacted:N".contains(value) {
        assert!(!redactor.text(printed).contains(value));
        assert!(
            clean
                .as_object()
                .into_iter()
                .flatten()
                .all(|(_, text)| !text.as_str().unwrap_or_default().contains(value))
        );
    }
}

#[test]
fn the_seeds_hold() {
    redaction(include_str!("../../../tests/fuzz/seeds/redactor/token"));
    redaction(include_str!("../../../tests/fuzz/seeds/redactor/url"));
}
