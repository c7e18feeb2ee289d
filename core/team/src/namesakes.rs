//! A new agent inherits nothing from an earlier one of its name.
//!
//! What an agent has is taken from its name only when another takes that name. An entry that is cut
//! from `agents.yaml` and put back finds its mail, claims and notes as they were.

use std::collections::BTreeMap;

use switchboard_config::agents::Agents;
use switchboard_store::{
    Error, Store,
    rusqlite::{Connection, Result, named_params, params},
};

use crate::memory;

/// What is kept for the record goes under `:former`. `:name` is the agent's.
const DISOWN: [&str; 22] = [
    "DELETE FROM talk_deliveries WHERE reader = :name",
    "UPDATE talk_messages SET sender = :former, from_session = '' WHERE sender = :name",
    "DELETE FROM check_in_sessions WHERE agent = :name",
    // The next call ends a claim that has lapsed. One in Hermes is left with a window that nobody has.
    "UPDATE tasks SET claim_expires = 0 WHERE claim_lock = 'switchboard/' || :name",
    "UPDATE task_windows SET window = :former, session = '', token = hex(randomblob(16)) WHERE agent = :name",
    "DELETE FROM task_reservations WHERE agent = :name",
    "DELETE FROM task_watchers WHERE agent = :name",
    "DELETE FROM task_news WHERE agent = :name",
    "UPDATE OR REPLACE memory_proposals SET agent = :former, fact = json_set(fact, '$.agent', :former) WHERE agent = :name",
    "UPDATE OR REPLACE rule_proposals SET agent = :former WHERE agent = :name",
    "UPDATE task_news SET actor = :former WHERE actor = :name",
    "UPDATE arp_requests SET status = 'declined' WHERE :name IN (from_agent, to_agent)
     AND status IN ('pending', 'awaiting_operator', 'needs_info')",
    "UPDATE arp_requests SET from_agent = iif(from_agent = :name, :former, from_agent),
     to_agent = iif(to_agent = :name, :former, to_agent), idempotency_key = NULL WHERE :name IN (from_agent, to_agent)",
    "UPDATE arp_responses SET responded_by = :former WHERE responded_by = :name",
    "UPDATE arp_grants SET agent_id = iif(agent_id = :name, :former, agent_id),
     lender = iif(lender = :name, :former, lender) WHERE :name IN (agent_id, lender)",
    "UPDATE arp_audit SET actor = iif(actor = :name, :former, actor), from_agent = iif(from_agent = :name, :former, from_agent),
     to_agent = iif(to_agent = :name, :former, to_agent) WHERE :name IN (actor, from_agent, to_agent)",
    "UPDATE arp_cards SET decided_at = strftime('%Y-%m-%dT%H:%M:%fZ'), decision = 'closed'
     WHERE decided_at IS NULL AND :name IN (agent_a, agent_b)",
    "DELETE FROM arp_pairs WHERE :name IN (agent_a, agent_b)",
    "DELETE FROM arp_profiles WHERE agent_id = :name",
    "DELETE FROM item_marks WHERE item = 'profile:' || lower(:name)",
    "DELETE FROM windows WHERE agent = :name",
    "DELETE FROM moved_sessions WHERE agent = :name",
];

#[derive(Clone, PartialEq)]
struct Identity {
    created: Option<String>,
    key: Option<[u8; 32]>,
    is_absent: bool,
}

impl Identity {
    /// A rotation keeps `created`. An entry without it, written by hand, is new if it has been away.
    fn is_another_than(&self, earlier: &Self) -> bool {
        let has_same_key = self.key.is_some() && self.key == earlier.key;
        let has_same_origin =
            self.created == earlier.created && (self.created.is_some() || !earlier.is_absent);
        !has_same_key && !has_same_origin
    }
}

/// How `agents.yaml` differs from the agents that the database knows.
pub struct Succession {
    /// The names that another agent has taken.
    pub replaced: Vec<String>,
    changed: Vec<(String, Identity)>,
}

impl Succession {
    pub async fn find(store: &Store, file: &Agents) -> Result<Self, Error> {
        let mut known = store.read(|db| Ok::<_, Error>(load(db)?)).await?;
        let (mut replaced, mut changed) = (Vec::new(), Vec::new());
        for (name, entry) in &file.entries {
            let earlier = known.remove(name);
            let Ok(agent) = entry else { continue };
            let now = Identity { created: agent.created.clone(), key: agent.token_sha256, is_absent: false };
            replaced.extend(
                earlier.as_ref().filter(|earlier| now.is_another_than(earlier)).map(|_| name.clone()),
            );
            changed.extend((earlier.as_ref() != Some(&now)).then(|| (name.clone(), now)));
        }
        let gone = known.into_iter().filter(|(_, earlier)| !earlier.is_absent);
        changed.extend(gone.map(|(name, earlier)| (name, Identity { is_absent: true, ..earlier })));
        Ok(Self { replaced, changed })
    }

    /// Neither the earlier agents nor the new ones may be let in while this runs.
    pub async fn store(self, store: &Store) -> Result<(), Error> {
        if self.changed.is_empty() {
            return Ok(());
        }
        let storing = store.write(move |db| {
            self.replaced.iter().try_for_each(|name| disown(db, name))?;
            let mut save = db.prepare_cached("REPLACE INTO agent_identities VALUES (?, ?, ?, ?)")?;
            for (name, Identity { created, key, is_absent }) in self.changed {
                save.execute(params![name, created, key, is_absent])?;
            }
            Ok(())
        });
        storing.await
    }
}

fn load(db: &Connection) -> Result<BTreeMap<String, Identity>> {
    let mut query = db.prepare_cached("SELECT name, created, key_sha256, is_absent FROM agent_identities")?;
    let rows = query.query_map([], |row| {
        let (name, created, key, is_absent) = row.try_into()?;
        Ok((name, Identity { created, key, is_absent }))
    })?;
    rows.collect()
}

fn disown(db: &Connection, name: &str) -> Result<()> {
    // `sb agent add` takes no such name.
    let former = format!("{name}(removed)");
    let both = named_params! { ":name": name, ":former": former };
    for sql in DISOWN {
        db.execute(sql, if sql.contains(":former") { both } else { &both[..1] })?;
    }
    memory::readdress(db, name, &former)
}
