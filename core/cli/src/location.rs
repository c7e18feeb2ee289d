//! What this process can tell the core of where it works, and for which session.

use switchboard_process::procfs::{self, Stat};
use switchboard_proto::v1::LocalFacts;

const MAX_ANCESTORS: usize = 8;

/// The ids of these ancestors, or only the parent's pid on a system that does not list them.
fn process_ids(ancestors: &[Stat]) -> Vec<String> {
    match ancestors {
        [] => vec![std::os::unix::process::parent_id().to_string()],
        _ => ancestors.iter().map(Stat::id).collect(),
    }
}

pub fn current_folder() -> String {
    std::env::current_dir().unwrap_or_default().into_os_string().into_string().unwrap_or_default()
}

/// For an operator's command, which belongs to no session.
pub fn of_command() -> Option<LocalFacts> {
    Some(LocalFacts { folder: current_folder(), ..LocalFacts::default() })
}

/// For a server, whose parent is the client's window.
pub fn of_server(folder: String) -> LocalFacts {
    LocalFacts {
        folder,
        processes: process_ids(procfs::ancestors().next().as_slice()),
        ..LocalFacts::default()
    }
}

/// `conversation` is the hook's `session_id`.
pub fn of_hook(folder: String, conversation: &str) -> LocalFacts {
    of_hook_below(up_to_client(), folder, conversation)
}

/// This hook's ancestors, of which the last is its client.
pub fn up_to_client() -> Vec<Stat> {
    let mut ancestors: Vec<_> = procfs::ancestors().take(MAX_ANCESTORS).collect();
    let client = ancestors.iter().position(|process| !process.is_shell());
    ancestors.truncate(client.map_or(MAX_ANCESTORS, |index| index + 1));
    ancestors
}

pub fn of_hook_below(ancestors: Vec<Stat>, folder: String, conversation: &str) -> LocalFacts {
    // Codex runs every window in one process, and names the conversation in its calls too.
    let has_threads = ancestors.last().is_some_and(|client| client.name.starts_with("codex"));
    LocalFacts {
        folder,
        processes: process_ids(&ancestors),
        thread: if has_threads { conversation.to_owned() } else { String::new() },
        conversation: conversation.to_owned(),
        is_hook: true,
        ..LocalFacts::default()
    }
}
