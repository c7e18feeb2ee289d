//! A server that is a child process: one JSON message on each line of its stdin and stdout.

#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod input;
pub mod keeper;
mod lines;
mod process;

use std::{
    path::PathBuf,
    sync::{Arc, LazyLock},
    time::Duration,
};

use bytes::Bytes;
use futures::future::BoxFuture;
use input::Input;
use lines::{Line, Lines};
use process::Process;
use switchboard_config::connections::Program;
use switchboard_model::connector::ConnectorError;
use switchboard_proto::{
    budget::Budget,
    json,
    jsonrpc::Incoming,
    limits::{CLIENT_LIMIT, HEAVY_JSON_BYTES},
    turns::TakingTurns,
    v1::Message,
};
use tokio::{net::unix::pipe, process::ChildStdout, sync::Semaphore, task::AbortHandle};

use crate::{os, outgoing::Outgoing, peer::Connection, router::Router};

/// How long after its output ends a process has to exit, so that the error can say how it did.
const EXIT_WAIT: Duration = Duration::from_secs(2);

/// Limits how many pipes are enlarged, since they count against a quota that all of the user's programs
/// share.
static WIDE_PIPES: Semaphore = Semaphore::const_new(16);

/// Messages over the clients' limit, from all servers. Each is soon cut or put on disk, which takes
/// several times its size, so the next waits for that.
static OVERSIZED: LazyLock<Budget> = LazyLock::new(Budget::default);
const MAX_OVERSIZED_BYTES: usize = 32 << 20;
/// A message may be kept for long, as a question or a tool list is, so the wait for room is limited.
const OVERSIZED_WAIT: Duration = Duration::from_secs(5);

struct StdioConnection {
    input: Arc<Input>,
    /// Aborting it closes the server's stdin.
    writer: AbortHandle,
    process: Arc<Process>,
}

pub(crate) async fn open(program: &Program, router: Arc<Router>) -> Result<Box<dyn Connection>, String> {
    let (process, stdin, stdout) =
        Process::start(program, &router.connector, &router.scope, &router.keeper).await?;
    let stdin = stdin.into_owned_fd().and_then(pipe::Sender::from_owned_fd);
    let stdin = Arc::new(stdin.map_err(|error| format!("its input is no pipe: {error}"))?);
    let (process, input) = (Arc::new(process), Arc::new(Input::new(&stdin)));
    let writer = tokio::spawn(write(stdin, input.clone(), router.clone(), process.clone())).abort_handle();
    tokio::spawn(read(stdout, router, process.clone()));
    Ok(Box::new(StdioConnection { input, writer, process }))
}

impl Drop for StdioConnection {
    fn drop(&mut self) {
        self.writer.abort();
    }
}

impl Connection for StdioConnection {
    fn send_request(&self, id: u64, request: Outgoing) -> BoxFuture<'_, ConnectorError> {
        match self.input.push(Some(id), request.to_message(id)) {
            Ok(()) => Box::pin(std::future::pending()),
            Err(failure) => Box::pin(std::future::ready(failure)),
        }
    }

    fn post(&self, message: Message) -> BoxFuture<'_, Result<(), ConnectorError>> {
        Box::pin(std::future::ready(self.input.push(None, message)))
    }

    fn withdraw(&self, id: u64) -> bool {
        self.input.withdraw(id)
    }

    fn has_read(&self, id: u64) -> bool {
        self.input.has_read(id)
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        self.writer.abort();
        Box::pin(self.process.stop())
    }

    fn pid(&self) -> Option<u32> {
        Some(self.process.pid)
    }

    fn input_pipe(&self) -> Option<PathBuf> {
        self.input.pipe_name()
    }
}

async fn write(stdin: Arc<pipe::Sender>, input: Arc<Input>, router: Arc<Router>, process: Arc<Process>) {
    let _ = input.write_to(&stdin).await;
    // If it has exited, the reader gives its last answers and then says how it ended.
    if tokio::time::timeout(EXIT_WAIT, process.exit()).await.is_err() {
        router.close("it closed its input");
    }
}

async fn read(stdout: ChildStdout, router: Arc<Router>, process: Arc<Process>) {
    let limit = router.connector.definition.max_message_bytes;
    let (mut lines, mut widened) = (Lines::new(TakingTurns::new(stdout), limit), None);
    while let Some(line) = lines.next().await {
        match line {
            Line::Whole(line) => {
                if line.len() > HEAVY_JSON_BYTES && widened.is_none() {
                    widened =
                        WIDE_PIPES.try_acquire().ok().inspect(|_| os::widen_pipe(lines.source().get_ref()));
                }
                if line.len() <= CLIENT_LIMIT {
                    deliver(&router, line).await;
                } else {
                    deliver(&router, OVERSIZED.count(line)).await;
                    let room = OVERSIZED.hold_when_below(0, MAX_OVERSIZED_BYTES);
                    let _ = tokio::time::timeout(OVERSIZED_WAIT, room).await;
                }
            }
            Line::TooLong { answers } => {
                let why = format!("its message is over the limit of {} MiB (`max_message_mb`)", limit >> 20);
                router.connector.log.note("skipped", why.as_bytes());
                answers.into_iter().for_each(|id| router.settle(id, Err(ConnectorError::Lost(why.clone()))));
            }
        }
        // Lines come from a buffer, which would otherwise let a flood keep the thread.
        tokio::task::consume_budget().await;
    }
    let exit = tokio::time::timeout(EXIT_WAIT, process.exit()).await;
    router.close(&exit.unwrap_or_else(|_| "it closed its output".into()));
}

async fn deliver(router: &Router, line: Bytes) {
    let json = line.clone();
    // Invalid UTF-8 is replaced, so that the rest of the message survives.
    let parse = move || Incoming::parse(&json).or_else(|_| Incoming::parse(&json::to_text(&json).into()));
    match json::off_thread_if_heavy(line.len(), parse).await {
        Ok(Incoming::One(message)) => router.receive(message, None),
        Ok(Incoming::Batch(messages)) if messages.iter().all(Result::is_ok) => {
            messages.into_iter().flatten().for_each(|message| router.receive(message, None));
        }
        _ if line.trim_ascii().is_empty() => {}
        _ => {
            router.connector.log.note("skipped on stdout", &line);
            if let Some(id) = lines::answered_id(&line) {
                router.settle(id, Err(ConnectorError::Lost("its answer is not valid JSON-RPC".into())));
            }
        }
    }
}
