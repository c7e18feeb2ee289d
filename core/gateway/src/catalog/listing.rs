//! An agent's tool list, as its settings make it.

use switchboard_config::agents::ToolListing;
use switchboard_model::{
    catalog::{Catalog, Tool, names},
    identity::Via,
};
use switchboard_proto::json::Object;

use super::{View, compact};

impl View {
    /// The connectors' tools that are listed. The others that it may use can still be called.
    pub fn listed_tools(&self) -> impl Iterator<Item = (&Catalog, &Tool)> {
        let settings = &self.agent.settings;
        self.tools().filter(|(catalog, tool)| {
            settings.tools != ToolListing::Search
                || self.policy.covers(&settings.pin, &catalog.connector, &tool.name)
        })
    }

    /// A tool's definition for this agent, under its real name.
    pub fn definition(&self, tool: &Tool) -> Object {
        let mut definition = match self.agent.settings.compact {
            true => tool.compact.get_or_init(|| compact::definition(&tool.definition)).clone(),
            false => tool.definition.clone(),
        };
        // A client that has seen the schema refuses a result that was cut.
        if self.agent.result_cap().is_some() {
            definition.remove("outputSchema");
        }
        definition
    }

    /// The same, as MCP lists it on this view's endpoint.
    pub(crate) fn entry(&self, catalog: &Catalog, tool: &Tool, is_stateless: bool) -> Object {
        let mut entry = self.definition(tool);
        if self.only.is_none() {
            let description = entry.string("description").unwrap_or_default();
            entry.set("name", &tool.listed_combined);
            entry.set("description", format!("[{}] {description}", catalog.connector));
        } else if tool.listed_alone != tool.name && !self.keeps_real_name(catalog, tool) {
            entry.set("name", &tool.listed_alone);
        }
        if tool.has_free_output && !is_stateless {
            entry.remove("outputSchema");
        }
        entry
    }

    /// An entry that stands in for a server shows that server's names, which the client's rules use.
    fn keeps_real_name(&self, catalog: &Catalog, tool: &Tool) -> bool {
        let stands_in = self.caller.origin.via == Via::Stdio && !catalog.is_built_in;
        self.agent.has_entry_for(&catalog.connector) || stands_in && names::fits_but_for_dots(&tool.name)
    }
}
