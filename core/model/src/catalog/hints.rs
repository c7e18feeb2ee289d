//! What a tool declares of its effects.

use switchboard_proto::json::Object;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Hints {
    pub is_read_only: bool,
    /// Whether it reaches beyond its own service. `None` if it does not say.
    pub is_open_world: Option<bool>,
}

impl Hints {
    pub fn of(definition: &Object) -> Self {
        let annotations = definition.object("annotations").unwrap_or_default();
        Self {
            is_read_only: annotations.read("readOnlyHint") == Some(true),
            is_open_world: annotations.read("openWorldHint"),
        }
    }

    /// Of two declarations of one tool, the more cautious word on each point.
    pub fn and(self, other: Self) -> Self {
        let is_open_world = match (self.is_open_world, other.is_open_world) {
            (Some(true), _) | (_, Some(true)) => Some(true),
            (Some(false), Some(false)) => Some(false),
            _ => None,
        };
        Self { is_read_only: self.is_read_only && other.is_read_only, is_open_world }
    }
}
