//! `memory`: facts and notes that all agents share, with clearances, history and logged reads.

macro_rules! error {
($code:ident, $($format:tt)*) => { switchboard_model::Error::new(switchboard_model::ErrorCode::$code, format_args!($($format)*)) }; }

mod access;
mod covered;
mod entry;
mod history;
mod import;
mod ledger;
mod lines;
mod operator;

mod proposals;
mod recall;
mod reveal;
mod rule_proposals;
mod rules;
mod similar;
#[cfg(test)]
mod tests;
mod tools;
mod write;

use std::{sync::Arc, time::Duration};

pub use access::stored_level;
pub use entry::{Entry, FACT};
use entry::{NOTE_KINDS, RULE};
use ledger::Change;
pub use ledger::Ledger;
pub use operator::Operator;
pub use rule_proposals::RuleProposals;
pub use rules::Rule;
pub(crate) use rules::house_rules;
use switchboard_model::{
    Error,
    identity::Agent,
    throttle::{self, Throttle},
};
use switchboard_proto::v1::{AddNoteRequest, EditNoteRequest, RuleProposal, SetFactRequest};
use switchboard_search::{Searchable, meaning::Purpose};
use switchboard_store::{
    Store,
    rusqlite::{self, Connection},
};
use write::{Author, free_note_id};

use crate::{
    Context, StartError,
    builtin::{BuiltIn, Reply, ToolCall},
    loose::{Text, filled, limit},
    scope::Scope,
    search::with_caveat,
    wake::Source,
};

/// What became of a write that may concern a house rule.
enum Written {
    Stored(String),
    Proposed(Box<RuleProposal>),
}

pub struct Memory {
    context: Context,
    notices: Throttle,
}

impl Memory {
    pub async fn start(context: Context) -> Result<Arc<Self>, StartError> {
        Ok(Arc::new(Self { context, notices: Throttle::new(1, Duration::from_secs(60)) }))
    }

    pub fn rule_proposals(&self) -> RuleProposals {
        RuleProposals(self.context.clone())
    }

    fn tell_operator(&self, text: String) {
        if self.notices.take(throttle::Source::of(None)).is_ok() {
            self.context.notices.send_about("inbox", text, None);
        }
    }

    fn report(&self, written: Written) -> String {
        match written {
            Written::Stored(text) => text,
            Written::Proposed(proposal) => {
                let RuleProposal { agent, mark, .. } = *proposal;
                self.tell_operator(format!(
                    "{agent} proposes a house rule, or a change to one. See `sb inbox`."
                ));
                let why = if mark.is_some() {
                    "this session has read untrusted content"
                } else {
                    "it comes from outside the machine"
                };
                format!("Proposed. It reaches nobody until the operator approves it, since {why}.")
            }
        }
    }

    pub fn operator(&self) -> Operator {
        Operator::new(self.context.store().clone(), self.context.policy().registry.operator())
    }
}

impl BuiltIn for Memory {
    const NAME: &'static str = "memory";
    const COMMON: &'static [&'static str] = &["recall", "get_note", "remember"];
    const INSTRUCTIONS: &'static str = "The team's shared memory. Use recall before you guess or ask, remember \
                                        for a lasting lesson, and flag for anything that proves wrong.";

    const QUOTES_NAMES: bool = true;

    fn error_text(error: &Error) -> String {
        crate::builtin::plain_error_text(error)
    }

    fn tools() -> Vec<rmcp::model::Tool> {
        tools::all()
    }

    async fn call(&self, call: ToolCall) -> Result<Reply, Error> {
        let scope = Scope::of_call(self.context.sessions(), &call)?;
        let (store, mut who) = (self.context.store(), Author::using_tools(&call.caller.agent, scope));
        (who.mark, who.is_remote) = (call.mark.clone(), Source::of(&call.caller) == Source::Remote);
        let text = match call.tool.as_str() {
            "recall" => recall(&self.context, who, call.parse()?).await?,
            "get_fact" => get_fact(store, who, call.parse()?).await?,
            "get_note" => {
                let tools::GetNote { id, reason } = call.parse()?;
                reveal::entry(store, who, required("id", id)?, filled(reason)).await?
            }
            "profile" => {
                let tools::Profile { entity, reason } = call.parse()?;
                reveal::profile(store, who, required("entity", entity)?.to_lowercase(), filled(reason))
                    .await?
            }
            "remember" => {
                let may_recall = self.context.holds_built_in(&call.caller.agent, "memory", &["recall"]);
                remember(self, who, may_recall, call.parse()?).await?
            }
            "update" => update(self, who, call.parse()?).await?,
            "flag" => {
                let tools::Flag { id_or_key, problem } = call.parse()?;
                let flagging = edit(store, move |ledger| {
                    let (before, after) = who.flagged(ledger.db, &id_or_key.0, &problem.0)?;
                    if before.kind == RULE && !who.may_set_rules() {
                        return rule_proposals::add(ledger.db, &who, Some(before), after, "")
                            .map(Written::Proposed);
                    }
                    who.flag(ledger, &id_or_key.0, &problem.0)
                        .map(|entry| Written::Stored(format!("Flagged {}.", entry.reference)))
                });
                self.report(flagging.await?)
            }
            "set_fact" => set_fact(store, who, call.parse()?).await?,
            "propose_fact" => self.propose(who, fact_request(call.parse()?)?).await?,
            _ => {
                let arguments: tools::History = call.parse()?;
                let reference = required("id_or_key", arguments.id_or_key)?;
                let most = limit(arguments.limit, 20, 100);
                store.read(move |db| history::for_agent(db, &who.reader, &reference, most)).await?
            }
        };
        Ok(Reply::Text(text))
    }
}

