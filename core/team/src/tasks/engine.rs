//! Where the tasks are kept.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use switchboard_model::Error;
use tokio::sync::watch;

use super::{
    arguments::{Change, Next, Query, Reserve},
    hermes::Hermes,
    rules::Actor,
    sqlite::Sqlite,
    task::Task,
};
use crate::{Context, StartError};

#[derive(Clone)]
pub enum Engine {
    Sqlite(Arc<Sqlite>),
    Hermes(Arc<Hermes>),
}

impl Engine {
    pub fn choose(context: &Context, readied: watch::Sender<i64>) -> Result<Self, StartError> {
        match context.setting("SB_TASKS_BACKEND").map(|name| name.trim().to_lowercase()).as_deref() {
            None | Some("sqlite") => Ok(Self::Sqlite(Arc::new(Sqlite::new(context.clone(), readied)))),
            Some("hermes") => Ok(Self::Hermes(Arc::new(Hermes::new(context.clone(), readied)?))),
            Some(other) => Err(format!("SB_TASKS_BACKEND is {other:?}. Set it to sqlite or hermes.").into()),
        }
    }

    /// For what Hermes has no place for.
    pub fn own(&self, what: &str) -> Result<&Sqlite, Error> {
        match self {
            Self::Sqlite(sqlite) => Ok(sqlite),
            Self::Hermes(_) => Err(error!(
                NotAllowed,
                "the tasks are kept in Hermes, which has no {what}. Nothing was changed."
            )),
        }
    }

    pub async fn query(&self, actor: Actor, query: Query) -> Result<Value, Error> {
        match self {
            Self::Sqlite(sqlite) => {
                sqlite.read(move |transaction| transaction.query(&actor.scope, &query)).await
            }
            Self::Hermes(hermes) => hermes.query(&actor, query).await,
        }
    }

    pub async fn change(&self, actor: Actor, change: Change) -> Result<Value, Error> {
        match self.clone() {
            Self::Sqlite(sqlite) => sqlite.write(move |transaction| transaction.change(&actor, change)).await,
            // A change there has several steps, which a caller that goes away must not cut short.
            Self::Hermes(hermes) => to_its_end(async move { hermes.change(&actor, change).await }).await,
        }
    }

    /// Claims the best ready task in `lanes`.
    pub async fn take(&self, actor: Actor, lanes: Vec<String>, next: Next) -> Result<Option<Task>, Error> {
        match self {
            Self::Sqlite(sqlite) => {
                sqlite.write(move |transaction| transaction.take(&actor, &lanes, &next)).await
            }
            Self::Hermes(hermes) => hermes.take(&actor, lanes, &next).await,
        }
    }

    pub async fn reserve(&self, actor: Actor, request: Reserve) -> Result<Value, Error> {
        match self {
            Self::Sqlite(sqlite) => {
                sqlite.write(move |transaction| transaction.reserve(&actor, request)).await
            }
            Self::Hermes(hermes) => hermes.reserve(actor, request).await,
        }
    }

    /// Returns once lapsed claims have ended and every change that has been announced can be read.
    pub async fn settle(&self) -> Result<(), Error> {
        match self {
            Self::Sqlite(sqlite) => sqlite.write(|_| Ok(())).await,
            Self::Hermes(_) => Ok(()),
        }
    }

    /// How often a waiting call looks for what nobody announces: a claim that lapses, or a change
    /// made in Hermes itself.
    pub fn glance(&self) -> Duration {
        Duration::from_secs(if matches!(self, Self::Sqlite(_)) { 1 } else { 5 })
    }
}

/// Runs `work` even if the future is dropped. Its outcome is then dropped too.
pub async fn to_its_end<T: Send + 'static>(
    work: impl Future<Output = Result<T, Error>> + Send + 'static,
) -> Result<T, Error> {
    tokio::spawn(work).await.map_err(|_| error!(ConnectorLost, "the call was cut short; it may have run"))?
}
