//! Approvals that stand for later calls: for a time, for some destinations, or until they are ended.

use std::{path::Path, sync::Arc};

use indexmap::IndexMap;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use switchboard_model::{
    Error, ErrorCode, Services, call::Call, destinations::Arguments, identity::Principal, policy::Policy,
    random,
};
use switchboard_process::text::clip;
use switchboard_proto::v1::{Condition, StandingApproval};
use switchboard_store::{Revoked, Store};

const MAX_APPROVALS: usize = 10_000;
const MAX_CONDITION_BYTES: usize = 8 << 10;

#[derive(Deserialize, Serialize)]
struct Entry {
    approval: StandingApproval,
    /// One that was given for a time ends with the key or sign-in whose call it was.
    principal: Option<Principal>,
    /// False if only its agent's lane gave the tool, which no later policy shows.
    #[serde(default)]
    was_granted: bool,
}

impl Entry {
    fn has_expired(&self) -> bool {
        self.approval.until.is_some_and(|until| until.get() <= Timestamp::now())
    }

    fn is_live(&self, policy: &Policy) -> bool {
        !self.has_expired() && self.principal.as_ref().is_none_or(|by| policy.registry.agent_of(by).is_some())
    }
}

pub struct Standing {
    store: Store,
    /// By id, oldest first.
    entries: Mutex<IndexMap<String, Arc<Entry>>>,
    /// The policy before the latest change.
    previous: Mutex<Policy>,
}

impl Standing {
    pub(crate) async fn load(store: &Store) -> Result<Self, switchboard_store::Error> {
        let rows = store.read(|db| {
            let mut query = db.prepare("SELECT approval FROM standing_approvals ORDER BY rowid")?;
            let rows = query.query_map([], |row| row.get(0))?;
            Ok::<Vec<Value>, switchboard_store::Error>(rows.collect::<Result<_, _>>()?)
        });
        let entries = rows.await?.into_iter().filter_map(|json| serde_json::from_value::<Entry>(json).ok());
        let entries = entries
            .filter(|entry| !store.revocations().contains(Revoked::StandingApproval(&entry.approval.id)));
        let entries = entries.map(|entry| (entry.approval.id.clone(), Arc::new(entry))).collect();
        Ok(Self { store: store.clone(), entries: Mutex::new(entries), previous: Mutex::default() })
    }

    pub fn list(&self, policy: &Policy) -> Vec<StandingApproval> {
        self.entries
            .lock()
            .values()
            .filter(|entry| entry.is_live(policy))
            .map(|entry| entry.approval.clone())
            .collect()
    }

    /// One that lets this call go. It may parse the arguments.
    pub(crate) fn covering(
        &self,
        policy: &Policy,
        call: &Call,
        folder: Option<&Path>,
        is_guarded: bool,
    ) -> Option<StandingApproval> {
        let agent = &call.caller.agent;
        let is_for_call = |entry: &&Arc<Entry>| {
            let approval = &entry.approval;
            (approval.agent == agent.name || approval.agent == agent.lasting_name())
                && (&approval.connector, Some(&approval.tool)) == (&call.connector, call.tool.as_ref())
                && approval.workspace.as_ref().is_none_or(|only| folder == Some(Path::new(only)))
                && (approval.lifts_guard || !is_guarded)
                && entry.is_live(policy)
        };
        let found: Vec<_> = self.entries.lock().values().filter(is_for_call).cloned().collect();
        let conditions: Vec<&[Condition]> = found.iter().map(|entry| &entry.approval.when[..]).collect();
        let index = match conditions.iter().position(|conditions| conditions.is_empty()) {
            Some(for_any_arguments) => for_any_arguments,
            None if found.is_empty() => return None,
            None => Arguments::read(&call.arguments())?.approved_by(&conditions)?,
        };
        found.get(index).map(|entry| entry.approval.clone())
    }

    /// Checks it, and gives it an id.
    async fn store(&self, mut entry: Entry) -> Result<Entry, Error> {
        let conditions = entry.approval.when.iter();
        if conditions.clone().any(|it| {
            it.argument.is_empty()
                || it.values.is_empty()
                || it.values.iter().any(|value| value.trim().is_empty())
        }) {
            return Err(Error::invalid_arguments("a condition needs an argument's name, and a value"));
        } else if conditions.map(|it| it.to_string().len()).sum::<usize>() > MAX_CONDITION_BYTES {
            return Err(Error::new(
                ErrorCode::TooLarge,
                "the values to approve are over the limit of 8 KiB. Split them among several approvals, which add up.",
            ));
        } else if self.entries.lock().len() >= MAX_APPROVALS {
            let text = format!(
                "there are {MAX_APPROVALS} standing approvals already. End some with `sb standing end`."
            );
            return Err(Error::new(ErrorCode::NotAllowed, text));
        }
        let is_used = |id: &str| {
            Ok(self.entries.lock().contains_key(id)
                || self.store.revocations().contains(Revoked::StandingApproval(id)))
        };
        entry.approval.id = random::unused_id::<5, Error>("st_", is_used)?;
        entry.approval.since = Timestamp::now().into();
        let row = (entry.approval.id.clone(), json!(entry));
        self.store
            .write(move |db| Ok::<_, Error>(db.execute("INSERT INTO standing_approvals VALUES (?, ?)", row)?))
            .await?;
        Ok(entry)
    }

