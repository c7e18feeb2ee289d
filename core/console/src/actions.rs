//! What the page may change. It is less than the admin socket allows: no key is made, no command
//! is configured, and no tool is called but those of `tasks`.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use switchboard_proto::{
    admin::AdminApi,
    operator_tasks::OperatorTasks,
    v1::{change_agent_request::Change, inbox_item::Kind, send_mail_request::Address, *},
};

/// For the history of memory, where the operator gives no reason.
const DEFAULT_REASON: &str = "sb console";

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    ApproveCall {
        id: String,
        for_seconds: u64,
        #[serde(default)]
        when: Vec<String>,
    },
    DenyCall {
        id: String,
        reason: String,
    },
    DecideSignIn {
        id: String,
        approve: bool,
    },
    DecideCard {
        card: u64,
        approve: bool,
    },
    DecideFact {
        id: String,
        approve: bool,
    },
    DecideRule {
        id: String,
        approve: bool,
    },
    AcceptChange {
        connector: String,
        id: String,
    },
    Restart {
        name: String,
    },
    SetAccess {
        agent: String,
        connector: String,
        tool: Option<String>,
        allow: bool,
    },
    SetEnabled {
        name: String,
        enabled: bool,
    },
    EndSignIns {
        client_id: String,
    },
    Task {
        tool: TaskTool,
        arguments: Value,
    },
    KeepBranch {
        id: String,
    },
    CompleteTask {
        id: String,
        result: String,
    },
    Send {
        to: String,
        message: String,
        namespace: String,
    },
    Reply {
        id: String,
        message: String,
    },
    MarkRead {
        seq: u64,
    },
    SetFact {
        key: String,
        value: String,
        sensitivity: String,
        why: String,
        version: Option<i64>,
    },
    EditNote {
        id: String,
        title: String,
        body: String,
        why: String,
        version: i64,
    },

    Reveal {
        reference: String,
    },
    Verify {
        reference: String,
    },
    Unflag {
        reference: String,
    },
    RetireNote {
        reference: String,
        why: String,
    },
}

#[derive(Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskTool {
    Create,
    Edit,
    Comment,
    Release,
    Park,
    Unpark,
    Answer,
    Review,
    Cancel,
    Reopen,
}

impl Action {
    /// Returns an object: empty, a task with perhaps a `warning`, or the revealed entry.
    pub async fn perform(self, core: &AdminApi) -> Result<Value> {
        let mut knowledge = core.knowledge();
        let (mut oauth, mut mail) = (core.oauth_admin(), core.mail());
        let reason = |why: String| Some(if why.is_empty() { DEFAULT_REASON.to_owned() } else { why });
        let entry = |reference, why| MemoryRef { reference, why: reason(why) };
        match self {
            Self::ApproveCall { id, for_seconds, when } => {
                let always = for_seconds == 0 && !when.is_empty();
                core.decide(InboxDecision {
                    for_seconds,
                    always,
                    when,
                    ..InboxDecision::of(Kind::Call, id, true)
                })
                .await?;
            }
            Self::DecideRule { id, approve } => {
                drop(core.decide(InboxDecision::of(Kind::Rule, id, approve)).await?)
            }
            Self::DenyCall { id, reason } => {
                drop(core.decide(InboxDecision { reason, ..InboxDecision::of(Kind::Call, id, false) }).await?)
            }
            Self::DecideSignIn { id, approve } => {
                drop(core.decide(InboxDecision::of(Kind::SignIn, id, approve)).await?)
            }
            Self::DecideCard { card, approve } => {
                drop(core.decide(InboxDecision::of(Kind::Request, card, approve)).await?)
            }
            Self::DecideFact { id, approve } => {
                drop(core.decide(InboxDecision::of(Kind::Fact, id, approve)).await?)
            }
            Self::AcceptChange { connector, id } => drop(
                core.decide(InboxDecision::of(Kind::ToolChange, format!("{connector}/{id}"), true)).await?,
            ),
            Self::Restart { name } => drop(core.admin().restart_connector(ConnectorName { name }).await?),
            Self::SetAccess { agent, connector, tool, allow } => {
                core.console().set_access(SetAccessRequest { agent, connector, tool, allow }).await?;
            }
            Self::SetEnabled { name, enabled } => {
                let change = Some(if enabled { Change::Enable(Empty {}) } else { Change::Revoke(Empty {}) });
                core.admin().change_agent(ChangeAgentRequest { name, change, settings: Vec::new() }).await?;
            }
            Self::EndSignIns { client_id } => {
                oauth.revoke(OauthRevocation { agent_or_client: client_id }).await?;
            }
            Self::Task { tool, arguments } => {
                return OperatorTasks::anywhere(core)
                    .call(json!(tool).as_str().unwrap_or_default(), arguments)
                    .await;
            }
            Self::KeepBranch { id } => drop(core.decide(InboxDecision::of(Kind::Merge, id, false)).await?),
            Self::CompleteTask { id, result } => {
                return OperatorTasks::anywhere(core).complete(&id, &result).await;
            }
            Self::Send { to, message, namespace } => {
                let address = Some(Address::To(to));
                mail.send_mail(SendMailRequest { address, message, namespace, ..Default::default() }).await?;
            }
            Self::Reply { id, message } => {
                let address = Some(Address::ReplyTo(id));
                mail.send_mail(SendMailRequest { address, message, ..Default::default() }).await?;
            }
            Self::MarkRead { seq } => drop(mail.ack_mail(AckMailRequest { seqs: vec![seq] }).await?),
            Self::SetFact { key, value, sensitivity, why, version } => {
                let (sensitivity, why) = (Some(sensitivity), reason(why));
                knowledge
                    .set_fact(SetFactRequest { key, value, sensitivity, why, version, ..Default::default() })
                    .await?;
            }
            Self::EditNote { id, title, body, why, version } => {
                let (title, body, why, version) = (Some(title), Some(body), reason(why), Some(version));
                knowledge
                    .edit_note(EditNoteRequest { id, title, body, why, version, ..Default::default() })
                    .await?;
            }
            // An action and not a view, since the core audits it.
            Self::Reveal { reference } => {
                let entry = MemoryRef { reference, why: None };
                let MemoryEntry { fact, note } = knowledge.get_memory(entry.clone()).await?.into_inner();
                let changes = knowledge.read_memory_history(entry).await?.into_inner().changes;
                return Ok(json!(EntryReport { fact, note, changes, is_covered: false }));
            }
            Self::Verify { reference } => {
                drop(knowledge.verify_memory(entry(reference, String::new())).await?)
            }
            Self::Unflag { reference } => {
                drop(knowledge.unflag_memory(entry(reference, String::new())).await?)
            }
            Self::RetireNote { reference, why } => drop(knowledge.retire_note(entry(reference, why)).await?),
        }
        Ok(json!({}))
    }
}
