//! A client's own rules against Switchboard's commands and folders. They stop what a model types,
//! and not a script that it writes.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::Client;
use crate::files::Folders;

/// Those that decide or widen, and those that would leave the core without its sessions or its state.
const COMMANDS: [&str; 13] = [
    "approve",
    "inbox approve",
    "oauth approve",
    "standing add",
    "marks clear",
    "agent add",
    "agent grant",
    "agent rotate",
    "call",
    "console",
    "reload",
    "restore",
    "down",
];
const REASON: &str = "This is for the operator of Switchboard.";

pub enum DenyRules {
    /// Items for `permissions.deny` in the client's settings.
    Items(PathBuf, Vec<String>),
    /// A file of our own.
    File(PathBuf, String),
}

impl DenyRules {
    pub fn file(&self) -> &Path {
        let (Self::Items(file, _) | Self::File(file, _)) = self;
        file
    }
}

pub(super) fn for_claude_code(private: &[PathBuf], folders: &Folders) -> DenyRules {
    let programs = ["sb", "sb --json", "*/sb", "*/sb --json"];
    let commands = COMMANDS.iter().flat_map(|command| programs.map(|sb| format!("Bash({sb} {command}*)")));
    let paths = private.iter().map(|folder| folders.show(folder)).flat_map(|path| {
        // One slash would start from the folder of the settings.
        let root = if path.starts_with('/') { "/" } else { "" };
        ["Read", "Edit"].map(|tool| format!("{tool}({root}{path}/**)"))
    });
    DenyRules::Items(Client::ClaudeCode.file("settings.json", folders), commands.chain(paths).collect())
}

/// Folders can be denied only by a permissions profile, which would replace the user's sandbox mode.
pub(super) fn for_codex(_: &[PathBuf], folders: &Folders) -> DenyRules {
    let rule = |lead: &str, command: &str| {
        let words: Vec<&str> = lead.split(' ').chain(command.split(' ')).collect();
        format!("prefix_rule(pattern={}, decision=\"forbidden\", justification={REASON:?})\n", json!(words))
    };
    let rules = COMMANDS.iter().flat_map(|command| ["sb", "sb --json"].map(|lead| rule(lead, command)));
    DenyRules::File(Client::Codex.file("rules/switchboard.rules", folders), rules.collect())
}

/// Its patterns are matched against the arguments as JSON, where a quote ends a command and NUL a member.
pub(super) fn for_gemini(private: &[PathBuf], folders: &Folders) -> DenyRules {
    let below_home = |folder: &PathBuf| {
        regex::escape(&folder.strip_prefix(&folders.home).unwrap_or(folder).to_string_lossy())
    };
    let (commands, paths) =
        (COMMANDS.join("|").replace(' ', " +"), Vec::from_iter(private.iter().map(below_home)).join("|"));
    let file_tools =
        ["read_file", "read_many_files", "write_file", "replace", "list_directory", "glob", "grep_search"];
    let rules = [
        (
            json!("run_shell_command"),
            "commandRegex",
            format!(r#"(?:|env +|\w+=\S* +)(?:|\S*/)sb +(?:|--json +)(?:{commands})[ "]"#),
        ),
        (json!("run_shell_command"), "commandRegex", format!(r"[^\x00]*(?:{paths})[^\w.-]")),
        (
            json!(file_tools),
            "argsPattern",
            format!(r#"\x00"(?:file_path|dir_path|include)":[^\x00]*(?:{paths})[/"]"#),
        ),
    ];
    let rules = rules.map(|(tools, key, pattern)| {
        let pattern = json!(pattern);
        format!("[[rule]]\ntoolName = {tools}\n{key} = {pattern}\ndecision = \"deny\"\npriority = 999\ndenyMessage = {REASON:?}\n")
    });
    DenyRules::File(Client::Gemini.file("policies/switchboard.toml", folders), rules.join("\n"))
}
