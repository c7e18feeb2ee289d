//! Model APIs refuse a tool whose input schema has `oneOf`, `anyOf`, `allOf`, `not` or `enum` at its
//! top. Such a schema is listed as one object that takes whatever the original did.

use serde_json::{Map, Value, json};

use super::schema;

const COMBINATORS: [&str; 3] = ["allOf", "anyOf", "oneOf"];
/// References may form a cycle, or multiply.
const MAX_BRANCHES: usize = 512;
const MAX_DEPTH: usize = 16;
/// Where the combinators go if something refers into them.
const KEPT: &str = "original";

#[derive(Default)]
struct Shape {
    /// Each parameter's schemas, of which a value fits at least one.
    properties: indexmap::IndexMap<String, Vec<Value>>,
    required: Vec<Value>,
    /// What `required` cannot say, for the description.
    choices: Vec<String>,
}

impl Shape {
    fn add_properties(&mut self, other: &Self) {
        for (name, schemas) in &other.properties {
            let known = self.properties.entry(name.clone()).or_default();
            let new = schemas.iter().filter(|schema| !known.contains(schema)).cloned().collect::<Vec<_>>();
            known.extend(new);
        }
    }

    fn require<'a>(&mut self, names: impl Iterator<Item = &'a Value>) {
        for name in names {
            if !self.required.contains(name) {
                self.required.push(name.clone());
            }
        }
    }

    /// Such as `kind="file", path`.
    fn describe(&self) -> String {
        let describe = |name: &str| match self.properties.get(name).and_then(|it| it.first()?.get("const")) {
            Some(value) => format!("{name}={value}"),
            None => name.to_owned(),
        };
        self.required.iter().filter_map(Value::as_str).map(describe).collect::<Vec<_>>().join(", ")
    }
}

pub(super) fn flatten(input: &mut Value) {
    let combines = COMBINATORS.iter().any(|keyword| input.get(keyword).is_some());
    let shape = combines.then(|| shape_of(input, input, MAX_DEPTH, &mut { MAX_BRANCHES }));
    let Some(root) = input.as_object_mut() else { return };
    let refused = COMBINATORS.into_iter().chain(["not", "enum"]);
    let removed: Map<_, _> = refused.filter_map(|keyword| root.shift_remove_entry(keyword)).collect();
    if let Some(Shape { properties, required, choices }) = shape {
        // The root's own word on a parameter holds in every branch.
        let own = root.get("properties").cloned().unwrap_or_default();
        let one = |(name, mut schemas): (String, Vec<Value>)| match own.get(&name) {
            Some(schema) => (name, schema.clone()),
            None if schemas.len() == 1 => (name, schemas.remove(0)),
            None => (name, json!({ "anyOf": schemas })),
        };
        root.insert("properties".into(), properties.into_iter().map(one).collect());
        if !required.is_empty() {
            root.insert("required".into(), required.into());
        }
        if !choices.is_empty() {
            let given = root.get("description").and_then(Value::as_str).map(str::to_owned);
            root.insert(
                "description".into(),
                Vec::from_iter(given.into_iter().chain(choices)).join(" ").into(),
            );
        }
    }
    if !removed.is_empty() {
        keep_referenced(input, removed);
    }
}

fn shape_of(schema: &Value, root: &Value, depth: usize, budget: &mut usize) -> Shape {
    let mut shape = Shape::default();
    if depth == 0 || *budget == 0 {
        return shape;
    }
    *budget -= 1;
    let list = |keyword: &str| schema[keyword].as_array().into_iter().flatten();
    let own = schema["properties"].as_object().into_iter().flatten();
    shape.properties.extend(own.map(|(name, schema)| (name.clone(), vec![schema.clone()])));
    shape.require(list("required"));
    let referenced = schema["$ref"].as_str().and_then(|reference| root.pointer(reference.strip_prefix('#')?));
    for part in referenced.into_iter().chain(list("allOf")) {
        let part = shape_of(part, root, depth - 1, budget);
        shape.add_properties(&part);
        shape.require(part.required.iter());
        shape.choices.extend(part.choices);
    }
    for (keyword, how_many) in [("anyOf", "at least"), ("oneOf", "exactly")] {
        let branches: Vec<_> =
            list(keyword).map(|branch| shape_of(branch, root, depth - 1, budget)).collect();
        branches.iter().for_each(|branch| shape.add_properties(branch));
        let first = branches.first().into_iter().flat_map(|first| &first.required);
        shape.require(first.filter(|name| branches.iter().all(|branch| branch.required.contains(name))));
        let sets: Vec<_> = branches.iter().map(Shape::describe).collect();
        if sets.windows(2).any(|pair| pair[0] != pair[1]) {
            shape.choices.push(format!("Give {how_many} one of these sets: ({}).", sets.join(") or (")));
        }
    }
    shape
}

/// Generators write a schema once, and then refer to it where it first stood.
fn keep_referenced(input: &mut Value, removed: Map<String, Value>) {
    let prefixes: Vec<_> = removed.keys().map(|keyword| format!("#/{keyword}")).collect();
    let redirect = |value: &mut Value| {
        let mut count = 0;
        schema::each(value, |schema| {
            if let Some(Value::String(reference)) = schema.get_mut("$ref")
                && prefixes.iter().any(|prefix| reference.starts_with(prefix))
            {
                *reference = format!("#/$defs/{KEPT}{}", &reference[1..]);
                count += 1;
            }
        });
        count
    };
    if redirect(input) > 0 {
        let mut kept = removed.into();
        redirect(&mut kept);
        input["$defs"][KEPT] = kept;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flattened(mut schema: Value) -> Value {
        flatten(&mut schema);
        schema
    }

    #[test]
    fn branches_become_one_object_that_says_which_arguments_go_together() {
        let branch = |kind, name: &str| json!({"properties": {"kind": {"const": kind}, name: {"type": "string"}}, "required": ["kind", name]});
        assert_eq!(
            flattened(json!({"oneOf": [branch("file", "path"), branch("web", "url")], "not": {}})),
            json!({
                "properties": {
                    "kind": {"anyOf": [{"const": "file"}, {"const": "web"}]},
                    "path": {"type": "string"}, "url": {"type": "string"},
                },
                "required": ["kind"],
                "description": r#"Give exactly one of these sets: (kind="file", path) or (kind="web", url)."#,
            })
        );
    }

    #[test]
    fn references_are_followed_even_in_a_cycle_and_still_lead_somewhere() {
        let flat = flattened(json!({
            "allOf": [{"$ref": "#/$defs/A"}, {"$ref": "#"}, {"properties": {"b": {"type": "null"}, "c": {"$ref": "#/allOf/2/properties/b"}}}],
            "$defs": {"A": {"properties": {"a": {}}, "required": ["a"]}},
        }));
        assert_eq!(
            (&flat["required"], &flat["properties"]["a"], flat.get("allOf")),
            (&json!(["a"]), &json!({}), None)
        );
        let reference = flat["properties"]["c"]["$ref"].as_str().unwrap();
        assert_eq!(flat.pointer(&reference[1..]), Some(&json!({"type": "null"})));
    }
}
