//! Reading the sources into the directory.

use std::{path::Path, time::Duration};

use indexmap::IndexMap;
use serde_json::{Map, Value, json};
use switchboard_config::{
    ConfigError,
    directory::{Directory, FILE_NAME, Origin},
};
use switchboard_proto::json::off_thread_if_heavy;
use switchboard_search::{Stored, mirror};
use switchboard_store::{
    Error,
    rusqlite::{self, Connection},
};

use super::{
    Lookup, MAX_SOURCE_MIB, command,
    entry::{Collector, Entry},
    formats, slack,
};
use crate::{
    files::{decode, read_text},
    refresh::{RefreshErrors, Refreshed, Refresher},
};

impl Refreshed for Lookup {
    const COMMAND: &'static str = "directory";
    const PERIOD_SETTING: &'static str = "SB_DIRECTORY_REFRESH";
    const USUAL_PERIOD: Duration = Duration::from_secs(3600);
    type Setup = Result<Directory, ConfigError>;

    fn refresher(&self) -> &Refresher {
        &self.refresher
    }

    async fn setup(&self) -> Option<Self::Setup> {
        let (exists, directory) = self.read_config().await;
        exists.then_some(directory)
    }

    async fn rebuild(&self, problems: &mut RefreshErrors) -> Result<Value, Error> {
        let store = self.refresher.context.store();
        match self.read_config().await.1 {
            Ok(directory) => self.read_sources(directory, problems).await?,
            Err(problem) => problems.fail(FILE_NAME, problem),
        }
        let counts = store.read(|db| counts(db).map_err(Error::from)).await?;
        let describe = |(name, count): (&String, &usize)| match problems.errors.contains_key(name) {
            true => (name.clone(), json!(format!("{count} (kept from last build)"))),
            false => (name.clone(), json!(count)),
        };
        Ok(
            json!({ "entries": counts.values().sum::<usize>(), "counts": Map::from_iter(counts.iter().map(describe)) }),
        )
    }
}

impl Lookup {
    /// Whether the file exists, and what it says.
    async fn read_config(&self) -> (bool, Result<Directory, ConfigError>) {
        let context = &self.refresher.context;
        let path = self.refresher.path_setting("SB_DIRECTORY_CONFIG");
        let (path, env) =
            (path.unwrap_or_else(|| context.config_dir.join(FILE_NAME)), context.env.borrow().clone());
        let read =
            off_thread_if_heavy(usize::MAX, move || (path.exists(), Directory::load(&path, &env))).await;
        let origins =
            read.1.iter().flat_map(|directory| &directory.sources).flat_map(|source| &source.origin);
        context.services.redactor.learn("lookup", &Vec::from_iter(origins.flat_map(Origin::secrets)));
        read
    }

    async fn read_sources(&self, directory: Directory, problems: &mut RefreshErrors) -> Result<(), Error> {
        directory.warnings.iter().for_each(|warning| problems.warn(warning));
        // Sources that share a name, as two without one do, stand or fall together.
        let mut by_name = IndexMap::<String, Vec<_>>::new();
        directory
            .sources
            .into_iter()
            .for_each(|source| by_name.entry(source.name).or_default().push(source.origin));
        for (name, origins) in &by_name {
            let mut entries = Vec::new();
            for origin in origins.iter().cloned() {
                match read_source(name, origin).await.and_then(|collector| collector.finish(problems)) {
                    Ok(more) => entries.extend(more),
                    Err(why) => problems.fail(name, why),
                }
            }
            if !problems.errors.contains_key(name) {
                self.replace(name.clone(), entries).await?;
            }
        }
        // A source that is no longer named may be one that has failed under a new name.
        let store = self.refresher.context.store();
        let stored = store.read(|db| counts(db).map_err(Error::from)).await?;
        let is_new_and_failing = problems.errors.keys().any(|name| !stored.contains_key(name));
        for name in stored.into_keys().filter(|name| !by_name.contains_key(name)) {
            match is_new_and_failing {
                true => problems
                    .warn(format_args!("{name} is no longer a source; it stays until the others work")),
                false => self.replace(name, Vec::new()).await?,
            }
        }
        Ok(())
    }

    async fn replace(&self, source: String, entries: Vec<Entry>) -> Result<(), Error> {
        let store = self.refresher.context.store();
        let stored = store.read(move |db| {
            let sql =
                "SELECT id, rank, digest, iif(ref = '', title, ref) FROM directory_entries WHERE source = ?";
            Ok::<_, Error>(
                db.prepare_cached(sql)?.query_map([source], Stored::from_row)?.collect::<Result<_, _>>()?,
            )
        });
        mirror(store, stored.await?, entries).await
    }
}

/// How many entries each source has.
pub fn counts(db: &Connection) -> rusqlite::Result<IndexMap<String, usize>> {
    let mut statement =
        db.prepare_cached("SELECT source, count(*) FROM directory_entries GROUP BY source")?;
    statement
        .query_map([], |row| row.try_into())?
        .collect::<rusqlite::Result<Vec<(_, _)>>>()
        .map(IndexMap::from_iter)
}

async fn read_source(name: &str, origin: Result<Origin, ConfigError>) -> Result<Collector, String> {
    match origin.map_err(|problem| problem.to_string())? {
        Origin::File { path, columns, kind } => {
            let collector = Collector::new(name, kind.as_deref());
            let extension = path.extension().unwrap_or_default().to_string_lossy().into_owned();
            read_file(&path, collector, move |text, collector| {
                formats::file(text, &extension, &columns, collector)
            })
            .await
        }
        Origin::Guide { path } => read_file(&path, Collector::new(name, None), formats::guide).await,
        Origin::Command(command) => {
            let (printed, mut collector) =
                (command::run(&command).await?, Collector::new(name, command.kind.as_deref()));
            let parse =
                move || formats::json(&decode(printed, MAX_SOURCE_MIB)?, &mut collector).map(|()| collector);
            let parsed = off_thread_if_heavy(usize::MAX, parse).await;
            parsed.map_err(|why| format!("the output of {}: {why}", command.program))
        }
        Origin::Slack(workspace) => {
            let mut collector = Collector::new(name, None);
            slack::read(&workspace, &mut collector).await.map(|()| collector)
        }
    }
}

async fn read_file(
    path: &Path,
    mut collector: Collector,
    parse: impl FnOnce(&str, &mut Collector) -> Result<(), String> + Send + 'static,
) -> Result<Collector, String> {
    let file = path.to_owned();
    let read = move || parse(&read_text(&file, MAX_SOURCE_MIB)?, &mut collector).map(|()| collector);
    off_thread_if_heavy(usize::MAX, read).await.map_err(|why| format!("{}: {why}", path.display()))
}
