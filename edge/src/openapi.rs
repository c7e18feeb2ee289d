//! The OpenAPI 3.1 description of one agent's tools.

use std::collections::HashSet;

use bytes::Bytes;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};
use switchboard_process::text::clip;
use switchboard_proto::json::Object;

const ESCAPED_IN_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'_').remove(b'.').remove(b':').remove(b'-');
const MAX_DESCRIPTION_CHARS: usize = 1000;
/// Keywords whose values are maps of schemas, under names that are not keywords.
const SCHEMA_MAPS: [&str; 5] =
    ["properties", "patternProperties", "$defs", "definitions", "dependentSchemas"];
const DATA: [&str; 4] = ["default", "const", "enum", "examples"];

/// `listing` is the body of `GET /api/tools`.
pub fn document(listing: &Bytes, url: &str) -> String {
    let mut schemas = Map::from_iter([("ToolResult".to_owned(), tool_result_schema())]);
    let (mut paths, mut ids) = (Map::new(), HashSet::new());
    let tools = Object::parse(listing).ok().and_then(|listing| listing.array("tools")).unwrap_or_default();
    for tool in tools.iter().filter_map(|tool| Object::parse(tool).ok()) {
        let [connector, name, description] =
            ["connector", "name", "description"].map(|key| tool.string(key).unwrap_or_default());
        let plain = format!("{connector}__{name}").replace(|c: char| !c.is_ascii_alphanumeric(), "_");
        let numbered = (2..).map(|number| format!("{plain}_{number}"));
        let id = std::iter::once(plain.clone())
            .chain(numbered)
            .find(|id| ids.insert(id.clone()))
            .unwrap_or_default();

        let mut schema = tool.read("input_schema").unwrap_or_else(|| json!({ "type": "object" }));
        if adapt(&mut schema, &format!("#/components/schemas/{id}")) {
            schemas.insert(id.clone(), schema.clone());
        }
        let operation = json!({
            "operationId": id,
            "summary": format!("{connector}: {name}"),
            "description": clip(&description, MAX_DESCRIPTION_CHARS),
            "requestBody": { "required": true, "content": { "application/json": { "schema": schema } } },
            "responses": { "200": {
                "description": "The tool's result",
                "content": { "application/json": { "schema": { "$ref": "#/components/schemas/ToolResult" } } },
            } },
        });
        paths.insert(
            format!("/api/call/{connector}/{}", utf8_percent_encode(&name, ESCAPED_IN_PATH)),
            json!({ "post": operation }),
        );
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Switchboard", "version": "1" },
        "servers": [{ "url": url }],
        "security": [{ "bearer": [] }],
        "paths": paths,
        "components": { "securitySchemes": { "bearer": { "type": "http", "scheme": "bearer" } }, "schemas": schemas },
    })
    .to_string()
}

fn tool_result_schema() -> Value {
    json!({
        "type": "object",
        "required": ["ok", "text", "content"],
        "properties": {
            "ok": { "type": "boolean", "description": "False if the tool reported an error." },
            "text": { "type": "string", "description": "The text blocks, joined by line feeds." },
            "content": { "type": "array", "items": { "type": "object" } },
            "code": { "type": "string", "description": "The code of an error of Switchboard's own." },
            "structured": { "description": "The tool's structured result, if it gave one." },
        },
    })
}

/// Makes a tool's schema valid inside the document. Its references, which meant its own root, are
/// pointed at `home`; says whether it had any, and so needs a copy there.
fn adapt(schema: &mut Value, home: &str) -> bool {
    let members = match schema {
        Value::Array(items) => {
            return items.iter_mut().map(|item| adapt(item, home)).filter(|refers| *refers).count() > 0;
        }
        Value::Object(members) => members,
        _ => return false,
    };
    members.retain(|keyword, _| keyword != "$schema" && keyword != "$id");
    if members.get("default").is_some_and(|default| !fits(default, members)) {
        members.shift_remove("default");
    }
    // Draft 7's tuples.
    if members.get("items").is_some_and(Value::is_array) {
        for (old, new) in [("items", "prefixItems"), ("additionalItems", "items")] {
            members.shift_remove(old).map(|value| members.insert(new.into(), value));
        }
    }
    let mut refers = false;
    for (keyword, value) in members.iter_mut().filter(|(keyword, _)| !DATA.contains(&keyword.as_str())) {
        match value {
            Value::String(target) if keyword == "$ref" && (target == "#" || target.starts_with("#/")) => {
                target.replace_range(..1, home);
                refers = true;
            }
            Value::Object(map) if SCHEMA_MAPS.contains(&keyword.as_str()) => {
                map.values_mut().for_each(|inner| refers |= adapt(inner, home))
            }
            inner => refers |= adapt(inner, home),
        }
    }
    refers
}

/// Validators refuse a default that its own schema refuses, such as the usual `null` for a string.
fn fits(default: &Value, schema: &Map<String, Value>) -> bool {
    let is = |kind: &Value| match (kind.as_str().unwrap_or_default(), default) {
        ("integer", Value::Number(number)) => number.as_f64().is_some_and(|number| number.fract() == 0.0),
        ("null", Value::Null) | ("boolean", Value::Bool(_)) | ("number", Value::Number(_)) => true,
        ("string", Value::String(_)) | ("array", Value::Array(_)) | ("object", Value::Object(_)) => true,
        _ => false,
    };
    let bound = |keyword| schema.get(keyword).and_then(Value::as_f64).zip(default.as_f64());
    schema.get("type").is_none_or(|kind| kind.as_array().map_or(is(kind), |kinds| kinds.iter().any(is)))
        && schema.get("enum").and_then(Value::as_array).is_none_or(|allowed| allowed.contains(default))
        && bound("minimum").is_none_or(|(least, value)| value >= least)
        && bound("maximum").is_none_or(|(most, value)| value <= most)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_resolve_and_operation_ids_differ() {
        let schema = json!({"type": "object", "properties": {"default": {"$ref": "#/$defs/T"}}, "$defs": {"T": {"type": "string", "default": null}}});
        let tool = |name| json!({"connector": "c", "name": name, "description": "", "input_schema": schema});
        let listing = json!({"tools": [tool("a.b"), tool("a b")]}).to_string();
        let document: Value = serde_json::from_str(&document(&listing.into(), "http://h")).unwrap();

        let second = &document["paths"]["/api/call/c/a%20b"]["post"];
        assert_eq!(second["operationId"], "c__a_b_2");
        let reference =
            second["requestBody"]["content"]["application/json"]["schema"]["properties"]["default"]["$ref"]
                .as_str();
        assert_eq!(document.pointer(&reference.unwrap()[1..]), Some(&json!({"type": "string"})));
    }
}