fn required(name: &str, argument: Text) -> Result<String, Error> {
    filled(Some(argument)).ok_or_else(|| error!(InvalidArguments, "\"{name}\" is required"))
}

/// Puts `former` in place of `name` in the notes that are only for some agents. A house rule binds
/// whoever has the name, so it stays.
pub(crate) fn readdress(db: &Connection, name: &str, former: &str) -> rusqlite::Result<()> {
    let change = || Change {
        action: "update",
        by: "system",
        why: "a new agent has taken the name of one that it was for",
    };
    Ledger::with(db, |ledger| {
        for note in Entry::select(
            db,
            "WHERE kind != 'rule' AND instr(audience, ?)",
            [format!(" {} ", name.to_lowercase())],
        )? {
            let names = entry::names(&note.applies_to)
                .map(|each| if each.eq_ignore_ascii_case(name) { former } else { each });
            let applies_to = names.collect::<Vec<_>>().join(", ");
            ledger.change(Some(&note), Entry { applies_to, ..note.clone() }, change())?;
        }
        Ok(())
    })
}

/// Runs `work` as one transaction.
async fn edit<T: Send + 'static>(
    store: &Store,
    work: impl FnOnce(&mut Ledger) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    store.write(|db| Ledger::with(db, work)).await
}

async fn recall(context: &Context, who: Author, arguments: tools::Recall) -> Result<String, Error> {
    let lower = |argument| filled(argument).map(|text| text.to_lowercase());
    let recall = recall::Recall {
        q: filled(arguments.q),
        entity: lower(arguments.entity),
        topic: filled(arguments.topic),
        kind: lower(arguments.kind),
        limit: limit(arguments.limit, 8, recall::MAX_LIMIT),
    };
    if recall.kind.as_deref().is_some_and(|kind| kind != FACT && !NOTE_KINDS.contains(&kind)) {
        return Err(error!(InvalidArguments, "\"kind\" must be one of {}", NOTE_KINDS.join(", ")));
    }
    let probe = match &recall.q {
        Some(q) => context.meaning().probe(q, Purpose::Search).await,
        None => None,
    };
    let caveat = context.meaning().caveat(probe.is_some() || recall.q.is_none());
    context
        .store()
        .read(move |db| Ok(with_caveat(recall.answer(db, &who.reader, probe.as_ref())?, caveat)))
        .await
}

async fn get_fact(store: &Store, who: Author, arguments: tools::GetFact) -> Result<String, Error> {
    let key = match (filled(arguments.key), filled(arguments.entity), filled(arguments.field)) {
        (Some(key), ..) => key,
        (_, Some(entity), Some(field)) => format!("{entity}.{field}"),
        _ => return Err(error!(InvalidArguments, "\"key\" is required, or else \"entity\" and \"field\"")),
    };
    reveal::entry(store, who, key, filled(arguments.reason)).await
}

/// What models write for `all`.
const EVERYONE: [&str; 4] = ["everyone", "everybody", "any", "anyone"];

