//! Real clients drop a whole list over one bad entry. What can be mended without changing its
//! meaning is; a tool that cannot be is withheld.

use serde_json::{Value, json};
use switchboard_proto::json::Object;

use super::{flatten::flatten, schema};
use crate::mcp::{routing_headers, routing_headers::HeaderArgument};

const HINTS: [&str; 4] = ["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"];
/// The optional members that list entries have, by the first character of their JSON type.
const MEMBER_TYPES: [(&str, u8); 9] = [
    ("title", b'"'),
    ("description", b'"'),
    ("mimeType", b'"'),
    ("annotations", b'{'),
    ("outputSchema", b'{'),
    ("execution", b'{'),
    ("_meta", b'{'),
    ("icons", b'['),
    ("arguments", b'['),
];

#[derive(Default)]
pub(super) struct Report {
    pub repairs: Vec<String>,
    pub header_arguments: Vec<HeaderArgument>,
    pub has_free_output: bool,
}

/// Drops optional members that are null or of the wrong type, and gives a nameless entry a name.
pub(super) fn common_fields(definition: &mut Object, key: &str) {
    for (member, first) in MEMBER_TYPES {
        if definition.get(member).is_some_and(|value| value.first() != Some(&first)) {
            definition.remove(member);
        }
    }
    if definition.get("size").is_some_and(|size| size == "null") {
        definition.remove("size");
    }
    if definition.string("name").is_none() {
        definition.set("name", key);
    }
}

/// A schema is written anew only if it needed a repair; otherwise its bytes stay.
pub(super) fn tool(definition: &mut Object) -> Result<Report, String> {
    let mut report = Report::default();
    let given: Value = match definition.get("inputSchema") {
        Some(json) => serde_json::from_slice(json)
            .map_err(|error| format!("its inputSchema cannot be read: {error}"))?,
        None => Value::Null,
    };
    let mut input = given.clone();
    input_schema(&mut input, &mut report.repairs).map_err(|why| format!("its inputSchema {why}"))?;
    report.header_arguments = routing_headers::header_arguments(&input)?;
    // These forms are valid, so the operator has nothing to be told of.
    flatten(&mut input);
    schema::spell_out_items(&mut input);
    check_parameter_names(&input)?;
    if input != given {
        definition.set("inputSchema", input);
    }
    if definition.has("outputSchema") {
        output_schema(definition, &mut report);
    }
    annotations(definition, &mut report.repairs);
    if definition.array("icons").is_some_and(|icons| {
        icons.iter().any(|icon| Object::parse(icon).ok().and_then(|icon| icon.string("src")).is_none())
    }) {
        definition.remove("icons");
        report.repairs.push("dropped icons that have no src".into());
    }
    Ok(report)
}

