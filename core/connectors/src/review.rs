//! Detects changed tools. Each tool's first definition is stored, until the operator accepts another.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde_json::Value;
use sha2::{Digest as _, Sha256};
use switchboard_model::catalog::{Catalog, Hints, List};
use switchboard_proto::{
    json::Object,
    v1::{ToolChange, tool_change::Kind},
};
use switchboard_store::{Error, Store, rusqlite::OptionalExtension};

/// No tool has this name; its row says that the connector has been seen, even with no tools.
const SEEN: &str = "";

/// Past this many names, a tool may be reported again.
const MAX_REPORTED: usize = 10_000;

type Digest = [u8; 32];

/// A tool's name, and its definition in one layout, so that neither order nor spacing is a change.
#[derive(Clone)]
struct Definition {
    tool: String,
    text: String,
}

impl Definition {
    fn digest(&self) -> Digest {
        Sha256::digest(&self.text).into()
    }

    fn accepted(&self) -> (String, (Digest, Hints)) {
        let hints = Object::parse(&self.text.clone().into()).map(|definition| Hints::of(&definition));
        (self.tool.clone(), (self.digest(), hints.unwrap_or_default()))
    }

    fn name_digest(&self) -> Digest {
        Sha256::digest(&self.tool).into()
    }
}

/// A tool's definition in one layout, so that neither order nor spacing is a change.
pub fn laid_out(json: &[u8]) -> String {
    serde_json::from_slice(json).map_or_else(
        |_| String::from_utf8_lossy(json).into_owned(),
        |mut definition: Value| {
            definition.sort_all_objects();
            format!("{definition:#}\n")
        },
    )
}

pub fn unified_diff(before: &str, after: &str) -> String {
    similar::TextDiff::configure()
        .timeout(std::time::Duration::from_secs(1))
        .diff_lines(before, after)
        .unified_diff()
        .to_string()
}

/// Of two with one name, the first is the one that is listed.
fn definitions(catalog: &Catalog) -> Vec<Definition> {
    let read = |json: &bytes::Bytes| {
        let tool = Object::parse(json).ok()?.string("name")?;
        Some(Definition { tool, text: laid_out(json) })
    };
    let mut names = HashSet::from([SEEN.to_owned()]);
    let all = catalog.description.lists[List::Tools as usize].iter().filter_map(read);
    all.filter(|definition| names.insert(definition.tool.clone())).collect()
}

pub(crate) struct Review {
    connector: String,
    store: Store,
    holds: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// `None` until the connector's first catalog.
    accepted: Option<HashMap<String, (Digest, Hints)>>,
    /// The first catalog, until it is stored.
    unsaved: Option<Vec<Definition>>,
    /// The tools that were reported to the operator, and have not been accepted since.
    reported: HashSet<Digest>,
    /// Each live catalog, and the same without its held tools.
    filtered: Vec<(Weak<Catalog>, Arc<Catalog>)>,
}

impl Review {
    pub(crate) async fn load(store: &Store, connector: &str, holds: bool) -> Self {
        let name = connector.to_owned();
        let stored = store.read(move |db| {
            let mut query =
                db.prepare_cached("SELECT tool, definition FROM accepted_tools WHERE connector = ?")?;
            let rows =
                query.query_map([name], |row| Ok(Definition { tool: row.get(0)?, text: row.get(1)? }))?;
            let digests = rows.map(|row| row.map(|definition| definition.accepted()));
            Ok::<HashMap<_, _>, Error>(digests.collect::<Result<_, _>>()?)
        });
        // What cannot be read counts as not accepted.
        let accepted = stored.await.map_or(Some(HashMap::new()), |rows| (!rows.is_empty()).then_some(rows));
        let state = Mutex::new(State { accepted, ..State::default() });
        Self { connector: connector.to_owned(), store: store.clone(), holds, state }
    }

    /// Those that are new or changed. Nothing in a connector's first catalog is.
    fn unaccepted(&self, catalog: &Catalog) -> Vec<Definition> {
        let (mut all, state) = (definitions(catalog), &mut *self.state.lock());
        let accepted = state.accepted.get_or_insert_with(|| {
            state.unsaved = Some(all.clone());
            all.iter().map(Definition::accepted).collect()
        });
        all.retain(|definition| {
            accepted.get(&definition.tool).is_none_or(|(digest, _)| *digest != definition.digest())
        });
        all
    }

    /// A tool gains nothing by a new declaration until that is accepted, and loses by it at once.
    pub(crate) fn hints(&self, tool: &str, declared: Option<Hints>) -> Hints {
        let Some(accepted) = &self.state.lock().accepted else { return declared.unwrap_or_default() };
        let accepted = accepted.get(tool).map(|(_, hints)| *hints).unwrap_or_default();
        declared.map_or(accepted, |declared| declared.and(accepted))
    }

