//! The move of one client: which of its entries move, and the writing of that.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use switchboard_proto::admin::AdminApi;

use super::{
    access::Access,
    advice,
    bridge::Bridge,
    changes::{Changes, Replacement},
    convert::Conversion,
    overlay, overrides,
    record::{Moved, Record},
    report::ClientReport,
    trials::{self, TrialErrors},
};
use crate::{
    client::{Client, ENTRY, Entry},
    files::{Document, Files, Folders, git},
    import::{
        Outcome, Plan, Source, plan,
        scan::{self, Scan},
        take_mail,
    },
};

const TALK: &str = "talk";
/// How often a file is read again because its client has saved it meanwhile.
const MAX_WRITE_TRIES: usize = 10;

pub struct ClientMove {
    pub client: Client,
    /// Those that do not go to this Switchboard yet.
    pub entries: Vec<Entry>,
    pub workspaces: Vec<PathBuf>,
    pub problems: Vec<String>,
    ours: Vec<Entry>,
    record: Record,
    agent: Access,
    bridge: Bridge,
    conversion: Option<Conversion>,
}

impl ClientMove {
    pub async fn prepare(
        core: &AdminApi,
        client: Client,
        agent: Option<String>,
        folders: &Folders,
    ) -> Result<Self> {
        let record = Record::read(client, folders)?;
        let mut part = Self {
            agent: Access::choose(core, client, agent, &record).await?,
            bridge: Bridge::new(&record.key_file())?,
            entries: Vec::new(),
            workspaces: Vec::new(),
            problems: Vec::new(),
            ours: Vec::new(),
            conversion: None,
            client,
            record,
        };
        let files = part.files(folders)?;
        let Scan { entries, workspaces, problems } = scan::of_client(client, &files, folders)?;
        (part.ours, part.entries) = entries.into_iter().partition(|entry| part.bridge.is_ours(&entry.value));
        (part.workspaces, part.problems) = (workspaces, problems);
        part.ours.retain(|entry| !entry.is_tracked);
        if part.record.is_combined() {
            part.conversion =
                Some(Conversion::of(core, &mut part.entries, part.agent.connectors(), folders).await?);
        }
        for entry in part.entries.iter_mut().filter(|entry| entry.is_tracked && entry.left.is_none()) {
            entry.left = overrides::why_blocked(entry, folders);
        }

        Ok(part)
    }

    fn files(&self, folders: &Folders) -> Result<Files> {
        let user_file = self.client.user_file(folders);
        if !self.record.is_combined() {
            return overlay::without_stale(&self.record, &user_file, folders);
        }
        let hooks_file = self.bridge.hooks(self.client, folders)?.map(|hooks| hooks.file);
        let hooks_file = hooks_file.filter(|file| *file != user_file);
        overlay::before_combining(&self.record, hooks_file.as_deref(), folders)
    }

    /// The changes that do not depend on any entry.
    fn changes(&self, folders: &Folders) -> Result<Changes> {
        let (client, user_file) = (self.client, self.client.user_file(folders));
        let present = Document::read(&user_file)?.root[client.profile().servers_key][ENTRY].clone();
        let combined = if self.bridge.is_ours(&present) { present } else { self.bridge.entry(client) };
        Ok(Changes {
            combined: (!git::is_tracked(&user_file, folders)).then_some(combined),
            hooks: self.bridge.hooks(client, folders)?.filter(|hooks| !git::is_tracked(&hooks.file, folders)),
            replacements: Vec::new(),
            ours: self.ours.clone(),
            bridge: self.bridge.clone(),
            client,
            user_file,
        })
    }

