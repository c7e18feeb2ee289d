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
    lane_run,
    output::{self, Output},
    text::{clip, printable_lines},
};
use switchboard_proto::{
    dial, jsonrpc,
    link::{Link, LinkError, Receipts, Reply},
    tool_result::ToolResult,
    v1::{Caller, LocalFacts, Message, message::Kind, open::RequestKind},
};
use tokio::time::timeout;

use crate::{
    launch, location,
    stdio::read_key,
    upstream::{Edge, Upstream},
    wake,
};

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
    /// Use the Switchboard at this address, instead of this machine's
    #[arg(long)]
    url: Option<String>,
    /// The client's session, instead of the session_id on standard input
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Print plain text instead of a hook's JSON, as on a terminal
    #[arg(long)]
    text: bool,
    /// At the end of a turn: print nothing, and say that the session is idle
    #[arg(long, conflicts_with = "new")]
    idle: bool,
    /// As --idle, and then wake the session when mail or news comes
    #[arg(long, value_name = "CLIENT", conflicts_with_all = ["new", "idle"])]
    wake: Option<wake::Client>,
    /// The Codex process that a detached --wake waits for
    #[arg(long, hide = true, requires = "wake")]
    window: Option<u32>,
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
    LocalFacts {
        is_subagent: hook.agent_id.is_some(),
        is_start,
        event: hook.event().into(),
        ..location::of_hook(folder, conversation)
    }
}

/// A hook that fails gets in its user's way at every step, so this always succeeds.
pub async fn run(mut args: Args, output: Output) -> Result<()> {
    let outcome = match lane_run::key_file() {
        // Nothing wakes a lane's run, and only what is for its own key reaches it.
        Some(key_file) if args.wake.is_some() || !key_file.exists() => Ok(()),
        Some(key_file) => {
            args.key_file = Some(key_file);
            check_in(&args, false, output).await
        }
        None if args.wake.is_some() => between_turns(&args).await,
        None => check_in(&args, true, output).await,
    };
    if let Err(error) = outcome {
        output::warn(&format!("no check-in: {error:#}"));
    }
    Ok(())
}

async fn between_turns(args: &Args) -> Result<()> {
    let (key, edge) = (read_key(args.key_file.as_ref())?, Edge::chosen(args.url.as_deref())?);
    if let (Some(window), Some(thread)) = (args.window, &args.session) {
        return wake::wait_for_codex(&key, edge, window, thread).await;
    }
    let hook = read_hook(HOOK_INPUT_TIMEOUT).await;
    if hook.is_run_by_another_client(args.key_file.as_ref()) {
        return Ok(());
    }
    let idle = wake::Idle { key, edge, local: location_of(&hook), is_start: hook.starts_a_session() };
    idle.run(args.wake, args.key_file.as_deref(), args.timeout).await
}

async fn check_in(args: &Args, may_start: bool, output: Output) -> Result<()> {
    if args.idle {
        return between_turns(args).await;
    }
    let found = match Edge::chosen(args.url.as_deref())? {
        Some(edge) => Ok(Ok(Some(Upstream::There(edge)))),
        None => timeout(args.timeout, find_core()).await,
    };
    let Ok(mut core) = found else { return Ok(()) };
    let may_start = may_start && matches!(core, Ok(None)) && launch::is_set_up();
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

async fn find_core() -> Result<Option<Upstream>> {
    let socket = Sockets::locate()?.core;
    match dial::connect(&socket).await {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            Err(error).context(format!("cannot open {}", socket.display()))
        }
        connected => Ok(connected.ok().map(|channel| {
            Upstream::Here(Link::new(move || Box::pin(std::future::ready(Ok(channel.clone())))))
        })),
    }
}

/// `None` if the session has been told everything.
async fn ask(core: Upstream, args: &Args, hook: &HookInput, receipts: &Receipts) -> Result<Option<String>> {
    let session = args.session.clone().unwrap_or_else(|| hook.session());
    // Only mail, requests and news of its tasks are worth another turn, and each of them only one.
    let arguments = json!({
        "session": clip(&session, MAX_SESSION_CHARS),
        "new": args.new || hook.ends_a_turn(),
        "inbox_only": hook.ends_a_turn(),
    "is_subagent": hook.agent_id.is_some(),
    });
    let caller = Caller {
        credential: read_key(args.key_file.as_ref())?,
        local: Some(location_of(hook)),
        ..Caller::default()
    };
    let params = json!({ "name": "tasks__check_in", "arguments": arguments }).to_string();
    let call = RequestKind::Message(Message::request("1", "tools/call", params.into()));
    let result = match core.open(caller, call).await.leaving_receipt_in(receipts).next().await {
        Reply::Final { message, .. } if message.kind() == Kind::Result => ToolResult::read(&message.body),
        Reply::Final { message, .. } => bail!(jsonrpc::error_text(&message.body)),
        Reply::Refused(refusal) => bail!("{}. Check the key, and `sb agent list`.", refusal.text),
        // A laptop is often offline, and that is as quiet as a core that is down.
        Reply::Broken(LinkError::Elsewhere { .. }) => return Ok(None),
        Reply::Broken(broken) => bail!(broken),
        Reply::Interim(_) | Reply::Accepted => bail!("the core gave no answer"),
    };
    ensure!(!result.is_error, "{}", result.plain_text());
    Ok((!result.is_empty).then(|| result.plain_text()))
}
