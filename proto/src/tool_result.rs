//! Tool results: making our own, and reading the parts that REST, gRPC and the CLI show.

use bytes::Bytes;

use crate::{
    ErrorCode,
    error_code::META_KEY,
    json::{self, Object},
};

/// In a result's `_meta`: its text says only that there is nothing to tell.
const EMPTY_KEY: &str = "switchboard/empty";

pub fn text_block(text: &str) -> Bytes {
    Object::default().with("type", "text").with("text", text).to_bytes()
}

pub fn text_result(text: &str) -> Object {
    Object::default().with_raw("content", json::array([text_block(text)]))
}

pub fn empty_result(text: &str) -> Object {
    text_result(text).with_raw("_meta", Object::default().with(EMPTY_KEY, true).to_bytes())
}

/// A result with `isError`: the text is for the model, and the code for programs.
pub fn error_result(code: ErrorCode, text: &str) -> Object {
    let meta = Object::default().with_raw(META_KEY, code.details());
    text_result(text).with("isError", true).with_raw("_meta", meta.to_bytes())
}

/// The code of what [`error_result`] made.
pub fn error_code(result: &Object) -> Option<ErrorCode> {
    (result.read("isError") == Some(true))
        .then(|| ErrorCode::in_member(&result.object("_meta")?, META_KEY))?
}

/// Returns whether there was one.
pub fn remove_error_code(result: &mut Object) -> bool {
    let meta = error_code(result).and_then(|_| result.object("_meta"));
    let Some(mut meta) = meta else { return false };
    meta.remove(META_KEY);
    result.set_raw("_meta", meta.to_bytes());
    true
}

pub struct ToolResult {
    pub is_error: bool,
    pub error_code: Option<ErrorCode>,
    /// It was made by [`empty_result`].
    pub is_empty: bool,
    /// The text blocks joined by line feeds, as a JSON string. It is never decoded, since a
    /// server may have cut a surrogate pair in two.
    pub text: Bytes,
    pub content: Bytes,
    pub structured: Option<Bytes>,
}

impl ToolResult {
    pub fn read(result: &Bytes) -> Self {
        let result = Object::parse(result).unwrap_or_default();
        let blocks = result.array("content").unwrap_or_default();
        let texts: Vec<Bytes> = blocks
            .iter()
            .filter_map(|block| Object::parse(block).ok())
            .filter(|block| block.string("type").as_deref() == Some("text"))
            .filter_map(|block| block.get("text").filter(|text| text.starts_with(b"\"")).cloned())
            .map(|text| text.slice(1..text.len() - 1))
            .collect();
        let joined = texts.iter().map(AsRef::as_ref).collect::<Vec<&[u8]>>().join(&b"\\n"[..]);
        Self {
            is_error: result.read("isError") == Some(true),
            error_code: error_code(&result),
            is_empty: result.object("_meta").is_some_and(|meta| meta.read(EMPTY_KEY) == Some(true)),
            text: [b"\"", &joined[..], b"\""].concat().into(),
            content: result.get("content").cloned().unwrap_or(Bytes::from_static(b"[]")),
            structured: result.get("structuredContent").cloned(),
        }
    }

    /// The text, with U+FFFD for half a surrogate pair.
    pub fn plain_text(&self) -> String {
        struct Lossy;
        impl serde::de::Visitor<'_> for Lossy {
            type Value = String;

            fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                out.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<String, E> {
                Ok(json::to_text(bytes))
            }
        }
        let mut parser = serde_json::Deserializer::from_slice(&self.text);
        serde::Deserializer::deserialize_bytes(&mut parser, Lossy).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_blocks_are_joined_and_others_skipped() {
        let json =
            r#"{"content":[{"type":"text","text":"a\ud83d"},{"type":"image"},{"type":"text","text":"b"}]}"#;
        let result = ToolResult::read(&json.into());
        assert_eq!(result.text, r#""a\ud83d\nb""#);
        assert!(result.plain_text().starts_with("a\u{fffd}") && result.plain_text().ends_with("\nb"));
        assert!(!result.is_error);
    }
}
