//! What the page may read. None of it leaves a line in the audit log, since the page asks every second.

use std::mem::take;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use switchboard_process::text::clip;
use switchboard_proto::{
    admin::AdminApi,
    json,
    v1::{inbox_item::Detail, *},
};

/// Of a held call's arguments, and of a changed tool's diff.
const MAX_SHOWN_CHARS: usize = 50_000;
const MAIL_PAGE: u32 = 100;

#[derive(Deserialize)]
#[serde(tag = "view", rename_all = "snake_case")]
pub enum View {
    Inbox,
    Names,
    Status,
    Sessions,
    Access,
    Calls { span_seconds: u32, agent: String, connector: String },
    Board { board: Option<String> },
    Task { id: String },
    Mail { before: u64 },
    Memory { words: String, flagged: bool },
    Entry { reference: String },
}

impl View {
    pub async fn read(self, core: &AdminApi) -> Result<Value> {
        let mut console = core.console();
        Ok(match self {
            Self::Inbox => inbox(core).await?,
            Self::Names => json!(console.read_names(Empty {}).await?.into_inner()),
            Self::Status => json!(core.status().await?),
            Self::Sessions => json!(core.sessions().list_sessions(Empty {}).await?.into_inner()),
            Self::Access => {
                let AccessGrid { agents, connectors } = console.read_access(Empty {}).await?.into_inner();
                let sign_ins = core.oauth_admin().list_sign_ins(Empty {}).await?.into_inner().sign_ins;
                json!({ "agents": agents, "connectors": connectors, "sign_ins": sign_ins })
            }
            Self::Calls { span_seconds, agent, connector } => {
                let request = TimelineRequest { span_seconds, agent, connector };
                json!(console.read_timeline(request).await?.into_inner())
            }
            Self::Board { board } => json!(console.read_board(BoardRequest { board }).await?.into_inner()),
            Self::Task { id } => json!(console.read_task(TaskRequest { id }).await?.into_inner()),
            Self::Mail { before } => {
                let request = ListMailRequest { everyone: true, cursor: before, limit: MAIL_PAGE };
                json!(core.mail().list_mail(request).await?.into_inner())
            }
            Self::Memory { words, flagged } => {
                json!(console.search_memory(MemorySearch { words, flagged }).await?.into_inner())
            }
            Self::Entry { reference } => {
                json!(console.read_entry(MemoryRef { reference, why: None }).await?.into_inner())
            }
        })
    }
}

fn with_excerpt(mut item: Value, key: &str, text: &str) -> Value {
    let shown = clip(text, MAX_SHOWN_CHARS);
    item[key] = json!({ "text": shown, "is_cut": shown.len() < text.len() });
    item
}

/// Everything that waits for the operator.
async fn inbox(core: &AdminApi) -> Result<Value> {
    let calls = core.waiting().await?.into_iter().map(|mut call: HeldCall| {
        // Indented here, as text: a browser's parser would round big numbers and drop repeated keys.
        let arguments = json::indented(&take(&mut call.arguments_json));
        with_excerpt(json!(call), "arguments", &arguments)
    });
    let changes = core.waiting().await?.into_iter().map(|mut change: ToolChange| {
        let diff = take(&mut change.diff);
        with_excerpt(json!(change), "diff", &diff)
    });
    let sign_ins = core.waiting::<OauthRequest>().await?;
    let approvals: Vec<ArpCard> = core.waiting().await?;
    let mut requests = core.arp().list_requests(Empty {}).await?.into_inner().requests;
    requests.retain(|request| approvals.iter().any(|card| card.ref_id == request.request_id));
    let unread = ListMailRequest { everyone: false, cursor: 0, limit: MAIL_PAGE };
    let unread = core.mail().list_mail(unread).await?.into_inner().messages.len();
    let mut facts: Vec<FactProposal> = core.waiting().await?;
    // As on the memory page, which shows these only for a line in the audit log.
    for fact in facts.iter_mut().filter(|fact| !matches!(&*fact.sensitivity, "public" | "internal")) {
        (fact.value, fact.note) = (String::new(), None);
        fact.current_value.iter_mut().for_each(String::clear);
    }
    let mut rules: Vec<RuleProposal> = core.waiting().await?;
    for rule in rules.iter_mut().filter(|rule| !matches!(&*rule.sensitivity, "public" | "internal")) {
        (rule.proposed, rule.current) = (None, None);
    }
    let mut tasks = Vec::new();
    for kind in [inbox_item::Kind::Question, inbox_item::Kind::Review, inbox_item::Kind::Merge] {
        let filter = InboxFilter { kind: Some(kind.into()), connector: String::new() };
        let items = core.inbox().list(filter).await?.into_inner().items.into_iter();
        tasks.extend(items.filter_map(|item| match item.detail? {
            Detail::Question(task) | Detail::Review(task) | Detail::Merge(task) => Some(task),
            _ => None,
        }));
    }
    Ok(json!({
        "calls": Value::from_iter(calls), "changes": Value::from_iter(changes), "sign_ins": sign_ins,
        "cards": approvals, "requests": requests, "unread_mail": unread, "tasks": tasks, "facts": facts,
        "rules": rules,
    }))
}
