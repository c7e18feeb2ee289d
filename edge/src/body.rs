//! Reading a request's body. Only a short one that is already here is read for a stranger; for any
//! other, the core is first asked who is calling.

use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::{Body as _, Incoming};
use switchboard_proto::limits::MAX_REQUEST_BYTES;
use tokio::time::timeout;

use crate::{
    respond::{self, Response},
    visit::Visit,
};

const UNCHECKED_BYTES: usize = 64 << 10;
const UNCHECKED_WAIT: Duration = Duration::from_millis(100);
/// How long a known caller may pause in the middle of its body.
const STALL: Duration = Duration::from_secs(60);
const PUBLIC_WAIT: Duration = Duration::from_secs(10);
const DISCARD_FOR: Duration = Duration::from_secs(5);

pub struct Body {
    incoming: Incoming,
    /// The client sends nothing until it is asked to, which reading does.
    awaits_go_ahead: bool,
}

impl Body {
    pub fn new(incoming: Incoming, headers: &HeaderMap) -> Self {
        Self { incoming, awaits_go_ahead: headers.contains_key(header::EXPECT) }
    }

    pub async fn read(&mut self, visit: &Visit<'_>) -> Result<Bytes, Response> {
        let declared = usize::try_from(self.incoming.size_hint().lower()).unwrap_or(usize::MAX);
        let (mut body, mut is_checked, mut is_slow) = (Vec::new(), false, false);
        while !self.incoming.is_end_stream() {
            let size = declared.max(body.len());
            if !is_checked && (size > UNCHECKED_BYTES || is_slow || !visit.has_credential()) {
                visit.check().await?;
                is_checked = true;
            }
            if size > MAX_REQUEST_BYTES {
                break;
            }
            self.awaits_go_ahead = false;
            match timeout(if is_checked { STALL } else { UNCHECKED_WAIT }, self.incoming.frame()).await {
                Ok(Some(Ok(frame))) => body.extend_from_slice(frame.data_ref().map_or(&[], |data| data)),
                Ok(None) => break,
                Ok(Some(Err(_))) => {
                    return Err(respond::error(StatusCode::BAD_REQUEST, "the body is incomplete"));
                }
                Err(_) if is_checked => {
                    return Err(respond::error(StatusCode::REQUEST_TIMEOUT, "the body stopped arriving"));
                }
                Err(_) => is_slow = true,
            }
        }
        if declared.max(body.len()) > MAX_REQUEST_BYTES {
            return Err(respond::error(
                StatusCode::PAYLOAD_TOO_LARGE,
                "the body is over the limit of 20 MiB",
            ));
        }
        Ok(body.into())
    }

    /// A short body from anyone, such as a sign-in's form.
    pub async fn read_public(&mut self) -> Result<Bytes, Response> {
        self.awaits_go_ahead = false;
        match timeout(PUBLIC_WAIT, Limited::new(&mut self.incoming, UNCHECKED_BYTES).collect()).await {
            Ok(Ok(body)) => Ok(body.to_bytes()),
            Ok(Err(_)) => {
                Err(respond::error(StatusCode::PAYLOAD_TOO_LARGE, "the body is over the limit of 64 KiB"))
            }
            Err(_) => Err(respond::error(StatusCode::REQUEST_TIMEOUT, "the body stopped arriving")),
        }
    }

    /// A client that is still sending when the connection closes gets a reset, not our answer.
    pub fn discard_rest(mut self) {
        if !self.incoming.is_end_stream() && !self.awaits_go_ahead {
            tokio::spawn(timeout(DISCARD_FOR, async move {
                while let Some(Ok(_)) = self.incoming.frame().await {}
            }));
        }
    }
}
