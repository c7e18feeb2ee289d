//! MCP Apps where all connectors are combined.
//!
//! An app calls its server's tools by their real names, and its host lets it call whatever is listed
//! beside them. So those tools are also listed under their real names, for apps alone, and the tools of
//! connectors that have no app are listed for models alone.

use std::collections::{HashMap, HashSet};

use switchboard_model::catalog::{Catalog, Tool};
use switchboard_proto::json::Object;

use super::View;
use crate::own;

pub(crate) const FOR_MODELS: &str = "model";
pub(crate) const FOR_APPS: &str = "app";

impl View {
    /// The connectors whose apps this client is shown among other connectors' tools.
    pub(crate) fn combined_apps(&self) -> HashSet<&str> {
        let catalogs =
            self.catalogs.iter().filter(|_| self.only.is_none() && self.caller.client.shows_apps());
        catalogs.filter(|catalog| catalog.has_apps()).map(|catalog| catalog.connector.as_str()).collect()
    }

    /// The tools that go by their real names too. A name that two of them have means neither.
    pub fn app_tools(&self) -> Vec<(&Catalog, &Tool)> {
        let (apps, mut sharing) = (self.combined_apps(), HashMap::<&str, usize>::new());
        if apps.is_empty() {
            return Vec::new();
        }
        let all = self.catalogs.iter().filter(|catalog| apps.contains(&*catalog.connector));
        // Counted before grants, or one app's call would go to another's tool of that name.
        all.flat_map(|catalog| &catalog.tools).for_each(|tool| *sharing.entry(&tool.name).or_default() += 1);
        let is_free = |tool: &Tool| {
            sharing[&*tool.name] == 1
                && tool.listed_alone == tool.name
                && !tool.name.contains("__")
                && !own::has_name(&tool.name)
        };
        let of_apps = self.tools().filter(|(catalog, _)| apps.contains(&*catalog.connector));
        of_apps.filter(|(_, tool)| tool.app.is_for_apps && is_free(tool)).collect()
    }

    /// A tool that the agent may use, and whose results this page shows.
    pub fn tool_shown_by(&self, page: &str) -> Option<(&Catalog, &Tool)> {
        self.tools().find(|(_, tool)| tool.app.page.as_deref() == Some(page))
    }
}

pub(crate) fn with_visibility(entry: Object, only_for: Option<&str>) -> Object {
    let Some(user) = only_for else { return entry };
    let meta = entry.object("_meta").unwrap_or_default();
    let ui = meta.object("ui").unwrap_or_default().with("visibility", [user]);
    entry.with_raw("_meta", meta.with_raw("ui", ui.to_bytes()).to_bytes())
}
