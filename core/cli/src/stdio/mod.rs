//! `sb stdio`: MCP's stdio transport, carried to `core.sock`, or to the edge of another machine.

mod input;
mod offline;
mod printer;
mod session;
mod start;
mod streams;

use std::{collections::HashMap, io::ErrorKind, path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use futures::{StreamExt, stream::FuturesUnordered};
use input::Input;
use parking_lot::Mutex;
use printer::QUEUED_LINES;

use switchboard_process::{
    home::{self, Sockets},
    lane_run, output,
    random::random_hex,
};
use switchboard_proto::{
    budget::Budget,
    json::{self, Object},
    jsonrpc::{Incoming, Malformed, code},
    link::{Link, LinkError, Receipts, Reply},
    v1::{Caller, Empty, LocalFacts, Message, Via, message::Kind, open::RequestKind, refusal::Reason},
};
use tokio::{
    sync::{mpsc, watch},
    task::{AbortHandle, JoinSet},
    time::{sleep, timeout},
};

use crate::{
    location,
    upstream::{Edge, Replies, Upstream},
};

/// Past this, the answers that a batch has so far are printed as an array of their own.
const MAX_GATHERED_BYTES: usize = 32 << 20;

const FINAL_CHECK_TIMEOUT: Duration = Duration::from_secs(1);
const LISTEN_RETRY: Duration = Duration::from_millis(50);
const REFUSED_RETRY: Duration = Duration::from_secs(60);
const ACKNOWLEDGED: &str = "notifications/subscriptions/acknowledged";
const CANCELLED: &str = "notifications/cancelled";
const TOOLS_CHANGED: &str = "notifications/tools/list_changed";
const LISTEN: &str = "subscriptions/listen";

#[derive(clap::Args)]
pub struct Args {
    /// Serve only this connector, with its tools under their own names
    connector: Option<String>,
    /// Read the agent's key from this file, instead of from SB_KEY
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    /// The folder in which the client works, if it does not start its servers there
    #[arg(long, value_name = "FOLDER")]
    workspace: Option<PathBuf>,
    /// Use the Switchboard at this address, instead of this machine's
    #[arg(long)]
    url: Option<String>,
    /// Do not start Switchboard if it is down
    #[arg(long)]
    no_start: bool,
}

/// The agent's key. It is never taken as an argument, which other users could see.
pub fn read_key(file: Option<&PathBuf>) -> Result<String> {
    let key = match file {
        Some(file) => std::fs::read_to_string(file)
            .with_context(|| format!("cannot read the key in {}", file.display()))?,
        None => home::variable("SB_KEY")
            .context("no key: set SB_KEY or pass --key-file. `sb agent add` makes one.")?,
    };
    // The last line, so that the saved output of `sb agent add` will do.
    Ok(key.trim_start_matches('\u{feff}').trim().lines().last().unwrap_or_default().trim().to_owned())
}

#[derive(Clone)]
struct Bridge {
    upstream: Upstream,
    /// Its session is filled in by `initialize`.
    caller: Arc<Mutex<Caller>>,
    lines: mpsc::Sender<printer::Line>,

    /// Replies that were fetched, and that the client has not read.
    unread: Budget,
    /// Answers that wait for the rest of their batch.
    gathered: Budget,
    input_has_ended: watch::Sender<bool>,
    location: watch::Sender<LocalFacts>,
    awaits_roots: watch::Sender<bool>,
    threads: Arc<Mutex<session::Threads>>,
    owed_handshake: Arc<Mutex<Option<Message>>>,
}

pub async fn run(mut args: Args) -> Result<()> {
    if let Some(key_file) = lane_run::key_file() {
        // A Switchboard that a run starts would end with it.
        args.no_start = true;
        args.key_file = Some(key_file).filter(|_| lane_run::is_for_servers()).or(args.key_file);
    }
    let caller = Caller {
        credential: read_key(args.key_file.as_ref())?,
        via: Via::Stdio.into(),
        connector: args.connector.unwrap_or_default(),
        window: random_hex::<12>(),
        ..Caller::default()
    };
    let folder = match &args.workspace {
        Some(folder) => folder
            .canonicalize()
            .with_context(|| format!("cannot open the workspace {}", folder.display()))?
            .to_string_lossy()
            .into_owned(),
        None => location::current_folder(),
    };
    let wants_roots = args.workspace.is_none() && session::is_home_or_root(folder.as_ref());
    let (lines, queued) = mpsc::channel(QUEUED_LINES);
    let upstream = match Edge::chosen(args.url.as_deref())? {
        Some(edge) => Upstream::There(edge),
        None => Upstream::Here(Link::to_socket(Sockets::locate()?.core)),
    };
    let bridge = Bridge {
        upstream,
        caller: Arc::new(Mutex::new(caller)),
        lines,

        unread: Budget::default(),
        gathered: Budget::default(),
        input_has_ended: Default::default(),
        location: watch::Sender::new(location::of_server(folder)),
        awaits_roots: Default::default(),
        threads: Arc::default(),
        owed_handshake: Arc::default(),
    };
    if match &bridge.upstream {
        Upstream::Here(link) => is_there(link, !args.no_start).await?,
        Upstream::There(_) => true,
    } {
        bridge.check().await?;
    }
    let (upstream, caller) = (bridge.upstream.clone(), bridge.caller.lock().clone());
    tokio::spawn(switchboard_process::memory::release_start_up_soon());

    let (input, stdout) = (Input::new(streams::input()), streams::output());
    let outcome = tokio::try_join!(bridge.read_input(input, wants_roots), printer::print_all(stdout, queued));
    if outcome.is_err() {
        // Once this is answered, the core has heard of the replies that were not written.
        let _ = timeout(FINAL_CHECK_TIMEOUT, async {
            upstream.open(caller, RequestKind::Check(Empty {})).await.next().await
        })
        .await;
    }
    outcome.map(drop)
}

/// A core that is away is waited for by each request, so that is only a warning.
async fn is_there(link: &Link, may_start: bool) -> Result<bool> {
    if may_start {
        start::whenever_needed(link).await;
    }
    match link.channel().await {
        Ok(_) => return Ok(true),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            bail!("cannot open {}: {error}", Sockets::locate()?.core.display())
        }
        Err(error) if error.kind() == ErrorKind::TimedOut => {
            output::warn("Switchboard's core does not answer. See `sb status`.")
        }
        Err(_) => output::warn("Switchboard is not running yet. Start it with `sb up`."),
    }
    Ok(false)
}

