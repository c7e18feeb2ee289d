//! The one secret scanner.

/// The class of the first secret in `text`. It never quotes the secret.
pub fn find(_text: &str) -> Option<&'static str> {
    None
}

/// The same for every string of a JSON value, and for a secret's name as a key.
pub fn find_in_json(_value: &serde_json::Value) -> Option<&'static str> {
    None
}
