//! What agents say of themselves, and how they may be contacted.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use switchboard_model::ErrorCode::NotAllowed;
use switchboard_proto::v1::{ArpProfile, ContactPolicy};
use switchboard_store::rusqlite::{self, Row, params};

use super::{
    Result, Session,
    audit::About,
    session::{parsed, require, time, vet},
};

const MAX_NAME_CHARS: usize = 200;
const MAX_CAPABILITIES_CHARS: usize = 4000;
const COLUMNS: &str = "agent_id, display_name, operator, capabilities, contact_policy, last_seen";

const POLICIES: [ContactPolicy; 3] =
    [ContactPolicy::InfoAuto, ContactPolicy::NotifyOperator, ContactPolicy::ApprovalRequired];

#[derive(Deserialize, JsonSchema)]
pub(super) struct Change {
    pub display_name: Option<String>,
    /// The person or team that runs you.
    pub operator: Option<String>,
    /// What others may ask you for.
    pub capabilities: Option<Vec<String>>,
    /// With approval-required, the operator approves each request to you.
    #[schemars(with = "Option<String>", extend("enum" = POLICIES))]
    pub contact_policy: Option<ContactPolicy>,
}

/// A name that is no policy's stands for the usual one.
fn policy(name: String) -> ContactPolicy {
    name.parse().unwrap_or(ContactPolicy::NotifyOperator)
}

fn profile(row: &Row) -> rusqlite::Result<ArpProfile> {
    let (agent_id, display_name, operator, capabilities, contact_policy, last_seen) = row.try_into()?;
    let (capabilities, last_seen): (String, Option<String>) = (capabilities, last_seen);
    let (contact_policy, last_seen) = (policy(contact_policy).into(), last_seen.map(time));
    let capabilities = serde_json::from_value(parsed(Some(&capabilities))).unwrap_or_default();
    Ok(ArpProfile { agent_id, display_name, operator, capabilities, contact_policy, last_seen })
}

pub(super) fn ensure(session: &Session, agent: &str) -> Result<()> {
    let sql = "INSERT OR IGNORE INTO arp_profiles (agent_id, display_name, created_at, updated_at) VALUES (?1, ?1, ?2, ?2)";
    session.execute(sql, [agent, &session.now()]).map(drop)
}

pub(super) fn mark_seen(session: &Session) -> Result<()> {
    let sql = "UPDATE arp_profiles SET last_seen = ? WHERE agent_id = ?";
    session.execute(sql, [&session.now(), &session.actor]).map(drop)
}

/// The profiles of the agents that can be asked.
pub(super) fn list(session: &Session) -> Result<Vec<ArpProfile>> {
    let mut all =
        session.all(&format!("SELECT {COLUMNS} FROM arp_profiles ORDER BY agent_id"), [], profile)?;
    all.retain(|profile| session.policy.registry.get(&profile.agent_id).is_some());
    Ok(all)
}

/// The agent's own choice, and the operator's.
fn policies(session: &Session, agent: &str) -> Result<[ContactPolicy; 2]> {
    let sql = "SELECT contact_policy, operator_policy FROM arp_profiles WHERE agent_id = ?";
    let names: Option<(String, String)> = session.first(sql, [agent], |row| row.try_into())?;
    let (own, operators) = names.unwrap_or_default();
    Ok([own, operators].map(policy))
}

/// An agent can make itself harder to reach, but only the operator can make it easier.
pub(super) fn policy_in_force(session: &Session, agent: &str) -> Result<ContactPolicy> {
    let [own, operators] = policies(session, agent)?;
    Ok(own.max(operators))
}

pub(super) fn update(session: &Session, agent: &str, change: Change) -> Result<ArpProfile> {
    let Change { display_name, operator, capabilities, contact_policy } = change;
    vet("display_name", &json!(display_name), MAX_NAME_CHARS)?;
    vet("operator", &json!(operator), MAX_NAME_CHARS)?;
    vet("capabilities", &json!(capabilities), MAX_CAPABILITIES_CHARS)?;
    ensure(session, agent)?;
    let by_operator = session.is_operator(&session.actor);
    let is_locked = !by_operator && policies(session, agent)?[1] == ContactPolicy::ApprovalRequired;
    require(
        NotAllowed,
        !is_locked || contact_policy.is_none_or(|policy| policy == ContactPolicy::ApprovalRequired),
        || {
            "the operator has set your contact_policy to approval-required, and only the operator can change it".into()
        },
    )?;
    let sql = format!(
        "UPDATE arp_profiles SET display_name = coalesce(?2, display_name), operator = coalesce(?3, operator),
            capabilities = coalesce(?4, capabilities), contact_policy = coalesce(?5, contact_policy),
            operator_policy = coalesce(iif(?6, ?5, NULL), operator_policy), updated_at = ?7
         WHERE agent_id = ?1 RETURNING {COLUMNS}"
    );
    let (capabilities, policy) = (capabilities.map(|names| json!(names).to_string()), json!(contact_policy));
    let values =
        params![agent, display_name, operator, capabilities, policy.as_str(), by_operator, session.now()];
    let updated = session.db.prepare_cached(&sql)?.query_row(values, profile)?;
    let about = About { to: by_operator.then_some(agent), ..About::default() };
    session.record(
        "update_profile",
        about,
        contact_policy.map(|policy| json!({ "contact_policy": policy })).into(),
    )?;
    Ok(updated)
}
