//! What must hold for any bytes. The targets in `tests/fuzz/` call these.

use bytes::Bytes;
use serde_json::Value;

use crate::{
    json::{self, Object},
    jsonrpc::{self, Incoming},
    limits::{MAX_JSON_DEPTH, is_too_deep},
    tool_result::ToolResult,
};

fn read(json: &[u8]) -> Option<Value> {
    serde_json::from_slice(json).ok()
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(members) => 1 + members.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// The scanners agree with serde_json on whatever it can read.
pub fn json(data: &[u8]) {
    let bytes = Bytes::copy_from_slice(data);
    let (object, array, too_deep) = (Object::parse(&bytes), json::parse_array(&bytes), is_too_deep(data));
    let indented = json::indented(&json::to_text(data));
    ToolResult::read(&bytes).plain_text();
    let split = Object::split(&bytes);
    assert!(object.as_ref().is_err() || split.as_ref() == object.as_ref().ok());
    let Some(value) = read(data) else { return };

    assert_eq!(read(indented.as_bytes()).as_ref(), Some(&value));
    // A repeated key can hide a deep value from `value`.
    assert!(too_deep || depth(&value) <= MAX_JSON_DEPTH);
    assert_eq!((object.is_ok(), array.is_ok()), (value.is_object(), value.is_array()));
    if let Ok(items) = array {
        assert_eq!(read(&json::array(items)).as_ref(), Some(&value));
    }
    if let (Ok(object), Some(members)) = (object, value.as_object()) {
        assert_eq!(read(&object.to_bytes()).as_ref(), Some(&value));
        assert!(members.iter().all(|(key, value)| object.read::<Value>(key).as_ref() == Some(value)));
        assert!(object.iter().count() == members.len() || object.ambiguous_key(&[]).is_some());
    }
}

/// A message means to another parser what it means to ours, and is sent on as one line of the same meaning.
pub fn jsonrpc(data: &[u8]) {
    let messages = match Incoming::parse(&Bytes::copy_from_slice(data)) {
        Ok(Incoming::One(message)) => {
            if let Some(other) = read(data).filter(|_| !message.is_response()) {
                assert_eq!(other["method"], message.method);
                assert_eq!(other["params"], read(&message.body).unwrap_or_default());
                assert_eq!(other["id"], read(message.id.as_bytes()).unwrap_or_default());
            }
            vec![Ok(message)]
        }
        Ok(Incoming::Batch(messages)) => messages,
        Err(malformed) => vec![Err(malformed)],
    };
    for message in messages.into_iter().map(|message| message.unwrap_or_else(|malformed| malformed.reply())) {
        let line = message.to_json();
        assert!(!line.contains(&b'\n') && !line.contains(&b'\r') && jsonrpc::is_well_formed(&message));
        let Ok(Incoming::One(again)) = Incoming::parse(&line.into()) else { panic!("it does not read back") };
        assert_eq!((again.kind, &again.id, &again.method), (message.kind, &message.id, &message.method));
        assert_eq!(read(&again.body), read(&message.body));
    }
}

#[test]
fn the_seeds_hold() {
    json(include_bytes!("../../tests/fuzz/seeds/json/result"));
    jsonrpc(include_bytes!("../../tests/fuzz/seeds/jsonrpc/batch"));
    jsonrpc(include_bytes!("../../tests/fuzz/seeds/jsonrpc/call"));
}
