//! `sb join`: this machine's clients, set up against the Switchboard on another.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use switchboard_clients::{
    client::Client,
    files::{Folders, read_text, write_or_delete},
    moving::{Instructions, Joining, Removal, added_clients, joined_clients},
    progress::spinner,
};
use switchboard_process::{
    home,
    output::{Output, warn},
};
use switchboard_proto::{
    link::Reply,
    v1::{
        Caller, Empty, JoinProposal, JoinRequest, JoinStatus, join_status::State, open::RequestKind,
        refusal::Reason,
    },
};
use url::{Host, Url};

use crate::{
    consent::Consent,
    plans,
    stdio::read_key,
    table,
    upstream::{Edge, Upstream, cause_of},
};

const POLL: Duration = Duration::from_secs(1);
/// Of answers that fail in a row, as while the server restarts.
const MAX_FAILURES: u32 = 60;
const MAX_NAME_CHARS: usize = 24;

#[derive(clap::Args)]
pub struct Args {
    /// Such as https://switchboard.example.com
    #[arg(required_unless_present = "undo")]
    url: Option<String>,
    /// What this machine is called in its agents' names, if not its host name
    #[arg(long)]
    name: Option<String>,
    /// Only these clients, instead of each that is installed
    #[arg(long, value_name = "CLIENT")]
    client: Vec<Client>,
    /// Send keys and calls unencrypted, on a network that is private or has its own encryption
    #[arg(long)]
    allow_http: bool,
    /// Leave CLAUDE.md, AGENTS.md and GEMINI.md as they are
    #[arg(long)]
    no_instructions: bool,
    /// Give the clients their files back
    #[arg(long, conflicts_with_all = ["url", "name", "client", "allow_http"])]
    undo: bool,
    #[command(flatten)]
    consent: Consent,
}

pub fn machine_name() -> String {
    let host = rustix::system::uname().nodename().to_string_lossy().to_lowercase();
    let plain =
        host.split('.').next().unwrap_or_default().chars().filter(|c| c.is_ascii_alphanumeric() || *c == '-');
    Some(plain.take(MAX_NAME_CHARS).collect::<String>())
        .filter(|name| !name.is_empty())
        .unwrap_or_else(|| "machine".into())
}

/// It holds the address that was joined, beside the clients' records.
fn joined_file(folders: &Folders) -> PathBuf {
    folders.variable_or("XDG_STATE_HOME", ".local/state").join("switchboard/joined")
}

fn joined(folders: &Folders) -> Result<Option<String>> {
    Ok(read_text(&joined_file(folders))?.map(|url| url.trim().to_owned()))
}

/// The address that this machine has joined, unless it has a home of its own or is told of one.
pub fn without_a_home() -> Result<Option<String>> {
    let is_told =
        ["SB_HOME", "SB_CONFIG_DIR", "SB_RUN_DIR"].into_iter().any(|name| home::variable(name).is_some());
    match Folders::locate() {
        Ok(folders) if !is_told && !home::config_dir()?.exists() => joined(&folders),
        _ => Ok(None),
    }
}

fn is_private(url: &str) -> bool {
    Url::parse(url).is_ok_and(|url| match url.host() {
        _ if url.scheme() == "https" => true,
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    })
}

