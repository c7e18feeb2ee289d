//! `sb agent`: edits of `agents.yaml` that are in force before they are reported.

use std::path::Path;

use jiff::Timestamp;
use serde_json::{Map, Value, json};
use switchboard_config::{
    ConfigError,
    agent_settings::{self, Setting},
    agents::{self, Agent, Agents},
    edit::Edit,
    grants::Patterns,
    yaml::Document,
};
use switchboard_model::{
    Error,
    identity::{AgentKey, AgentRegistry},
    time::iso_time,
};
use switchboard_proto::v1::{self, AgentInfo, ChangeAgentResponse, change_agent_request::Change, setting};
use switchboard_store::Revoked;
use switchboard_team::namesakes::Succession;

use crate::{
    blocking,
    core::Core,
    error::{not_found, refused},
};

/// Read from the text, since an entry with a mistake has a key too. Blocks.
fn key_of(file: &Path, name: &str) -> Option<Revoked<'static>> {
    let document = Document::read(file).ok()?;
    let digest = hex::decode(document.root["agents"][name]["token_sha256"].as_str()?.trim()).ok()?;
    digest.try_into().ok().map(Revoked::Key)
}

/// For a change to an agent that a joined machine's were copied from.
pub fn copies_left_out(agents: &Agents, name: &str) -> Option<String> {
    let is_copy = |agent: &Agent| agent.enabled && agent.copy_of.as_deref() == Some(name);
    let copies = agents.entries.iter().filter(|(_, entry)| entry.as_ref().is_ok_and(is_copy));
    let copies = Vec::from_iter(copies.map(|(copy, _)| copy.as_str())).join(", ");
    (!copies.is_empty())
        .then(|| format!("this does not reach the copies of {name} on other machines: {copies}."))
}

fn setting_of(v1::Setting { keys, change, patterns }: v1::Setting) -> Result<Setting, Error> {
    let value = match change {
        Some(setting::Change::Value(v1::Value { kind: Some(kind) })) => kind.into(),
        Some(setting::Change::Unset(_)) => Value::Null,
        _ if !patterns.is_empty() => Value::Null,
        _ => return Err(Error::invalid_arguments("a setting needs a value, `unset` or patterns")),
    };
    Ok(Setting { keys, value, patterns })
}

impl Core {
    pub fn agent_info(&self, name: &str, entry: &Result<Agent, ConfigError>) -> AgentInfo {
        let (policy, settings) = (self.gateway.policy(), entry.clone().unwrap_or_default());
        let reaches = |connector: &&String| match policy.registry.get(name) {
            Some(agent) => policy.reaches(agent, connector),
            None => settings.grants.covers_some_of(connector),
        };
        AgentInfo {
            name: name.to_owned(),
            enabled: entry.is_ok() && settings.enabled && !settings.has_expired(),
            grants: settings.grants.to_words(),
            deny: settings.deny.to_words(),
            ask: settings.ask.to_words(),
            require: settings.require.iter().map(ToString::to_string).collect(),
            rate: settings.rate.map(|rate| rate.to_string()),
            expires: settings.expires.map(Into::into),
            oauth: settings.oauth,
            guard: settings.guard,
            projects: settings.projects.iter().flat_map(|projects| projects.written()).cloned().collect(),
            connectors: self.services().connectors.all().keys().filter(reaches).cloned().collect(),
            problem: entry.as_ref().err().map(ConfigError::to_string),
        }
    }

    pub async fn change_agent(
        &self,
        name: &str,
        change: Change,
        settings: Vec<v1::Setting>,
    ) -> Result<ChangeAgentResponse, Error> {
        let _configuring = self.configuring.lock().await;
        let mut response = ChangeAgentResponse::default();
        let file = self.read_agents().await.map_err(|problem| self.unwritten(name, &change, &problem))?;
        let key = matches!(change, Change::Add(_) | Change::Rotate(_)).then(AgentKey::generate);
        let edits =
            self.edits(name, &change, file.entries.get(name), key.as_ref(), &mut response.warnings)?;
        let settings: Vec<_> = settings.into_iter().map(setting_of).collect::<Result<_, _>>()?;
        for setting in &settings {
            let rule =
                setting.keys.strip_prefix(&["require".to_owned()]).filter(|_| !setting.value.is_null());
            self.parse_grants(rule.unwrap_or(&setting.patterns), &mut response.warnings)?;
        }
        let (path, agent) = (self.layout.agents_file(), name.to_owned());
        let earlier_key = blocking(move || {
            let key = key_of(&path, &agent);
            agent_settings::save(&path, &agent, &edits, &settings).map(|()| key)
        })
        .await
        .map_err(|problem| self.unwritten(name, &change, &problem))?;

        let revocations = self.services().store.revocations();
        if !matches!(change, Change::Grant(_) | Change::Set(_) | Change::Oauth(_)) {
            revocations.forget(Revoked::Agent(name));
        }
        match (&change, earlier_key) {
            (Change::Enable(_), Some(key)) => revocations.forget(key),
            // If this fails, the file still withdraws it.
            (Change::Revoke(_) | Change::Remove(_) | Change::Rotate(_), Some(key)) => {
                drop(revocations.record(key))
            }
            _ => {}
        }
        let edited = self.read_agents().await.map_err(|problem| self.unwritten(name, &change, &problem))?;
        let entry = edited.entries.get(name).cloned();
        if entry.is_none() && !matches!(change, Change::Remove(_)) {
            return Err(refused("another program saved agents.yaml at the same moment. Run this again."));
        }
        if Succession::find(&self.services().store, &edited)
            .await
            .is_ok_and(|found| found.replaced.iter().any(|it| it == name))
        {
            response.warnings.push(format!(
                "an earlier agent was named {name}; its mail, claims and notes do not pass to this one"
            ));
        }
        if !matches!(change, Change::Rotate(_) | Change::Oauth(_)) {
            response.warnings.extend(copies_left_out(&edited, name));
        }
        response.tokens_revoked = self.apply_agents(Ok(edited)).await;
        response.agent = entry.map(|entry| self.agent_info(name, &entry));
        response.warnings.extend(response.agent.as_ref().and_then(|agent| agent.problem.clone()));
        response.key = key.map(AgentKey::reveal);
        Ok(response)
    }

