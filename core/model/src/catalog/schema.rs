//! Walking a JSON Schema to find, and where possible mend, what makes clients reject it.
//! serde_json's depth limit bounds the recursion.

use serde_json::{Map, Value, json};

const TYPES: [&str; 7] = ["object", "array", "string", "number", "integer", "boolean", "null"];
pub const SCHEMA_MAPS: [&str; 5] =
    ["properties", "patternProperties", "$defs", "definitions", "dependentSchemas"];
pub const SCHEMA_LISTS: [&str; 4] = ["allOf", "anyOf", "oneOf", "prefixItems"];
pub const SCHEMAS: [&str; 9] = [
    "items",
    "additionalProperties",
    "additionalItems",
    "contains",
    "propertyNames",
    "not",
    "if",
    "then",
    "else",
];
const NUMBERS: [&str; 9] = [
    "minimum",
    "maximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "minProperties",
    "maxProperties",
];
const TEXTS: [&str; 6] = ["title", "description", "format", "pattern", "$ref", "$schema"];

type Schema = Map<String, Value>;

/// Mends `root` and its subschemas. The error continues "its schema …".
pub(super) fn mend(root: &mut Value, repairs: &mut Vec<String>) -> Result<(), String> {
    let mut references = Vec::new();
    walk(root, &mut |schema| {
        let mut repair = |text: &str| {
            if !repairs.iter().any(|known| known == text) {
                repairs.push(text.to_owned());
            }
        };
        mend_keywords(schema, &mut repair);
        mend_properties(schema, &mut repair);
        references.extend(schema.get("$ref").and_then(Value::as_str).map(str::to_owned));
        check_keywords(schema)
    })?;
    let dangles = |reference: &&String| match reference.strip_prefix('#') {
        Some(pointer) if pointer.starts_with('/') => {
            root.pointer(&percent_encoding::percent_decode_str(pointer).decode_utf8_lossy()).is_none()
        }
        _ => false,
    };
    references
        .iter()
        .find(dangles)
        .map_or(Ok(()), |reference| Err(format!("refers to {reference:?}, which is not there")))
}

/// Clients compile an output schema as they list it, offline and with JavaScript's patterns.
pub(super) fn check_compiles_in_clients(root: &Value) -> Result<(), String> {
    walk(&mut root.clone(), &mut |schema| {
        let text = |key| schema.get(key).and_then(Value::as_str);
        if text("$ref").is_some_and(|reference| !reference.starts_with('#')) {
            return Err("refers to another document".into());
        }
        let keys = schema.get("patternProperties").and_then(Value::as_object).into_iter().flat_map(Map::keys);
        match text("pattern")
            .into_iter()
            .chain(keys.map(String::as_str))
            .find(|pattern| regress::Regex::with_flags(pattern, "u").is_err())
        {
            Some(_) => Err("has a pattern that JavaScript cannot compile".into()),
            None => Ok(()),
        }
    })
}

/// VS Code refuses an array that does not say what it holds.
pub(super) fn spell_out_items(root: &mut Value) {
    each(root, |schema| {
        let is_array = schema.get("type").is_some_and(|kind| {
            kind == "array" || kind.as_array().is_some_and(|kinds| kinds.contains(&json!("array")))
        });
        if is_array && schema.get("items").is_none_or(|items| items == true) {
            schema.insert("items".into(), json!({}));
        }
    });
}

/// Visits a schema that has been mended, and its subschemas.
pub(super) fn each(root: &mut Value, mut visit: impl FnMut(&mut Schema)) {
    let _ = walk(root, &mut |schema| {
        visit(schema);
        Ok(())
    });
}

