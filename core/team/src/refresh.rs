//! Keeping an index current: the timer, the record of the last refresh, and the operator's notice.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use switchboard_model::time::iso_time;
use switchboard_process::{home::path_variable, text::clip};
use switchboard_store::{
    Error,
    rusqlite::{self, Connection, OptionalExtension, params},
};
use tokio::time::{Instant, sleep_until};

use crate::Context;

const MAX_WARNINGS: usize = 50;
const MAX_PROBLEM_CHARS: usize = 500;
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
const LONGEST_PERIOD: Duration = Duration::from_secs(365 * 24 * 3600);

pub trait Refreshed: Send + Sync + 'static {
    /// Its `sb` command.
    const COMMAND: &'static str;
    /// The variable that sets the time between refreshes.
    const PERIOD_SETTING: &'static str;
    const USUAL_PERIOD: Duration;
    /// What says where the rows come from. If a reload changes it, a refresh follows at once.
    type Setup: PartialEq + Send;

    fn refresher(&self) -> &Refresher;
    /// `None` while nothing is set up.
    fn setup(&self) -> impl Future<Output = Option<Self::Setup>> + Send;
    /// Brings the table up to date, and returns an object of counts for the report.
    fn rebuild(&self, problems: &mut RefreshErrors) -> impl Future<Output = Result<Value, Error>> + Send;
}

pub struct Refresher {
    pub context: Context,
    one_at_a_time: tokio::sync::Mutex<()>,
}

impl Refresher {
    pub fn new(context: Context) -> Self {
        Self { context, one_at_a_time: Default::default() }
    }

    /// A relative path is from the working directory in the environment, and from the home in a file.
    pub fn path_setting(&self, name: &str) -> Option<PathBuf> {
        let written = self.context.setting(name)?;
        Some(path_variable(name).unwrap_or_else(|| self.context.home.join(written)))
    }
}

#[derive(Default)]
pub struct RefreshErrors {
    /// What could not be read, and why. Its rows stay as they were.
    pub errors: BTreeMap<String, String>,
    pub warnings: Vec<String>,
    unlisted_warnings: usize,
}

impl RefreshErrors {
    pub fn fail(&mut self, what: &str, why: impl ToString) {
        self.errors.entry(what.to_owned()).or_insert(clip(&why.to_string(), MAX_PROBLEM_CHARS).to_owned());
    }

    pub fn warn(&mut self, text: impl ToString) {
        match self.warnings.len() < MAX_WARNINGS {
            true => self.warnings.push(clip(&text.to_string(), MAX_PROBLEM_CHARS).to_owned()),
            false => self.unlisted_warnings += 1,
        }
    }

    pub fn absorb(&mut self, other: Self) {
        self.errors.extend(other.errors);
        other.warnings.into_iter().for_each(|warning| self.warn(warning));
        self.unlisted_warnings += other.unlisted_warnings;
    }
}

/// Refreshes now, after any refresh that is running, and returns the report.
pub async fn refresh<R: Refreshed>(index: &R) -> Result<Value, Error> {
    let Refresher { context, one_at_a_time } = index.refresher();
    let _turn = one_at_a_time.lock().await;
    let (began, mut problems) = (Instant::now(), RefreshErrors::default());
    let mut report = json!({ "at": iso_time(Timestamp::now()) });
    if let Value::Object(counts) = index.rebuild(&mut problems).await? {
        counts.into_iter().for_each(|(name, count)| report[name] = count);
    }
    if problems.unlisted_warnings > 0 {
        problems.warnings.push(format!("and {} more", problems.unlisted_warnings));
    }
    report["errors"] = json!(problems.errors);
    report["warnings"] = json!(problems.warnings);
    report["seconds"] = json!(began.elapsed().as_millis() as f64 / 1000.0);

    let saved = report.clone();
    let replace = move |db: &Connection| {
        let previous = last_report(db, R::COMMAND)?;
        save_report(db, R::COMMAND, &saved)?;
        Ok::<_, Error>(previous.unwrap_or_default())
    };
    let previous = context.store().write(replace).await?;
    // The causes stay on this machine: a notice may pass through a third party.
    let newly_failing = problems.errors.keys().filter(|what| previous["errors"][what].is_null());
    let names = newly_failing.map(String::as_str).collect::<Vec<_>>().join(", ");
    if !names.is_empty() {
        let command = R::COMMAND;
        let text = format!("The {command} refresh could not read {names}. Its old rows are kept.");
        context.notices.send(format!("{text} See `sb {command} status`."), None);
    }
    Ok(report)
}

pub fn last_report(db: &Connection, command: &str) -> rusqlite::Result<Option<Value>> {
    db.prepare_cached("SELECT report FROM refreshes WHERE name = ?")?
        .query_row([command], |row| row.get(0))
        .optional()
}

pub fn save_report(db: &Connection, command: &str, report: &Value) -> rusqlite::Result<()> {
    db.execute("INSERT OR REPLACE INTO refreshes VALUES (?, ?)", params![command, report]).map(drop)
}

/// Refreshes when the core starts, on a timer, and when a reload changes the setup.
pub fn keep_fresh<R: Refreshed>(index: &Arc<R>) {
    let (index, context) = (index.clone(), index.refresher().context.clone());
    if context.is_ephemeral {
        return;
    }
    tokio::spawn(async move {
        let mut reloads = context.env.clone();
        let mut last: Option<(Instant, Option<R::Setup>)> = None;
        // The first change says that the configuration has been read.
        let mut is_open = reloads.changed().await.is_ok();
        while is_open {
            let Some(period) = period::<R>(&context) else {
                is_open = reloads.changed().await.is_ok();
                continue;
            };
            let setup = index.setup().await;
            let began = match last.take() {
                Some((began, before)) if before == setup && began.elapsed() < period => began,
                _ => {
                    if let Err(error) = refresh_if_used(&*index, setup.is_some()).await {
                        let text = format!("The {} refresh failed: {error}", R::COMMAND);
                        context.notices.send(text, None);
                    }
                    Instant::now()
                }
            };
            last = Some((began, setup));
            tokio::select! {
                () = sleep_until(began + period) => {}
                changed = reloads.changed() => is_open = changed.is_ok(),
            }
        }
    });
}

/// Having nothing set up is a failure only if there were rows before.
async fn refresh_if_used<R: Refreshed>(index: &R, is_set_up: bool) -> Result<(), Error> {
    let store = index.refresher().context.store();
    let last = store.read(|db| last_report(db, R::COMMAND).map_err(Error::from)).await?;
    if is_set_up || last.is_some_and(|report| report["entries"] != 0) {
        refresh(index).await?;
    }
    Ok(())
}

/// `None` if the timer is off.
fn period<R: Refreshed>(context: &Context) -> Option<Duration> {
    let Some(written) = context.setting(R::PERIOD_SETTING) else { return Some(R::USUAL_PERIOD) };
    if written.eq_ignore_ascii_case("off") || written == "0" {
        return None;
    }
    let period = humantime::parse_duration(&written).unwrap_or_else(|_| {
        let error =
            format!("{} is not `off` or a time such as 30m, so the default applies", R::PERIOD_SETTING);
        tracing::info!(event = "config_warning", error);
        R::USUAL_PERIOD
    });
    Some(period.clamp(SHORTEST_PERIOD, LONGEST_PERIOD))
}
