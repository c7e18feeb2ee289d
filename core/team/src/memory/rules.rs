//! House rules, for the check-in.

use switchboard_config::agents::Clearance;
use switchboard_gateway::identity::Agent;
use switchboard_proto::text::clip;
use switchboard_store::rusqlite::{self, Connection, params};

const MAX_RULES: usize = 50;
const BODY_CHARS: usize = 500;

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    pub id: String,
    /// Grows with every change.
    pub version: i64,
    pub text: String,
    /// Who last wrote its words.
    pub author: String,
}

pub(super) const CURRENT_RULES: &str = "
    SELECT ref, version, title, body, level, flag IS NOT NULL, updated_by
    FROM memory_entries INDEXED BY memory_rules
    WHERE kind = 'rule' AND retired = 0 AND level <= ?1 AND (?2 OR audience = '' OR instr(audience, ?3))
    ORDER BY verified DESC, id DESC LIMIT ?4";

/// The rules in force for `agent`: the verified ones first, then the newest. A restricted rule gives
/// its title only, since reading its body takes a logged reason.
pub fn house_rules(db: &Connection, agent: &Agent) -> rusqlite::Result<Vec<Rule>> {
    let name = format!(" {} ", agent.name.to_lowercase());
    let reader = params![agent.settings.memory_clearance as u8, agent.is_operator, name, MAX_RULES];
    let mut statement = db.prepare_cached(CURRENT_RULES)?;
    let rules = statement.query_map(reader, |row| {
        let (id, version, title, body, level, is_flagged, author): (_, _, String, String, u8, bool, _) =
            row.try_into()?;
        let flagged = if is_flagged { "[flagged] " } else { "" };
        let text = match clip(&body, BODY_CHARS) {
            _ if level >= Clearance::Restricted as u8 => {
                format!("{flagged}{title} (use memory's get_note with a reason)")
            }
            start if start.len() < body.len() => {
                format!("{flagged}{title}: {start}… (memory's get_note has the rest)")
            }
            whole => format!("{flagged}{title}: {whole}"),
        };
        Ok(Rule { id, version, text: text.split_whitespace().collect::<Vec<_>>().join(" "), author })
    })?;
    rules.collect()
}
