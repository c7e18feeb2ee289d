//! Keeping secrets out of what agents store.

use regex::Regex;
use serde_json::{Map, Value};
use switchboard_process::text::clip;
use switchboard_proto::json;
use switchboard_secrets::Redactor;
pub use switchboard_secrets::text::{find, find_in_json, find_in_work, without_secrets};

/// Arguments that say where or for whom. A user's name that is listed under `secrets:` may be part of one.
const ADDRESSES: [&str; 14] = [
    "id",
    "board",
    "project",
    "repo",
    "lane",
    "assignee",
    "to",
    "applies_to",
    "claim_token",
    "paths",
    "branch",
    "namespace",
    "agent",
    "from_agent",
];

/// Hiding a known credential on the way out is not enough: a preview could cut it in two, an export
/// would have it, and it would show once it is no longer configured.
pub(crate) fn refuse_known(redactor: &Redactor, arguments: &mut Map<String, Value>) -> Result<(), String> {
    let withholds = arguments.get("withhold_secrets") == Some(&Value::Bool(true));
    for (name, value) in arguments.iter_mut().filter(|(name, _)| !ADDRESSES.contains(&name.as_str())) {
        let written = json::encode(value);
        match redactor.credential_in(&written) {
            None => {}
            Some(_) if withholds => {
                *value = serde_json::from_slice(&redactor.json(written)).unwrap_or_default()
            }
            Some(credential) => {
                return Err(format!(
                    "{} holds the credential {credential}, so nothing was changed. Say where it is kept instead.",
                    clip(name, 40)
                ));
            }
        }
    }
    Ok(())
}

/// A pattern that is written in this crate, and so is known to be valid.
pub(crate) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}
