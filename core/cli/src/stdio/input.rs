//! The client's lines, parsed into messages and held to the size and memory limits.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use switchboard_proto::{
    budget::{self, Budget},
    jsonrpc::{Incoming, Malformed, code},
    limits::{
        EXCHANGE_BYTES, MAX_OPEN_REQUEST_BYTES, MAX_REQUEST_BYTES, SHORT_REQUEST_RESERVE, TOO_MUCH_OPEN,
    },
    v1::{Message, message::Kind},
};
use tokio::{
    io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, BufReader},
    time::timeout,
};

use super::{CANCELLED, streams::Reader};

/// How long input waits for a call to end and make room. It has to go on, since a cancellation may follow.
const CAPACITY_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Input {
    stdin: BufReader<Reader>,
    requests: Budget,
    /// The last request found no room, so the next need not wait to find out.
    is_full: bool,
}

impl Input {
    pub(super) fn new(stdin: Reader) -> Self {
        Self { stdin: BufReader::new(stdin), requests: Budget::default(), is_full: false }
    }

    /// What the next line holds. A message that is refused comes as its refusal.
    pub(super) async fn next(&mut self) -> Result<Option<Result<Incoming, Malformed>>> {
        let line = loop {
            match read_line(&mut self.stdin).await? {
                None => return Ok(None),
                Some(Ok(line)) if line.trim_ascii().is_empty() => {}
                Some(line) => break line,
            }
        };
        Ok(Some(match line.and_then(|line| Incoming::parse(&line)) {
            // It frees room, and is not kept.
            Ok(Incoming::One(message)) if message.method == CANCELLED => Ok(Incoming::One(message)),
            Ok(Incoming::One(message)) => self.admit(message).await.map(Incoming::One),
            Ok(Incoming::Batch(mut batch)) => {
                for entry in &mut batch {
                    if let Ok(message) = entry {
                        *entry = self.admit(std::mem::take(message)).await;
                    }
                }
                Ok(Incoming::Batch(batch))
            }
            Err(malformed) => Err(malformed),
        }))
    }

    /// The message counts for as long as its body lives.
    async fn admit(&mut self, mut message: Message) -> Result<Message, Malformed> {
        // The core does this too, but the bridge opens some messages itself.
        message.check_limits()?;
        let size = message.body.len() + EXCHANGE_BYTES;
        let hold = if message.kind() == Kind::Request {
            let wait = if self.is_full { Duration::ZERO } else { CAPACITY_TIMEOUT };
            let hold = timeout(wait, self.requests.hold_when_below(size, MAX_OPEN_REQUEST_BYTES)).await;
            self.is_full = hold.is_err();
            hold.map_err(|_| Malformed {
                id: message.id.clone(),
                code: code::INTERNAL_ERROR,
                text: format!("Switchboard: {TOO_MUCH_OPEN}"),
            })?
        } else {
            self.requests.hold_when_below(size, MAX_OPEN_REQUEST_BYTES + SHORT_REQUEST_RESERVE).await
        };
        // A copy, since the line may be far longer than the body.
        message.body = budget::attach(message.body.to_vec(), hold);
        Ok(message)
    }
}

/// The next line; one over the limit is skipped, and reported.
async fn read_line(input: &mut (impl AsyncBufRead + Unpin)) -> Result<Option<Result<Bytes, Malformed>>> {
    let (mut line, mut is_too_long) = (Vec::new(), false);
    while input.take(MAX_REQUEST_BYTES as u64 + 1).read_until(b'\n', &mut line).await? > MAX_REQUEST_BYTES
        && !line.ends_with(b"\n")
    {
        is_too_long = true;
        line.clear();
    }
    if is_too_long {
        let text = "Invalid request: the message is over the limit of 20 MiB".to_owned();
        return Ok(Some(Err(Malformed { id: String::new(), code: code::INVALID_REQUEST, text })));
    }
    Ok((!line.is_empty()).then(|| Ok(line.into())))
}
