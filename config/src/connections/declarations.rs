//! What the operator says of a connector's tools, over what they say of themselves.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::grants::Tools;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Declarations {
    pub trusted: Trusted,
    pub read_only: Tools,
    pub writes: Tools,
    pub open_world: Tools,
    pub closed_world: Tools,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "expected true, false or a list of tools, such as [get_time]")]
pub enum Trusted {
    All(bool),
    Tools(Tools),
}

impl Default for Trusted {
    fn default() -> Self {
        Self::All(false)
    }
}

impl Declarations {
    /// Without a `tool`, it is asked of resources and prompts.
    pub fn trusts(&self, tool: Option<&str>) -> bool {
        match &self.trusted {
            Trusted::All(all) => *all,
            Trusted::Tools(tools) => tool.is_some_and(|tool| tools.has(tool)),
        }
    }

    /// Of two that contradict each other, the cautious one wins.
    pub fn is_read_only(&self, tool: &str) -> Option<bool> {
        if self.writes.has(tool) { Some(false) } else { self.read_only.has(tool).then_some(true) }
    }

    pub fn is_open_world(&self, tool: &str) -> Option<bool> {
        if self.open_world.has(tool) { Some(true) } else { self.closed_world.has(tool).then_some(false) }
    }

    /// Each list, by its key.
    pub fn lists(&self) -> impl Iterator<Item = (&'static str, &Tools)> {
        let trusted = if let Trusted::Tools(tools) = &self.trusted { Some(("trusted", tools)) } else { None };
        let corrections = [
            ("read_only", &self.read_only),
            ("writes", &self.writes),
            ("open_world", &self.open_world),
            ("closed_world", &self.closed_world),
        ];
        corrections.into_iter().chain(trusted)
    }
}
