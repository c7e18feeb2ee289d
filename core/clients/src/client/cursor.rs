//! Cursor.

use super::{
    Client, Profile,
    hook::{self, HookFormat},
};

pub(super) const PROFILE: Profile = Profile {
    name: "cursor",
    title: "Cursor",
    folder: |folders| folders.home.join(".cursor"),
    user_file: |folders| Client::Cursor.file("mcp.json", folders),
    project_file: Some(".cursor/mcp.json"),
    hooks: Some(HookFormat {
        idle_event: None,
        waking_item: None,
        file: |folders| Client::Cursor.file("hooks.json", folders),
        item: hook::bare,
        start_event: Some("sessionStart"),
        update_events: &[],
        version: Some(1),
    }),
    needs_cwd: true,
    splits_command: true,
    gives_roots: true,
    redirect_uri: |_, has_client_id| has_client_id.then(|| "http://localhost:8787/callback".into()),
    ..Profile::DEFAULT
};
