//! Facts that agents propose, and the operator's decision on them.

use switchboard_config::agents::Clearance;
use switchboard_model::{Error, inbox::Queue};
use switchboard_process::text::clip;
use switchboard_proto::v1::{
    FactProposal, InboxDecision, InboxFilter, InboxItem, SetFactRequest,
    inbox_item::{Detail, Kind},
};
use switchboard_search::one_line;
use switchboard_store::rusqlite::{Connection, Params};

use super::{
    Entry, Memory,
    access::{level_name, parse_level},
    edit,
    write::Author,
};

const MAX_PER_AGENT: usize = 100;
const ID_PREFIX: &str = "f";
const SUMMARY_CHARS: usize = 100;

/// Each beside the fact that it would replace.
fn select(db: &Connection, clauses: &str, parameters: impl Params) -> Result<Vec<FactProposal>, Error> {
    let mut query = db.prepare_cached(&format!("SELECT id, fact FROM memory_proposals {clauses}"))?;
    let mut proposals = Vec::new();
    for row in query.query_map(parameters, |row| row.try_into())? {
        let (id, fact): (i64, String) = row?;
        let proposal: FactProposal = serde_json::from_str(&fact)
            .map_err(|error| error!(Internal, "cannot read a proposal: {error}"))?;
        let current = Entry::find(db, &proposal.key)?;
        // Whoever proposes cannot see every fact, and so must not lower one.
        let level =
            parse_level(&proposal.sensitivity).ok().max(current.as_ref().map(|current| current.level));
        proposals.push(FactProposal {
            id: format!("{ID_PREFIX}{id}"),
            sensitivity: level_name(level.unwrap_or(Clearance::Internal)).to_owned(),
            current_value: current.map(|current| current.body),
            ..proposal
        });
    }
    Ok(proposals)
}

fn item(proposal: FactProposal) -> InboxItem {
    let FactProposal { id, agent, key, value, sensitivity, current_value, .. } = &proposal;
    let is_gated = parse_level(sensitivity).is_ok_and(|level| level >= Clearance::Restricted);
    let value =
        if is_gated { format!("({sensitivity})") } else { clip(&one_line(value), SUMMARY_CHARS).to_owned() };
    let verb = if current_value.is_some() { "change" } else { "add" };
    InboxItem::new(id.clone(), format!("{agent} would {verb} {key} = {value}"), Detail::Fact(proposal))
}

impl Memory {
    /// The answer is the same whether or not the key is taken, which the agent may not be cleared to know.
    pub(super) async fn propose(&self, who: Author, fact: SetFactRequest) -> Result<String, Error> {
        let (key, agent) = (who.check_proposal(&fact)?, who.reader.name.clone());
        // A fact shows in every project.
        who.reader.scope.require_unlimited().map_err(|_| {
            error!(
                NotAllowed,
                "a fact would show in every project, and you may work only in some. Use remember."
            )
        })?;
        let proposal = FactProposal {
            sensitivity: fact.sensitivity().to_owned(),
            source: fact.source().to_owned(),
            why: fact.why().to_owned(),
            agent: agent.clone(),
            key: key.clone(),
            value: fact.value,
            label: fact.label,
            note: fact.note,
            ..FactProposal::default()
        };
        let storing = self.context.store().write(move |db| {
            let row = (&proposal.agent, &proposal.key, serde_json::json!(proposal));
            db.prepare_cached("REPLACE INTO memory_proposals (agent, key, fact) VALUES (?, ?, ?)")?
                .execute(row)?;
            let mut beyond =
                db.prepare_cached("SELECT 1 FROM memory_proposals WHERE agent = ? LIMIT 1 OFFSET ?")?;
            match beyond.exists((&proposal.agent, MAX_PER_AGENT))? {
                true => Err(error!(Busy, "{MAX_PER_AGENT} of your proposals wait for the operator already")),
                false => Ok(()),
            }
        });
        storing.await?;
        self.tell_operator(format!("{agent} proposes a fact. See `sb inbox`."));
        Ok(format!("Proposed {key}. It is not in memory unless the operator approves it."))
    }
}

#[async_trait::async_trait]
impl Queue for Memory {
    fn kind(&self) -> Kind {
        Kind::Fact
    }

    async fn list(&self, _: &InboxFilter) -> Result<Vec<InboxItem>, Error> {
        Ok(self
            .context
            .store()
            .read(|db| select(db, "ORDER BY id", []))
            .await?
            .into_iter()
            .map(item)
            .collect())
    }

    async fn decide(&self, decision: &InboxDecision) -> Result<Vec<InboxItem>, Error> {
        let mut items = Vec::new();
        for id in decision.ids.clone() {
            let (operator, approve) =
                (Author::trusted(self.context.policy().registry.operator()), decision.approve);
            let deciding = edit(self.context.store(), move |ledger| {
                let number = id.strip_prefix(ID_PREFIX).and_then(|number| number.parse::<i64>().ok());
                let proposal = select(ledger.db, "WHERE id = ?", [number])?.pop();
                let proposal = proposal.ok_or_else(|| {
                    error!(NotFound, "no proposal {:?} waits. See `sb inbox`.", clip(&id, 40))
                })?;
                ledger.db.execute("DELETE FROM memory_proposals WHERE id = ?", [number])?;
                if approve {
                    let FactProposal { agent, key, value, label, note, source, why, sensitivity, .. } =
                        proposal.clone();
                    let (source, why) = (Some(source), Some(format!("proposed by {agent}: {why}")));
                    let fact = SetFactRequest {
                        key,
                        value,
                        label,
                        note,
                        source,
                        why,
                        sensitivity: Some(sensitivity),
                        version: None,
                    };
                    operator.set_fact(ledger, fact)?;
                }
                Ok(proposal)
            });
            items.push(item(deciding.await?));
        }
        Ok(items)
    }
}
