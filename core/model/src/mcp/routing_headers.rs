//! In 2026-07-28, HTTP headers mirror parts of the body, so that proxies can route without parsing
//! it. We make them for servers and compare them for clients.

use std::collections::HashSet;

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use serde_json::Value;
use switchboard_proto::{json::Object, v1::Header};

const MARK: &str = "x-mcp-header";
const WRAPPER: (&str, &str) = ("=?base64?", "?=");

/// An argument that its tool's schema sends to a header.
#[derive(Clone, Debug)]
pub struct HeaderArgument {
    /// The whole name, in lower case.
    header: String,
    path: Vec<String>,
}

/// The marks in an input schema. Clients drop a tool that has an invalid one.
pub(crate) fn header_arguments(schema: &Value) -> Result<Vec<HeaderArgument>, String> {
    let mut found = Vec::new();
    collect(schema, &mut Vec::new(), &mut found)?;
    let distinct: HashSet<_> = found.iter().map(|mark| &mark.header).collect();
    if distinct.len() != found.len() || count_anywhere(schema) != found.len() {
        return Err(format!("an {MARK} is repeated, or is not on a plain property"));
    }
    Ok(found)
}

fn collect(schema: &Value, path: &mut Vec<String>, found: &mut Vec<HeaderArgument>) -> Result<(), String> {
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        path.push(name.clone());
        if let Some(mark) = property.get(MARK) {
            let is_token = |name: &&str| {
                !name.is_empty()
                    && name.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c))
            };
            let is_scalar = matches!(property["type"].as_str(), Some("string" | "integer" | "boolean"));
            let header = mark.as_str().filter(is_token).filter(|_| is_scalar);
            let header = header.ok_or_else(|| format!("the {MARK} of {name:?} is invalid"))?;
            found.push(HeaderArgument {
                header: format!("mcp-param-{}", header.to_ascii_lowercase()),
                path: path.clone(),
            });
        }
        collect(property, path, found)?;
        path.pop();
    }
    Ok(())
}

fn count_anywhere(value: &Value) -> usize {
    match value {
        Value::Array(items) => items.iter().map(count_anywhere).sum(),
        Value::Object(members) => {
            let schemas = members
                .iter()
                .filter(|(key, _)| !matches!(key.as_str(), "default" | "const" | "enum" | "examples"));
            usize::from(members.get(MARK).is_some_and(Value::is_string))
                + schemas.map(|(_, inner)| count_anywhere(inner)).sum::<usize>()
        }
        _ => 0,
    }
}

/// Each header that a request calls for, with its value before encoding; `None` where the header
/// must be absent.
fn expected(
    method: &str,
    params: &Object,
    header_arguments: &[HeaderArgument],
) -> Vec<(String, Option<String>)> {
    let mut headers = vec![("mcp-method".to_owned(), Some(method.to_owned()))];
    let named_by = match method {
        "tools/call" | "prompts/get" => Some("name"),
        "resources/read" => Some("uri"),
        _ if super::TASK_METHODS.contains(&method) => Some("taskId"),
        _ => None,
    };
    headers
        .extend(named_by.and_then(|key| params.string(key)).map(|name| ("mcp-name".to_owned(), Some(name))));
    for mark in header_arguments {
        let inner = |json: Bytes, key: &String| Object::parse(&json).ok()?.get(key).cloned();
        let json = params
            .get("arguments")
            .cloned()
            .and_then(|arguments| mark.path.iter().try_fold(arguments, inner));
        let text = json.and_then(|json| match json.first() {
            Some(b'"') => serde_json::from_slice(&json).ok(),
            Some(b'n' | b'{' | b'[') => None,
            _ => String::from_utf8(json.to_vec()).ok(),
        });
        headers.push((mark.header.clone(), text));
    }
    headers
}

/// The headers to send with a request to a server.
pub fn headers(method: &str, params: &Object, header_arguments: &[HeaderArgument]) -> Vec<(String, String)> {
    expected(method, params, header_arguments)
        .into_iter()
        .filter_map(|(name, value)| Some((name, encode(value?))))
        .collect()
}

/// The first header that is missing or disagrees with the body.
pub fn mismatch(
    given: &[Header],
    method: &str,
    params: &Object,
    header_arguments: &[HeaderArgument],
) -> Option<String> {
    let differs = |(name, value): &(String, Option<String>)| {
        let mut sent = given.iter().filter(|header| header.name == *name).map(|header| decode(&header.value));
        match (value, sent.next(), sent.next()) {
            (None, None, _) => false,
            (Some(value), Some(Some(sent)), None) => *value != sent && !is_same_integer(value, &sent),
            _ => true,
        }
    };
    expected(method, params, header_arguments).into_iter().find(differs).map(|(name, _)| name)
}

/// 42 and 42.0 are one value.
fn is_same_integer(left: &str, right: &str) -> bool {
    let whole = |text: &'_ str| text.strip_suffix(".0").unwrap_or(text).parse::<i64>().ok();
    whole(left).is_some() && whole(left) == whole(right)
}

fn unwrapped(value: &str) -> Option<&str> {
    value.strip_prefix(WRAPPER.0)?.strip_suffix(WRAPPER.1)
}

fn encode(value: String) -> String {
    let is_plain = value.bytes().all(|b| (b' '..=b'~').contains(&b))
        && value.trim() == value
        && unwrapped(&value).is_none();
    if is_plain { value } else { format!("{}{}{}", WRAPPER.0, STANDARD.encode(value), WRAPPER.1) }
}

fn decode(value: &str) -> Option<String> {
    unwrapped(value)
        .map_or(Some(value.to_owned()), |base64| String::from_utf8(STANDARD.decode(base64).ok()?).ok())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn headers_match_their_own_body_and_no_other(region in "(=\\?base64\\?)?[ a\né]{0,4}(\\?=)?") {
            let header_arguments = header_arguments(&json!({"properties": {"region": {"type": "string", MARK: "Region"}}})).unwrap();
            let params = |region: &str| Object::default().with("name", "t").with("arguments", json!({"region": region}));
            let sent = headers("tools/call", &params(&region), &header_arguments);
            prop_assert!(sent.iter().all(|(_, value)| value.bytes().all(|b| (b' '..=b'~').contains(&b))));
            let sent: Vec<_> = sent.into_iter().map(|(name, value)| Header { name, value }).collect();
            prop_assert_eq!(mismatch(&sent, "tools/call", &params(&region), &header_arguments), None);
            prop_assert_eq!(mismatch(&sent, "tools/call", &params("other"), &header_arguments).unwrap(), "mcp-param-region");
        }
    }
}
