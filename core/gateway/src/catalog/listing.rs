//! An agent's tool list, as its settings make it.

use bytes::Bytes;
use switchboard_config::agents::ToolListing;
use switchboard_model::{
    catalog::{Catalog, EntryForm, Naming, Tool, names},
    identity::Via,
};
use switchboard_proto::json::Object;

use super::{View, apps, compact};

/// About what one item adds to the work of a list, in bytes of JSON that take as long to scan.
const ITEM_COST: usize = 500;

impl View {
    /// The connectors' tools that are listed. The others that it may use can still be called.
    pub fn listed_tools(&self) -> impl Iterator<Item = (&Catalog, &Tool)> {
        let shows_apps = self.caller.client.shows_apps();
        self.tools().filter(move |(catalog, tool)| {
            (tool.app.is_for_models || shows_apps) && self.lists(catalog, tool)
        })
    }

    /// The tools among which `find_tools` looks.
    pub fn searched_tools(&self) -> impl Iterator<Item = (&Catalog, &Tool)> {
        let has_all = self.agent.settings.tools != ToolListing::Common;
        self.tools()
            .filter(move |(catalog, tool)| tool.app.is_for_models && (has_all || !self.lists(catalog, tool)))
    }

    fn lists(&self, catalog: &Catalog, tool: &Tool) -> bool {
        let settings = &self.agent.settings;
        let is_usual = match settings.tools {
            ToolListing::All | ToolListing::Both => true,
            ToolListing::Common => !tool.is_rare,
            ToolListing::Search => false,
        };
        is_usual || self.policy.covers(&settings.pin, &catalog.connector, &tool.name)
    }

    /// What going through its lists costs, for `json::off_thread_if_heavy`.
    pub fn cost(&self) -> usize {
        ITEM_COST
            * self.catalogs.iter().flat_map(|catalog| &catalog.description.lists).map(Vec::len).sum::<usize>()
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

    /// How MCP lists a tool on this view's endpoint.
    pub(crate) fn form(&self, catalog: &Catalog, tool: &Tool, is_stateless: bool) -> EntryForm {
        let naming = match self.only {
            None => Naming::Combined,
            Some(_) if tool.listed_alone == tool.name || self.keeps_real_name(catalog, tool) => Naming::Real,
            Some(_) => Naming::Alone,
        };
        let has_output_schema = self.agent.result_cap().is_none() && (is_stateless || !tool.has_free_output);
        EntryForm { naming, is_compact: self.agent.settings.compact, has_output_schema, visibility: None }
    }

    /// A tool's entry in a form that this view has chosen.
    pub(crate) fn entry(&self, catalog: &Catalog, tool: &Tool, form: EntryForm) -> Bytes {
        tool.entry(form, || {
            let mut entry = self.definition(tool);
            match form.naming {
                Naming::Real => {}
                Naming::Alone => entry.set("name", &tool.listed_alone),
                Naming::Combined => {
                    let description = entry.string("description").unwrap_or_default();
                    entry.set("name", &tool.listed_combined);
                    entry.set("description", format!("[{}] {description}", catalog.connector));
                }
            }
            if !form.has_output_schema {
                entry.remove("outputSchema");
            }
            apps::with_visibility(entry, form.visibility).to_bytes()
        })
    }

    /// An entry that stands in for a server shows that server's names, which the client's rules use.
    fn keeps_real_name(&self, catalog: &Catalog, tool: &Tool) -> bool {
        let stands_in = self.caller.origin.via == Via::Stdio && !catalog.is_built_in;
        self.agent.has_entry_for(&catalog.connector) || stands_in && names::fits_but_for_dots(&tool.name)
    }
}
