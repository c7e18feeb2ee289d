//! What the page may read. None of it leaves a line in the audit log, whose growth makes the page read again.

use std::sync::Arc;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};
use switchboard_lanes::{Source, control};
use switchboard_proto::{admin::AdminApi, paging::Words, v1::*};
use tokio::task::spawn_blocking;

use crate::{branches, diff::Diff, inbox};

#[derive(Deserialize)]
#[serde(tag = "view", rename_all = "snake_case")]
pub enum View {
    /// What every page shows.
    Frame,
    Inbox(InboxSearch),
    Status,
    Log(LogRequest),
    Sessions {
        paging: Paging,
    },
    Marks {
        paging: Paging,
    },
    Access(AccessRequest),
    Standing {
        paging: Paging,
    },
    SignIns {
        paging: Paging,
    },
    Calls(TimelineRequest),
    Captures {
        paging: Paging,
    },
    Board(BoardRequest),
    Task(TaskRequest),
    Changes {
        id: String,
    },
    Lanes,
    Runs {
        paging: Paging,
    },
    /// Its name is a task's id.
    RunLog(LogRequest),
    Mail(MailSearch),
    Memory(MemorySearch),
    Entry(MemoryRef),
}

impl View {
    pub async fn read(self, core: &AdminApi, lanes: Arc<Source>) -> Result<Value> {
        let mut console = core.console();
        Ok(match self {
            Self::Frame => frame(core).await?,
            Self::Inbox(request) => inbox::search(core, request).await?,
            Self::Status => json!(core.status().await?),
            Self::Log(request) => json!(core.upkeep().read_log(request).await?.get_ref()),
            Self::Sessions { paging } => {
                let (all, words) =
                    (core.sessions().list_sessions(Empty {}).await?.into_inner().sessions, paging.search());
                let (sessions, total) = paging.take(all.into_iter().filter(|it| {
                    let mut texts = vec![&*it.name, &it.workspace, it.project(), it.branch()];
                    texts.extend(it.tasks.iter().map(|task| &*task.title));
                    paging.shows(it.project()) && words.are_in(&texts)
                }));
                json!({ "sessions": sessions, "total": total })
            }
            Self::Marks { paging } => json!(console.search_marks(paging).await?.get_ref()),
            Self::Access(request) => json!(console.read_access(request).await?.get_ref()),
            Self::Standing { paging } => json!(console.search_standing(paging).await?.get_ref()),
            Self::SignIns { paging } => {
                let (all, words) = (
                    core.oauth_admin().list_sign_ins(Empty {}).await?.into_inner().sign_ins,
                    paging.search(),
                );
                let (sign_ins, total) =
                    paging.take(all.into_iter().filter(|it| words.are_in(&[&it.agent, &it.client_name])));
                json!({ "sign_ins": sign_ins, "total": total })
            }
            Self::Calls(request) => json!(console.read_timeline(request).await?.get_ref()),
            Self::Captures { paging } => json!(core.capture().list(paging).await?.get_ref()),
            Self::Board(request) => json!(console.read_board(request).await?.get_ref()),
            Self::Task(request) => {
                json!(TaskReport { diff: None, ..console.read_task(request).await?.into_inner() })
            }
            Self::Changes { id } => branches::changes(&id).await?,
            Self::Lanes => json!(spawn_blocking(move || control::read_status(&lanes)).await??),
            Self::Runs { paging } => json!(console.search_runs(paging).await?.get_ref()),
            Self::RunLog(request) => spawn_blocking(move || run_log(&lanes, request)).await??,
            Self::Mail(request) => json!(console.search_mail(request).await?.get_ref()),
            Self::Memory(request) => json!(console.search_memory(request).await?.get_ref()),
            Self::Entry(entry) => json!(console.read_entry(entry).await?.get_ref()),
        })
    }
}

async fn frame(core: &AdminApi) -> Result<Value> {
    let first =
        InboxSearch { paging: Some(Paging { limit: 1, ..Paging::default() }), ..InboxSearch::default() };
    let waiting = core.console().search_inbox(first).await?.into_inner().counts;
    let PendingEdits { files, version } = core.upkeep().read_pending(Empty {}).await?.into_inner();
    let files = files
        .iter()
        .map(|file| json!({ "name": file.name, "diff": Diff::of_unified(&file.diff), "error": file.error }));
    Ok(json!({
        "names": core.console().read_names(Empty {}).await?.get_ref(),
        "waiting": waiting,
        "edits": { "files": Value::from_iter(files), "version": version },
    }))
}

fn run_log(lanes: &Source, LogRequest { name, lines, words, .. }: LogRequest) -> Result<Value> {
    let ((text, is_whole), words) = (control::end_of_log(lanes, &name)?, Words::of(&words));
    let found: Vec<_> = text.lines().filter(|line| words.are_in(&[line])).collect();
    let earlier = found.len().saturating_sub(lines as usize);
    Ok(json!({ "lines": found[earlier..], "earlier": earlier, "is_cut": !is_whole }))
}
