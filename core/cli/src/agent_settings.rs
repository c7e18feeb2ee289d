//! A flag for each of an agent's settings.

use clap::builder::PossibleValuesParser;
use serde_json::{Value, json};
use switchboard_proto::{admin::setting, v1::Setting};

#[derive(clap::Args)]
#[command(next_help_heading = "Settings")]
pub struct Flags {
    /// Never allow these, whatever is granted. Adds to the list
    #[arg(long, value_name = "GRANT", num_args = 1..)]
    deny: Vec<String>,
    /// Hold these calls for your approval. Adds to the list
    #[arg(long, value_name = "GRANT", num_args = 1..)]
    ask: Vec<String>,
    /// Once it has read untrusted content, hold its calls that write or could carry data out
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    guard: Option<bool>,
    /// A rule on arguments, such as 'github:create_*=args.owner == "acme"'
    #[arg(long, value_name = "GRANT=CEL", value_parser = rule)]
    require: Vec<(String, String)>,
    /// At most so many calls, such as 600/min
    #[arg(long)]
    rate: Option<String>,
    /// When its key and sign-ins stop working: a date, an ISO time, or a span such as 7d
    #[arg(long, value_name = "WHEN")]
    expires: Option<String>,
    /// Shorter tool lists and results
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    compact: Option<bool>,
    /// Cut larger results, and keep the rest for read_result
    #[arg(long, value_name = "KB")]
    max_result_kb: Option<u32>,
    /// List all tools, all but the team's rarer ones, only those for searching, or all and those
    #[arg(long, value_parser = PossibleValuesParser::new(["all", "common", "search", "both"]))]
    tools: Option<String>,
    /// Keep these listed whatever `--tools` says. Adds to the list
    #[arg(long, value_name = "GRANT", num_args = 1..)]
    pin: Vec<String>,
    /// Open to OAuth sign-in
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    oauth: Option<bool>,
    /// The most sensitive memory that it may see
    #[arg(long, value_parser = PossibleValuesParser::new(["public", "internal", "restricted", "secret"]))]
    memory_clearance: Option<String>,
    /// May write facts
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    memory_admin: Option<bool>,
    /// The task lanes that it works
    #[arg(long, alias = "lane", value_name = "LANE,…", value_delimiter = ',')]
    lanes: Option<Vec<String>>,
    /// The only projects in which it may work: names from `sb projects`, or full paths
    #[arg(long, alias = "project", value_name = "PROJECT,…", value_delimiter = ',')]
    projects: Option<Vec<String>>,
    /// Connectors for which its client has an entry each, so that the combined entry leaves them out
    #[arg(long, value_name = "CONNECTOR,…", value_delimiter = ',')]
    own_entries: Option<Vec<String>>,
    /// Other names under which it gets mail
    #[arg(long, alias = "alias", value_name = "NAME,…", value_delimiter = ',')]
    aliases: Option<Vec<String>>,
    /// Who may start a turn of its idle sessions; `local` is you and the agents on this machine
    #[arg(long, value_parser = PossibleValuesParser::new(["anyone", "local", "operator", "off"]))]
    wake: Option<String>,
    /// May list and clean everyone's mail
    #[arg(long, value_name = "BOOL", num_args = 0..=1, default_missing_value = "true")]
    talk_admin: Option<bool>,
    /// Remove a setting first, such as rate, or one entry of it, such as grants.mail
    #[arg(long, value_name = "KEY")]
    unset: Vec<String>,
}

fn rule(text: &str) -> Result<(String, String), &'static str> {
    let (pattern, expression) =
        text.split_once('=').ok_or("write the pattern, then =, then the expression")?;
    Ok((pattern.trim().to_owned(), expression.trim().to_owned()))
}

/// A span is counted from now; anything else is for the core to judge.
fn absolute_time(text: String) -> String {
    let later = |span| jiff::Timestamp::now().checked_add(span).ok();
    humantime::parse_duration(&text).ok().and_then(later).map_or(text, |time| format!("{time:.0}"))
}

impl Flags {
    pub fn settings(self) -> Vec<Setting> {
        let unset = self.unset.iter().map(|key| match key.split_once('.') {
            Some((key, entry)) => setting(&[key, entry], Value::Null),
            None => setting(&[&key.replace('-', "_")], Value::Null),
        });
        let lists = [("deny", self.deny), ("ask", self.ask), ("pin", self.pin)];
        let lists = lists.into_iter().filter(|(_, patterns)| !patterns.is_empty());
        let values = json!({
            "guard": self.guard,
            "rate": self.rate,
            "expires": self.expires.map(absolute_time),
            "compact": self.compact,
            "max_result_kb": self.max_result_kb,
            "tools": self.tools,
            "oauth": self.oauth,
            "memory_clearance": self.memory_clearance,
            "memory_admin": self.memory_admin,
            "lanes": self.lanes,
            "projects": self.projects,
            "own_entries": self.own_entries,
            "aliases": self.aliases,
            "wake": self.wake,
            "talk_admin": self.talk_admin,
        });
        let values = values.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let lists = lists.map(|(key, patterns)| Setting { keys: vec![key.into()], patterns, change: None });
        let rules = self.require.iter().map(|(pattern, rule)| setting(&["require", pattern], json!(rule)));
        let values = values.map(|(key, value)| setting(&[key], value.clone()));
        unset.chain(lists).chain(rules).chain(values).collect()
    }
}
