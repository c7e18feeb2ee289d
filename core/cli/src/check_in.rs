//! `sb check-in`: an agent's check-in, in the form that its client's hooks want.

use std::{
    io::{ErrorKind, IsTerminal, Read},
    path::PathBuf,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;
use switchboard_clients::client::HookInput;
use switchboard_process::{
    home::Sockets,
    output::{self, Output},
    text::{clip, printable_lines},
};
use switchboard_proto::{
    dial, jsonrpc,
    link::{Link, Receipts, Reply},
    tool_result::ToolResult,
    v1::{Caller, LocalFacts, Message, Open, message::Kind, open::RequestKind},
};
use tokio::time::timeout;
use tonic::transport::Channel;

use crate::{launch, location, stdio::read_key};

/// A post-tool hook is given the tool's whole result.
const MAX_HOOK_BYTES: u64 = 64 << 20;
/// A script may leave standard input open and say nothing.
const HOOK_INPUT_TIMEOUT: Duration = Duration::from_secs(1);
/// Without a core the input is read only so that its writer meets no closed pipe.
const UNUSED_INPUT_TIMEOUT: Duration = Duration::from_millis(50);
const MAX_SESSION_CHARS: usize = 200;
const MAX_THREAD_CHARS: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Print only what this session has not been told, and nothing if that is nothing
    #[arg(long)]
    new: bool,
    /// Read the agent's key from this file, instead of from SB_KEY
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// The client's session, instead of the session_id on standard input
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Print plain text instead of a hook's JSON, as on a terminal
    #[arg(long)]
    text: bool,
    /// How long to wait for the core
    #[arg(long, default_value = "3s", value_parser = crate::duration::parse)]
    timeout: Duration,
}

async fn read_hook(time_limit: Duration) -> HookInput {
    if std::io::stdin().is_terminal() {
        return HookInput::default();
    }
    let reading = tokio::task::spawn_blocking(|| {
        let input = std::io::stdin().lock().take(MAX_HOOK_BYTES);
        serde_json::Deserializer::from_reader(input).into_iter().next()?.ok()
    });
    timeout(time_limit, reading).await.ok().and_then(|read| read.ok()?).unwrap_or_default()
}

fn location_of(hook: &HookInput) -> LocalFacts {
    let folder =
        hook.cwd.clone().or(hook.workspace_roots.first().cloned()).unwrap_or_else(location::current_folder);
    let conversation = clip(hook.session_id.as_deref().unwrap_or_default(), MAX_THREAD_CHARS);
    // The same event tells of a conversation that was compacted or cleared in an open window.
    let is_start = hook.starts_a_session() && !matches!(hook.source.as_deref(), Some("compact" | "clear"));
    LocalFacts { is_subagent: hook.agent_id.is_some(), is_start, ..location::of_hook(folder, conversation) }
}

/// A hook that fails gets in its user's way at every step, so this always succeeds.
pub async fn run(args: Args, output: Output) -> Result<()> {
    if let Err(error) = check_in(&args, output).await {
        output::warn(&format!("no check-in: {error:#}"));
    }
    Ok(())
}

async fn check_in(args: &Args, output: Output) -> Result<()> {
    let Ok(mut core) = timeout(args.timeout, find_core()).await else { return Ok(()) };
    let may_start = matches!(core, Ok(None)) && launch::is_set_up();
    let is_wanted = may_start || matches!(core, Ok(Some(_)));
    let hook = read_hook(if is_wanted { HOOK_INPUT_TIMEOUT } else { UNUSED_INPUT_TIMEOUT }).await;
    if hook.is_run_by_another_client(args.key_file.as_ref()) {
        return Ok(());
    }
    // The hook may run before any bridge has. A start that takes longer goes on without us.
    if may_start && hook.starts_a_session() {
        let start = async { launch::start().await.and(find_core().await) };
        core = timeout(args.timeout, start).await.unwrap_or(Ok(None));
    }
    let Some(core) = core? else { return Ok(()) };
    let receipts = Receipts::default();
    let Ok(text) = timeout(args.timeout, ask(core, args, &hook, &receipts)).await else {
        return Ok(());
    };
    match text? {
        None => {}
        Some(text) if !output.json && (args.text || std::io::stdout().is_terminal()) => {
            output::write(&(printable_lines(&text) + "\n"));
        }
        Some(text) => output::write_json(&hook.answer(&text).to_string()),
    }
    // Delivery is confirmed only after the write, which exits this process if the client has gone.
    receipts.confirm().await;
    Ok(())
}

async fn find_core() -> Result<Option<Channel>> {
    let socket = Sockets::locate()?.core;
    match dial::connect(&socket).await {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            Err(error).context(format!("cannot open {}", socket.display()))
        }
        connected => Ok(connected.ok()),
    }
}

/// `None` if the session has been told everything.
async fn ask(channel: Channel, args: &Args, hook: &HookInput, receipts: &Receipts) -> Result<Option<String>> {
    let session = args.session.clone().unwrap_or_else(|| hook.session());
    // Only mail and requests are worth another turn, and each of them only one.
    let arguments = json!({
        "session": clip(&session, MAX_SESSION_CHARS),
        "new": args.new || hook.ends_a_turn(),
        "inbox_only": hook.ends_a_turn(),
    });
    let caller = Caller {
        credential: read_key(args.key_file.as_ref())?,
        local: Some(location_of(hook)),
        ..Caller::default()
    };
    let params = json!({ "name": "tasks__check_in", "arguments": arguments }).to_string();
    let call = Open {
        caller: Some(caller),
        request_kind: Some(RequestKind::Message(Message::request("1", "tools/call", params.into()))),
        ..Open::default()
    };
    let link = Link::new(move || Box::pin(std::future::ready(Ok(channel.clone()))));
    let result = match link.open(call).await.leaving_receipt_in(Some(receipts)).next().await {
        Reply::Final { message, .. } if message.kind() == Kind::Result => ToolResult::read(&message.body),
        Reply::Final { message, .. } => bail!(jsonrpc::error_text(&message.body)),
        Reply::Refused(refusal) => bail!("{}. Check the key, and `sb agent list`.", refusal.text),
        Reply::Broken(broken) => bail!(broken),
        Reply::Interim(_) | Reply::Accepted => bail!("the core gave no answer"),
    };
    ensure!(!result.is_error, "{}", result.plain_text());
    Ok((!result.is_empty).then(|| result.plain_text()))
}
