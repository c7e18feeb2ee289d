//! VS Code.

use super::{
    Client, Profile,
    hook::{self, HookFormat},
};

pub(super) const PROFILE: Profile = Profile {
    name: "vscode",
    title: "VS Code",
    folder: |folders| folders.applications().join("Code/User"),
    user_file: |folders| Client::Vscode.file("mcp.json", folders),
    project_file: Some(".vscode/mcp.json"),
    servers_key: "servers",
    hooks: Some(HookFormat {
        file: |folders| folders.home.join(".copilot/hooks/switchboard.json"),
        item: hook::typed,
        ..HookFormat::USUAL
    }),
    has_entry_type: true,
    needs_cwd: true,
    expands_tilde: true,
    gives_roots: true,
    ..Profile::DEFAULT
};