    /// The catalog as agents may see it.
    pub(crate) fn without_held_tools(&self, catalog: Arc<Catalog>) -> Arc<Catalog> {
        if !self.holds {
            return catalog;
        }
        let is_this = |known: &&(Weak<Catalog>, Arc<Catalog>)| known.0.as_ptr() == Arc::as_ptr(&catalog);
        if let Some((_, filtered)) = self.state.lock().filtered.iter().find(is_this) {
            return filtered.clone();
        }
        let held: HashSet<String> =
            self.unaccepted(&catalog).into_iter().map(|definition| definition.tool).collect();
        let filtered = Arc::new(catalog.without_tools(&held));
        let mut state = self.state.lock();
        state.filtered.retain(|(catalog, _)| catalog.strong_count() > 0);
        state.filtered.push((Arc::downgrade(&catalog), filtered.clone()));
        filtered
    }

    /// Under `on_change: hold`, only what is listed can be called.
    pub(crate) fn blocks(&self, catalog: &Arc<Catalog>, tool: &str) -> bool {
        self.holds && self.without_held_tools(catalog.clone()).tool(tool).is_none()
    }

    /// Stores the connector's first catalog. Returns a notice for the operator, which names only changed
    /// tools that were not reported before.
    pub(crate) async fn notice(
        &self,
        catalog: &Catalog,
        before: Option<&Catalog>,
    ) -> Result<Option<String>, Error> {
        let mut fresh = self.unaccepted(catalog);
        let first = self.state.lock().unsaved.take();
        if let Some(first) = first {
            self.save(first).await?;
        }
        // Unaccepted tools in `before` were reported then, maybe in an earlier run.
        let already_reported =
            before.filter(|_| !fresh.is_empty()).map(|before| self.unaccepted(before)).unwrap_or_default();
        let reported = &mut self.state.lock().reported;
        if reported.len() > MAX_REPORTED {
            reported.clear();
        }
        reported.extend(already_reported.iter().map(Definition::name_digest));
        fresh.retain(|definition| reported.insert(definition.name_digest()));
        let names: Vec<_> =
            fresh.iter().take(5).map(|definition| format!("{:.60?}", definition.tool)).collect();
        let (connector, count) = (&self.connector, fresh.len());
        let effect = if self.holds { "They are held until you accept them" } else { "Agents can use them" };
        Ok((count > 0).then(|| {
            format!(
                "Connector {connector} has {count} new or changed tool(s): {}. {effect}; see `sb changes`.",
                names.join(", ")
            )
        }))
    }

    pub(crate) async fn changes(&self, catalog: &Catalog) -> Result<Vec<ToolChange>, Error> {
        let (connector, held, unaccepted) = (self.connector.clone(), self.holds, self.unaccepted(catalog));
        let describe = move |db: &switchboard_store::rusqlite::Connection, now: &Definition| {
            let query = "SELECT definition FROM accepted_tools WHERE connector = ? AND tool = ?";
            let before: Option<String> =
                db.query_one(query, [&connector, &now.tool], |row| row.get(0)).optional()?;
            let kind = if before.is_some() { Kind::Changed } else { Kind::New }.into();
            let before = before.unwrap_or_default();
            let diff = unified_diff(&before, &now.text);
            let (connector, tool) = (connector.clone(), now.tool.clone());
            Ok(ToolChange { id: id_of(now), connector, tool, kind, held, diff, agents: Vec::new() })
        };
        self.store.read(move |db| unaccepted.iter().map(|now| describe(db, now)).collect()).await
    }

    /// Accepts the changes with these ids. One that has changed again since has another id.
    pub(crate) async fn accept(&self, catalog: &Catalog, ids: &HashSet<&str>) -> Result<(), Error> {
        let mut chosen = self.unaccepted(catalog);
        chosen.retain(|definition| ids.contains(id_of(definition).as_str()));
        self.save(chosen.clone()).await?;
        let mut state = self.state.lock();
        for definition in chosen {
            state.reported.remove(&definition.name_digest());
            state.accepted.get_or_insert_default().extend([definition.accepted()]);
        }
        state.filtered.clear();
        Ok(())
    }

    async fn save(&self, mut definitions: Vec<Definition>) -> Result<(), Error> {
        let connector = self.connector.clone();
        definitions.push(Definition { tool: SEEN.into(), text: String::new() });
        let saved = self.store.write(move |db| {
            let mut insert = db.prepare_cached("INSERT OR REPLACE INTO accepted_tools VALUES (?, ?, ?)")?;
            for Definition { tool, text } in definitions {
                insert.execute([&connector, &tool, &text])?;
            }
            Ok(())
        });
        saved.await
    }
}

fn id_of(definition: &Definition) -> String {
    hex::encode(&definition.digest()[..10])
}
