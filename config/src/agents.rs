//! `agents.yaml`: who may call, and what.

use std::path::Path;

use indexmap::IndexMap;
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};

use crate::{
    ConfigError,
    entry::{self, Scalar},
    grants::Patterns,
    limits::{self, Rate},
    projects::Projects,
    rules::Rules,
    yaml::Document,
};

pub const FILE_NAME: &str = "agents.yaml";

/// Switchboard's agents.yaml.
#[derive(JsonSchema)]
#[schemars(title = "agents.yaml")]
#[expect(dead_code, reason = "it exists for its schema")]
pub(crate) struct FileSchema {
    agents: Option<IndexMap<String, Agent>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Agent {
    /// SHA-256 of the whole key, in hex. Without it, the agent has no key.
    #[serde(deserialize_with = "digest")]
    #[schemars(with = "Option<String>")]
    pub token_sha256: Option<[u8; 32]>,
    /// false refuses the agent.
    pub enabled: bool,
    /// Connector pattern to tool patterns: what the agent may call.
    pub grants: Patterns,
    /// As grants; a match refuses the call whatever is granted.
    pub deny: Patterns,
    /// As grants; a match holds a granted call for the operator. It never grants.
    pub ask: Patterns,
    /// Once it has read untrusted content, hold its calls that write or could carry data out.
    pub guard: bool,
    /// `connector:tool` pattern to a CEL expression over `args`, which must be true.
    pub require: Rules,
    /// The only projects in which it may work: names from `sb projects`, or folders.
    #[schemars(with = "Option<Vec<String>>")]
    pub projects: Option<Projects>,
    /// Connectors for which its client has an entry each. The combined endpoint leaves them out.
    pub own_entries: Vec<String>,
    /// At most so many calls, such as 600/min.
    #[schemars(with = "Option<String>")]
    pub rate: Option<Rate>,
    /// The date or time from which it is refused.
    #[serde(deserialize_with = "limits::timestamp")]
    #[schemars(with = "Option<String>")]
    pub expires: Option<Timestamp>,
    /// Shorter tool lists and results.
    pub compact: bool,
    /// The largest result, in KiB; 0 for no cap.
    #[serde(deserialize_with = "number")]
    #[schemars(with = "Scalar")]
    pub max_result_kb: f64,
    /// common: leave the team's rarer tools to find_tools and call_tool. search: leave every tool to
    /// them. both: list all, and those two.
    pub tools: ToolListing,
    /// As grants; the granted tools that stay listed whatever `tools` says.
    pub pin: Patterns,
    /// Open to OAuth sign-in.
    pub oauth: bool,
    /// The most sensitive memory that the agent may read and write.
    pub memory_clearance: Clearance,
    /// May write facts.
    pub memory_admin: bool,
    /// The task lanes that it works; without this, every lane but `human`.
    pub lanes: Option<Vec<String>>,
    /// Other names under which it gets mail.
    pub aliases: Vec<String>,
    /// Whose mail, answers and finished tasks may start a turn of its idle sessions.
    pub wake: Wake,
    /// May list and clean everyone's mail.
    pub talk_admin: bool,
    /// Written by `sb agent add`.
    pub created: Option<String>,
    /// Written by `sb agent revoke`.
    pub revoked: Option<String>,
    /// Written by `sb agent enable`.
    pub enabled_at: Option<String>,
    /// Written by `sb join`: the agent whose settings it began with.
    pub copy_of: Option<String>,
}

impl Default for Agent {
    fn default() -> Self {
        Self {
            token_sha256: None,
            enabled: true,
            grants: Patterns::default(),
            deny: Patterns::default(),
            ask: Patterns::default(),
            guard: false,
            require: Rules::default(),
            projects: None,
            own_entries: Vec::new(),
            rate: None,
            expires: None,
            compact: false,
            max_result_kb: 0.0,
            tools: ToolListing::All,
            pin: Patterns::default(),
            oauth: false,
            memory_clearance: Clearance::Internal,
            memory_admin: false,
            lanes: None,
            aliases: Vec::new(),
            wake: Wake::Local,
            talk_admin: false,
            created: None,
            revoked: None,
            enabled_at: None,
            copy_of: None,
        }
    }
}

impl Agent {
    /// Whether it has the tool if that is read-only, or if it is not.
    pub fn might_grant(&self, connector: &str, name: &str) -> bool {
        [true, false].into_iter().any(|is_read_only| {
            let tool = crate::grants::ToolRef { name, is_read_only: &|| is_read_only };
            self.grants.covers(connector, tool) && !self.deny.covers(connector, tool)
        })
    }

    pub fn has_expired(&self) -> bool {
        self.expires.is_some_and(|expires| expires <= Timestamp::now())
    }