async fn remember(
    memory: &Memory,
    who: Author,
    may_recall: bool,
    arguments: tools::Remember,
) -> Result<String, Error> {
    let context = &memory.context;
    let (store, policy, reader) = (context.store(), context.policy(), who.reader.clone());
    let (is_forced, scope) = (arguments.force == Some(true), &who.reader.scope);
    let is_everywhere = arguments.everywhere.unwrap_or(scope.is_widened);
    let note = AddNoteRequest {
        kind: arguments.kind.0.to_lowercase(),
        title: arguments.title.0,
        body: arguments.body.0,
        topics: filled(arguments.topics),
        applies_to: filled(arguments.applies_to).filter(|names| !EVERYONE.contains(&&*names.to_lowercase())),
        sensitivity: filled(arguments.sensitivity),
        project: scope.project.clone().filter(|_| !is_everywhere),
        ..AddNoteRequest::default()
    };
    let audience = access::Audience::of(note.applies_to.as_deref().unwrap_or_default());
    let unread = match policy.registry.agents().any(|agent| audience.includes(&agent.name)) {
        false if note.applies_to.is_some() => {
            " No agent sees it, since applies_to names none that exists. Leave it out for all."
        }
        _ => "",
    };
    let refuse_duplicate = move |duplicate: Option<Entry>| match duplicate.filter(|_| !is_forced) {
        Some(old) => Err(error!(
            Conflict,
            "A similar active note already exists. Update it, or pass force.\n{}",
            old.line()
        )),
        None => Ok(()),
    };
    // The search runs beside the writer, which only looks for the same title arriving meanwhile.
    let compared = store.read(move |db| {
        who.check_note(&note)?;
        let similar = similar::similar(db, &who.reader, &note.title)?;
        refuse_duplicate(similar.duplicate).map(|()| (who, note, similar.related))
    });
    let (who, note, related) = compared.await?;
    if note.kind == RULE && !who.may_set_rules() {
        let proposing = edit(store, move |ledger| {
            rule_proposals::add(ledger.db, &who, None, who.new_note("", &ledger.now, note)?, "")
        });
        return Ok(memory.report(Written::Proposed(proposing.await?)));
    }
    let saved = edit(store, move |ledger| {
        refuse_duplicate(similar::same_title(ledger.db, &who.reader, &note.title)?)?;
        who.add_note(ledger, &free_note_id(ledger.db)?, note, "remember")
    });
    let saved = saved.await?;
    let Entry { reference, project, .. } = saved.clone();
    let probe =
        if may_recall { context.meaning().probe(&saved.sentence(), Purpose::Advice).await } else { None };
    let (label, related) = match probe {
        Some(probe) => {
            let looking =
                store.read(move |db| Ok::<_, Error>(similar::same_subject(db, &reader, &saved, &probe)?));
            (
                "Related, and may say the same or the opposite (if so, update or flag one)",
                looking.await.unwrap_or_default(),
            )
        }
        None => ("Related", related),
    };
    let related = related.iter().filter(|_| may_recall).map(|entry| format!("\n{label}: {}", entry.line()));
    let place = if project.is_empty() { project } else { format!(" in project {project}") };
    Ok(format!("Saved as {reference}{place}.{unread}{}", related.collect::<String>()))
}

async fn update(memory: &Memory, who: Author, arguments: tools::Update) -> Result<String, Error> {
    let request = EditNoteRequest {
        id: arguments.id.0,
        why: Some(required("why", arguments.why)?),
        title: arguments.title.map(|title| title.0),
        body: arguments.body.map(|body| body.0),
        topics: arguments.topics.map(|topics| topics.0),
        // Versions begin at 1, and a model fills a number that it does not know with 0.
        version: arguments.version.filter(|version| *version != 0.0).map(|version| version as i64),
        project: arguments.everywhere.and_then(|everywhere| {
            if everywhere { Some(String::new()) } else { who.reader.scope.project.clone() }
        }),
        ..EditNoteRequest::default()
    };
    let updating = edit(memory.context.store(), move |ledger| {
        let why = request.why.clone().unwrap_or_default();
        let (before, after) = who.edited(ledger.db, request)?;
        if before.kind == RULE && !who.may_set_rules() {
            return rule_proposals::add(ledger.db, &who, Some(before), after, &why).map(Written::Proposed);
        }
        who.write(ledger, Some(&before), after, &why)
            .map(|entry| Written::Stored(format!("Updated {}.", entry.reference)))
    });
    Ok(memory.report(updating.await?))
}

/// The lines of the notes that bear on a task, for the agent that takes it. `scope` is the task's.
pub(crate) async fn notes_for_task(
    context: &Context,
    agent: Arc<Agent>,
    scope: Scope,
    title: String,
    sentence: &str,
) -> Vec<String> {
    if !context.holds_built_in(&agent, "memory", &["recall"]) {
        return Vec::new();
    }
    let probe = context.meaning().probe(sentence, Purpose::Advice).await;
    let looking = context.store().read(move |db| {
        let is_heard = |note: &Entry| note.is_verified || agent.listens_to(&note.updated_by);
        Ok::<_, Error>(similar::bearing_on(
            db,
            &access::Reader::of(&agent, scope),
            &title,
            probe.as_ref(),
            is_heard,
        )?)
    });
    // The task is taken, whatever becomes of this.
    looking.await.unwrap_or_default().iter().map(Entry::line).collect()
}

fn fact_request(arguments: tools::SetFact) -> Result<SetFactRequest, Error> {
    Ok(SetFactRequest {
        key: arguments.key.0,
        value: arguments.value.0,
        source: Some(required("source", arguments.source)?),
        why: Some(required("why", arguments.why)?),
        label: arguments.label.map(|label| label.0),
        note: arguments.note.map(|note| note.0),
        sensitivity: filled(arguments.sensitivity),
        version: None,
    })
}

async fn set_fact(store: &Store, who: Author, arguments: tools::SetFact) -> Result<String, Error> {
    let request = fact_request(arguments)?;
    let Entry { reference, version, .. } = edit(store, move |ledger| who.set_fact(ledger, request)).await?;
    Ok(format!("{} {reference} (v{version}).", if version == 1 { "Added" } else { "Updated" }))
}
