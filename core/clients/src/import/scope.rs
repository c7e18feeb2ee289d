//! Where an imported server runs, who shares it, and for how long.

use std::path::PathBuf;

use serde_json::json;

use super::{
    folder,
    server::Server,
    text::{Text, WORKSPACE},
};
use crate::{client::Entry, files::Folders};

/// Long enough to restart a client without restarting its servers.
const LINGER: &str = "2m";

/// How a connector may differ from an entry, and still serve it.
#[derive(Default)]
pub struct Tolerance {
    /// Nothing shows that the server needs a folder, so a connector without one will do.
    pub folder: bool,
    /// It names no folders that roots could replace, so clients with and without roots may share it.
    pub roots: bool,
}

pub fn apply(server: &mut Server, entry: &Entry, names_folder: bool, folders: &Folders) -> Tolerance {
    let is_program = server.command.is_some();

    let has_own_cwd = normalize_cwd(server, folders);
    let gives_roots = entry.profile().gives_roots;
    let is_file_server = folder::is_file_server(server);

    let seen_in = entry.project.as_ref().map_or(&folders.current, |project| &project.folder);
    let needs_folder = names_folder
        || is_program && entry.project.is_some()
        || is_file_server && gives_roots
        || !has_own_cwd && (server.cwd.is_some() || folder::dependence(server, seen_in).is_some());
    let may_use_folder = is_program && !has_own_cwd && !is_file_server && !folder::is_folderless(server);
    let keeps_state = folder::keeps_state(server, &entry.name);
    let is_cautious = may_use_folder && !needs_folder && !keeps_state;
    let isolate =
        if keeps_state { Some("session") } else { (needs_folder || may_use_folder).then_some("workspace") };

    if server.cwd.as_ref().is_some_and(|cwd| cwd.preview() == WORKSPACE) {
        server.cwd = None;
    }

    // A file in the home is found from every folder, also from those outside it.
    let home = folders.home.canonicalize().ok();
    let project = entry.project.as_ref().filter(|project| Some(&project.folder) != home.as_ref());
    let settings = [
        // Roots may replace the folders in its arguments.
        ("roots", (!gives_roots && isolate.is_some()).then(|| json!([]))),
        ("isolate", isolate.map(|isolate| json!(isolate))),
        ("needs_workspace", is_cautious.then(|| json!(false))),
        ("projects", project.map(|project| json!([project.offered_in().to_string_lossy()]))),
        ("start", Some(json!("lazy"))),
        ("linger", is_program.then(|| json!(LINGER))),
        ("interactive", is_program.then(|| json!("elicitation"))),
    ];
    server.settings.extend(settings.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))));
    Tolerance {
        folder: is_cautious,
        roots: !is_file_server
            && !has_own_cwd
            && server.cwd.is_none()
            && !folder::names_folders(server, seen_in),
    }
}

/// Says whether it has a folder that is the same in every workspace.
fn normalize_cwd(server: &mut Server, folders: &Folders) -> bool {
    match server.cwd.as_ref().map(Text::preview) {
        Some(cwd) if cwd.starts_with(WORKSPACE) => false,
        Some(cwd) if cwd.starts_with(['/', '$']) => true,
        Some(cwd) if cwd == "~" || cwd.starts_with("~/") => {
            let path: PathBuf = folders.home.join(cwd[1..].trim_start_matches('/')).components().collect();
            server.cwd = Some(Text::plain(path.to_string_lossy()));
            true
        }
        Some(cwd) => {
            let rest: String =
                cwd.split('/').filter(|it| !["", "."].contains(it)).map(|it| format!("/{it}")).collect();
            server.cwd = Some(Text::in_workspace(&rest));
            false
        }
        None => false,
    }
}
