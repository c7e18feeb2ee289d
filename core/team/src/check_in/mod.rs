//! The check-in: all that an agent should know before it goes on, in one short answer.

mod news;
mod told;

use news::{Extent, News, Telling};
use schemars::JsonSchema;
use serde::Deserialize;
use switchboard_model::{Error, identity::Agent, marks::items};
use switchboard_store::rusqlite::Connection;
pub(crate) use told::Change;
use told::Told;

use crate::{
    Context, agents, builtin,
    builtin::{Effect, Reply, ToolCall},
    memory,
    receipts::{Receipts, Undo},
    scope::Scope,
    talk,
    tasks::{self, Tasks},
};

const MAX_SESSION_CHARS: usize = 200;
/// The most messages in one answer.
const MESSAGES: usize = 10;
/// The newest requests of each kind that are looked at. Older ones follow as these are answered.
const REQUESTS: usize = 1000;

#[derive(Deserialize, JsonSchema)]
struct Arguments {
    /// Only what this session has not been told yet.
    new: Option<bool>,
    /// Any name for this conversation. Default: this connection.
    session: Option<String>,
    // For the hook at the end of a turn.
    #[schemars(skip)]
    inbox_only: Option<bool>,
    // For a subagent's hook, which must not take what its parent waits for.
    #[schemars(skip)]
    is_subagent: Option<bool>,
}

/// The `check_in` tool of `tasks`.
pub(crate) fn tool() -> rmcp::model::Tool {
    let description = "Call this first, and between jobs: house rules, news of your tasks, your claims, what the others are working \
                       on, your unread mail and the requests that wait for you.";
    builtin::tool::<Arguments>("check_in", description, Effect::Reads)
}

pub(crate) async fn call(context: &Context, tasks: &Tasks, call: ToolCall) -> Result<Reply, Error> {
    let Arguments { new, session, inbox_only, is_subagent } = call.parse()?;
    let session = session.filter(|session| !session.is_empty()).unwrap_or_else(|| call.caller.conversation());
    if session.chars().count() > MAX_SESSION_CHARS {
        return Err(error!(InvalidArguments, "session is over the limit of {MAX_SESSION_CHARS} characters"));
    }
    let extent = Extent { only_new: new == Some(true), inbox_only: inbox_only == Some(true) };
    context.services.marks.resume(&call.caller).await;
    let agent = call.caller.agent.clone();
    // A guarded session is not marked by what it merely overhears.
    let stays_unmarked = agent.settings.guard && context.services.marks.of(&call.caller).is_none();
    let is_parent = is_subagent != Some(true);
    let visibility = Visibility { task_news: is_parent, ..Visibility::of(context, &agent, extent) };
    let scope = Scope::of(context.sessions(), &call.caller);
    let mailbox = talk::Reader::new(context.sessions(), &call.caller, scope.clone());
    let place = call.caller.session_name().and_then(|session| {
        match (&call.caller.workspace, call.caller.project()) {
            (_, Some(project)) => Some(format!("You are the session {session}, in the project {project}.")),
            (None, _) => Some("This folder is outside the projects that you may work in.".to_owned()),
            _ => None,
        }
    });
    let overview = if visibility.own_claims { Some(tasks.overview(&call.caller).await) } else { None };

    let notes = if extent.only_new { Vec::new() } else { tasks.notes_for_run(&call.caller).await };
    let (reader, key) = (agent.clone(), session.clone());
    let reading = context.store().read(move |db| {
        let (revision, before) = told::load(db, &reader.name, &key)?;
        let known = extent.known(&before);
        let mut news = visibility.read(db, &reader, scope, &mailbox, &known)?;
        (news.place, news.notes) = (place, notes);
        news.tasks = overview.map(|overview| overview.map_err(|error| format!("Switchboard: {error}")));
        if let (false, Some(Ok(overview))) = (visibility.others_claims, &mut news.tasks) {
            overview.others.clear();
        }
        if let (true, Some(Ok(overview))) = (stays_unmarked, &mut news.tasks) {
            let marked =
                items::find(db, &overview.others.iter().map(|claim| claim.id.to_lowercase()).collect())?;
            for claim in &mut overview.others {
                claim.is_withheld = marked.iter().any(|(id, _)| claim.id.eq_ignore_ascii_case(id));
            }
        }
        Ok::<_, Error>((news, revision, before))
    });
    let (news, revision, before) = reading.await?;
    let Telling { mut text, told: after, task_news, mail } = news.tell(&agent.name, extent, &before);
    let mut delivery = None;
    if after != before || !task_news.is_empty() {
        let (receipts, has_news) = (Receipts::new(context.store()), text.is_some());
        let saving = context.store().write(move |db| {
            let is_first = told::save(db, &agent.name, &session, revision, &after)?;
            if is_first && is_parent {
                tasks::news::mark_told(db, &task_news)?;
                talk::mark_told(db, &mail)?;
            }
            let undo =
                Undo::Told(Box::new(Change { agent: agent.name.clone(), session, before, after, task_news }));
            Ok::<_, Error>((
                is_first,
                (is_first && has_news).then(|| receipts.record(db, undo, || ())).transpose()?,
            ))
        });
        // Hooks run side by side, and the one that saves first tells. If none can save, each tells.
        match saving.await {
            Ok((false, _)) if extent.only_new => text = None,
            Ok((_, mark)) => delivery = mark,
            Err(_) => {}
        }
    }
    Ok(text.map_or(Reply::Empty("Nothing new."), Reply::Text).with(delivery))
}

/// The parts that the agent could also read with its own tools.
#[derive(Clone, Copy)]
struct Visibility {
    rules: bool,
    task_news: bool,
    own_claims: bool,
    others_claims: bool,
    mail: bool,
    requests: bool,
}

impl Visibility {
    fn of(context: &Context, agent: &Agent, extent: Extent) -> Self {
        let holds_any = |connector: &str, tools: &[&str]| context.holds_built_in(agent, connector, tools);
        // A lane's run has one task, and nobody to ask about others' words.
        let others_claims =
            !extent.inbox_only && !agent.is_lane_run() && holds_any("tasks", &["active", "list"]);
        Self {
            rules: !extent.inbox_only && holds_any("memory", &["recall", "get_note"]),
            task_news: true,
            own_claims: others_claims
                || (!extent.inbox_only && holds_any("tasks", &["claim", "next", "start"])),
            others_claims,
            mail: !agent.is_lane_run() && holds_any("talk", &talk::READING_TOOLS),
            requests: holds_any("agents", &["agents.inbox"]),
        }
    }

    fn read(
        self,
        db: &Connection,
        agent: &Agent,
        scope: Scope,
        mailbox: &talk::Reader,
        known: &Told,
    ) -> Result<News, Error> {
        let mut news = News::default();
        if self.rules {
            let mut rules = memory::house_rules(db, agent, scope, known.rules.keys())?;
            rules.retain(|rule| rule.is_verified || agent.listens_to(&rule.author));
            news.rules = Some(rules);
        }
        if self.task_news {
            news.task_news = tasks::news::untold(db, mailbox)?;
            news.task_news.retain(|item| agent.listens_to(&item.actor));
        }
        if self.mail {
            news.mail = Some(talk::untold(db, mailbox, &known.mailboxes, MESSAGES)?);
        }
        if self.requests {
            news.requests = Some(agents::waiting_for(db, &agent.name, REQUESTS)?);
        }
        Ok(news)
    }
}
