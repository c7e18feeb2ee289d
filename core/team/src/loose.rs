//! Tool arguments, read as loosely as models write them.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;

/// Text without the space around it. It may be written as a number, a boolean or a list.
#[derive(Clone, Debug, Default)]
pub struct Text(pub String);

impl Text {
    /// `None` for an object, or a list that holds one.
    pub fn of(value: &Value) -> Option<Self> {
        Some(Self(match value {
            Value::Null => String::new(),
            Value::String(text) => text.trim().to_owned(),
            Value::Bool(_) | Value::Number(_) => value.to_string(),
            Value::Array(items) => {
                items.iter().map(|item| Some(Self::of(item)?.0)).collect::<Option<Vec<_>>>()?.join(", ")
            }
            Value::Object(_) => return None,
        }))
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::of(&Value::deserialize(deserializer)?).ok_or_else(|| D::Error::custom("expected text"))
    }
}

impl JsonSchema for Text {
    fn schema_name() -> Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string" })
    }
}

/// An optional argument, unless it is empty.
pub fn filled(argument: Option<Text>) -> Option<String> {
    argument.map(|Text(text)| text).filter(|text| !text.is_empty())
}

/// A `limit`: `usual` if it is absent or makes no sense, and `most` at most.
pub fn limit(asked: Option<f64>, usual: usize, most: usize) -> usize {
    asked.filter(|asked| *asked >= 1.0).map_or(usual, |asked| (asked as usize).min(most))
}
