//! Arguments as models send them, read by the tool's schema: blanks for what is unset, and lists,
//! numbers and booleans as text. What could mean two things is refused.

use std::collections::BTreeMap;

use rmcp::model::Tool;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Map, Value, json, value::RawValue};
use switchboard_process::text::{clip, misspelt};
use switchboard_proto::limits::{MAX_BUILT_IN_VALUES, count_values};

/// The argument that names the fields to empty, since a blank leaves a field as it is.
const CLEAR: &str = "clear";
/// Text that holds names, and so may be written as a list.
const NAME_LISTS: [&str; 2] = ["topics", "applies_to"];
/// What models write for an argument that they mean to leave out.
const NOTHING: [&str; 3] = ["None", "undefined", "N/A"];
/// Where those words may be meant.
const FREE_TEXT: [&str; 12] = [
    QUERY,
    "title",
    "body",
    "append_body",
    "note",
    "summary",
    "reason",
    "result",
    "value",
    "paths",
    "answer",
    "comment",
];
/// Search terms, among which `null` is a word like any other.
const QUERY: &str = "q";

/// The gateway has counted the room for a request's values, but not for these.
const MAX_VALUES_IN_TEXT: usize = 1000;

type Object = Map<String, Value>;

/// Adds `clear` to a tool that changes these fields.
pub(crate) fn clearable(mut tool: Tool, fields: &[&str]) -> Tool {
    std::sync::Arc::make_mut(&mut tool.input_schema)["properties"][CLEAR] = json!({
        "description": "Fields to empty. One that is blank or left out stays as it is.",
        "type": "array",
        "items": { "type": "string", "enum": fields },
    });
    tool
}

/// The arguments in the types of `schema`, without those that are unset. An optional one is empty
/// only if `clear` named it.
pub(crate) fn read(schema: &Object, json: &[u8]) -> Result<Object, String> {
    let values = count_values(json, 0, MAX_BUILT_IN_VALUES)
        .map_err(|error| format!("the arguments cannot be read: {error}"))?;
    let unreadable = |error| format!("the arguments cannot be read: {error}");
    let given: BTreeMap<String, &RawValue> = serde_json::from_slice(json).map_err(unreadable)?;
    let (parameters, mut arguments) = (&schema["properties"], Object::new());
    let required = schema.get("required").and_then(Value::as_array);
    for (name, written) in given {
        let (parameter, value) = (&parameters[&name], written.get().parse().map_err(unreadable)?);
        // The tool itself says why it needs some text.
        let is_required_text =
            parameter["type"] == "string" && required.is_some_and(|names| names.contains(&json!(name)));
        if (is_required_text && matches!(value, Value::String(_))) || !is_unset(&name, &value) {
            let value = convert(&name, parameter, value, written.get())
                .map_err(|expected| format!("{name}: expected {expected}, not {}", kind_of(written.get())))?;
            if is_required_text || !is_unset(&name, &value) {
                arguments.insert(name, value);
            }
        }
    }
    count_values(&switchboard_proto::json::encode(&arguments), 0, values + MAX_VALUES_IN_TEXT).map_err(
        |_| format!("lists and objects that are written as text may hold {MAX_VALUES_IN_TEXT} values"),
    )?;
    if let Some(fields) = parameters[CLEAR]["items"]["enum"].as_array() {
        clear(&mut arguments, fields, parameters)?;
    }
    Ok(arguments)
}

/// The first few arguments that a tool does not take. A misspelt one is refused, since without
/// `sensitivity` or `paths` a call does more than was meant.
pub(crate) fn ignored(schema: &Object, arguments: &Object, accepted: &[&str]) -> Result<Vec<String>, String> {
    let listed: Vec<&str> =
        schema["properties"].as_object().into_iter().flat_map(Map::keys).map(String::as_str).collect();
    let is_taken = |name: &str| name == "project" || listed.contains(&name) || accepted.contains(&name);
    let names: Vec<&str> =
        arguments.keys().filter(|name| !is_taken(name)).map(|name| clip(name, 40)).collect();
    for name in &names {
        if let Some(meant) = misspelt(name, &listed).filter(|meant| !arguments.contains_key(*meant)) {
            return Err(format!("there is no argument {name:?}, so nothing was done. Did you mean {meant}?"));
        }
    }
    Ok(names.into_iter().take(10).map(str::to_owned).collect())
}

