//! Reading a request's body. The core checks the credential first, unless the body is short and
//! arrives at once.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as _, Incoming};
use switchboard_proto::{
    ErrorCode,
    budget::{self, Hold},
    limits::{MAX_OPEN_REQUEST_BYTES, MAX_REQUEST_BYTES},
};
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    Edge, accounts,
    context::RequestContext,
    respond::{self, Response},
};

const UNCHECKED_BYTES: usize = 64 << 10;
const UNCHECKED_WAIT: Duration = Duration::from_millis(100);
/// A known caller's whole body may take this many times `SB_CLIENT_TIMEOUT`.
const PAUSES_PER_BODY: u32 = 5;
const PUBLIC_WAIT: Duration = Duration::from_secs(10);
const DISCARD_FOR: Duration = Duration::from_secs(5);

pub struct Body {
    incoming: Incoming,
    /// The client waits for `100 Continue`, which hyper sends at the first read.
    expects_continue: bool,
}

impl Body {
    pub fn new(incoming: Incoming, headers: &HeaderMap) -> Self {
        Self { incoming, expects_continue: headers.contains_key(header::EXPECT) }
    }

    pub async fn read(&mut self, edge: &Edge, context: &RequestContext<'_>) -> Result<Bytes, Response> {
        let declared = usize::try_from(self.incoming.size_hint().lower()).unwrap_or(usize::MAX);
        let (mut body, mut is_slow, began) = (Vec::new(), false, Instant::now());
        // Present once the core knows the caller.
        let mut checked: Option<(Duration, Hold)> = None;
        loop {
            let (size, is_whole) = (declared.max(body.len()), self.incoming.is_end_stream());
            let needs_check = size > UNCHECKED_BYTES || !is_whole && (is_slow || !context.has_credential());
            if needs_check && checked.is_none() {
                context.check().await?;
                checked = Some((edge.settings.now().limits.timeout, context.account.requests.hold(0)));
            }
            if size > MAX_REQUEST_BYTES {
                return Err(too_large("20 MiB"));
            }
            if let Some((_, hold)) = &mut checked
                && !hold.try_grow(body.len() - hold.bytes(), MAX_OPEN_REQUEST_BYTES)
                && body.len() > UNCHECKED_BYTES
            {
                return Err(accounts::too_much_open());
            }
            if is_whole {
                break;
            }
            self.expects_continue = false;
            let deadline = match checked {
                Some((pause, _)) => (Instant::now() + pause).min(began + PAUSES_PER_BODY * pause),
                None => began + UNCHECKED_WAIT,
            };
            match timeout_at(deadline, self.incoming.frame()).await {
                Ok(Some(Ok(frame))) => body.extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
                Ok(None) => break,
                Ok(Some(Err(_))) => {
                    return Err(respond::refusal(
                        StatusCode::BAD_REQUEST,
                        ErrorCode::InvalidRequest,
                        "the body is incomplete",
                    ));
                }
                Err(_) if checked.is_some() => {
                    return Err(respond::refusal(
                        StatusCode::REQUEST_TIMEOUT,
                        ErrorCode::InvalidRequest,
                        "the body arrived too slowly",
                    ));
                }
                Err(_) => is_slow = true,
            }
        }
        Ok(match checked {
            Some((_, hold)) => budget::attach(body, hold),
            None => context.account.requests.count(body.into()),
        })
    }

    /// Reads a short body that needs no credential, such as a sign-in's form.
    pub async fn read_public(&mut self) -> Result<Bytes, Response> {
        self.expects_continue = false;
        match timeout(PUBLIC_WAIT, Limited::new(&mut self.incoming, UNCHECKED_BYTES).collect()).await {
            Ok(Ok(body)) => Ok(body.to_bytes()),
            Ok(Err(_)) => Err(too_large("64 KiB")),
            Err(_) => Err(respond::refusal(
                StatusCode::REQUEST_TIMEOUT,
                ErrorCode::InvalidRequest,
                "the body stopped arriving",
            )),
        }
    }

    /// Drains the body: a client that is still sending when the connection closes gets a reset, not our answer.
    pub fn discard_rest(mut self) {
        if !self.incoming.is_end_stream() && !self.expects_continue {
            tokio::spawn(timeout(DISCARD_FOR, async move {
                while let Some(Ok(_)) = self.incoming.frame().await {}
            }));
        }
    }
}

fn too_large(limit: &str) -> Response {
    respond::refusal(
        StatusCode::PAYLOAD_TOO_LARGE,
        ErrorCode::TooLarge,
        &format!("the body is over the limit of {limit}"),
    )
}