fn walk(value: &mut Value, visit: &mut impl FnMut(&mut Schema) -> Result<(), String>) -> Result<(), String> {
    let schema = match value {
        Value::Object(schema) => schema,
        Value::Bool(_) => return Ok(()),
        _ => return Err("holds something that is not a schema where one belongs".into()),
    };
    visit(schema)?;
    for (keyword, inner) in schema {
        match (keyword.as_str(), inner) {
            (key, Value::Object(map)) if SCHEMA_MAPS.contains(&key) => {
                map.values_mut().try_for_each(|inner| walk(inner, visit))?
            }
            (key, Value::Array(list)) if SCHEMA_LISTS.contains(&key) || key == "items" => {
                list.iter_mut().try_for_each(|inner| walk(inner, visit))?;
            }
            (key, inner) if SCHEMAS.contains(&key) => walk(inner, visit)?,
            (key, _) if SCHEMA_MAPS.contains(&key) || SCHEMA_LISTS.contains(&key) => {
                return Err(format!("has a malformed {key:?}"));
            }
            _ => {}
        }
    }
    Ok(())
}

fn mend_keywords(schema: &mut Schema, repair: &mut impl FnMut(&str)) {
    let before = schema.len();
    // Serializers write null for "not set". Only `default` and `const` can mean it.
    let known = |key: &str| {
        [&SCHEMA_MAPS[..], &SCHEMA_LISTS, &SCHEMAS, &NUMBERS, &TEXTS, &["type", "required", "enum"]]
            .iter()
            .any(|keys| keys.contains(&key))
    };
    schema.retain(|key, value| !(value.is_null() && known(key)));
    if schema.len() != before {
        repair("dropped keywords that were null");
    }
    if let Some(examples) = schema.get_mut("examples").filter(|examples| !examples.is_array()) {
        *examples = json!([examples.take()]);
        repair("made examples a list");
    }
    // PHP writes an empty map as a list.
    if let Some(properties) = schema.get_mut("properties").filter(|properties| **properties == json!([])) {
        *properties = json!({});
        repair("made empty properties a map");
    }
    for (exclusive, bound) in [("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")] {
        if let Some(applies) = schema.get(exclusive).and_then(Value::as_bool) {
            schema.shift_remove(exclusive);
            if let Some(limit) = applies.then(|| schema.shift_remove(bound)).flatten() {
                schema.insert(exclusive.into(), limit);
            }
            repair("rewrote exclusive bounds from draft 4");
        }
    }
}

fn mend_properties(schema: &mut Schema, repair: &mut impl FnMut(&str)) {
    let mut required = Vec::new();
    for (name, property) in schema.get_mut("properties").and_then(Value::as_object_mut).into_iter().flatten()
    {
        if let Value::Bool(allowed) = property {
            *property = if *allowed { json!({}) } else { json!({ "not": {} }) };
            repair("spelt out true and false as schemas");
        } else if let Some(property) = property
            .as_object_mut()
            .filter(|property| property.get("required").is_some_and(Value::is_boolean))
        {
            if property.shift_remove("required") == Some(true.into()) {
                required.push(Value::from(name.as_str()));
            }
            repair("moved required flags into the required list");
        }
    }
    if !required.is_empty() {
        let list = schema.entry("required").or_insert(json!([]));
        list.as_array_mut().into_iter().for_each(|list| list.append(&mut required));
    }
    if let Some(list) = schema.get_mut("required").and_then(Value::as_array_mut) {
        let (before, mut seen) = (list.len(), std::collections::HashSet::new());
        list.retain(|name| seen.insert(name.to_string()));
        if list.len() != before {
            repair("dropped repeats from the required list");
        }
    }
}

fn check_keywords(schema: &Schema) -> Result<(), String> {
    let is_type = |value: &Value| value.as_str().is_some_and(|name| TYPES.contains(&name));
    let each = |value: &Value, test: &dyn Fn(&Value) -> bool| {
        value.as_array().is_some_and(|items| items.iter().all(test))
    };
    let wrong = schema.iter().find(|(keyword, value)| match keyword.as_str() {
        "type" => !is_type(value) && !each(value, &is_type),
        "required" => !each(value, &Value::is_string),
        "enum" => !value.is_array(),
        key if NUMBERS.contains(&key) => !value.is_number(),
        key if TEXTS.contains(&key) => !value.is_string(),
        _ => false,
    });
    wrong.map_or(Ok(()), |(keyword, _)| Err(format!("has a malformed {keyword:?}")))
}