    /// Whether what it may do with this connector depends on what the tools declare.
    pub fn goes_by_declarations(&self, connector: &str) -> bool {
        let lists = [&self.grants, &self.deny, &self.ask]
            .into_iter()
            .chain(self.require.iter().map(|rule| &rule.covered));
        self.guard || lists.into_iter().any(|list| list.has_class_for(connector))
    }

    /// Each list of patterns, by its key.
    pub fn patterns(&self) -> [(&'static str, &Patterns); 4] {
        [("grants", &self.grants), ("deny", &self.deny), ("ask", &self.ask), ("pin", &self.pin)]
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Clearance {
    Public,
    Internal,
    Restricted,
    Secret,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ToolListing {
    All,
    Common,
    Search,
    Both,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Wake {
    Anyone,
    Local,
    Operator,
    Off,
}

fn digest<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<[u8; 32]>, D::Error> {
    let Scalar(text) = Scalar::deserialize(deserializer)?;
    let wrong =
        |_| D::Error::custom("expected the 64 hex digits of the key's SHA-256; `sb agent rotate` writes one");
    (!text.is_empty()).then(|| hex::FromHex::from_hex(text).map_err(wrong)).transpose()
}

fn number<'de, D: Deserializer<'de>>(deserializer: D) -> Result<f64, D::Error> {
    let number =
        Scalar::deserialize(deserializer)?.0.trim().parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| D::Error::custom("expected a number"))
}

/// Whether `sb agent add` takes this name.
pub fn is_valid_name(name: &str) -> bool {
    name.len() <= 64
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Agents {
    /// In the file's order. An entry with a mistake is refused alone: a misspelt `deny` must not
    /// open access, and must not keep another agent's revocation from landing.
    pub entries: IndexMap<String, Result<Agent, ConfigError>>,
    pub warnings: Vec<ConfigError>,
}

impl Agents {
    pub fn load(path: &Path, operator: &str) -> Result<Self, ConfigError> {
        Self::read(&Document::read(path)?, operator)
    }

    pub fn read(document: &Document, operator: &str) -> Result<Self, ConfigError> {
        let top = entry::map_at(document, &[])?;
        let mut warnings = entry::unknown_keys(document, &[], &top, &entry::keys_of::<FileSchema>());
        let known = entry::keys_of::<Agent>();
        let mut entries = IndexMap::new();
        for name in entry::map_at(document, &["agents"])?.keys() {
            let at = ["agents", name];
            if name == operator {
                warnings.push(document.problem(&at, "ignored: this is the reserved operator identity"));
                continue;
            }
            let agent = entry::map_at(document, &at).and_then(|entry| {
                let unknown = entry::unknown_keys(document, &at, &entry, &known).into_iter().next();
                unknown.map_or_else(|| entry::read(document, &at, entry), Err)
            });
            let refused = |error: ConfigError| {
                error.with_consequence(&format!(". Agent {name:?} is refused until this is mended."))
            };
            entries.insert(name.clone(), agent.map_err(refused));
        }
        Ok(Self { entries, warnings })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Agents {
        Agents::read(&Document::parse(Path::new("agents.yaml"), text).unwrap(), "operator").unwrap()
    }

    #[test]
    fn a_mistake_refuses_its_agent_and_no_other() {
        for (line, expected) in [
            (
                "denny: {a: b}",
                "agents.yaml:3: agents.bad.denny: unknown key; the nearest known one is `deny`",
            ),
            (
                "enabled: no",
                "agents.yaml:3: agents.bad.enabled: invalid type: string \"no\", expected true or false",
            ),
            ("deny: [mail]", "agents.yaml:3: agents.bad.deny: invalid type: list, expected a map"),
            ("deny: {mail: }", "agents.yaml:3: agents.bad.deny.mail: expected \"*\""),
            ("deny: {mail: \"a, b\"}", "agents.yaml:3: agents.bad.deny.mail: write several tools as a list"),
            ("memory_clearance: Secret", "agents.yaml:3: agents.bad.memory_clearance: unknown variant"),
            (
                "lanes: a sequence",
                r#"agents.yaml:3: agents.bad.lanes: invalid type: string "a sequence", expected a list"#,
            ),
            (
                "tools: 7",
                "agents.yaml:3: agents.bad.tools: invalid type: integer `7`, expected one of all, common, search, both",
            ),
            ("token_sha256: abc", "agents.yaml:3: agents.bad.token_sha256: expected the 64 hex digits"),
        ] {
            let agents = read(&format!("agents:\n  bad:\n    {line}\n  good:\n    max_result_kb: '32'\n"));
            let problem = agents.entries["bad"].clone().unwrap_err().to_string();
            assert!(problem.starts_with(expected), "{problem}");
            assert_eq!(agents.entries["good"].clone().unwrap().max_result_kb, 32.0);
        }
    }

    #[test]
    fn the_operators_name_is_ignored_with_a_warning() {
        let agents = read("agents:\n  operator: {}\n");
        assert!(agents.entries.is_empty());
        assert_eq!(agents.warnings[0].line, Some(2));
    }
}
