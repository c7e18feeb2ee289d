//! `compact` tool definitions.

use bytes::Bytes;
use switchboard_model::catalog::schema::{SCHEMA_LISTS, SCHEMA_MAPS, SCHEMAS};
use switchboard_process::text::clip;
use switchboard_proto::{json, json::Object};

const DESCRIPTION_CHARS: usize = 300;
const SCHEMA_DESCRIPTION_CHARS: usize = 120;

pub(super) fn definition(definition: &Object) -> Object {
    let mut short = definition.clone();
    short.retain(|key| !matches!(key, "outputSchema" | "annotations"));
    shorten_description(&mut short, DESCRIPTION_CHARS);
    definition.get("inputSchema").into_iter().for_each(|input| short.set_raw("inputSchema", schema(input)));
    short
}

/// Follows only the keywords that hold schemas, so that a parameter or a default value may be
/// called `examples`. The catalog has refused schemas deep enough to matter to the stack.
fn schema(json: &Bytes) -> Bytes {
    if let Ok(list) = json::parse_array(json) {
        return json::array(list.iter().map(schema));
    }
    let Ok(mut members) = Object::parse(json) else { return json.clone() };
    members.retain(|keyword| !matches!(keyword, "$schema" | "examples"));
    shorten_description(&mut members, SCHEMA_DESCRIPTION_CHARS);
    let inner = |keyword: &str, value: &Bytes| {
        if SCHEMAS.contains(&keyword) || SCHEMA_LISTS.contains(&keyword) {
            schema(value)
        } else if SCHEMA_MAPS.contains(&keyword)
            && let Ok(named) = Object::parse(value)
        {
            named.iter().map(|(name, inner)| (name.to_owned(), schema(inner))).collect::<Object>().to_bytes()
        } else {
            value.clone()
        }
    };
    members.iter().map(|(key, value)| (key.to_owned(), inner(key, value))).collect::<Object>().to_bytes()
}

fn shorten_description(object: &mut Object, chars: usize) {
    if let Some(short) = object.string("description").and_then(|text| shorten(&text, chars)) {
        object.set("description", short);
    }
}

/// `None` if it is short enough. Ends with a sentence where that keeps more than half.
fn shorten(text: &str, chars: usize) -> Option<String> {
    let start = Some(clip(text, chars)).filter(|start| start.len() < text.len())?;
    Some(match start.rfind(". ").max(start.rfind(".\n")) {
        Some(stop) if start[..stop].chars().count() > chars / 2 => start[..=stop].to_owned(),
        _ => format!("{}...", start.trim_end()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_ends_at_a_sentence_or_with_dots() {
        assert_eq!(shorten("ééééééé. two more", 12).unwrap(), "ééééééé.");
        assert_eq!(shorten("One. two and more", 9).unwrap(), "One. two...");
        assert_eq!(shorten("exactly", 7), None);
    }

    #[test]
    fn keywords_go_and_parameters_and_data_of_the_same_name_stay() {
        let given = r#"{"name":"t","annotations":{},"outputSchema":{},"inputSchema":{"$schema":"x","properties":{
            "examples":{"examples":[1],"maximum":9007199254740993,"default":{"examples":1}},
            "description":{"anyOf":[{"items":{"examples":[]}}]}}}}"#;
        let expected = concat!(
            r#"{"name":"t","inputSchema":{"properties":{"examples":{"maximum":9007199254740993,"#,
            r#""default":{"examples":1}},"description":{"anyOf":[{"items":{}}]}}}}"#
        );
        assert_eq!(definition(&Object::parse(&given.into()).unwrap()).to_bytes(), expected);
    }
}