impl Bridge {
    /// Fails for a key or a connector that is refused, so that the client shows why.
    async fn check(&self) -> Result<()> {
        match self.open(RequestKind::Check(Empty {})).await.next().await {
            Reply::Refused(refusal) => {
                let hint = match refusal.reason() {
                    Reason::UnknownConnector => "See `sb connect list`",
                    Reason::Forbidden => "See the agent's grants and `projects`, and the connector's",
                    _ => "Check the key, and `sb agent list`",
                };
                bail!("{}. {hint}.", refusal.text)
            }
            Reply::Broken(LinkError::Elsewhere { why, .. }) => {
                output::warn(&format!("{why}. Each request tries again."))
            }
            _ => {}
        }
        Ok(())
    }

    async fn open(&self, request_kind: RequestKind) -> Replies {
        let thread = self.threads.lock().latest();
        self.open_in(thread, request_kind).await
    }

    async fn open_in(&self, thread: String, request_kind: RequestKind) -> Replies {
        let local = Some(LocalFacts { thread, ..self.location.borrow().clone() });
        let caller = Caller { local, ..self.caller.lock().clone() };
        self.upstream.open(caller, request_kind).await.within(&self.unread)
    }

    async fn print(&self, message: &Message) {
        self.print_line(vec![message.to_line().into()], None).await;
    }

    /// `receipts` are confirmed once the line is written.
    async fn print_line(&self, parts: Vec<Bytes>, receipts: Option<Receipts>) {
        let counted = parts.into_iter().map(|part| self.unread.count(part)).collect();
        let _ = self.lines.send((counted, receipts)).await;
    }