    /// The file could not be changed. A key that was to be withdrawn is stopped all the same.
    fn unwritten(&self, name: &str, change: &Change, problem: &ConfigError) -> Error {
        let running = self.loaded.lock().agents.clone();
        // An ephemeral core that could not read the file knows of no agent.
        let may_exist = running.entries.contains_key(name) || self.is_ephemeral();
        if !may_exist || !matches!(change, Change::Revoke(_) | Change::Remove(_) | Change::Rotate(_)) {
            return refused(problem);
        }
        let recorded = self.services().store.revocations().record(Revoked::Agent(name));
        let running = self.without_revoked(running);
        self.gateway.set_agents(AgentRegistry::new(&running, &self.operator_name()));
        self.loaded.lock().agents = running;
        let until = if recorded.is_ok() { "from now on" } else { "until the core stops" };
        refused(format!(
            "{problem}\n{name} is refused {until}, but that is not saved in the file. Mend it, and run this command again."
        ))
    }

    /// Disables the agents that the file should have disabled.
    pub fn without_revoked(&self, mut agents: Agents) -> Agents {
        let revocations = self.services().store.revocations();
        for (name, entry) in &mut agents.entries {
            let Some(agent) = entry.as_mut().ok().filter(|agent| agent.enabled) else { continue };
            let why = if revocations.contains(Revoked::Agent(name)) {
                format!(
                    "it was revoked while this file could not be changed. Run `sb agent revoke {name}` to save that"
                )
            } else if agent.token_sha256.is_some_and(|digest| revocations.contains(Revoked::Key(digest))) {
                format!(
                    "this file holds a key that was withdrawn. Run `sb agent rotate {name}` for a new one"
                )
            } else {
                continue;
            };
            agent.enabled = false;
            let text = format_args!("{name} is refused: {why}, or `sb agent enable {name}`.");
            agents.warnings.push(ConfigError::new(&self.layout.agents_file(), None, text));
        }
        agents
    }

    fn edits(
        &self,
        name: &str,
        change: &Change,
        entry: Option<&Result<Agent, ConfigError>>,
        key: Option<&AgentKey>,
        warnings: &mut Vec<String>,
    ) -> Result<Vec<Edit>, Error> {
        let set = |key: &str, value: Value| Edit::set(&["agents", name, key], value);
        let (now, hash) =
            (Value::from(iso_time(Timestamp::now())), Value::from(key.map(AgentKey::sha256_hex)));
        Ok(match (change, entry) {
            (Change::Add(_), _) if name == self.operator_name() => {
                return Err(Error::invalid_arguments(format!(
                    "{name:?} is the reserved operator identity; choose another name"
                )));
            }
            (Change::Add(_), _) if !agents::is_valid_name(name) => {
                let rule = "an agent's name is up to 64 letters, digits, `_`, `.` and `-`, and starts with a letter or digit";
                return Err(Error::invalid_arguments(rule));
            }
            (Change::Add(_), Some(_)) => {
                return Err(refused(format!(
                    "agent {name} already exists. For a new key, run `sb agent rotate {name}`."
                )));
            }
            (Change::Add(list), None) => {
                let grants = self.parse_grants(&list.grants, warnings)?;
                let grants: Map<_, _> =
                    grants.entries().map(|(connector, tools)| (connector.to_owned(), tools)).collect();
                vec![Edit::set(
                    &["agents", name],
                    json!({ "token_sha256": hash, "enabled": true, "created": now, "grants": grants }),
                )]
            }
            (_, None) => {
                return Err(not_found(format!("unknown agent {name}. See `sb agent list`.")));
            }
            (Change::Grant(_), Some(Err(problem))) => {
                return Err(refused(problem));
            }
            (Change::Grant(list), Some(Ok(agent))) => agent_settings::widen(
                &["agents", name, "grants"],
                &agent.grants,
                &self.parse_grants(&list.grants, warnings)?,
            ),
            (Change::Set(_), _) => Vec::new(),
            (Change::Rotate(_), _) => vec![set("token_sha256", hash)],
            (Change::Revoke(_), _) => vec![set("enabled", false.into()), set("revoked", now)],
            (Change::Enable(_), _) => vec![set("enabled", true.into()), set("enabled_at", now)],
            (Change::Remove(_), _) => vec![Edit::remove(&["agents", name])],
            (Change::Oauth(true), _) => vec![set("oauth", true.into())],
            (Change::Oauth(false), _) => vec![Edit::remove(&["agents", name, "oauth"])],
        })
    }

    fn parse_grants(&self, words: &[String], warnings: &mut Vec<String>) -> Result<Patterns, Error> {
        let grants = Patterns::parse(words).map_err(Error::invalid_arguments)?;
        let known: Vec<String> = self.services().connectors.all().keys().cloned().collect();
        let unmatched = grants.unmatched(&known).filter(|pattern| *pattern != "*");
        warnings.extend(unmatched.map(|pattern| format!("no connector is named {pattern} yet")));
        Ok(grants)
    }
}
