//! House rules from an author that is not trusted with them, and the operator's decision on each.

use serde_json::{Value, json};
use switchboard_config::agents::Clearance;
use switchboard_model::{Error, inbox::Queue};
use switchboard_process::text::clip;
use switchboard_proto::v1::{
    AddNoteRequest, EditNoteRequest, InboxDecision, InboxFilter, InboxItem, Mark, RuleProposal,
    inbox_item::{Detail, Kind},
    rule_proposal::Text,
};
use switchboard_search::one_line;
use switchboard_store::rusqlite::{Connection, Params};

use super::{
    Entry, Ledger,
    access::{level_name, stored_level},
    edit,
    entry::RULE,
    write::{Author, free_note_id},
};
use crate::Context;

const MAX_PER_AGENT: usize = 100;
const ID_PREFIX: &str = "r";
const SUMMARY_CHARS: usize = 100;

pub struct RuleProposals(pub(super) Context);

fn text(Entry { title, body, topics, project, flag, .. }: Entry) -> Text {
    Text { title, body, topics, project, flag }
}

/// It takes the place of the agent's earlier proposal for the same rule.
pub(super) fn add(
    db: &Connection,
    who: &Author,
    before: Option<Entry>,
    after: Entry,
    why: &str,
) -> Result<Box<RuleProposal>, Error> {
    let subject = before
        .as_ref()
        .map_or_else(|| format!("{}/{}", after.project, after.title), |rule| rule.reference.clone());
    let proposal = RuleProposal {
        id: String::new(),
        agent: who.reader.name.clone(),
        rule: before.as_ref().map(|rule| rule.reference.clone()),
        version: after.version,
        applies_to: after.applies_to.clone(),
        sensitivity: level_name(after.level).to_owned(),
        why: why.to_owned(),
        mark: who.mark.clone().map(Mark::without_arguments),
        current: before.map(text),
        proposed: Some(text(after)),
    };
    let row = (&proposal.agent, subject, json!(proposal));
    db.prepare_cached("REPLACE INTO rule_proposals (agent, subject, proposal) VALUES (?, ?, ?)")?
        .execute(row)?;
    let mut beyond = db.prepare_cached("SELECT 1 FROM rule_proposals WHERE agent = ? LIMIT 1 OFFSET ?")?;
    match beyond.exists((&proposal.agent, MAX_PER_AGENT))? {
        true => Err(error!(Busy, "{MAX_PER_AGENT} of your rules wait for the operator already")),
        false => Ok(Box::new(proposal)),
    }
}

fn select(db: &Connection, clauses: &str, parameters: impl Params) -> Result<Vec<RuleProposal>, Error> {
    let mut query =
        db.prepare_cached(&format!("SELECT id, agent, proposal FROM rule_proposals {clauses}"))?;
    let mut proposals = Vec::new();
    for row in query.query_map(parameters, |row| row.try_into())? {
        let (id, agent, json): (i64, String, Value) = row?;
        let proposal = serde_json::from_value(json)
            .map_err(|error| error!(Internal, "cannot read a proposal: {error}"))?;
        proposals.push(RuleProposal { id: format!("{ID_PREFIX}{id}"), agent, ..proposal });
    }
    Ok(proposals)
}

/// The flag, if that is what is proposed.
fn new_flag(proposal: &RuleProposal) -> Option<&str> {
    let flag = proposal.proposed.as_ref()?.flag.as_ref()?;
    (proposal.current.as_ref()?.flag.as_ref() != Some(flag)).then_some(flag)
}

fn item(proposal: RuleProposal) -> InboxItem {
    let Text { title, body, .. } = proposal.proposed.clone().unwrap_or_default();
    let (verb, words) = match (new_flag(&proposal), &proposal.rule) {
        (Some(flag), _) => ("flag", flag),
        (None, Some(_)) => ("change", &*body),
        (None, None) => ("add", &*body),
    };
    let is_gated = stored_level(&proposal.sensitivity) >= Clearance::Restricted;
    let words = if is_gated { format!("({})", proposal.sensitivity) } else { one_line(words) };
    let summary =
        format!("{} would {verb} the house rule {title:?}: {}", proposal.agent, clip(&words, SUMMARY_CHARS));
    InboxItem::new(proposal.id.clone(), summary, Detail::Rule(proposal))
}

/// A rule that has changed since the proposal was made is left as it is.
fn carry_out(ledger: &mut Ledger, operator: &Author, proposal: RuleProposal) -> Result<Entry, Error> {
    let flag = new_flag(&proposal).map(str::to_owned);
    let RuleProposal { agent, rule, proposed, version, applies_to, sensitivity, why, .. } = proposal;
    let Text { title, body, topics, project, .. } = proposed.unwrap_or_default();
    let why = format!("proposed by {agent}{}{why}", if why.is_empty() { "" } else { ": " });
    let (topics, project) = (Some(topics), Some(project));
    match (rule, flag) {
        (Some(id), Some(flag)) => operator.flag(ledger, &id, &flag),
        (Some(id), None) => {
            let (title, body, why, version) = (Some(title), Some(body), Some(why), Some(version));
            let edit =
                EditNoteRequest { id, title, body, topics, project, why, version, ..Default::default() };
            operator.edit_note(ledger, edit)
        }
        (None, _) => {
            let (kind, applies_to, sensitivity) = (RULE.into(), Some(applies_to), Some(sensitivity));
            let note = AddNoteRequest {
                kind,
                title,
                body,
                topics,
                project,
                applies_to,
                sensitivity,
                ..Default::default()
            };
            operator.add_note(ledger, &free_note_id(ledger.db)?, note, &why)
        }
    }
}

#[async_trait::async_trait]
impl Queue for RuleProposals {
    fn kind(&self) -> Kind {
        Kind::Rule
    }

    async fn list(&self, _: &InboxFilter) -> Result<Vec<InboxItem>, Error> {
        Ok(self.0.store().read(|db| select(db, "ORDER BY id", [])).await?.into_iter().map(item).collect())
    }

    async fn decide(&self, decision: &InboxDecision) -> Result<Vec<InboxItem>, Error> {
        let mut items = Vec::new();
        for id in decision.ids.clone() {
            let (operator, approve) =
                (Author::trusted(self.0.policy().registry.operator()), decision.approve);
            let deciding = edit(self.0.store(), move |ledger| {
                let number = id.strip_prefix(ID_PREFIX).and_then(|number| number.parse::<i64>().ok());
                let proposal = select(ledger.db, "WHERE id = ?", [number])?.pop();
                let proposal = proposal
                    .ok_or_else(|| error!(NotFound, "no rule {:?} waits. See `sb inbox`.", clip(&id, 40)))?;
                ledger.db.execute("DELETE FROM rule_proposals WHERE id = ?", [number])?;
                if approve {
                    carry_out(ledger, &operator, proposal.clone()).map_err(|error| {
                        Error::new(error.code, format_args!("{id} no longer applies, so deny it: {error}"))
                    })?;
                }
                Ok(proposal)
            });
            items.push(item(deciding.await?));
        }
        Ok(items)
    }
}
