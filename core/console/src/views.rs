//! What the page may read. None of it leaves a line in the audit log, since the page asks every second.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use switchboard_process::text::clip;
use switchboard_proto::{admin::AdminApi, json, v1::*};

/// Of a held call's arguments, and of a changed tool's diff.
const MAX_SHOWN_CHARS: usize = 50_000;
const MAIL_PAGE: u32 = 100;

#[derive(Deserialize)]
#[serde(tag = "view", rename_all = "snake_case")]
pub enum View {
    Inbox,
    Names,
    Status,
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
            Self::Access => {
                let AccessGrid { agents, connectors } = console.read_access(Empty {}).await?.into_inner();
                let sign_ins = core.oauth_admin().list_sign_ins(Empty {}).await?.into_inner().sign_ins;
                json!({ "agents": agents, "connectors": connectors, "sign_ins": sign_ins })
            }
            Self::Calls { span_seconds, agent, connector } => {
                let request = TimelineRequest { span_seconds, agent, connector };
                json!(console.read_timeline(request).await?.into_inner())
            }
            Self::Board { board } => {
                console.read_board(BoardRequest { board }).await?.get_ref().json.parse()?
            }
            Self::Task { id } => console.read_task(TaskRequest { id }).await?.get_ref().json.parse()?,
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

fn excerpt(text: &str) -> Value {
    let shown = clip(text, MAX_SHOWN_CHARS);
    json!({ "text": shown, "is_cut": shown.len() < text.len() })
}

/// Everything that waits for the operator.
async fn inbox(core: &AdminApi) -> Result<Value> {
    let calls = core.waiting().await?.into_iter().map(|call| {
        let HeldCall { id, agent, connector, tool, arguments_json, since, expires, workspace, .. } = call;
        // Indented here, as text: a browser's parser would round big numbers and drop repeated keys.
        let arguments = excerpt(&json::indented(&arguments_json));
        json!({
            "id": id, "agent": agent, "connector": connector, "tool": tool,
            "arguments": arguments, "since": since, "expires": expires, "workspace": workspace,
        })
    });
    let changes = core.waiting().await?;
    let changes = changes.into_iter().map(|ToolChange { id, connector, tool, kind, held, diff, agents }| {
        json!({
            "id": id, "connector": connector, "tool": tool, "kind": kind,
            "held": held, "diff": excerpt(&diff), "agents": agents,
        })
    });
    let sign_ins = core.waiting::<OauthRequest>().await?;
    let approvals: Vec<ArpCard> = core.waiting().await?;
    let mut requests = core.arp().list_requests(Empty {}).await?.into_inner().requests;
    requests.retain(|request| approvals.iter().any(|card| card.ref_id == request.request_id));
    let unread = ListMailRequest { everyone: false, cursor: 0, limit: MAIL_PAGE };
    let unread = core.mail().list_mail(unread).await?.into_inner().messages.len();
    Ok(json!({
        "calls": Value::from_iter(calls), "changes": Value::from_iter(changes), "sign_ins": sign_ins,
        "cards": approvals, "requests": requests, "unread_mail": unread,
    }))
}
