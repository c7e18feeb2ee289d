//! `sb doctor`: the facts are gathered once, and each check is a function of them.

mod config;
mod connectors;
mod grants;
mod guard;
mod home;
mod notices;
mod programs;
mod search;

use std::{sync::Arc, time::Duration};

use switchboard_config::{ConfigError, agents::Agents, connections::Connections};
use switchboard_process::text::clip;
use switchboard_proto::v1::{Check, Finding, StatusResponse, ToolChange, Verdict};
use switchboard_store::FileError;
use tokio::time::{Instant, sleep};

use crate::{blocking, core::Core};

/// How long connectors that are starting are waited for.
const START_WAIT: Duration = Duration::from_secs(10);
const START_POLL: Duration = Duration::from_millis(100);
const MAX_FINDINGS: usize = 200;
const MAX_TEXT_CHARS: usize = 1000;

type Examine = fn(&Facts) -> Outcome;

const CHECKS: [(&str, Examine); 18] = [
    ("config", config::files),
    ("variables", config::variables),
    ("file modes", home::modes),
    ("sockets", home::sockets),
    ("commands", programs::commands),
    ("packages", programs::packages),
    ("exposure", programs::exposure),
    ("sandboxes", programs::sandboxes),
    ("connectors", connectors::states),
    ("sign-ins", connectors::sign_ins),
    ("tools", connectors::withheld_tools),
    ("grants", grants::unmatched),
    ("guard", guard::exposure),
    ("notices", notices::delivery),
    ("search", search::model),
    ("cage", home::cage),
    ("database", home::database),
    ("backup", home::backup),
];

struct Facts {
    core: Arc<Core>,
    /// The files as they are now, which need not be what runs.
    connections: Result<Connections, ConfigError>,
    agents: Result<Agents, ConfigError>,
    status: StatusResponse,
    held: Vec<ToolChange>,
    search: Option<(switchboard_search::meaning::Status, bool)>,
    /// What is wrong with the database, and what to do.
    database: Option<(FileError, String)>,
}

/// What one check found, or why it could not look.
type Outcome = Result<Report, &'static str>;

struct Report {
    findings: Vec<Finding>,
    /// What to say if there are none.
    all_well: String,
}

fn report(findings: impl IntoIterator<Item = Finding>, all_well: impl Into<String>) -> Outcome {
    Ok(Report { findings: findings.into_iter().collect(), all_well: all_well.into() })
}

/// Something does not work, or a secret is exposed.
fn problem(text: impl AsRef<str>, fix: impl Into<String>) -> Finding {
    Finding {
        level: Verdict::Problem.into(),
        text: clip(text.as_ref(), MAX_TEXT_CHARS).into(),
        fix: fix.into(),
    }
}

fn warning(text: impl AsRef<str>, fix: impl Into<String>) -> Finding {
    Finding { level: Verdict::Warning.into(), ..problem(text, fix) }
}

impl Facts {
    fn connections(&self) -> Result<&Connections, &'static str> {
        self.connections.as_ref().map_err(|_| "connections.yaml has a mistake")
    }

    /// An ephemeral core has no last good version to speak of.
    fn require_connectors(&self) -> Result<(), &'static str> {
        if self.core.is_ephemeral() { self.connections().map(drop) } else { Ok(()) }
    }

    fn require_running(&self) -> Result<(), &'static str> {
        if self.core.is_ephemeral() { Err("Switchboard is not running") } else { Ok(()) }
    }
}

pub async fn examine(core: Arc<Core>) -> Vec<Check> {
    let (began, is_starting) = (Instant::now(), || {
        core.services().connectors.all().values().any(|connector| connector.status().state == "starting")
    });
    while is_starting() && began.elapsed() < START_WAIT {
        sleep(START_POLL).await;
    }
    let (servers, mut held) = (core.loaded.lock().servers.clone(), Vec::new());
    for server in servers.values() {
        held.extend(server.changes().await.into_iter().flatten().filter(|change| change.held));
    }
    let (connections, agents) = (core.read_connections().await, core.read_agents().await);
    let store = core.services().store.clone();
    let database = match blocking(move || store.check()).await {
        Ok(()) => None,
        Err(error) => Some((error, core.database_advice().await)),
    };
    let search = search::try_model(&core).await;
    let facts = Facts { search, status: core.status().await, database, core, connections, agents, held };
    blocking(move || CHECKS.iter().map(|(name, examine)| check(name, examine(&facts))).collect()).await
}

fn check(name: &str, outcome: Outcome) -> Check {
    let (result, summary, findings) = match outcome {
        Err(why) => (Verdict::Skipped, why.into(), Vec::new()),
        Ok(Report { findings, all_well }) if findings.is_empty() => (Verdict::Ok, all_well, findings),
        Ok(Report { mut findings, .. }) => {
            findings.sort_by_key(|finding| finding.level() != Verdict::Problem);
            if let Some(more) = findings.len().checked_sub(MAX_FINDINGS).filter(|more| *more > 0) {
                findings.truncate(MAX_FINDINGS);
                findings.push(warning(format!("and {more} more"), "Fix these, then run `sb doctor` again."));
            }
            (findings[0].level(), String::new(), findings)
        }
    };
    Check { name: name.into(), result: result.into(), summary, findings }
}
