//! Whoever is shown what a marked session wrote is marked too. Every reply names the items that it
//! quotes, so it is searched for their ids, whichever tool or engine made it.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde_json::Value;
use switchboard_model::{Error, identity::Caller, marks::items};
use switchboard_proto::v1::{Mark, UntrustedRead};

use crate::Context;

/// Before an agent's name: the paths and reasons of its reservations.
pub(crate) const RESERVATIONS: &str = "reservations:";
/// Before an agent's name: what it says of itself.
pub(crate) const PROFILE: &str = "profile:";
/// Before an entry's id: its earlier texts, which the operator has not vouched for with the present one.
pub(crate) const HISTORY: &str = "history:";

/// The words of a reply that may be ids.
#[derive(Default)]
pub(crate) struct Shown(BTreeSet<String>);

impl Shown {
    pub fn add_text(&mut self, text: &str) {
        self.0.extend(items::words(text));
    }

    pub fn add_json(&mut self, value: &Value) {
        match value {
            Value::String(text) => self.add_text(text),
            Value::Array(values) => values.iter().for_each(|value| self.add_json(value)),
            Value::Object(members) => members.values().for_each(|value| self.add_json(value)),
            _ => {}
        }
    }

    pub async fn mark_reader(self, context: &Context, caller: &Caller, connector: &str, tool: &str) {
        if let Some(mark) = self.mark_for(context, caller, connector, tool).await {
            context.services.marks.record(caller, mark).await;
        }
    }

    pub async fn mark_for(
        mut self,
        context: &Context,
        caller: &Caller,
        connector: &str,
        tool: &str,
    ) -> Option<Mark> {
        if caller.agent.is_operator || caller.agent.is_lane_runner() {
            return None;
        }
        let prefix = match tool {
            "active" | "reserve" => Some(RESERVATIONS),
            "agents.list" | "agents.update_profile" => Some(PROFILE),
            "history" => Some(HISTORY),
            _ => None,
        };
        self.0.extend(
            prefix
                .map(|prefix| Vec::from_iter(self.0.iter().map(|word| format!("{prefix}{word}"))))
                .unwrap_or_default(),
        );
        let found = context.store().read(move |db| Ok::<_, Error>(items::passed_on(db, &self.0)?)).await;
        // What cannot be looked up counts as untrusted.
        let unknown = |_| {
            let (connector, tool, reader) = (connector.into(), tool.into(), caller.agent.name.clone());
            let read =
                UntrustedRead { connector, tool, reader, at: Timestamp::now().into(), ..Default::default() };
            Some(Mark { reads: vec![read], has_more: false })
        };
        found.unwrap_or_else(unknown)
    }
}