    /// Returns when the input has ended and its calls have been answered.
    async fn read_input(self, mut input: Input, wants_roots: bool) -> Result<()> {
        let (mut calls, mut listening) = (JoinSet::new(), JoinSet::new());
        let (mut by_id, mut is_initialized) = (HashMap::<String, AbortHandle>::new(), false);
        let mut asks_for_roots = false;
        listening.spawn(self.clone().stay_attached(String::new()));
        while let Some(incoming) = input.next().await? {
            while calls.try_join_next().is_some() || listening.try_join_next().is_some() {}
            if by_id.len() > 2 * (calls.len() + listening.len()) {
                by_id.retain(|_, task| !task.is_finished());
            }
            match incoming {
                Err(malformed) => self.print(&malformed.reply()).await,
                Ok(Incoming::Batch(batch)) => {
                    // Its refusals take room too, so it waits while the client is not reading.
                    drop(self.lines.reserve().await);
                    calls.spawn(self.clone().batch(batch));
                }
                // Dropping the exchange cancels the call, and no answer follows.
                Ok(Incoming::One(message)) if message.method == CANCELLED => {
                    let id = Object::parse(&message.body)
                        .ok()
                        .and_then(|params| Some(json::to_text(params.get("requestId")?)));
                    id.and_then(|id| by_id.remove(&id)).iter().for_each(AbortHandle::abort);
                }
                Ok(Incoming::One(message)) if message.method == "notifications/initialized" => {
                    if !std::mem::replace(&mut is_initialized, true) {
                        if asks_for_roots {
                            self.ask_for_roots().await;
                        }
                        listening.spawn(self.clone().listen(None));
                    }
                }
                Ok(Incoming::One(message))
                    if message.method == "notifications/roots/list_changed" && asks_for_roots =>
                {
                    self.ask_for_roots().await
                }
                Ok(Incoming::One(message))
                    if message.kind() != Kind::Request && message.id == session::ROOTS_REQUEST =>
                {
                    self.take_roots(&message)
                }
                Ok(Incoming::One(message)) if message.kind() != Kind::Request => {
                    drop(calls.spawn(self.clone().call(message)))
                }
                Ok(Incoming::One(message)) if message.method == LISTEN => {
                    by_id.insert(message.id.clone(), listening.spawn(self.clone().listen(Some(message))));
                }
                Ok(Incoming::One(message)) => {
                    asks_for_roots |=
                        wants_roots && message.method == "initialize" && session::offers_roots(&message);
                    drop(by_id.insert(message.id.clone(), calls.spawn(self.clone().call(message))))
                }
            }
        }
        self.input_has_ended.send_replace(true);
        while calls.join_next().await.is_some() {}
        listening.shutdown().await;
        self.threads.lock().detach();
        Ok(())
    }

    async fn call(self, message: Message) {
        // It stays counted until its answer is printed.
        let _request = message.body.clone();
        let receipts = Receipts::default();
        if let Some(answer) = self.answer(message, &receipts).await {
            self.print_line(answer.into_line_parts(), Some(receipts)).await;
        }
    }

    async fn batch(self, batch: Vec<Result<Message, Malformed>>) {
        let _requests: Vec<Bytes> = batch.iter().flatten().map(|message| message.body.clone()).collect();
        let receipts = Receipts::default();
        let answers = batch.into_iter().map(async |message| match message {
            Ok(message) => self.answer(message, &receipts).await,
            Err(malformed) => Some(malformed.reply()),
        });
        let numbered = answers.enumerate().map(async |(index, answer)| Some((index, answer.await?)));
        let (mut answers, mut gathered) = (numbered.collect::<FuturesUnordered<_>>(), Vec::new());
        while let Some(answer) = answers.next().await {
            gathered
                .extend(answer.map(|(index, answer)| (index, self.gathered.count(answer.to_json().into()))));
            if !gathered.is_empty() && (answers.is_empty() || self.gathered.used() > MAX_GATHERED_BYTES) {
                gathered.sort_by_key(|(index, _)| *index);
                let mut line = Vec::from(json::array(gathered.drain(..).map(|(_, answer)| answer)));
                line.push(b'\n');
                self.print_line(vec![line.into()], Some(receipts.take())).await;
            }
        }
    }

