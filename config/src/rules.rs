//! `require:`, a CEL expression over a call's `args` for each grant pattern.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, LazyLock},
};

use cel::{Context, Env, Program, Value};
use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor},
};
use unicase::UniCase;

use crate::{entry::Scalar, grants::Patterns};

/// Keeps the parser's recursion within a thread's stack.
const MAX_EXPRESSION_BYTES: usize = 4096;

static LIBRARY: LazyLock<Arc<Env>> = LazyLock::new(|| Arc::new(Env::stdlib()));

#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
#[schemars(with = "serde_json::Value", extend("type" = ["object", "null"]))]
#[schemars(extend("additionalProperties" = { "type": ["string", "boolean"] }))]
pub struct Rules(Vec<Rule>);

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub pattern: String,
    pub covered: Patterns,
    expression: Expression,
}

#[derive(Clone, Debug)]
struct Expression {
    text: String,
    program: Arc<Program>,
}

impl PartialEq for Expression {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Rules {
    pub fn iter(&self) -> impl Iterator<Item = &Rule> {
        self.0.iter()
    }
}

impl Rule {
    /// Anything but `true` is an error, whose text may quote the arguments.
    pub fn check(&self, arguments: &[u8]) -> Result<(), String> {
        let words: Vec<&str> =
            self.expression.text.split(|c: char| !c.is_alphanumeric() && c != '_').collect();
        let args = Unambiguous(&words).deserialize(&mut serde_json::Deserializer::from_slice(arguments));
        let args = args.map_err(|error| error.to_string())?;
        let evaluate = || {
            let mut context = Context::with_env(LIBRARY.clone());
            context.add_variable_from_value("args", args);
            self.expression.program.execute(&context)
        };
        match catch_unwind(AssertUnwindSafe(evaluate)) {
            Ok(Ok(Value::Bool(true))) => Ok(()),
            Ok(Ok(Value::Bool(false))) => Err("it is false".into()),
            Ok(Ok(_)) => Err("it is neither true nor false".into()),
            Ok(Err(error)) => Err(format!("it cannot be evaluated: {error}")),
            Err(_) => Err("it cannot be evaluated".into()),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?}: {}", self.pattern, self.expression.text)
    }
}

impl<'de> Deserialize<'de> for Expression {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Scalar(text) = Scalar::deserialize(deserializer)?;
        if text.len() > MAX_EXPRESSION_BYTES {
            return Err(D::Error::custom(format_args!(
                "an expression may have {MAX_EXPRESSION_BYTES} bytes"
            )));
        }
        let wrong = |why: &str| {
            D::Error::custom(format_args!(r#"not a CEL expression such as args.owner == "acme" ({why})"#))
        };
        let program = catch_unwind(|| Program::compile(&text)).map_err(|_| wrong("it cannot be parsed"))?;
        let program =
            program.map_err(|errors| wrong(errors.to_string().lines().next().unwrap_or_default()))?;
        Ok(Self { text: text.trim().to_owned(), program: Arc::new(program) })
    }
}

impl<'de> Deserialize<'de> for Rules {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let rule = |(pattern, expression): (String, Expression)| {
            // "github: create_*" would be two patterns, neither of which covers what was meant.
            if pattern.is_empty() || pattern.contains(char::is_whitespace) {
                return Err(D::Error::custom(format_args!(
                    "write {pattern:?} as `connector:tool,tool`, with no spaces"
                )));
            }
            Ok(Rule { covered: Patterns::parse(&[&pattern]).map_err(D::Error::custom)?, pattern, expression })
        };
        IndexMap::<String, Expression>::deserialize(deserializer)?
            .into_iter()
            .map(rule)
            .collect::<Result<_, _>>()
            .map(Self)
    }
}

/// Reads JSON that no server can read differently: no key repeats in any letter case, and none is
/// one of these words in another case.
#[derive(Clone, Copy)]
struct Unambiguous<'a>(&'a [&'a str]);

impl<'de> DeserializeSeed<'de> for Unambiguous<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Unambiguous<'_> {
    type Value = Value;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<Value, E> {
        Ok(Value::Bool(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Value, E> {
        Ok(Value::Int(number))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Value, E> {
        Ok(number.try_into().map_or(Value::UInt(number), Value::Int))
    }

    fn visit_f64<E>(self, number: f64) -> Result<Value, E> {
        Ok(Value::Float(number))
    }

    fn visit_str<E>(self, text: &str) -> Result<Value, E> {
        Ok(text.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        let items: Result<Vec<Value>, _> =
            std::iter::from_fn(|| list.next_element_seed(self).transpose()).collect();
        Ok(items?.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Value, A::Error> {
        let (mut members, mut seen) = (HashMap::<String, Value>::new(), HashSet::new());
        while let Some(key) = map.next_key::<String>()? {
            let is_miscased = !self.0.contains(&&*key) && self.0.iter().any(|word| unicase::eq(*word, &key));
            if is_miscased || !seen.insert(UniCase::new(key.clone())) {
                return Err(A::Error::custom(format_args!(
                    "the arguments have {key:?} twice or in another case"
                )));
            }
            members.insert(key, map.next_value_seed(self)?);
        }
        Ok(members.into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    fn holds(expression: &str, arguments: &str) -> bool {
        let rules = Rules::deserialize(json!({ "c": expression })).unwrap();
        rules.0[0].check(arguments.as_bytes()).is_ok()
    }

    #[test]
    fn a_rule_holds_only_when_it_is_plainly_true() {
        for (expression, arguments, expected) in [
            (r#"args.owner == "acme""#, r#"{"owner":"acme"}"#, true),
            (r#"args.owner == "acme""#, r#"{"\u006fwner":"other"}"#, false),
            (r#"args.owner != "acme""#, "{}", false),
            (r#"args["owner"] != "acme""#, "{}", false),
            (r#"args.owner == "acme""#, r#"{"owner":"other","owner":"acme"}"#, false),
            (r#"args.a.owner == "acme""#, r#"{"a":{"owner":"acme","OWNER":"other"}}"#, false),
            ("!has(args.force)", "{}", true),
            ("!has(args.force)", r#"{"Force":true}"#, false),
            ("args.amount <= 100", r#"{"amount":99.5}"#, true),
            ("args.amount + 1 <= 100", r#"{"amount":99}"#, true),
            ("args.amount + 1 <= 100", r#"{"amount":9223372036854775807}"#, false),
            ("args.amount <= 100", r#"{"amount":"5"}"#, false),
            ("args.amount", r#"{"amount":1}"#, false),
            (r#"args.to.all(a, a.endsWith("@example.com"))"#, r#"{"to":["a@example.com"]}"#, true),
            (r#"args.to.all(a, a.endsWith("@example.com"))"#, r#"{"to":["a@example.com","b@x"]}"#, false),
            (r#"args.path.matches("^/srv/[a-z]+$")"#, r#"{"path":"/srv/www"}"#, true),
        ] {
            assert_eq!(holds(expression, arguments), expected, "{expression} on {arguments}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn no_second_spelling_of_a_key_gets_past(keys in prop::collection::vec("[oO]wner|other", 0..4), wrong in 0..4_usize) {
            let value = |index| if index == wrong { "evil" } else { "acme" };
            let members: Vec<_> = keys.iter().enumerate().map(|(index, key)| format!("{key:?}:{:?}", value(index))).collect();
            let has_evil_owner = keys.get(wrong).is_some_and(|key| key != "other");
            let arguments = format!("{{{}}}", members.join(","));
            prop_assert!(!(has_evil_owner && holds(r#"args.owner == "acme""#, &arguments)));
        }
    }
}