    /// Decides which entries move, and grants the agent what they will run.
    pub fn decide(
        &self,
        plan: &Plan,
        built_in: &[String],
        failures: &TrialErrors,
        folders: &Folders,
    ) -> Result<(ClientReport, Changes)> {
        let mut changes = self.changes(folders)?;
        let mut report = ClientReport::new(self.client, self.agent.clone(), self.record.key_file());
        report.renamed.clone_from(&self.record.renamed);
        built_in.iter().filter(|_| self.agent.new).for_each(|team| report.agent.grant(team));
        for (entry, outcome) in plan.entries.iter().filter(|(entry, _)| entry.client == Some(self.client)) {
            let mut stays = |why: &str| report.left.push(Source::of(entry, vec![why.to_owned()]));
            let (moved, has_workspace, notes) = match outcome {
                Outcome::Switchboard
                    if entry.name == ENTRY && entry.project.is_none() && !entry.is_tracked =>
                {
                    let note =
                        "was written by hand: its settings, and the grants of its key, are not carried over";
                    report.replaced.push(Source::of(entry, vec![note.into()]));
                    continue;
                }
                Outcome::Switchboard if entry.name == ENTRY && entry.project.is_some() => {
                    stays("in its project it hides the new entry; delete it by hand");
                    continue;
                }
                Outcome::Switchboard => {
                    stays("it goes to a Switchboard already");
                    continue;
                }
                Outcome::Stays(why) => {
                    stays(why);
                    continue;
                }
                Outcome::Talk(..) if !built_in.iter().any(|name| name == TALK) => {
                    stays("a connector named talk hides the built-in");
                    continue;
                }
                Outcome::Talk(queue, translation) => {
                    report.talk_queues.extend(queue.is_dir().then(|| queue.clone()));
                    report.agent.grant(TALK);
                    (Moved::of(entry, TALK, Vec::new()), false, &translation.notes)
                }
                Outcome::Connector(placement, translation) => {
                    if let Some(why) = trials::not_ready(placement, plan, folders) {
                        stays(&why);
                        continue;
                    } else if let Some(error) = failures.get(&placement.name) {
                        let again = format!("sb client add {}", self.client.name());
                        let why = format!(
                            "{} does not work in Switchboard: {error}. Once it does, run `{again}`",
                            placement.name
                        );
                        stays(&why);
                        report.failed.push(Source::of(entry, vec![why]));
                        continue;
                    }
                    report.agent.grant_entry(&placement.name);
                    let definition = plan::definition(placement);
                    let has_workspace = !definition["isolate"].is_null() || !definition["projects"].is_null();
                    let moved = Moved::of(entry, &placement.name, translation.secrets_in(placement));
                    (moved, has_workspace, &translation.notes)
                }
            };
            let mut source =
                Source { connector: Some(moved.connector.clone()), ..Source::of(entry, notes.clone()) };
            source.notes.extend(entry.is_tracked.then(|| {
                format!("Git tracks its file, so it is overridden in {}", folders.show(&changes.user_file))
            }));
            report.replaced.push(source);
            changes.replacements.push(Replacement { entry: entry.clone(), moved, has_workspace });
        }
        if let Some(conversion) = &self.conversion {
            conversion.granted.iter().for_each(|connector| report.agent.withdraw(connector));
            report.warnings = conversion.warnings(&self.record, &changes, &self.workspaces, folders);
            report.warnings.extend(conversion.losses(&self.agent.name, plan, folders));
            report.converts = true;
        }
        let rewritten = changes.rewritten(&self.files(folders)?)?;
        report.files = rewritten.into_iter().map(|(document, _)| document.path).collect();
        let events = changes.hooks.iter().flat_map(|hooks| &hooks.items).map(|(event, _)| *event);
        report.hooks = events.collect::<indexmap::IndexSet<_>>().into_iter().collect();
        report.wakes = changes.hooks.is_some()
            && self.client.profile().hooks.as_ref().is_some_and(|it| it.waking_item.is_some());
        report.warnings.extend(advice::on_tracked_files(&changes, folders)?);
        report.notes = advice::afterwards(&changes, &report, folders);
        Ok((report, changes))
    }

    pub async fn apply(
        &mut self,
        core: &AdminApi,
        changes: &Changes,
        report: &mut ClientReport,
        folders: &Folders,
    ) -> Result<()> {
        // Read anew: an open client may have written its file while the question waited.
        let files = self.files(folders)?;
        report.agent.save(core, &mut self.record).await?;
        for queue in &report.talk_queues {
            take_mail(core, queue).await?;
        }
        if self.record.is_combined() {
            self.record.convert(&files)?;
        }
        let rewritten = changes.rewritten(&self.files(folders)?)?;
        self.record.note(changes.replacements.iter().map(|replacement| replacement.moved.clone()));
        for (mut document, mut text) in rewritten {
            let mut tries = 1;
            while !self.record.rewrite(&document, &text)? {
                let file = folders.show(&document.path);
                ensure!(
                    tries < MAX_WRITE_TRIES,
                    "{file} keeps changing. Close the client, and run this again."
                );
                let mut again = changes.rewritten(&self.files(folders)?)?.into_iter();
                let again = again.find(|(other, _)| other.path == document.path);
                (document, text) =
                    again.with_context(|| format!("{file} has changed meanwhile. Run this again."))?;
                tries += 1;
            }
            report.copies.extend(self.record.steps.last().and_then(|step| step.before.clone()));
        }
        self.record.moved.retain(|moved| !overrides::is_stale(moved, folders));
        self.record.save()
    }
}
