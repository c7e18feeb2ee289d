//! One connector's catalog: as it described itself, and as it is fit to be listed.

mod app;
mod flatten;
mod hints;
pub mod names;
mod repair;
pub mod schema;

use std::{
    collections::{HashMap, HashSet},
    hash::{DefaultHasher, Hash, Hasher},
    sync::OnceLock,
};

pub use app::AppUse;
use bytes::Bytes;
pub use hints::Hints;
use parking_lot::Mutex;
use switchboard_process::text::clip;
use switchboard_proto::{json, json::Object};
use switchboard_search::ranking::Document;

use crate::mcp::{Revision, routing_headers::HeaderArgument};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum List {
    Tools,
    Prompts,
    Resources,
    Templates,
}

impl List {
    pub const ALL: [Self; 4] = [Self::Tools, Self::Prompts, Self::Resources, Self::Templates];

    pub fn method(self) -> &'static str {
        ["tools/list", "prompts/list", "resources/list", "resources/templates/list"][self as usize]
    }

    /// The member of the result that holds the items.
    pub fn member(self) -> &'static str {
        ["tools", "prompts", "resources", "resourceTemplates"][self as usize]
    }

    pub fn capability(self) -> &'static str {
        ["tools", "prompts", "resources", "resources"][self as usize]
    }

    /// The member of an item that identifies it.
    pub fn key(self) -> &'static str {
        ["name", "name", "uri", "uriTemplate"][self as usize]
    }

    pub fn changed_notification(self) -> String {
        format!("notifications/{}/list_changed", self.capability())
    }
}

/// What a server said of itself, unchanged.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Description {
    pub revision: Revision,
    pub server_info: Object,
    pub capabilities: Object,
    pub instructions: Option<String>,
    /// In the order of [`List::ALL`].
    pub lists: [Vec<Bytes>; 4],
}

impl Description {
    pub fn to_bytes(&self) -> Bytes {
        let mut stored = Object::default()
            .with("protocolVersion", self.revision.name())
            .with_raw("serverInfo", self.server_info.to_bytes())
            .with_raw("capabilities", self.capabilities.to_bytes())
            .with("instructions", &self.instructions);
        for list in List::ALL {
            stored.set_raw(list.member(), json::array(&self.lists[list as usize]));
        }
        stored.to_bytes()
    }

    /// Reads what [`Self::to_bytes`] wrote, or the result of `initialize`.
    pub fn read(stored: &Object) -> Option<Self> {
        Some(Self {
            revision: Revision::parse(&stored.string("protocolVersion")?)?,
            server_info: stored.object("serverInfo").unwrap_or_default(),
            capabilities: stored.object("capabilities").unwrap_or_default(),
            instructions: stored.string("instructions"),
            lists: List::ALL.map(|list| stored.array(list.member()).unwrap_or_default()),
        })
    }

    pub fn has_extension(&self, name: &str) -> bool {
        self.capabilities.object("extensions").is_some_and(|extensions| extensions.has(name))
    }

    /// Whether the server has a capability, or a flag within one.
    pub fn has(&self, capability: &str, flag: Option<&str>) -> bool {
        self.capabilities
            .object(capability)
            .is_some_and(|flags| flag.is_none_or(|flag| flags.read(flag) == Some(true)))
    }
}

#[derive(Debug)]
pub struct Tool {
    /// What the server, the grants and the audit log call it.
    pub name: String,
    pub listed_alone: String,
    pub listed_combined: String,
    /// Repaired where it had to be.
    pub definition: Object,
    /// By its own word. The policy goes by `Connector::hints`.
    pub hints: Hints,
    pub header_arguments: Vec<HeaderArgument>,
    /// Its `outputSchema` describes something other than an object, as only 2026-07-28 allows.
    pub has_free_output: bool,
    pub app: AppUse,
    /// A team tool that is seldom needed, which `tools: common` leaves to be found.
    pub is_rare: bool,
    pub digest: u64,
    /// Made when an agent first needs them.
    pub compact: OnceLock<Object>,
    pub index: OnceLock<Document>,
    entries: Mutex<Vec<(EntryForm, Bytes)>>,
}

/// All that makes one agent's entry for a tool differ from another's.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EntryForm {
    pub naming: Naming,
    pub is_compact: bool,
    pub has_output_schema: bool,
    /// Who alone may call it, if not whoever the server says.
    pub visibility: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Naming {
    Real,
    Alone,
    Combined,
}

impl Tool {
    /// Its entry in a list, as JSON, which is made once in each form.
    pub fn entry(&self, form: EntryForm, make: impl FnOnce() -> Bytes) -> Bytes {
        let mut entries = self.entries.lock();
        if let Some((_, json)) = entries.iter().find(|(known, _)| *known == form) {
            return json.clone();
        }
        entries.reserve_exact(1);
        entries.push_mut((form, make())).1.clone()
    }

