//! What the page may change.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use switchboard_clients::import::typed::NewServer;
use switchboard_lanes::{Source, control};
use switchboard_process::text::clip;
use switchboard_proto::{
    admin::{AdminApi, setting},
    json,
    operator_tasks::OperatorTasks,
    readable,
    v1::{change_agent_request::Change, inbox_item::Detail, send_mail_request::Address, *},
};

use crate::{branches, inbox::MAX_SHOWN_CHARS};

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    Decide(InboxDecision),
    EndStanding {
        id: String,
    },
    ClearMark {
        name: String,
        seen: Value,
    },

    /// Nothing but the edits that wait in the files.
    Apply,
    Restart {
        name: String,
    },
    EnableServer(SetEnabledRequest),
    /// `settings` has a line for each variable of a command, or header of a URL.
    AddServer {
        name: String,
        target: String,
        settings: String,
        folder: String,
        agents: Vec<String>,
    },
    AddAgent {
        name: String,
        grants: Vec<String>,
        guard: bool,
    },
    SetAccess(SetAccessRequest),
    SetEnabled {
        name: String,
        enabled: bool,
    },
    SetGuard {
        name: String,
        guard: bool,
    },
    EndSignIns {
        client_id: String,
    },

    StartCapture(CaptureRequest),
    StopCapture(StopCaptureRequest),
    ShowCapture {
        id: String,
    },
    /// `is_confirmed` is needed unless the tool is read-only.
    Replay {
        id: String,
        is_confirmed: bool,
    },

    Task {
        tool: TaskTool,
        arguments: Value,
    },
    CompleteTask {
        id: String,
        result: String,
        version: Option<i64>,
    },
    Merge {
        id: String,
        version: Option<i64>,
        digest: String,
    },
    StopRun {
        id: String,
        started: Timestamp,
    },
    ResumeLane {
        lane: String,
    },

    Send {
        to: String,
        reply_to: Option<String>,
        message: String,
        #[serde(default)]
        namespace: String,
        #[serde(default)]
        project: String,
    },
    MarkRead {
        seqs: Vec<u64>,
    },

    SetFact(SetFactRequest),
    AddNote(AddNoteRequest),
    EditNote(EditNoteRequest),
    Reveal(MemoryRef),
    Verify(MemoryRef),
    Unflag(MemoryRef),
    RetireNote(MemoryRef),
    RestoreNote(MemoryRef),
    Purge(PurgeMemoryRequest),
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

async fn change_agent(core: &AdminApi, name: String, change: Change, guard: Option<bool>) -> Result<Value> {
    let settings = guard.map(|guard| setting(&["guard"], guard.into())).into_iter().collect();
    let changed = core
        .admin()
        .change_agent(ChangeAgentRequest { name, change: Some(change), settings })
        .await?
        .into_inner();
    Ok(json!({ "key": changed.key, "warning": changed.warnings.join(" ") }))
}

async fn add_server(core: &AdminApi, mut server: NewServer, target: &str, settings: &str) -> Result<Value> {
    let settings =
        settings.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect();
    if ["http://", "https://"].iter().any(|scheme| target.starts_with(scheme)) {
        (server.url, server.header, server.cwd) = (Some(target.to_owned()), settings, None);
    } else {
        (server.command, server.env) =
            (shlex::split(target).context("the command has a quote that is not closed")?, settings);
        ensure!(!server.command.is_empty(), "give a command or a URL");
    }
    let mut trial = server.add(core).await?.trial;
    trial
        .warnings
        .extend(trial.needs_sign_in.then(|| format!("It needs a sign-in: run `sb login {}`.", server.name)));
    Ok(json!({ "warning": trial.warnings.join(" ") }))
}

async fn replay(core: &AdminApi, id: String, is_confirmed: bool) -> Result<Value> {
    let call = core.capture().show(CaptureId { id }).await?.into_inner();
    ensure!(
        is_confirmed || call.is_read_only,
        "{} is no longer declared read-only. Open the call again.",
        call.tool
    );
    let result = core.admin().call_tool(call.replay()?).await?.into_inner();
    let whole = if result.text.is_empty() { json::indented(&result.result_json) } else { result.text };
    let text = clip(&whole, MAX_SHOWN_CHARS);
    Ok(
        json!({ "text": text, "is_error": result.is_error, "warning": (text.len() < whole.len()).then_some("only the start of its result is shown.") }),
    )
}

impl Action {
    /// Whether it makes the core read the files of `config/`, with any edit that waits in them.
    pub fn applies_files(&self) -> bool {
        use Action::*;
        matches!(
            self,
            Apply
                | Restart { .. }
                | EnableServer(_)
                | AddServer { .. }
                | AddAgent { .. }
                | SetAccess(_)
                | SetEnabled { .. }
                | SetGuard { .. }
        )
    }

    /// What the core has no part in, and so would neither audit nor refuse.
    fn done_here(&self) -> Option<String> {
        match self {
            Self::Merge { id, .. } => Some(format!("merge {id}")),
            Self::StopRun { id, .. } => Some(format!("stop the run of {id}")),
            Self::ResumeLane { lane } => Some(format!("resume the lane {lane}")),
            _ => None,
        }
    }

