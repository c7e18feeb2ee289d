//! An agent with a shell runs as the operator's user. Its commands are told from the operator's by
//! the processes that they descend from.

use prost::Message;
use switchboard_model::{Error, ErrorCode};
use switchboard_process::{lane_run, procfs};
use switchboard_proto::v1::{
    AddConnectorsRequest, CallToolRequest, ChangeAgentRequest, SetAccessRequest, Setting,
    change_agent_request::Change, setting, value,
};

use crate::core::Core;

/// They only read, take away or keep up. A method that is not listed is refused, so a new one is too.
const HARMLESS: [&str; 21] = [
    "Admin.RestartConnector",
    "Arp.RevokeGrant",
    "Backups.Backup",
    "Backups.BackupInto",
    "Backups.Download",
    "Backups.Export",
    "Capture.Stop",
    "Guard.EndStanding",
    "Knowledge.GetMemory",
    "Knowledge.LastDirectoryRefresh",
    "Knowledge.LastNotesRefresh",
    "Knowledge.ListMemory",
    "Knowledge.ReadMemoryAccess",
    "Knowledge.ReadMemoryHistory",
    "Knowledge.RefreshDirectory",
    "Knowledge.RefreshNotes",
    "OauthAdmin.Revoke",
    "Search.ReloadModel",
    "Setup.CheckConnector",
    "Setup.CompareShell",
    "Setup.CompareVariables",
];

/// They show what the team or a server has written, past the tools that would mark its reader.
pub(super) const UNMARKED_READS: [&str; 14] = [
    "Admin.CallTool",
    "Arp.ListRequests",
    "Console.ReadBoard",
    "Console.ReadEntry",
    "Console.ReadTask",
    "Console.SearchInbox",
    "Console.SearchMail",
    "Console.SearchMemory",
    "Console.SearchRuns",
    "Knowledge.GetMemory",
    "Knowledge.ListMemory",
    "Knowledge.ReadMemoryHistory",
    "Mail.ListMail",
    "Upkeep.ReadLog",
];

fn narrows(Setting { keys, change, patterns }: &Setting) -> bool {
    match (&keys[..], change) {
        ([key], None) => !patterns.is_empty() && (key == "deny" || key == "ask"),
        ([key], Some(setting::Change::Value(to))) => {
            key == "guard" && patterns.is_empty() && to.kind == Some(value::Kind::Flag(true))
        }
        _ => false,
    }
}

fn is_harmless(core: &Core, method: &str, message: &[u8]) -> bool {
    match method {
        "Admin.ChangeAgent" => ChangeAgentRequest::decode(message).is_ok_and(|request| {
            matches!(request.change, Some(Change::Revoke(_) | Change::Oauth(false) | Change::Set(_)))
                && request.settings.iter().all(narrows)
        }),
        // As `sb tasks list` does.
        "Admin.CallTool" => CallToolRequest::decode(message).is_ok_and(|call| {
            let connector = core.services().connectors.get(&call.connector);
            call.connector == "tasks" && connector.is_ok_and(|tasks| tasks.hints(&call.tool).is_read_only)
        }),
        "Console.SetAccess" => SetAccessRequest::decode(message).is_ok_and(|request| !request.allow),
        "Setup.AddConnectors" => AddConnectorsRequest::decode(message).is_ok_and(|request| request.dry_run),
        _ => HARMLESS.contains(&method) || UNMARKED_READS.contains(&method),
    }
}

/// The session, lane run or connector that this process descends from, and whether it is guarded.
fn agent_above(core: &Core, pid: u32) -> Option<(String, bool)> {
    let connectors = core.loaded.lock().servers.clone();
    let servers: Vec<_> = connectors
        .iter()
        .flat_map(|(name, server)| server.pids().into_iter().map(move |pid| (pid, name)))
        .collect();
    // Whatever has started `sb up` chose the home and its files, so it is the operator, whatever else it runs.
    let starter = procfs::ancestors()
        .find(|process| process.name != "sb")
        .filter(|_| !core.is_ephemeral())
        .map(|process| process.pid);
    procfs::lineage(pid).skip(1).find_map(|process| {
        if lane_run::is_supervisor(&process) {
            return Some(("a lane's run".to_owned(), true));
        } else if let Some((_, name)) = servers.iter().find(|(pid, _)| *pid == process.pid) {
            return Some((format!("the connector {name}"), false));
        }
        // `sb stdio` that was tried by hand, or has lost its parent, does not make these a client.
        let may_be_client = !process.is_shell()
            && process.pid != 1
            && process.name != "systemd"
            && Some(process.pid) != starter;
        let session = core.services().sessions.run_by(&process.id()).filter(|_| may_be_client)?;
        let is_guarded =
            core.gateway.policy().registry.get(&session.agent).is_some_and(|agent| agent.settings.guard);
        Some((format!("the session {} ({})", session.name, process.name), is_guarded))
    })
}

/// `method` has side effects or is one of [`UNMARKED_READS`], and `pid` is the kernel's word on who calls it.
pub(super) fn check(core: &Core, pid: Option<u32>, method: &str, message: &[u8]) -> Result<(), Error> {
    match pid.and_then(|pid| agent_above(core, pid)) {
        None => Ok(()),
        Some((agent, true)) if UNMARKED_READS.contains(&method) && is_harmless(core, method, message) => {
            Err(Error::new(
                ErrorCode::NotAllowed,
                format_args!(
                    "this command was started from {agent}, which is guarded. Read the team's data with your tools."
                ),
            ))
        }
        Some(_) if is_harmless(core, method, message) => Ok(()),
        Some((agent, _)) => Err(Error::new(
            ErrorCode::NotAllowed,
            format_args!(
                "only the operator may do this, and this command was started from {agent}. Nothing was changed. \
                 If you are an agent, ask your user to run it in a terminal of their own."
            ),
        )),
    }
}