fn is_unset(name: &str, value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => {
            text.trim().is_empty()
                || (text == "null" && name != QUERY)
                || (NOTHING.contains(&text.as_str()) && !FREE_TEXT.contains(&name))
        }
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

/// It does not quote the value, which may be a secret.
fn kind_of(written: &str) -> &'static str {
    match written.as_bytes().first() {
        Some(b'"') => "this text",
        Some(b'[') => "this list",
        Some(b'{') => "an object",
        Some(b't' | b'f') => "a boolean",
        _ => "this number",
    }
}

/// The error says what was expected.
fn convert(name: &str, parameter: &Value, value: Value, written: &str) -> Result<Value, &'static str> {
    const LIST: &str = r#"a list of strings, such as ["a", "b"]"#;
    Ok(match (parameter["type"].as_str().unwrap_or_default(), value) {
        ("integer" | "number", value) => {
            let number = number(&value).ok_or("a number")?;
            match number as i64 {
                _ if value.is_i64() => value,
                whole if whole as f64 == number => whole.into(),
                _ => number.into(),
            }
        }
        ("boolean", _) => match written.trim_matches('"').trim().to_lowercase().as_str() {
            "true" | "yes" | "1" => true.into(),
            "false" | "no" | "0" => false.into(),
            _ => return Err("true or false"),
        },
        ("array", Value::Array(items)) => strings(items).ok_or(LIST)?.into(),
        ("array", Value::String(text)) => list_in(text.trim()).ok_or(LIST)?.into(),
        ("array", _) => return Err(LIST),
        ("object", Value::String(text)) => text.parse().ok().filter(Value::is_object).ok_or("an object")?,
        // As it was written, since 1.10 is not 1.1 to a reader.
        ("string", Value::Number(_) | Value::Bool(_)) => written.into(),
        ("string", Value::String(text)) if NAME_LISTS.contains(&name) && is_bracketed_list(text.trim()) => {
            list_in(text.trim()).ok_or("names, separated by commas")?.join(", ").into()
        }
        ("string", Value::String(text)) => {
            let mut choices = parameter["enum"].as_array().into_iter().flatten().filter_map(Value::as_str);
            choices.find(|choice| choice.eq_ignore_ascii_case(text.trim())).map_or(text.into(), Value::from)
        }
        (_, value) => value,
    })
}

/// A number, which may be written as text.
pub(crate) fn number(value: &Value) -> Option<f64> {
    match value {
        Value::String(text) => text.trim().parse().ok().filter(|number: &f64| number.is_finite()),
        other => other.as_f64(),
    }
}

/// For a number under a name that the schema does not list.
pub(crate) fn unlisted_number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<f64>, D::Error> {
    number(&Value::deserialize(deserializer)?).map(Some).ok_or_else(|| D::Error::custom("expected a number"))
}

/// The items that are not blank. One may be a whole list, as text.
fn strings(items: Vec<Value>) -> Option<Vec<String>> {
    let mut found = Vec::new();
    for item in items {
        match item {
            Value::Null => {}
            Value::String(text) if is_bracketed_list(text.trim()) => found.extend(list_in(text.trim())?),
            Value::String(text) => found.push(text.trim().to_owned()),
            Value::Number(number) => found.push(number.to_string()),
            _ => return None,
        }
    }
    found.retain(|item| !item.is_empty());
    Some(found)
}

/// As opposed to a path such as `[id].tsx` or `[a-z]*`.
fn is_bracketed_list(text: &str) -> bool {
    let Some(inside) = text.strip_prefix('[').map(str::trim_start) else { return false };
    inside.starts_with(['"', '\'', '\\']) || inside == "]" || (inside.ends_with(']') && inside.contains(','))
}