    /// Prints what comes before the answer, and returns the answer if the message wants one.
    async fn answer(&self, message: Message, receipts: &Receipts) -> Option<Message> {
        let id = (message.kind() == Kind::Request).then(|| message.id.clone());
        let thread = self.thread_of(&message);
        if id.is_some() {
            self.wait_for_roots().await;
        }
        let request = matches!(self.upstream, Upstream::There(_)).then(|| message.clone());
        let mut exchange =
            self.open_in(thread, RequestKind::Message(message)).await.leaving_receipt_in(receipts);
        let (mut questions, mut has_ended) = (Vec::<String>::new(), self.input_has_ended.subscribe());
        loop {
            let reply = tokio::select! {
                reply = exchange.next() => Some(reply),
                _ = has_ended.wait_for(|has_ended| *has_ended), if !questions.is_empty() => None,
            };
            let Some(reply) = reply else {
                // The core ignores this for a question that has had its answer.
                for id in std::mem::take(&mut questions) {
                    let refusal = Message::error(&id, code::INTERNAL_ERROR, "The client has gone");
                    self.open(RequestKind::Message(refusal)).await.next().await;
                }
                continue;
            };
            match reply {
                Reply::Interim(message) => {
                    questions.extend((message.kind() == Kind::Request).then(|| message.id.clone()));
                    self.print(&message).await;
                }
                Reply::Final { message, session, .. } if !session.is_empty() => {
                    self.caller.lock().session = session;
                    return Some(message);
                }
                last @ Reply::Broken(_) => {
                    let id = id?;
                    return request
                        .and_then(|request| self.answer_offline(request))
                        .or_else(|| last.into_message(&id));
                }
                last => return last.into_message(&id?),
            }
        }
    }

    /// Listens again after each restart of the core, so that the client need not. `request` is a
    /// stateless client's `subscriptions/listen`; a stateful client sends none.
    async fn listen(self, request: Option<Message>) {
        let mut has_begun = false;
        self.wait_for_roots().await;
        loop {
            self.make_owed_handshake().await;
            let mut exchange =
                self.open(request.clone().map_or(RequestKind::Listen(Empty {}), RequestKind::Message)).await;
            loop {
                match (exchange.next().await, &request) {
                    // The next core may have read other grants.
                    (Reply::Accepted, None) if std::mem::replace(&mut has_begun, true) => {
                        self.print(&Message::notification(TOOLS_CHANGED, Bytes::new())).await;
                    }
                    // The server may have come back just after the last try.
                    (Reply::Accepted, _) => self.make_owed_handshake().await,
                    (Reply::Interim(message), _)
                        if message.method == ACKNOWLEDGED && std::mem::replace(&mut has_begun, true) =>
                    {
                        let mut params = Object::parse(&message.body).unwrap_or_default();
                        if params
                            .object("notifications")
                            .is_some_and(|asked| asked.read("toolsListChanged") == Some(true))
                        {
                            params.retain(|key| key == "_meta");
                            self.print(&Message::notification(TOOLS_CHANGED, params.to_bytes())).await;
                        }
                    }
                    (Reply::Interim(message), _) => self.print(&message).await,
                    (Reply::Final { message, .. }, _) if message.kind() == Kind::Result => break,
                    (Reply::Broken(_), _) => break,
                    // The key may be enabled again. Each refusal is audited, so it is tried seldom.
                    (_, None) => break sleep(REFUSED_RETRY).await,
                    (last, Some(request)) => {
                        if let Some(error) = last.into_message(&request.id) {
                            self.print(&error).await;
                        }
                        return;
                    }
                }
            }
            sleep(LISTEN_RETRY).await;
        }
    }
}