    /// Returns an object, which may have a `warning`. `applied` is the reload that went before it, if one did.
    pub async fn perform(self, core: &AdminApi, lanes: &Source, applied: &ReloadResponse) -> Result<Value> {
        if let Some(name) = self.done_here() {
            core.console().announce(Announcement { name }).await?;
        }
        let (mut knowledge, tasks) = (core.knowledge(), OperatorTasks::anywhere(core));
        match self {
            Self::Decide(decision) => {
                if let Some(Detail::Call(call)) = core.decide(decision).await?.detail {
                    return Ok(json!({ "call": HeldCall { arguments_json: String::new(), ..call } }));
                }
            }
            Self::EndStanding { id } => drop(core.guard().end_standing(StandingIds { ids: vec![id] }).await?),
            Self::ClearMark { name, seen } => {
                let marks = core
                    .console()
                    .search_marks(Paging { words: name.clone(), limit: u32::MAX, ..Paging::default() })
                    .await?
                    .into_inner();
                let is_as_seen = marks
                    .readers
                    .iter()
                    .chain(&marks.items)
                    .any(|marked| marked.name == name && json!(marked.mark) == seen);
                ensure!(is_as_seen, "the mark of {name} has changed since you saw it, so nothing was done");
                core.guard().clear_mark(MarkName { name }).await?;
            }

            Self::Apply => {}
            Self::Restart { name } if applied.restarted.contains(&name) => {}
            Self::Restart { name } => drop(core.admin().restart_connector(ConnectorName { name }).await?),
            Self::EnableServer(request) => {
                return Ok(
                    json!({ "warning": core.upkeep().set_enabled(request).await?.into_inner().errors.join(" ") }),
                );
            }
            Self::AddServer { name, target, settings, folder, agents } => {
                let server = NewServer {
                    name,
                    agents,
                    cwd: (!folder.is_empty()).then(|| folder.into()),
                    ..NewServer::default()
                };
                return add_server(core, server, target.trim(), &settings).await;
            }
            Self::AddAgent { name, grants, guard } => {
                return change_agent(core, name, Change::Add(GrantList { grants }), guard.then_some(true))
                    .await;
            }
            Self::SetAccess(request) => {
                return Ok(json!(core.console().set_access(request).await?.get_ref()));
            }
            Self::SetEnabled { name, enabled } => {
                let change = if enabled { Change::Enable(Empty {}) } else { Change::Revoke(Empty {}) };
                return change_agent(core, name, change, None).await;
            }
            Self::SetGuard { name, guard } => {
                return change_agent(core, name, Change::Set(Empty {}), Some(guard)).await;
            }
            Self::EndSignIns { client_id } => {
                drop(core.oauth_admin().revoke(OauthRevocation { agent_or_client: client_id }).await?)
            }

            Self::StartCapture(request) => drop(core.capture().start(request).await?),
            Self::StopCapture(request) => drop(core.capture().stop(request).await?),
            // An action and not a view, since the core audits it.
            Self::ShowCapture { id } => {
                let call = core.capture().show(CaptureId { id }).await?.into_inner();
                let (arguments, result) =
                    (readable::arguments(&call.arguments, MAX_SHOWN_CHARS), json::indented(&call.result));
                return Ok(
                    json!({ "arguments": arguments, "call": CapturedCall { arguments: String::new(), result, ..call } }),
                );
            }
            Self::Replay { id, is_confirmed } => return replay(core, id, is_confirmed).await,

            Self::Task { tool, arguments } => {
                let answer = tasks.call(json!(tool).as_str().unwrap_or_default(), arguments).await?;
                return Ok(json!({ "warning": answer["warning"] }));
            }
            Self::CompleteTask { id, result, version } => drop(tasks.complete(&id, &result, version).await?),
            Self::Merge { id, version, digest } => return branches::merge(&id, version, &digest).await,
            Self::StopRun { id, started } => control::stop_run(lanes, &id, Some(started)).await?,
            Self::ResumeLane { lane } => control::end_pause(lanes, &lane)?,

            Self::Send { to, reply_to, message, namespace, project } => {
                let Names { agents, mail_readers, .. } =
                    core.console().read_names(Empty {}).await?.into_inner();
                let is_deaf = mail_readers.is_empty() || agents.contains(&to) && !mail_readers.contains(&to);
                let warning =
                    is_deaf.then(|| format!("but {to} cannot read mail until it is granted `talk`."));
                let address = Some(reply_to.map_or(Address::To(to), Address::ReplyTo));
                core.mail().send_mail(SendMailRequest { address, message, namespace, project }).await?;
                return Ok(json!({ "warning": warning }));
            }
            Self::MarkRead { seqs } => drop(core.mail().ack_mail(AckMailRequest { seqs }).await?),

            Self::SetFact(request) => drop(knowledge.set_fact(request).await?),
            Self::AddNote(request) => drop(knowledge.add_note(request).await?),
            Self::EditNote(request) => drop(knowledge.edit_note(request).await?),
            // Also audited.
            Self::Reveal(entry) => {
                let MemoryEntry { fact, note } = knowledge.get_memory(entry.clone()).await?.into_inner();
                let changes = knowledge.read_memory_history(entry).await?.into_inner().changes;
                return Ok(json!(EntryReport { fact, note, changes, is_covered: false }));
            }
            Self::Verify(entry) => drop(knowledge.verify_memory(entry).await?),
            Self::Unflag(entry) => drop(knowledge.unflag_memory(entry).await?),
            Self::RetireNote(entry) => drop(knowledge.retire_note(entry).await?),
            Self::RestoreNote(entry) => drop(knowledge.restore_note(entry).await?),
            Self::Purge(request) => drop(knowledge.purge_memory(request).await?),
        }
        Ok(json!({}))
    }
}