/// A list as JSON or Python writes it, or items with a line or ", " between them, or one item.
fn list_in(text: &str) -> Option<Vec<String>> {
    if is_bracketed_list(text) {
        return strings(jsonc_parser::parse_to_serde_value(text, &Default::default()).ok()?);
    }
    let items = text.lines().flat_map(|line| line.split(", ")).map(str::trim).filter(|item| !item.is_empty());
    items.map(|item| is_one_item(item).then(|| item.to_owned())).collect()
}

/// A space or a comma may belong to an item or separate two, unless it is inside a glob's braces.
fn is_one_item(text: &str) -> bool {
    let mut depth = 0;
    let is_clear = text.chars().all(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        !c.is_whitespace() && c != '"' && (c != ',' || depth > 0)
    });
    is_clear && depth == 0
}

fn clear(arguments: &mut Object, fields: &[Value], parameters: &Value) -> Result<(), String> {
    let Some(Value::Array(mut names)) = arguments.remove(CLEAR) else { return Ok(()) };
    names.dedup();
    for name in names.iter().filter_map(Value::as_str) {
        if !fields.contains(&json!(name)) {
            return Err(format!("clear: {:?} is not one of {}", clip(name, 40), json!(fields)));
        }
        let empty = if parameters[name]["type"] == "array" { json!([]) } else { json!("") };
        if arguments.insert(name.to_owned(), empty).is_some() {
            return Err(format!("{name} has a value and is also in clear: give one or the other"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn read_one(kind: &str, written: &str) -> Result<Value, String> {
        let schema = json!({ "properties": { "a": { "type": kind } } });
        let mut read = read(schema.as_object().unwrap(), format!(r#"{{"a": {written}}}"#).as_bytes())?;
        Ok(read.remove("a").unwrap_or_default())
    }

    #[test]
    fn text_is_read_as_the_type_that_the_schema_names() {
        for (kind, written, meant) in [
            ("integer", r#"" 30""#, json!(30)),
            ("integer", "30.0", json!(30)),
            ("number", r#""0.5""#, json!(0.5)),
            ("boolean", r#""True""#, json!(true)),
            ("boolean", "0", json!(false)),
            ("string", "1.10", json!("1.10")),
            ("object", r#""{\"k\": 1}""#, json!({ "k": 1 })),
            ("array", r#""['a.py', 'b c.py']""#, json!(["a.py", "b c.py"])),
            ("array", r#"["[\"a\", \"b\"]", ""]"#, json!(["a", "b"])),
            ("array", r#""a.py, b.py\nc.py""#, json!(["a.py", "b.py", "c.py"])),
            ("array", r#""*.{md,toml}""#, json!(["*.{md,toml}"])),
            ("array", r#""[id].tsx""#, json!(["[id].tsx"])),
        ] {
            assert_eq!(read_one(kind, written), Ok(meant), "{written}");
        }
    }

    #[test]
    fn a_blank_of_any_type_is_unset_and_what_is_unclear_is_refused() {
        for kind in ["string", "integer", "boolean", "array", "object"] {
            for blank in ["null", r#""""#, r#"" ""#, r#""null""#, "[]", "{}"] {
                assert_eq!(read_one(kind, blank), Ok(Value::Null), "{blank} as {kind}");
            }
        }
        for (kind, written) in [
            ("integer", r#""soon""#),
            ("integer", r#""NaN""#),
            ("boolean", r#""maybe""#),
            ("object", r#""[1]""#),
            ("array", r#""a.py b.py""#),
            ("array", r#""a.py,b.py""#),
            ("array", r#""[a.py, b.py]""#),
            ("array", r#""[\"a.py\", \"b.p""#),
        ] {
            assert!(read_one(kind, written).is_err(), "{written}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_list_as_text_is_the_same_list(items in prop::collection::vec("[a-z\\[\\]'\", {}*]{0,6}", 0..4)) {
            let list = json!(items).to_string();
            prop_assert_eq!(read_one("array", &json!(list).to_string()).ok(), read_one("array", &list).ok());
        }
    }
}
