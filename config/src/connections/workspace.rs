//! A connector's definition, filled in for the workspace that one of its processes serves.

use std::path::Path;

use url::Url;

use super::definition::{Connector, Isolate, Program, Transport};

pub const WORKSPACE_FOLDER: &str = "${workspaceFolder}";
const WORKSPACE_NAME: &str = "${workspaceFolderBasename}";
const SHELLS: [&str; 6] = ["sh", "bash", "zsh", "dash", "ksh", "fish"];

pub(super) fn is_variable(name: &str) -> bool {
    matches!(name, "workspaceFolder" | "workspaceFolderBasename")
}

pub(super) fn root_uri(root: String, base: &Path) -> String {
    let is_path = !root.starts_with("file://") && !root.starts_with(WORKSPACE_FOLDER);
    Url::from_file_path(base.join(&root)).ok().filter(|_| is_path).map_or(root, String::from)
}

impl Connector {
    /// Whether it has no meaning for a caller that works in no folder.
    pub fn needs_workspace(&self) -> bool {
        self.workspace
            .is_some_and(|uses| uses.is_named || self.isolate == Isolate::Workspace && !uses.is_optional)
    }

    /// The definition of one plain process in that folder. The error continues "connector <name>: ".
    pub fn in_workspace(&self, folder: &Path) -> Result<Self, String> {
        let mut filled = self.clone();
        let Some(uses) = filled.workspace.take() else { return Ok(filled) };
        let path = folder.to_str().ok_or("the workspace's name is not UTF-8")?;
        let name = path.rsplit('/').next().unwrap_or_default();
        let fill = |text: &mut String| {
            let pieces: Vec<_> =
                text.split(WORKSPACE_FOLDER).map(|piece| piece.replace(WORKSPACE_NAME, name)).collect();
            *text = pieces.join(path);
        };
        let fill_path = |path: &mut std::path::PathBuf| {
            let mut text = path.to_string_lossy().into_owned();
            fill(&mut text);
            *path = text.into();
        };
        match &mut filled.transport {
            Transport::Stdio(program) => {
                let is_plain = |c: char| c.is_alphanumeric() || "/._-+@,:".contains(c);
                if names_workspace_in_script(program) && !path.chars().all(is_plain) {
                    return Err(format!(
                        "a shell would misread this workspace's name. In its script, write \"$PWD\" for {WORKSPACE_FOLDER}"
                    ));
                }
                let Program { command, args, env, cwd } = program;
                [command].into_iter().chain(args).chain(env.values_mut()).for_each(fill);
                match uses.is_cwd {
                    true => folder.clone_into(cwd),
                    false => fill_path(cwd),
                }
            }
            Transport::Remote(remote) => {
                [&mut remote.url].into_iter().chain(remote.headers.values_mut()).for_each(fill);
            }
        }
        filled.roots.extend((uses.is_root && folder.parent().is_some()).then(|| path.to_owned()));
        for root in &mut filled.roots {
            fill(root);
            *root = root_uri(std::mem::take(root), folder);
        }
        if let Some(sandbox) = &mut filled.sandbox {
            sandbox.read.iter_mut().chain(&mut sandbox.write).for_each(fill_path);
            sandbox.has_cwd |= uses.is_cwd;
        }
        Ok(filled)
    }
}

/// A folder's name is chosen by whoever made the folder, so it must never be run as code.
fn names_workspace_in_script(program: &Program) -> bool {
    let is_shell = |word: &&String| SHELLS.contains(&word.rsplit('/').next().unwrap_or_default());
    let is_script_flag =
        |word: &&String| word.starts_with('-') && !word.starts_with("--") && word.contains('c');
    let mut words = [&program.command].into_iter().chain(&program.args);
    words.find(is_shell).is_some()
        && words.find(is_script_flag).is_some()
        && words.next().is_some_and(|script| script.contains("${workspaceFolder"))
}