async fn check(edge: &Edge, key: String) -> Reply {
    let caller = Caller { credential: key, ..Caller::default() };
    Upstream::There(edge.clone()).open(caller, RequestKind::Check(Empty {})).await.next().await
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    let folders = Folders::locate()?;
    let Some(edge) = args.url.as_deref().map(Edge::new).transpose()? else {
        return undo(&args, &folders, output).await;
    };
    let url = &edge.url;
    ensure!(
        args.allow_http || is_private(url),
        "over {url}, anyone on the way could read the keys. Use https, or pass --allow-http on a network that you trust."
    );
    if let Some(other) = joined(&folders)?.filter(|other| other != url) {
        bail!("this machine has joined {other}. Run `sb join --undo` first.");
    }
    let mut parts = Vec::new();
    for client in Client::all().filter(|client| {
        if args.client.is_empty() { client.is_installed(&folders) } else { args.client.contains(client) }
    }) {
        match Joining::plan(client, url, &folders) {
            Ok(part) => parts.push(part),
            Err(error) => warn(&format!("{} is skipped: {error:#}.", client.title())),
        }
    }
    ensure!(!parts.is_empty(), "there is no client to set up. Install one, or name it with --client.");
    for part in &mut parts {
        let Some(key) = part.saved_key.clone() else { continue };
        if matches!(check(&edge, key).await, Reply::Refused(refusal) if refusal.reason() == Reason::Unauthenticated)
        {
            part.saved_key = None;
        }
    }
    let clients: Vec<_> = parts.iter().map(|part| part.client).filter(|_| !args.no_instructions).collect();
    let mut instructions = Instructions::to_add(&clients, &folders);
    let changes_nothing = instructions.files.is_empty()
        && parts.iter().all(|part| part.files.is_empty() && part.saved_key.is_some());
    if !changes_nothing {
        if !output.json {
            print_plan(&parts, &instructions, url, &folders);
        }
        if !args.consent.is_given(output).await? {
            return output.report(&json!({ "url": url, "applied": false }), |_| {});
        }
    }

    let mut keyless: Vec<_> = parts.iter_mut().filter(|part| part.saved_key.is_none()).collect();
    if !keyless.is_empty() {
        let (machine, clients) = (
            args.name.clone().unwrap_or_else(machine_name),
            keyless.iter().map(|part| part.request()).collect(),
        );
        let agents = approval(&edge, JoinRequest { machine, clients, ..JoinRequest::default() }).await?;
        ensure!(agents.len() == keyless.len(), "{url} did not name an agent for each client");
        keyless.iter_mut().zip(agents).try_for_each(|(part, agent)| part.save_key(agent))?;
    }
    write_or_delete(&joined_file(&folders), Some(&format!("{url}\n")))?;
    parts.iter_mut().try_for_each(|part| part.write_files(&folders))?;
    instructions.apply(&folders);
    let joined = joined_clients(url, &folders)?;
    let agents: Value =
        joined.iter().map(|(client, agent, _)| json!({ "client": client.name(), "agent": agent })).collect();
    output.report(&json!({ "url": url, "applied": true, "clients": agents }), |_| {
        joined.iter().for_each(|(client, agent, _)| say!("{} is the agent {agent}.", client.title()));
        match changes_nothing {
            true => say!("This machine has joined {url}; nothing to change."),
            false => say!(
                "Joined {url}. Restart your clients. `sb status` checks them, and `sb join --undo` goes back."
            ),
        }
    })
}

fn print_plan(parts: &[Joining], instructions: &Instructions, url: &str, folders: &Folders) {
    for part in parts {
        say!("{}", part.client.title());
        if part.saved_key.is_none() {
            say!("+ an agent at {url}, once its operator approves");
        }
        part.files.iter().for_each(|file| {
            say!("~ {} gets Switchboard's entry or hooks; the rest stays", folders.show(file))
        });
    }
    plans::instructions_plan(instructions, folders);
}

/// Waits for the operator, and returns each client's agent.
async fn approval(edge: &Edge, mut request: JoinRequest) -> Result<Vec<String>> {
    let url = &edge.url;
    let ask = async |request: &JoinRequest| {
        let response = edge.post("/join").json(request).send().await;
        let response =
            response.map_err(|error| anyhow::anyhow!("cannot reach {url}: {}", cause_of(error)))?;
        let (status, answer) = (response.status(), response.json::<Value>().await.unwrap_or_default());
        match answer["error"].as_str() {
            _ if status.is_success() && answer["state"].is_string() => {
                Ok(serde_json::from_value::<JoinStatus>(answer)?)
            }
            Some(why) if status != reqwest::StatusCode::NOT_FOUND => bail!("{url} refused: {why}"),
            _ => bail!("{url} answered {status}, so it is no Switchboard, or an older one"),
        }
    };
    request.id = ask(&request).await?.id;
    let id = switchboard_process::text::printable(&request.id);
    eprintln!("Approve this in the console's inbox, or on the server with:\n\n  sb inbox approve {id}\n");
    let (_waiting, mut failures) = (spinner("Waiting for the operator"), 0);
    loop {
        tokio::time::sleep(POLL).await;
        let status = ask(&request).await;
        failures = if status.is_ok() { 0 } else { failures + 1 };
        match status {
            Ok(status) => match status.state() {
                State::Pending => {}
                State::Approved => return Ok(status.agents),
                State::Denied => bail!("the operator denied it. Nothing was changed."),
                State::Expired => bail!(
                    "it was not approved within 10 minutes, or the server has restarted. Run this again."
                ),
            },
            Err(error) if failures > MAX_FAILURES => return Err(error),
            Err(_) => {}
        }
    }
}

