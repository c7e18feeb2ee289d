//! `sb --help`, with the commands grouped by job. clap lists them in one group.

use std::fmt::Write;

/// The everyday ones first.
const GROUPS: [(&str, &[&str]); 7] = [
    ("Every day", &["status", "inbox", "console", "tasks", "talk", "memory", "log", "doctor"]),
    ("Setting up", &["setup", "join", "up", "down", "client", "import", "service", "model"]),
    (
        "Servers and their tools",
        &["connect", "secret", "login", "restart", "reload", "tools", "call", "capture", "changes"],
    ),
    (
        "Agents and what they may do",
        &["agent", "approvals", "approve", "deny", "standing", "marks", "explain", "oauth", "arp", "usage"],
    ),
    ("The team", &["sessions", "projects", "lanes", "directory", "notes"]),
    ("Your data", &["backup", "restore", "export"]),
    ("For clients and scripts", &["stdio", "check-in", "snippet", "notify", "completions"]),
];

pub fn grouped(command: clap::Command) -> clap::Command {
    let mut template = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    let header = *command.get_styles().get_header();
    for (title, names) in GROUPS {
        let _ = writeln!(template, "\n{header}{title}:{header:#}");
        for listed in names.iter().filter_map(|name| command.find_subcommand(name)) {
            let _ =
                writeln!(template, "  {:<12} {}", listed.get_name(), listed.get_about().unwrap_or_default());
        }
    }
    let _ =
        write!(template, "\n{header}Options:{header:#}\n{{options}}\n\n`sb help COMMAND` says more of each.");
    command.help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn each_command_is_in_one_group() {
        let command = crate::Cli::command();
        let mut commands: Vec<_> = command.get_subcommands().map(clap::Command::get_name).collect();
        let mut grouped: Vec<_> = super::GROUPS.iter().flat_map(|(_, names)| names.iter().copied()).collect();
        commands.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, commands);
    }
}