    pub fn description(&self) -> String {
        self.definition.string("description").unwrap_or_default()
    }

    pub fn input_schema(&self) -> Bytes {
        self.definition.get("inputSchema").cloned().unwrap_or_default()
    }
}

/// A prompt, a resource or a resource template.
#[derive(Debug)]
pub struct Item {
    /// Its name, URI or URI template.
    pub key: String,
    pub definition: Object,
    pub digest: u64,
}

#[derive(Debug)]
pub struct Catalog {
    pub connector: String,
    pub description: Description,
    pub is_built_in: bool,
    pub tools: Vec<Tool>,
    /// What was repaired or withheld, for the operator.
    pub warnings: Vec<String>,
    /// Those of the warnings that are about withheld entries.
    pub withheld: Vec<String>,
    items: [Vec<Item>; 4],
    tool_index: HashMap<String, usize>,
}

impl Catalog {
    /// Checks every item, so its cost grows with the lists.
    pub fn new(connector: &str, description: Description) -> Self {
        let (mut warnings, mut withheld) = (Vec::new(), Vec::new());
        let mut items = List::ALL
            .map(|list| usable_items(list, &description.lists[list as usize], &mut warnings, &mut withheld));
        let mut checked = Vec::new();
        for Item { key: name, mut definition, digest } in std::mem::take(&mut items[List::Tools as usize]) {
            match repair::tool(&mut definition) {
                Ok(report) => {
                    if !report.repairs.is_empty() {
                        warnings.push(format!(
                            "tool {:?} was repaired: {}",
                            clip(&name, 100),
                            report.repairs.join("; ")
                        ));
                    }
                    checked.push((name, definition, digest, report));
                }
                Err(why) => {
                    withheld.push(format!("tool {:?} is withheld from lists: {why}", clip(&name, 100)))
                }
            }
        }
        warnings.extend(withheld.clone());
        let real: Vec<&str> = checked.iter().map(|(name, ..)| name.as_str()).collect();
        let listed =
            names::listed(connector, &real, false).into_iter().zip(names::listed(connector, &real, true));
        let tools: Vec<Tool> = listed
            .zip(checked)
            .map(|((listed_alone, listed_combined), (name, definition, digest, report))| {
                let (header_arguments, has_free_output) = (report.header_arguments, report.has_free_output);
                let (compact, index, entries) = Default::default();
                Tool {
                    hints: Hints::of(&definition),
                    app: AppUse::of(&definition),
                    is_rare: false,
                    entries,
                    name,
                    listed_alone,
                    listed_combined,
                    definition,
                    header_arguments,
                    has_free_output,
                    digest,
                    compact,
                    index,
                }
            })
            .collect();
        let tool_index = tools.iter().enumerate().map(|(index, tool)| (tool.name.clone(), index)).collect();
        Self {
            connector: connector.to_owned(),
            description,
            is_built_in: false,
            tools,
            warnings,
            withheld,
            items,
            tool_index,
        }
    }

    /// The same catalog without these tools. The others keep their listed names.
    pub fn without_tools(&self, names: &HashSet<String>) -> Self {
        let mut catalog = Self::new(&self.connector, self.description.clone());
        catalog.tools.retain(|tool| !names.contains(&tool.name));
        catalog.tool_index =
            catalog.tools.iter().enumerate().map(|(index, tool)| (tool.name.clone(), index)).collect();
        catalog
    }

    pub fn has_apps(&self) -> bool {
        self.tools.iter().any(|tool| tool.app.page.is_some())
    }

    pub fn tool(&self, name: &str) -> Option<&Tool> {
        self.tools.get(*self.tool_index.get(name)?)
    }

    /// The items of any list but the tools'.
    pub fn items(&self, list: List) -> &[Item] {
        &self.items[list as usize]
    }
}

fn usable_items(
    list: List,
    raw: &[Bytes],
    warnings: &mut Vec<String>,
    withheld: &mut Vec<String>,
) -> Vec<Item> {
    let (mut seen, mut items) = (HashSet::new(), Vec::new());
    for json in raw {
        let mut definition = Object::parse(json).unwrap_or_default();
        let key = definition.string(list.key()).filter(|key| !key.is_empty());
        match key.filter(|_| definition.ambiguous_key(&[list.key()]).is_none()) {
            None => withheld.push(format!(
                "an entry of {} is withheld: it has no clear {}",
                list.method(),
                list.key()
            )),
            Some(key) if !seen.insert(key.clone()) => {
                warnings.push(format!(
                    "{} has {:?} twice; the first is listed",
                    list.method(),
                    clip(&key, 100)
                ));
            }
            Some(key) => {
                repair::common_fields(&mut definition, &key);
                let mut hasher = DefaultHasher::new();
                json.hash(&mut hasher);
                items.push(Item { key, definition, digest: hasher.finish() });
            }
        }
    }
    items
}
