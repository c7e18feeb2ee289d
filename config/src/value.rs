//! Deserializes a parsed value, with type errors in the words of the docs: "list", "true or false".
//! `serde_json`'s own deserializer reports the types only inside its message text.

use serde::de::{
    Deserializer, Error, Expected, IntoDeserializer, Unexpected, Visitor,
    value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer},
};
use serde_json::Value;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ValueError {
    #[error("invalid type: {found}, expected {expected}")]
    Type { found: String, expected: String },
    #[error("{0}")]
    Other(String),
}

impl Error for ValueError {
    fn custom<T: std::fmt::Display>(text: T) -> Self {
        Self::Other(text.to_string())
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        let found = match found {
            Unexpected::Seq => "list".into(),
            Unexpected::Unit => "null".into(),
            other => other.to_string(),
        };
        Self::Type { found, expected: expected.to_string() }
    }
}

pub(crate) struct ValueReader(pub Value);

impl ValueReader {
    /// Lets `visitor` reject a value of the wrong type, and names the right type as `expected`.
    fn reject<'de, V: Visitor<'de>>(self, visitor: V, expected: &str) -> Result<V::Value, ValueError> {
        self.deserialize_any(visitor).map_err(|error| match error {
            ValueError::Type { found, .. } => ValueError::Type { found, expected: expected.into() },
            other => other,
        })
    }
}

impl IntoDeserializer<'_, ValueError> for ValueReader {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'de> Deserializer<'de> for ValueReader {
    type Error = ValueError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        match self.0 {
            Value::Null => visitor.visit_unit(),
            Value::Bool(flag) => visitor.visit_bool(flag),
            Value::Number(number) => match (number.as_u64(), number.as_i64()) {
                (Some(unsigned), _) => visitor.visit_u64(unsigned),
                (_, Some(negative)) => visitor.visit_i64(negative),
                _ => visitor.visit_f64(number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => visitor.visit_string(text),
            Value::Array(items) => SeqDeserializer::new(items.into_iter().map(Self)).deserialize_any(visitor),
            Value::Object(map) => {
                MapDeserializer::new(map.into_iter().map(|(key, value)| (key, Self(value))))
                    .deserialize_any(visitor)
            }
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        if self.0.is_boolean() {
            self.deserialize_any(visitor)
        } else {
            self.reject(visitor, "true or false")
        }
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        if self.0.is_array() { self.deserialize_any(visitor) } else { self.reject(visitor, "a list") }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, ValueError> {
        if self.0.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        variants: &[&str],
        visitor: V,
    ) -> Result<V::Value, ValueError> {
        match self.0 {
            Value::String(name) => visitor.visit_enum(name.into_deserializer()),
            Value::Object(map) if map.len() == 1 => {
                let member = map.into_iter().map(|(key, value)| (key, Self(value)));
                visitor.visit_enum(MapAccessDeserializer::new(MapDeserializer::new(member)))
            }
            _ => self.reject(visitor, &format!("one of {}", variants.join(", "))),
        }
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct
        tuple tuple_struct map struct identifier ignored_any
    }
}