fn input_schema(input: &mut Value, repairs: &mut Vec<String>) -> Result<(), String> {
    if matches!(input, Value::Null | Value::Bool(true)) {
        *input = json!({});
    }
    let root = input.as_object_mut().ok_or("is not an object")?;
    // Arguments are always an object, so saying so changes nothing.
    match root.get("type") {
        Some(kind) if kind == "object" => {}
        Some(Value::Array(kinds)) if !kinds.contains(&json!("object")) => {
            return Err("allows no object".into());
        }
        None | Some(Value::Null | Value::Array(_)) => {
            root.insert("type".into(), "object".into());
            repairs.push(r#"gave its inputSchema "type": "object""#.into());
        }
        Some(_) => return Err("allows no object".into()),
    }
    schema::mend(input, repairs)
}

fn check_parameter_names(input: &Value) -> Result<(), String> {
    let is_plain = |name: &str| {
        (1..=64).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
    };
    match input["properties"]
        .as_object()
        .and_then(|properties| properties.keys().find(|name| !is_plain(name)))
    {
        Some(name) => {
            Err(format!("its inputSchema has the parameter {name:?}, a name that model APIs refuse"))
        }
        None => Ok(()),
    }
}

/// A tool works without its `outputSchema`, so one that cannot be mended is dropped.
fn output_schema(definition: &mut Object, report: &mut Report) {
    let given: Value = definition.read("outputSchema").unwrap_or_default();
    let mut output = given.clone();
    match schema::mend(&mut output, &mut report.repairs)
        .and_then(|()| schema::check_compiles_in_clients(&output))
    {
        Ok(()) => {
            report.has_free_output = output["type"] != "object";
            if output != given {
                definition.set("outputSchema", output);
            }
        }
        Err(why) => {
            definition.remove("outputSchema");
            report.repairs.push(format!("dropped its outputSchema, which {why}"));
        }
    }
}

fn annotations(definition: &mut Object, repairs: &mut Vec<String>) {
    let Some(mut annotations) = definition.object("annotations") else { return };
    let mistyped = |key: &&str| match *key {
        "title" => annotations.string(key).is_none(),
        key => annotations.read::<bool>(key).is_none(),
    };
    let wrong: Vec<&str> =
        HINTS.into_iter().chain(["title"]).filter(|key| annotations.has(key)).filter(mistyped).collect();
    if !wrong.is_empty() {
        annotations.retain(|key| !wrong.contains(&key));
        definition.set_raw("annotations", annotations.to_bytes());
        repairs.push(format!("dropped the mistyped annotations {}", wrong.join(", ")));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repaired(definition: Value) -> Result<Value, String> {
        let mut definition = Object::parse(&definition.to_string().into()).unwrap();
        tool(&mut definition).map(|_| serde_json::from_slice(&definition.to_bytes()).unwrap())
    }

    #[test]
    fn a_sound_definition_keeps_its_bytes() {
        let json = r#"{"name":"t","inputSchema":{"properties":{"n":{"maximum":1.10}}, "type":"object"}}"#;
        let mut definition = Object::parse(&json.into()).unwrap();
        assert!(tool(&mut definition).unwrap().repairs.is_empty());
        assert_eq!(definition.to_bytes(), json);
    }

    #[test]
    fn repairs_keep_the_meaning() {
        for (given, expected) in [
            (json!(null), json!({"type": "object"})),
            (
                json!({"anyOf": [{"required": ["a"], "properties": {"a": {"type": ["array", "null"]}}}]}),
                json!({"type": "object", "required": ["a"], "properties": {"a": {"type": ["array", "null"], "items": {}}}}),
            ),
            (
                json!({"type": "object", "properties": {"any": true, "none": false}, "required": null}),
                json!({"type": "object", "properties": {"any": {}, "none": {"not": {}}}}),
            ),
            (
                json!({"type": "object", "properties": {"a": {"type": "string", "required": true}}}),
                json!({"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]}),
            ),
        ] {
            assert_eq!(repaired(json!({"inputSchema": given})).unwrap()["inputSchema"], expected);
        }
    }

    #[test]
    fn what_cannot_be_mended_is_withheld() {
        for input in [
            json!({"type": "string"}),
            json!({"type": "object", "properties": {"a": {"type": "wrong"}}}),
            json!({"type": "object", "properties": {"a": {"$ref": "#/$defs/gone"}}}),
            json!({"type": "object", "properties": {"a b": {}}}),
            json!({"type": "object", "properties": {"a": {"type": "number", "x-mcp-header": "A"}}}),
        ] {
            assert!(repaired(json!({"inputSchema": input})).is_err(), "{input}");
        }
    }

    #[test]
    fn a_broken_output_schema_costs_only_itself() {
        for output in
            [json!({"type": "object", "$ref": "#/gone"}), json!({"type": "object", "pattern": "(?P<x>a)"})]
        {
            let tool = repaired(json!({"inputSchema": {"type": "object"}, "outputSchema": output}));
            assert_eq!(tool.unwrap(), json!({"inputSchema": {"type": "object"}}));
        }
    }
}