    /// For one that the operator gives ahead of any call. A misspelt name would approve nothing, unnoticed.
    pub async fn grant(
        &self,
        services: &Services,
        approval: StandingApproval,
    ) -> Result<StandingApproval, Error> {
        let StandingApproval { agent, connector, tool, when, .. } = &approval;
        let unknown = |text: String| Err(Error::new(ErrorCode::NotFound, text));
        if services.policy().registry.get(agent).is_none() {
            return unknown(format!("unknown agent {agent}, or it is not enabled. See `sb agent list`."));
        }
        if when.iter().flat_map(|it| &it.values).any(|value| value.contains('*')) {
            return Err(Error::invalid_arguments(
                "values are compared as they are written, so `*` is no wildcard here. Name each one.",
            ));
        }
        let catalogs = services.connectors.get(connector)?.catalogs();
        let known = catalogs.iter().find_map(|catalog| catalog.tool(tool));
        if known.is_none() && !catalogs.is_empty() {
            return unknown(format!("{connector} has no tool {tool}. See `sb tools {connector}`."));
        }
        if let Some(properties) =
            known.and_then(|tool| tool.definition.object("inputSchema")?.object("properties"))
            && let Some(Condition { argument, .. }) =
                when.iter().find(|it| !properties.is_empty() && !properties.has(&it.argument))
        {
            let names: Vec<&str> = properties.iter().map(|(name, _)| name).collect();
            return unknown(format!("{tool} has no argument {argument}. It takes: {}", names.join(", ")));
        }
        self.add(StandingApproval { lifts_guard: true, ..approval }, None).await
    }

    /// In force on return. One that says the same as an earlier one is that one.
    pub(super) async fn add(
        &self,
        approval: StandingApproval,
        principal: Option<Principal>,
    ) -> Result<StandingApproval, Error> {
        let same = |known: &StandingApproval| StandingApproval {
            id: known.id.clone(),
            since: known.since,
            ..approval.clone()
        };
        let is_same = |known: &&Arc<Entry>| {
            known.approval.tool == approval.tool && known.approval == same(&known.approval)
        };
        if let Some(known) = self.entries.lock().values().find(is_same) {
            return Ok(known.approval.clone());
        }
        let policy = self.previous.lock().clone();
        let was_granted = policy
            .registry
            .get(&approval.agent)
            .is_some_and(|agent| policy.may_use(agent, &approval.connector, &approval.tool));
        let entry = Arc::new(self.store(Entry { approval, principal, was_granted }).await?);
        self.entries.lock().insert(entry.approval.id.clone(), entry.clone());
        Ok(entry.approval.clone())
    }

    /// Ends all of them, or none.
    pub fn end(&self, ids: &[String]) -> Result<Vec<StandingApproval>, Error> {
        if let Some(id) = ids.iter().find(|id| !self.entries.lock().contains_key(*id)) {
            let text = format!("no standing approval has the id {}. See `sb standing`.", clip(id, 40));
            return Err(Error::new(ErrorCode::NotFound, text));
        }
        Ok(self.remove(|entry| ids.contains(&entry.approval.id)))
    }

    /// For a name that another agent has taken.
    pub fn end_those_of(&self, agent: &str) {
        self.remove(|entry| entry.approval.agent == agent);
    }

    /// Ends those of connectors that have been removed: a later one of the same name is another.
    pub fn retain_connectors(&self, is_declared: impl Fn(&str) -> bool) {
        self.remove(|entry| !is_declared(&entry.approval.connector));
    }

    /// Ends those that have expired, or whose agent has lost the tool. A mistake in its entry ends none.
    pub(crate) fn follow(&self, policy: &Policy) {
        let before = std::mem::replace(&mut *self.previous.lock(), policy.clone());
        self.remove(|entry| {
            let StandingApproval { agent, connector, tool, .. } = &entry.approval;
            let (earlier, now) = (before.registry.caller_named(agent), policy.registry.caller_named(agent));
            let has_lost = earlier.is_some_and(|earlier| {
                now.is_none_or(|now| {
                    before.may_use(earlier, connector, tool) && !policy.may_use(now, connector, tool)
                })
            });
            // The file may have changed, or a loan ended, while nothing looked.
            let had_lost = entry.was_granted
                && now.map_or(policy.registry.is_taken(agent), |now| {
                    !policy.may_use(now, connector, tool) && !now.settings.might_grant(connector, tool)
                });
            entry.has_expired() || (has_lost || had_lost) && !policy.registry.is_broken(agent)
        });
    }

    /// The revocation is what counts: it holds on a full disk and after a restore.
    fn remove(&self, is_chosen: impl Fn(&Entry) -> bool) -> Vec<StandingApproval> {
        let removed: Vec<_> = self.entries.lock().extract_if(.., |_, entry| is_chosen(entry)).collect();
        for (id, _) in removed.iter().filter(|(_, entry)| !entry.has_expired()) {
            if let Err(error) = self.store.revocations().record(Revoked::StandingApproval(id)) {
                tracing::info!(event = "approval_end_unrecorded", id, error = %error);
            }
        }
        if !removed.is_empty() {
            let (store, ids) =
                (self.store.clone(), Value::from_iter(removed.iter().map(|(id, _)| id.clone())));
            let delete = "DELETE FROM standing_approvals WHERE id IN (SELECT value FROM json_each(?))";
            tokio::spawn(
                async move { store.write(move |db| Ok::<_, Error>(db.execute(delete, [ids])?)).await },
            );
        }
        removed.into_iter().map(|(_, entry)| entry.approval.clone()).collect()
    }
}
