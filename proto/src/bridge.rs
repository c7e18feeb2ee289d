//! What `sb stdio --url` and its hooks send to an edge, beside MCP's own messages.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use prost::Message;

use crate::v1::{Caller, LocalFacts};

/// A step follows, and then perhaps a connector.
pub const PATH: &str = "/bridge/";
pub const HEADER: &str = "switchboard-session";

pub fn to_header(window: &str, local: Option<LocalFacts>) -> String {
    URL_SAFE_NO_PAD.encode(Caller { window: window.to_owned(), local, ..Caller::default() }.encode_to_vec())
}

/// The window, and where it works.
pub fn from_header(header: &str) -> Option<(String, Option<LocalFacts>)> {
    let caller = Caller::decode(&URL_SAFE_NO_PAD.decode(header).ok()?[..]).ok()?;
    Some((caller.window, caller.local))
}
