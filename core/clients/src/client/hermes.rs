//! Hermes.

use super::{
    Client, Profile,
    hook::{self, HookFormat},
    load_env_file,
};

pub(super) const PROFILE: Profile = Profile {
    name: "hermes",
    title: "Hermes",
    program: Some("hermes"),
    folder: |folders| folders.variable_or("HERMES_HOME", ".hermes"),
    user_file: |folders| Client::Hermes.file("config.yaml", folders),
    servers_key: "mcp_servers",
    // Its only hook that adds context runs at every turn; a session's first is told everything.
    hooks: Some(HookFormat {
        idle_event: None,
        waking_item: None,
        file: |folders| Client::Hermes.user_file(folders),
        item: hook::bare,
        start_event: None,
        update_events: &["pre_llm_call"],
        version: None,
    }),
    note: Some("Hermes asks for your consent before it first runs the hook."),
    passes_shell_env: false,
    load_env: |_, folders| load_env_file(Client::Hermes.file(".env", folders)),
    ..Profile::DEFAULT
};
