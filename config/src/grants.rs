//! `connector glob -> tool globs`, the shape of `grants:` and `deny:`.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
use wildmatch::WildMatchPattern;

const READ: &str = "@read";
const WRITE: &str = "@write";

/// A tool's name, and a way to learn whether it is read-only. Only `@read` and `@write` ask.
#[derive(Clone, Copy)]
pub struct ToolRef<'a> {
    pub name: &'a str,
    pub is_read_only: &'a dyn Fn() -> bool,
}

/// A pattern over a whole name, in which only `*` is special.
#[derive(Clone, Debug, PartialEq)]
struct Glob {
    text: String,
    // The second wildcard, "any one character", is given a character that no pattern holds.
    matcher: WildMatchPattern<'*', '\u{ffff}'>,
}

impl Glob {
    fn new(text: &str) -> Self {
        Self { text: text.to_owned(), matcher: WildMatchPattern::new(text) }
    }

    fn matches(&self, name: &str) -> bool {
        self.text == "*" || self.matcher.matches(name)
    }

    fn matches_tool(&self, tool: ToolRef) -> bool {
        match self.text.as_str() {
            READ => (tool.is_read_only)(),
            WRITE => !(tool.is_read_only)(),
            _ => self.matches(tool.name),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
#[schemars(with = "Value", extend("type" = "object"))]
#[schemars(extend("additionalProperties" = { "type": ["string", "array"], "items": { "type": "string" } }))]
pub struct Patterns(Vec<(Glob, Vec<Glob>)>);

impl Patterns {
    /// Reads the command line's form: `connector` or `connector:tool,tool`, several to a value
    /// if white space parts them.
    pub fn parse(values: &[impl AsRef<str>]) -> Result<Self, String> {
        let mut patterns = Self::default();
        for grant in values.iter().flat_map(|value| value.as_ref().split_whitespace()) {
            let (connector, tools) = grant.split_once(':').unwrap_or((grant, "*"));
            let tools: Vec<Glob> = tools.split(',').filter(|tool| !tool.is_empty()).map(Glob::new).collect();
            if connector.is_empty() || tools.is_empty() {
                return Err(format!("{grant:?} is not a grant. Write `connector` or `connector:tool,tool`."));
            }
            patterns.merge(&Self(vec![(Glob::new(connector), tools)]));
        }
        if let Some(class) = patterns.unknown_classes().next() {
            return Err(format!("{class} is no class of tools. Write {READ} or {WRITE}."));
        }
        Ok(patterns)
    }

    /// Adds what `other` covers; nothing is taken away.
    pub fn merge(&mut self, other: &Self) {
        for (connector, added) in &other.0 {
            let index = self.0.iter().position(|(known, _)| known == connector).unwrap_or_else(|| {
                self.0.push((connector.clone(), Vec::new()));
                self.0.len() - 1
            });
            let tools = &mut self.0[index].1;
            for tool in added {
                if tool.text == "*" {
                    *tools = vec![tool.clone()];
                } else if !tools.iter().any(|known| known == tool || known.text == "*") {
                    tools.push(tool.clone());
                }
            }
        }
    }

    fn tools_of(&self, connector: &str) -> impl Iterator<Item = &Glob> {
        self.0.iter().filter(move |(pattern, _)| pattern.matches(connector)).flat_map(|(_, tools)| tools)
    }

    pub fn covers(&self, connector: &str, tool: ToolRef) -> bool {
        self.tools_of(connector).any(|pattern| pattern.matches_tool(tool))
    }

    /// The first pattern that covers the tool, as `connector:tool`.
    pub fn matching(&self, connector: &str, tool: ToolRef) -> Option<String> {
        self.0.iter().filter(|(pattern, _)| pattern.matches(connector)).find_map(|(pattern, tools)| {
            Some(format!("{}:{}", pattern.text, tools.iter().find(|glob| glob.matches_tool(tool))?.text))
        })
    }

    /// Whether it has `@read` or `@write` for this connector.
    pub fn has_class_for(&self, connector: &str) -> bool {
        self.tools_of(connector).any(|tool| [READ, WRITE].contains(&tool.text.as_str()))
    }

    /// The tool patterns that look like a misspelt `@read` or `@write`.
    pub fn unknown_classes(&self) -> impl Iterator<Item = &str> {
        let tools = self.0.iter().flat_map(|(_, tools)| tools).map(|tool| tool.text.as_str());
        tools.filter(|tool| tool.starts_with('@') && ![READ, WRITE].contains(tool))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a pattern for this connector is exactly `*`.
    pub fn covers_all_of(&self, connector: &str) -> bool {
        self.tools_of(connector).any(|pattern| pattern.text == "*")
    }

    /// Whether any entry names this connector, even with no tools.
    pub fn mentions(&self, connector: &str) -> bool {
        self.0.iter().any(|(pattern, _)| pattern.matches(connector))
    }

    pub fn covers_some_of(&self, connector: &str) -> bool {
        self.tools_of(connector).next().is_some()
    }

    /// The connector patterns that match none of `names`.
    pub fn unmatched<'a>(&'a self, names: &'a [impl AsRef<str>]) -> impl Iterator<Item = &'a str> {
        let matched = |pattern: &Glob| names.iter().any(|name| pattern.matches(name.as_ref()));
        self.0.iter().filter(move |(pattern, _)| !matched(pattern)).map(|(pattern, _)| pattern.text.as_str())
    }

    /// Each pair of a connector pattern and a tool pattern, by itself.
    pub fn pairs(&self) -> impl Iterator<Item = Self> {
        self.0.iter().flat_map(|(connector, tools)| {
            tools.iter().map(|tool| Self(vec![(connector.clone(), vec![tool.clone()])]))
        })
    }

    /// Each entry as the file has it: `"*"`, or a list.
    pub fn entries(&self) -> impl Iterator<Item = (&str, Value)> {
        self.0.iter().map(|(connector, tools)| {
            let value = match &tools[..] {
                [only] if only.text == "*" => "*".into(),
                tools => tools.iter().map(|tool| tool.text.as_str()).collect(),
            };
            (connector.text.as_str(), value)
        })
    }

    /// Each entry in the command line's form.
    pub fn to_words(&self) -> Vec<String> {
        let word = |(connector, tools): &(Glob, Vec<Glob>)| {
            let tools = Vec::from_iter(tools.iter().map(|tool| tool.text.as_str())).join(",");
            if tools == "*" { connector.text.clone() } else { format!("{}:{tools}", connector.text) }
        };
        self.0.iter().map(word).collect()
    }
}

/// Patterns over the names of one connector's tools.
#[derive(Clone, Debug, Default, PartialEq, JsonSchema)]
#[schemars(with = "Value", extend("type" = ["string", "array"], "items" = { "type": "string" }))]
pub struct Tools(Vec<Glob>);

impl Tools {
    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches(name))
    }

    /// Each pattern by itself, with its text.
    pub fn each(&self) -> impl Iterator<Item = (&str, Self)> {
        self.0.iter().map(|pattern| (pattern.text.as_str(), Self(vec![pattern.clone()])))
    }
}

impl<'de> Deserialize<'de> for Tools {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let items = match Value::deserialize(deserializer)? {
            Value::Array(items) => items,
            one => vec![one],
        };
        let glob = |item: &Value| match item.as_str() {
            // In a deny list this would silently deny nothing.
            Some(text) if text.contains(',') => {
                Err(D::Error::custom(format!("write several tools as a list: [{text}]")))
            }
            Some(text) => Ok(Glob::new(text)),
            None => Err(D::Error::custom(r#"expected "*", a tool's name or a list of names"#)),
        };
        items.iter().map(glob).collect::<Result<_, _>>().map(Self)
    }
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let entries = IndexMap::<String, Tools>::deserialize(deserializer)?;
        Ok(Self(entries.into_iter().map(|(connector, tools)| (Glob::new(&connector), tools.0)).collect()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn grants_from_the_command_line_are_united() {
        let grants = Patterns::parse(&["a:x b", "a:y,x", "b:z", "c:ns:tool"]).unwrap();
        assert_eq!(grants.to_words(), ["a:x,y", "b", "c:ns:tool"]);
        assert!(Patterns::parse(&["a:"]).is_err() && Patterns::parse(&[":x"]).is_err());
    }

    fn by_definition(pattern: &[u8], name: &[u8]) -> bool {
        match pattern {
            [] => name.is_empty(),
            [b'*', rest @ ..] => (0..=name.len()).any(|skipped| by_definition(rest, &name[skipped..])),
            [first, rest @ ..] => name.first() == Some(first) && by_definition(rest, &name[1..]),
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 3000, ..ProptestConfig::default() })]

        #[test]
        fn only_the_star_is_special(pattern in "[aA*?.]{0,5}", name in "[aA*?.]{0,6}") {
            prop_assert_eq!(Glob::new(&pattern).matches(&name), by_definition(pattern.as_bytes(), name.as_bytes()));
        }

        #[test]
        fn a_union_covers_what_either_did(
            left in "[ab*]{1,2}:[xy*]{1,2}", right in "[ab*]{1,2}:[xy*]{1,2}", connector in "[ab]{1,2}", tool in "[xy]{1,2}",
        ) {
            let covers = |words: &[&String]| Patterns::parse(words).unwrap().covers(&connector, ToolRef { name: &tool, is_read_only: &|| false });
            prop_assert_eq!(covers(&[&left, &right]), covers(&[&left]) || covers(&[&right]));
        }
    }
}
