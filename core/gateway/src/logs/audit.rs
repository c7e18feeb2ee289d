//! One line for each call, written before its reply, with no argument or result values.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Serialize, Serializer};
use switchboard_proto::{
    json::{self, Object},
    jsonrpc,
    text::clip,
};
use tokio::sync::watch;

use super::daily::DailyFile;
use crate::{
    connector::Failure,
    identity::{Caller, Origin},
    notices::Notices,
    pipeline::{CallError, Stop},
    shape::Shaped,
};

pub(super) const PREFIX: &str = "audit";
const MAX_ERROR_CHARS: usize = 300;
/// Names come from the caller, and must not let it write lines of any length.
const MAX_NAME_CHARS: usize = 200;
const MAX_ARGUMENTS: usize = 64;

#[derive(Clone)]
pub struct Audit(Arc<Shared>);

struct Shared {
    dir: PathBuf,
    /// With whether its last write failed.
    file: Mutex<(DailyFile, bool)>,
    notices: Notices,
    written: watch::Sender<()>,
}

#[derive(Default, Serialize)]
struct Line<'a> {
    ts: &'a str,
    agent: &'a str,
    server: &'a str,
    method: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool: Option<&'a str>,
    via: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    ip: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ms: Option<u128>,
    ok: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    denied: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<usize>,
    #[serde(flatten)]
    shaped: Option<Shaped>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    cancelled: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    args: Option<&'a Shapes>,
}

impl Audit {
    pub fn new(dir: &Path, notices: Notices) -> Self {
        let file = Mutex::new((DailyFile::new(dir, PREFIX), false));
        Self(Arc::new(Shared { dir: dir.to_owned(), file, notices, written: watch::Sender::new(()) }))
    }

    pub fn dir(&self) -> &Path {
        &self.0.dir
    }

    /// Changes whenever a line is written.
    pub fn watch(&self) -> watch::Receiver<()> {
        self.0.written.subscribe()
    }

    /// Begins the line of one request. `server` is `-` if it is for no one connector.
    pub fn open(&self, caller: &Arc<Caller>, server: &str, method: &str, tool: Option<&str>) -> Record {
        let name = |text| clip(text, MAX_NAME_CHARS).to_owned();
        Record {
            audit: Some(self.clone()),
            caller: caller.clone(),
            server: name(server),
            method: name(method),
            tool: tool.map(name),
            args: None,
            shaped: None,
            started: Instant::now(),
        }
    }

    /// Records a request whose credential was missing or wrong.
    pub(crate) fn stranger(&self, origin: &Origin, request: &str) {
        self.write(Line {
            agent: "?",
            server: clip(origin.endpoint.as_deref().unwrap_or("-"), MAX_NAME_CHARS),
            method: clip(request, MAX_NAME_CHARS),
            via: origin.via_name(),
            ip: origin.address.as_deref(),
            denied: true,
            error: Some("invalid or missing token"),
            ..Line::default()
        });
    }

    fn write(&self, line: Line) {
        let now = Timestamp::now();
        let mut text = Vec::with_capacity(256);
        json::write(&mut text, &Line { ts: &crate::iso_time(now), ..line });
        text.push(b'\n');
        let (file, failing) = &mut *self.0.file.lock();
        let outcome = file.append(now, &text);
        if let (Err(error), false) = (&outcome, *failing) {
            self.0
                .notices
                .send(format!("The audit log in {} cannot be written: {error}.", self.0.dir.display()), None);
        }
        *failing = outcome.is_err();
        let _ = self.0.written.send(());
    }
}

/// The line of a request that has not ended. If it is dropped, the caller went away.
pub struct Record {
    /// Taken when the line is written.
    audit: Option<Audit>,
    caller: Arc<Caller>,
    server: String,
    method: String,
    tool: Option<String>,
    pub(crate) args: Option<Shapes>,
    shaped: Option<Shaped>,
    started: Instant,
}

impl Record {
    pub(crate) fn shaped(mut self, shaped: Option<Shaped>) -> Self {
        self.shaped = shaped;
        self
    }

    /// Writes no line, for a request that goes on as another.
    pub(crate) fn discard(mut self) {
        self.audit = None;
    }

    pub fn answered(mut self, bytes: usize, is_error: bool) {
        let error = is_error.then_some("the tool reported an error");
        let (shaped, bytes) = (self.shaped, self.shaped.map_or(bytes, |shaped| shaped.bytes));
        self.write(Line { ok: !is_error, bytes: Some(bytes), shaped, error, ..Line::default() });
    }

    pub fn denied(mut self, why: &str) {
        self.write(Line { denied: true, error: Some(why), ..Line::default() });
    }

    pub fn failed(mut self, error: &CallError) {
        let text = match error {
            // A server's own words may quote the arguments.
            CallError::Failed { failure: Failure::Rejected(error), .. } => {
                format!(
                    "the connector answered with error {}",
                    jsonrpc::error_code(error).unwrap_or_default()
                )
            }
            other => other.to_string(),
        };
        self.write(Line {
            denied: matches!(error, CallError::Denied(_) | CallError::Unauthenticated),
            cancelled: matches!(error, CallError::Stopped(Stop::Cancelled | Stop::Revoked)),
            error: Some(&text),
            ..Line::default()
        });
    }

    fn write(&mut self, outcome: Line) {
        let Some(audit) = self.audit.take() else { return };
        audit.write(Line {
            agent: &self.caller.agent.name,
            server: &self.server,
            method: &self.method,
            tool: self.tool.as_deref(),
            via: self.caller.origin.via_name(),
            ip: self.caller.origin.address.as_deref(),
            ms: (!outcome.denied).then(|| self.started.elapsed().as_millis()),
            error: outcome.error.map(|error| clip(error, MAX_ERROR_CHARS)),
            args: self.args.as_ref(),
            ..outcome
        });
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        self.write(Line {
            cancelled: true,
            error: Some("the caller went away; it may have run"),
            ..Line::default()
        });
    }
}

/// Each argument's name, with its length if it is text and otherwise its type.
pub(crate) struct Shapes(Vec<(String, Shape)>);

#[derive(Serialize)]
#[serde(untagged)]
enum Shape {
    Length(usize),
    Type(&'static str),
}

impl Serialize for Shapes {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, shape)| (name, shape)))
    }
}

pub(crate) fn argument_shapes(arguments: &Bytes) -> Option<Shapes> {
    let shape = |value: &Bytes| match value.first() {
        Some(b'"') => {
            let text = serde_json::from_slice::<String>(value);
            Shape::Length(text.map_or(value.len() - 2, |text| text.chars().count()))
        }
        Some(b't' | b'f') => Shape::Type("boolean"),
        Some(b'{' | b'[' | b'n') => Shape::Type("object"),
        _ => Shape::Type("number"),
    };
    let arguments = Object::parse(arguments).ok()?;
    let shapes = arguments.iter().map(|(name, value)| (clip(name, MAX_NAME_CHARS).to_owned(), shape(value)));
    Some(Shapes(shapes.take(MAX_ARGUMENTS).collect()))
}
