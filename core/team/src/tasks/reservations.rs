//! Paths in a repository that an agent has said it is editing. Nothing locks the files themselves.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};
use switchboard_model::{Error, marks::items};
use switchboard_process::text::clip;
use switchboard_store::rusqlite::{self, Connection, Params, params};

use super::{
    arguments::{DEFAULT_TTL_MINUTES, Reserve, Unreserve},
    globs,
    globs::Glob,
    holders::{self, Holder},
    rules::Actor,
};

use crate::marks::RESERVATIONS;

const MAX_PATHS: usize = 100;
const MAX_PATH_CHARS: usize = 300;
const MAX_PER_REPO: usize = 1000;
const MAX_PER_AGENT: usize = 2000;
const MAX_LISTED: usize = 100;
/// The comparing is done in the writer, which everyone waits for. This is some tens of milliseconds.
const MAX_STEPS: usize = 10_000_000;

#[derive(Serialize)]
pub struct Reservation {
    repo: String,
    path: String,
    holder: String,
    #[serde(skip)]
    window: Holder,
    #[serde(skip_serializing_if = "Option::is_none")]
    task: Option<String>,
    expires: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

fn select(db: &Connection, condition: &str, params: impl Params) -> rusqlite::Result<Vec<Reservation>> {
    let sql = format!(
        "SELECT agent, window, token, session, folder, repo, path, task_id, expires, reason
         FROM task_reservations {condition}"
    );
    let mut query = db.prepare_cached(&sql)?;
    let rows = query.query_map(params, |row| {
        let window = holders::read(row)?;
        Ok(Reservation {
            repo: row.get(5)?,
            path: row.get(6)?,
            task: row.get(7)?,
            expires: row.get::<_, Option<i64>>(8)?.and_then(|seconds| Timestamp::from_second(seconds).ok()),
            reason: row.get(9)?,
            holder: window.agent.clone(),
            window,
        })
    })?;
    rows.collect()
}

/// The first ones, and how many there are.
pub fn list(db: &Connection, hidden_repos: Vec<String>) -> Result<(Vec<Reservation>, usize), Error> {
    let hidden = Value::from(hidden_repos);
    let shown =
        "WHERE (expires IS NULL OR expires > unixepoch()) AND repo NOT IN (SELECT value FROM json_each(?))";
    let first = select(db, &format!("{shown} ORDER BY repo, path LIMIT ?"), (&hidden, MAX_LISTED))?;
    let mut count = db.prepare_cached(&format!("SELECT count(*) FROM task_reservations {shown}"))?;
    Ok((first, count.query_row([&hidden], |row| row.get(0))?))
}

fn read_paths(patterns: &[String]) -> Result<Vec<String>, Error> {
    let mut paths = Vec::new();
    for pattern in patterns {
        let wrong = |why: &str| error!(InvalidArguments, "paths: '{}' {why}", clip(pattern, MAX_PATH_CHARS));
        if pattern.chars().count() > MAX_PATH_CHARS {
            return Err(wrong(&format!("is over {MAX_PATH_CHARS} characters")));
        }
        let expanded = globs::expand(pattern, MAX_PATHS - paths.len());
        for path in
            expanded.ok_or_else(|| wrong(&format!("is past the limit of {MAX_PATHS} paths. Use a glob.")))?
        {
            if path.contains(", ") || path.contains('\n') {
                return Err(wrong(
                    "looks like several paths. Give each as an item of its own, or write ? for the comma.",
                ));
            }
            paths.push(
                globs::normalize(&path).ok_or_else(|| wrong("is not a path from the repository's root"))?,
            );
        }
    }
    paths.sort();
    paths.dedup();
    if paths.is_empty() { Err(Error::invalid_arguments("paths is required")) } else { Ok(paths) }
}

/// Reserves all the paths or none. The caller has checked that the actor holds the task.
pub fn add(db: &Connection, actor: &Actor, request: Reserve, now: i64) -> Result<Value, Error> {
    let (repo, paths) = (request.repo, read_paths(&request.paths)?);
    db.prepare_cached("DELETE FROM task_reservations WHERE expires <= ?")?.execute([now])?;
    refuse_overlap(&select(db, "WHERE repo = ?", [&repo])?, &paths, actor)?;

    let minutes = request.ttl_minutes.or(request.task.is_none().then_some(DEFAULT_TTL_MINUTES));
    let expires = minutes.map(|minutes| now + 60 * minutes);
    let Holder { agent, id, token, session, folder } = &actor.window;
    let mut insert =
        db.prepare_cached("INSERT OR REPLACE INTO task_reservations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    for path in &paths {
        insert.execute(params![
            repo,
            path,
            agent,
            id,
            token,
            request.task,
            expires,
            request.reason,
            session,
            folder
        ])?;
    }
    items::stamp_as(db, RESERVATIONS, agent, actor.mark.as_ref())?;
    let counts = "SELECT sum(repo = ?), sum(agent = ?) FROM task_reservations";
    let (here, own): (usize, usize) =
        db.prepare_cached(counts)?.query_row((&repo, agent), |row| row.try_into())?;
    if here > MAX_PER_REPO || own > MAX_PER_AGENT {
        return Err(error!(
            InvalidArguments,
            "the limits are {MAX_PER_REPO} reserved paths in a repository and {MAX_PER_AGENT} for an agent. \
             Unreserve some, or use a glob."
        ));
    }
    let expires = expires.and_then(|seconds| Timestamp::from_second(seconds).ok());
    Ok(json!({ "repo": repo, "reserved": paths, "task": request.task, "expires": expires }))
}

fn refuse_overlap(standing: &[Reservation], paths: &[String], actor: &Actor) -> Result<(), Error> {
    let wanted: Vec<_> = paths.iter().map(|path| (path, Glob::parse(path))).collect();
    let mut steps = MAX_STEPS;
    for other in standing.iter().filter(|other| !other.window.admits(&actor.window)) {
        let theirs = Glob::parse(&other.path);
        for (path, glob) in &wanted {
            let overlaps = glob.overlaps(&theirs, &mut steps).map_err(|_| {
                Error::invalid_arguments(
                    "these paths take too long to compare with the reserved ones. Use fewer or simpler.",
                )
            })?;
            if overlaps {
                return Err(error!(Conflict, "cannot reserve '{path}': {}", other.explain(actor)));
            }
        }
    }
    Ok(())
}

impl Reservation {
    fn explain(&self, to: &Actor) -> String {
        let Self { repo, path, holder, .. } = self;
        let window = if holder == to.name() { "another window of " } else { "" };
        let task = self.task.as_ref().map(|task| format!(" for task {task}")).unwrap_or_default();
        let until = self.expires.map(|time| format!(" until {time}")).unwrap_or_default();
        format!("{window}{holder} has reserved '{path}' in {repo}{task}{until}. Nothing was reserved.")
    }
}

/// Without paths it ends the window's own. Named paths may be those of any window of the agent, so
/// that a new session can clear up after an old one; and the operator's may be anyone's.
pub fn end(db: &Connection, actor: &Actor, request: Unreserve) -> Result<Value, Error> {
    let repo = request.repo;
    let paths = request.paths.as_deref().filter(|paths| !paths.is_empty()).map(read_paths).transpose()?;
    let mut ended = Vec::new();
    for standing in select(db, "WHERE repo = ? AND (expires IS NULL OR expires > unixepoch())", [&repo])? {
        let is_meant = match &paths {
            Some(paths) => paths.contains(&standing.path),
            None => standing.window.admits(&actor.window) || actor.is_operator(),
        };
        if is_meant && standing.holder != actor.name() && !actor.is_operator() {
            let (path, holder) = (standing.path, standing.holder);
            return Err(error!(Conflict, "cannot unreserve '{path}': {holder} has reserved it"));
        } else if is_meant {
            let mut delete =
                db.prepare_cached("DELETE FROM task_reservations WHERE repo = ? AND path = ?")?;
            delete.execute((&repo, &standing.path))?;
            ended.push(standing.path);
        }
    }
    Ok(json!({ "repo": repo, "unreserved": ended }))
}
