//! The formats of clients' hooks: how they are configured, what they are given and what they answer.

use std::path::PathBuf;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use switchboard_proto::v1::HookEvent;

use super::Client;
use crate::files::Folders;

/// Where and how a client lists the commands that it runs at its events.
pub struct HookFormat {
    pub file: fn(&Folders) -> PathBuf,
    /// Makes the item of an event's list that runs this command.
    pub item: fn(&str) -> Value,
    /// The event that gets the whole check-in.
    pub start_event: Option<&'static str>,
    /// The events that get only what is new.
    pub update_events: &'static [&'static str],
    /// The event at the end of a turn, which says that the session is idle.
    pub idle_event: Option<&'static str>,
    /// Makes the item that waits for news and then wakes the session, if the client can be woken.
    pub waking_item: Option<fn(&str) -> Value>,
    /// The `version` that its file must have.
    pub version: Option<u32>,
}

impl HookFormat {
    /// Claude Code's, which most clients follow.
    pub(super) const USUAL: Self = Self {
        file: |folders| Client::ClaudeCode.file("settings.json", folders),
        item: |command| json!({ "hooks": [typed(command)] }),
        start_event: Some("SessionStart"),
        update_events: &["UserPromptSubmit", "PostToolUse"],
        idle_event: None,
        waking_item: None,
        version: None,
    };
}

pub(super) fn bare(command: &str) -> Value {
    json!({ "command": command })
}

pub(super) fn typed(command: &str) -> Value {
    json!({ "type": "command", "command": command })
}

/// What a client writes to a hook's standard input.
#[derive(Default, Deserialize)]
pub struct HookInput {
    hook_event_name: Option<String>,
    pub session_id: Option<String>,
    /// Cursor's name for the session.
    conversation_id: Option<String>,
    /// A subagent has its parent's session, but not what the parent was told.
    pub agent_id: Option<String>,
    pub cwd: Option<String>,
    pub source: Option<String>,
    /// Cursor's, in place of `cwd`.
    #[serde(default)]
    pub workspace_roots: Vec<String>,
    cursor_version: Option<IgnoredAny>,
    /// VS Code and Gemini CLI send it; Claude Code does not.
    timestamp: Option<IgnoredAny>,
}

impl HookInput {
    pub fn session(&self) -> String {
        let session = self.session_id.as_ref().or(self.conversation_id.as_ref());
        session.into_iter().chain(&self.agent_id).map(String::as_str).collect::<Vec<_>>().join("/")
    }

    /// Cursor and VS Code run Claude Code's hooks too, and must not take its mail.
    pub fn is_run_by_another_client(&self, key_file: Option<&PathBuf>) -> bool {
        let client = key_file.and_then(|file| file.parent()?.file_name());
        client.is_some_and(|client| client == "claude-code")
            && (self.cursor_version.is_some() || self.timestamp.is_some())
    }

    pub fn starts_a_session(&self) -> bool {
        matches!(self.hook_event_name.as_deref(), Some("SessionStart" | "sessionStart"))
    }

    pub fn ends_a_turn(&self) -> bool {
        matches!(self.hook_event_name.as_deref(), Some("Stop" | "AfterAgent"))
    }

    pub fn event(&self) -> HookEvent {
        match self.hook_event_name.as_deref() {
            Some("UserPromptSubmit" | "BeforeAgent") => HookEvent::Prompt,
            // A subagent may work on while its session is idle.
            Some("PostToolUse" | "AfterTool") if self.agent_id.is_none() => HookEvent::Tool,
            // A conversation is compacted in the middle of a turn.
            Some("SessionStart") if self.source.as_deref() != Some("compact") => HookEvent::Idle,
            _ if self.ends_a_turn() => HookEvent::Idle,
            Some("SessionEnd") => HookEvent::End,
            _ => HookEvent::Other,
        }
    }

    pub fn answer(&self, text: &str) -> Value {
        match self.hook_event_name.as_deref().unwrap_or("SessionStart") {
            _ if self.ends_a_turn() => json!({ "decision": "block", "reason": text }),
            "sessionStart" => json!({ "additional_context": text }),
            "pre_llm_call" => json!({ "context": text }),
            event => json!({ "hookSpecificOutput": { "hookEventName": event, "additionalContext": text } }),
        }
    }
}
