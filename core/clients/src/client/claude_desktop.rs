//! Claude Desktop.

use super::{Client, Placeholders, Profile};

pub(super) const PROFILE: Profile = Profile {
    name: "claude-desktop",
    title: "Claude Desktop",
    folder: |folders| folders.applications().join("Claude"),
    user_file: |folders| Client::ClaudeDesktop.file("claude_desktop_config.json", folders),
    note: Some("It has no hooks, so tell it to call tasks__check_in when it starts."),
    placeholders: Placeholders::None,
    passes_shell_env: false,
    ..Profile::DEFAULT
};
