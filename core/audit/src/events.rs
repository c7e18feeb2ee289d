//! What happens to the core itself, for the operator: to a file, to stdout and to subscribers.
//!
//! Any part of the core reports one with `tracing::info!(event = "reloaded", agents = 3)`, which becomes a
//! line of JSON. At `debug!` it is not printed. A field named `name.json` holds JSON text.

use std::{
    io::Write,
    path::Path,
    sync::{Arc, mpsc},
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::sync::broadcast;
use tracing::{
    Event, Level, Metadata, Subscriber,
    field::{Field, Visit},
    level_filters::LevelFilter,
    span,
};

use crate::daily::DailyFile;

/// Lines waiting for a slow reader of stdout or of the admin stream. The file loses none.
const QUEUED_LINES: usize = 1024;
const FLUSH_WAIT: Duration = Duration::from_millis(500);

enum Printed {
    Line(Arc<str>),
    Flush(mpsc::SyncSender<()>),
}

#[derive(Clone)]
pub struct EventLog {
    file: Arc<Mutex<DailyFile>>,
    stdout: Option<mpsc::SyncSender<Printed>>,
    subscribers: broadcast::Sender<Arc<str>>,
}

impl EventLog {
    /// Makes it the log of this process.
    pub fn install(dir: &Path, to_stdout: bool) -> Self {
        let file = Arc::new(Mutex::new(DailyFile::new(dir, "events")));
        let log = Self {
            file,
            stdout: to_stdout.then(start_printer),
            subscribers: broadcast::Sender::new(QUEUED_LINES),
        };
        let _ = tracing::subscriber::set_global_default(log.clone());
        log
    }

    pub fn subscribe(&self) -> broadcast::Receiver<Arc<str>> {
        self.subscribers.subscribe()
    }

    /// Gives stdout a moment to take the last lines. Blocks.
    pub fn flush(&self) {
        let (done, flushed) = mpsc::sync_channel(1);
        if self.stdout.as_ref().is_some_and(|stdout| stdout.try_send(Printed::Flush(done)).is_ok()) {
            let _ = flushed.recv_timeout(FLUSH_WAIT);
        }
    }
}

// tracing-subscriber's JSON format is not ours, and its registry only serves spans, which we do not use.
impl Subscriber for EventLog {
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.is_event()
            && (metadata.target().starts_with("switchboard") || is_exporters_warning(metadata))
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(LevelFilter::DEBUG)
    }

    fn event(&self, event: &Event) {
        let now = Timestamp::now();
        let mut fields =
            Fields(Map::from_iter([("ts".into(), switchboard_model::time::iso_time(now).into())]));
        if is_exporters_warning(event.metadata()) {
            fields.0.insert("event".into(), "trace_warning".into());
        }
        event.record(&mut fields);
        let line: Arc<str> = format!("{}\n", Value::Object(fields.0)).into();
        // There is nowhere left to report that this failed; stdout still has the line.
        let _ = self.file.lock().append_by_name(now, line.as_bytes());
        let _ = self.subscribers.send(line.clone());
        if let Some(stdout) = self.stdout.as_ref().filter(|_| *event.metadata().level() <= Level::INFO) {
            let _ = stdout.try_send(Printed::Line(line));
        }
    }

    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// Only the OpenTelemetry library knows of a setting that it passes over, or of spans that it drops.
fn is_exporters_warning(metadata: &Metadata) -> bool {
    metadata.target().starts_with("opentelemetry") && *metadata.level() <= Level::WARN
}

struct Fields(Map<String, Value>);

impl Visit for Fields {
    fn record_u64(&mut self, field: &Field, value: u64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.0.insert(field.name().into(), value.into());
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name().strip_suffix(".json") {
            Some(name) => self.0.insert(name.into(), value.parse().unwrap_or_default()),
            None => self.0.insert(field.name().into(), value.into()),
        };
    }

    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

/// Printing has its own thread, so that a pipe that nobody reads stalls no call.
fn start_printer() -> mpsc::SyncSender<Printed> {
    let (queue, lines) = mpsc::sync_channel(QUEUED_LINES);
    std::thread::spawn(move || {
        for printed in lines {
            match printed {
                Printed::Line(line) => drop(std::io::stdout().write_all(line.as_bytes())),
                Printed::Flush(done) => drop(done),
            }
        }
    });
    queue
}
