//! What the instances of one connector share.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use switchboard_config::connections::{self, Isolate, OnChange, Start, Transport};
use switchboard_model::{
    catalog::Catalog,
    instance_key::InstanceKey,
    mcp::{Client, Revision},
};
use switchboard_secrets::Redactor;

use crate::{
    catalogs, context::Context, log::Log, notice_batch::NoticeBatch, review::Review,
    subscriptions::Subscriptions,
};

pub(crate) const MAX_WARNINGS: usize = 100;

pub(crate) struct ConnectorState {
    pub name: String,
    pub definition: connections::Connector,
    pub context: Context,
    pub log: Log,
    /// The subscriptions of each owner's process. They outlive the process, and a change of definition.
    pub subscriptions: Arc<Mutex<BTreeMap<Option<InstanceKey>, Subscriptions>>>,
    pub redactor: Redactor,
    pub review: Review,
    pub change_notices: NoticeBatch,
    warning_notices: NoticeBatch,
    /// The latest catalog under each catalog key, from this run or the database, and when it was fetched.
    known: Mutex<BTreeMap<String, (Arc<Catalog>, Timestamp)>>,
    pub warnings: Mutex<Vec<String>>,
}

impl ConnectorState {
    pub(crate) async fn load(
        name: &str,
        definition: connections::Connector,
        context: Context,
        predecessor: Option<&Self>,
    ) -> Self {
        let store = &context.services.store;
        let mut known = BTreeMap::<String, (Arc<Catalog>, Timestamp)>::new();
        let stored = catalogs::load(store, name, &definition.fingerprint()).await;
        for (key, description, fetched) in stored.unwrap_or_default() {
            let catalog = match known.values().find(|(same, _)| same.description == description) {
                Some((same, _)) => same.clone(),
                None => catalogs::build(name, description, Vec::new()).await,
            };
            known.insert(key, (catalog, fetched));
        }
        let redactor = context.services.redactor.clone();
        Self {
            name: name.to_owned(),
            review: Review::load(store, name, definition.on_change == OnChange::Hold).await,
            log: Log::new(&context.log_dir, name, redactor.clone(), definition.secrets.clone()),
            subscriptions: predecessor.map(|old| old.subscriptions.clone()).unwrap_or_default(),
            known: Mutex::new(known),
            warnings: Mutex::default(),
            change_notices: NoticeBatch::default(),
            warning_notices: NoticeBatch::default(),
            redactor,
            definition,
            context,
        }
    }

    pub(crate) fn known(&self, key: &str) -> Option<Arc<Catalog>> {
        self.known.lock().get(key).map(|(catalog, _)| catalog.clone())
    }

    pub(crate) fn fetched_at(&self, key: &str) -> Option<Timestamp> {
        self.known.lock().get(key).map(|(_, at)| *at)
    }

    pub(crate) fn all_known(&self) -> Vec<Arc<Catalog>> {
        self.known.lock().values().map(|(catalog, _)| catalog.clone()).collect()
    }

    /// Each workspace's catalog is fetched again when it is next listed.
    pub(crate) fn forget_catalogs(&self) {
        self.known.lock().clear();
        self.context.services.changes.lists_may_differ();
    }

    /// Makes a catalog the one that is listed, now and after a restart.
    pub(crate) async fn record_catalog(&self, key: &str, catalog: Arc<Catalog>) {
        let services = &self.context.services;
        let is_same = |known: &Arc<Catalog>| known.description == catalog.description;
        let elsewhere = self.all_known().into_iter().find(is_same);
        let replaced = self.known.lock().insert(key.to_owned(), (catalog.clone(), Timestamp::now()));
        let replaced = replaced.map(|(catalog, _)| catalog);
        let is_stored = replaced.as_ref().is_some_and(is_same);
        // If another workspace has the same catalog, the operator has already been told about it.
        let before = elsewhere.or(replaced);
        if !self.context.keeps_catalogs {
            return;
        }
        services.changes.lists_may_differ();
        self.review_tools(&catalog, before.as_deref()).await;
        // With `linger`, even an unchanged catalog is stored again, since `staleness` needs its time.
        if is_stored && self.definition.linger.is_none() {
            return;
        }
        self.report_warnings(&catalog, before.as_deref());
        let fingerprint = self.definition.fingerprint();
        let saved =
            catalogs::save(&services.store, &self.name, key, &fingerprint, &catalog.description).await;
        if let Err(error) = saved {
            self.log_error(format!("its tool list was not stored: {error}"));
        }
    }

    fn report_warnings(&self, catalog: &Catalog, before: Option<&Catalog>) {
        let is_new = |warning: &&String| before.is_none_or(|before| !before.warnings.contains(warning));
        let warnings: Vec<&String> = catalog.warnings.iter().take(MAX_WARNINGS).filter(is_new).collect();
        for warning in &warnings {
            tracing::info!(event = "backend_warning", server = self.name, error = warning);
        }
        let [first, rest @ ..] = &warnings[..] else { return };
        let more = if rest.is_empty() { String::new() } else { format!(" (and {} more)", rest.len()) };
        let text = format!("Connector {}: {first}{more}. See `sb status`.", self.name);
        self.warning_notices.send(&self.context.notices, "connectors", text);
    }

    fn log_error(&self, error: String) {
        tracing::info!(event = "backend_error", server = self.name, error);
    }

    /// Tells the operator of tools that are new or changed in `catalog`.
    pub(crate) async fn review_tools(&self, catalog: &Catalog, before: Option<&Catalog>) {
        match self.review.notice(catalog, before).await {
            Ok(None) => {}
            Ok(Some(text)) => {
                tracing::info!(event = "tools_changed", server = self.name);
                self.change_notices.send(&self.context.notices, "inbox", text);
            }
            Err(error) => self.log_error(format!("its tools were not stored: {error}")),
        }
    }

    /// Keeps a warning for `sb status`, and says whether it is a new one.
    pub(crate) fn warn(&self, text: &str) -> bool {
        let mut warnings = self.warnings.lock();
        let is_new = warnings.len() < MAX_WARNINGS && !warnings.iter().any(|known| known == text);
        warnings.extend(is_new.then(|| text.to_owned()));
        is_new
    }

    /// Whether the operator allows a message that names no call to go to the only current caller.
    pub(crate) fn trusts_sole_caller(&self) -> bool {
        self.definition.serialize
            || self.definition.interactive
            || matches!(self.definition.isolate, Isolate::Agent | Isolate::Session)
    }

    pub(crate) fn is_remote(&self) -> bool {
        matches!(self.definition.transport, Transport::Remote(_))
    }

    /// Whether its elicitation and sampling requests can be tied to a caller.
    pub(crate) fn takes_questions(&self) -> bool {
        self.is_remote() || self.trusts_sole_caller()
    }

    /// What Switchboard itself says that it can do. One list serves every client, so it has the apps.
    pub(crate) fn own_client(&self) -> Client {
        Client::default().with_apps(self.definition.apps)
    }

    /// `protocol:` in the file.
    pub(crate) fn pinned_revision(&self) -> Option<Revision> {
        Revision::parse(self.definition.protocol.as_deref()?)
    }

    /// Whether it first starts when a caller lists it. Such a connector never runs if no agent is granted
    /// it.
    pub(crate) fn starts_when_listed(&self) -> bool {
        let definition = &self.definition;
        definition.workspace.is_some() || definition.start == Start::Lazy && definition.linger.is_some()
    }

    pub(crate) fn why_stopped(&self) -> &'static str {
        if self.context.starts {
            "it was stopped"
        } else {
            "Switchboard is not running (start it with `sb up`)"
        }
    }
}