async fn undo(args: &Args, folders: &Folders, output: Output) -> Result<()> {
    let url =
        joined(folders)?.context("this machine has joined no Switchboard, so there is nothing to undo")?;
    let (mut removals, joined) = (Vec::new(), joined_clients(&url, folders)?);
    for (client, ..) in &joined {
        removals.push(Removal::plan(*client, false, folders).await?);
    }
    // A client that uses this machine's own Switchboard still needs its lines.
    let local = added_clients(folders)?
        .into_iter()
        .filter(|client| joined.iter().all(|(other, ..)| other != client))
        .collect::<Vec<_>>();
    let clients: Vec<_> =
        Client::all().filter(|client| !args.no_instructions && !local.contains(client)).collect();
    let mut instructions = Instructions::to_remove(&clients, folders);
    if !output.json {
        for removal in &removals {
            say!("{}", removal.kind.title());
            plans::removal_plan(removal, folders);
        }
        plans::instructions_plan(&instructions, folders);
    }
    if !args.consent.is_given(output).await? {
        return output.report(&removals, |_| {});
    }
    for removal in &mut removals {
        removal.apply(folders).await?;
    }
    instructions.apply(folders);
    write_or_delete(&joined_file(folders), None)?;
    output.report(&removals, |_| {
        say!("This machine has left {url}, and its keys are deleted. Restart your clients.")
    })
}

/// `sb status` and `sb doctor`, where there is no core to ask.
pub async fn status(url: &str, output: Output) -> Result<()> {
    let (edge, mut clients) = (Edge::new(url)?, Vec::new());
    for (client, agent, key_file) in joined_clients(url, &Folders::locate()?)? {
        let problem = match read_key(Some(&key_file)) {
            Err(error) => Some(format!("{error:#}. Run `sb join {url}` again.")),
            Ok(key) => match check(&edge, key).await {
                Reply::Refused(refusal) => {
                    Some(format!("{}. Enable {agent} there, or run `sb join {url}` again.", refusal.text))
                }
                Reply::Broken(switchboard_proto::link::LinkError::Elsewhere { why, .. }) => Some(why),
                _ => None,
            },
        };
        clients.push((client.name(), agent, problem));
    }
    let listed: Value = clients
        .iter()
        .map(|(client, agent, problem)| json!({ "client": client, "agent": agent, "problem": problem }))
        .collect();
    output.report(&json!({ "joined": url, "clients": listed }), |_| {
        say!("This machine uses the Switchboard at {url}.");
        for (client, agent, problem) in &clients {
            table::marked_row(table::mark(problem.is_none()), client, 16, problem.as_ref().unwrap_or(agent));
        }
    })?;
    ensure!(clients.iter().all(|(.., problem)| problem.is_none()), "not every client can use it");
    Ok(())
}

/// For the operator, who decides.
pub fn describe(JoinProposal { id, machine, address, agents, .. }: &JoinProposal) {
    say!(
        "{id}  a machine at {} asks to join, and calls itself {machine}",
        address.as_deref().unwrap_or("this one's address")
    );
    for agent in agents {
        let copy = agent.copy_of.as_ref().map(|model| format!(", as {model} has")).unwrap_or_default();
        say!(
            "    {} would get: {}{copy}",
            agent.name,
            if agent.grants.is_empty() { "nothing".to_owned() } else { agent.grants.join(" ") }
        );
        agent.settings.iter().for_each(|setting| say!("        {setting}"));
    }
    say!("    Approve only if you ran `sb join`, and it shows {id}.");
}
