//! What a client speaks and can do. A stateful client's profile rides in its session id, so the core
//! keeps nothing; a stateless client repeats it in every request.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use switchboard_proto::json::Object;

use super::{Revision, extension};

pub const MAX_WINDOW_BYTES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Debug,
    Info,
    Notice,
    Warning,
    Error,
    Critical,
    Alert,
    Emergency,
}

/// The capabilities that are passed on: a capability, and maybe a member within it.
const ABILITIES: [Ability; 8] = [
    ("elicitation", Some("form")),
    ("elicitation", Some("url")),
    ("sampling", None),
    ("sampling", Some("tools")),
    ("sampling", Some("context")),
    ("roots", None),
    APPS,
    TASKS,
];
const APPS: Ability = ("extensions", Some(extension::APPS));
const TASKS: Ability = ("extensions", Some(extension::TASKS));
/// The only kind of app that the extension defines.
const APP_TYPE: &str = "text/html;profile=mcp-app";

type Ability = (&'static str, Option<&'static str>);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Client {
    pub revision: Revision,
    /// One bit for each of [`ABILITIES`].
    abilities: u8,
    /// The least severe log message that it wants; `None` for none.
    pub log_level: Option<Level>,
}

impl Client {
    pub fn new(revision: Revision, capabilities: &Object) -> Self {
        let has = |(name, member): &Ability| {
            capabilities.object(name).is_some_and(|members| match member {
                None => true,
                // Before there were modes, elicitation meant forms.
                Some("form") => members.has("form") || !members.has("url"),
                Some(member) => members.has(member),
            })
        };
        let abilities =
            ABILITIES.iter().enumerate().map(|(bit, ability)| u8::from(has(ability)) << bit).sum();
        Self { revision, abilities, log_level: None }
    }

    pub fn to_session(&self, window: &str) -> String {
        format!("{window}.{}.{}", self.revision.name(), self.abilities)
    }

    /// The window and profile in a session id. Anything else is as good as no session.
    pub fn from_session(session: &str) -> Option<(&str, Self)> {
        let (window, profile) =
            session.split_once('.').filter(|(window, _)| window.len() <= MAX_WINDOW_BYTES)?;
        let (revision, abilities) = profile.split_once('.')?;
        let revision = Revision::parse(revision).filter(|revision| !revision.is_stateless())?;
        Some((window, Self { revision, abilities: abilities.parse().ok()?, log_level: None }))
    }

    pub fn with_apps(self, shows_apps: bool) -> Self {
        Self { abilities: self.abilities & !bit_of(APPS) | if shows_apps { bit_of(APPS) } else { 0 }, ..self }
    }

    pub fn shows_apps(&self) -> bool {
        self.can(APPS)
    }

    pub fn takes_tasks(&self) -> bool {
        self.can(TASKS)
    }

    fn can(&self, ability: Ability) -> bool {
        // Earlier revisions have another kind of tasks.
        self.abilities & bit_of(ability) != 0 && (ability != TASKS || self.revision.is_stateless())
    }

    /// As a server should be told them.
    pub fn capabilities(&self) -> Value {
        capabilities(ABILITIES.into_iter().filter(|ability| self.can(*ability)))
    }

    /// The capability that this request from a server needs and the client lacks, if any.
    pub fn lacks(&self, method: &str, params: &Bytes) -> Option<Value> {
        let params = Object::parse(params).unwrap_or_default();
        let needed = match method {
            "elicitation/create" if params.string("mode").as_deref() == Some("url") => {
                ("elicitation", Some("url"))
            }
            "elicitation/create" => ("elicitation", Some("form")),
            "sampling/createMessage" => ("sampling", params.has("tools").then_some("tools")),
            "roots/list" => ("roots", None),
            _ => return Some(json!({})),
        };
        (!self.can(needed)).then(|| capabilities([needed]))
    }

    pub fn wants_log(&self, params: &Bytes) -> bool {
        let level = || Object::parse(params).ok()?.read::<Level>("level");
        self.log_level.is_some_and(|least| level().is_some_and(|level| level >= least))
    }
}

fn bit_of(ability: Ability) -> u8 {
    ABILITIES.iter().position(|known| *known == ability).map_or(0, |place| 1 << place)
}

fn capabilities(abilities: impl IntoIterator<Item = Ability>) -> Value {
    let mut capabilities = json!({});
    for (name, member) in abilities {
        match member {
            Some(extension::APPS) => capabilities[name][extension::APPS] = json!({ "mimeTypes": [APP_TYPE] }),
            Some(member) => capabilities[name][member] = json!({}),
            None => capabilities[name] = json!({}),
        }
    }
    capabilities
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_survives_its_session_id() {
        let declared = r#"{"elicitation":{},"sampling":{"tools":{}},"experimental":{}}"#;
        let client = Client::new(Revision::V2025_06_18, &Object::parse(&declared.into()).unwrap());
        assert_eq!(Client::from_session(&client.to_session("w")), Some(("w", client.clone())));
        assert_eq!(client.capabilities(), json!({"elicitation": {"form": {}}, "sampling": {"tools": {}}}));
        assert_eq!(
            client.lacks("elicitation/create", &r#"{"mode":"url"}"#.into()),
            Some(json!({"elicitation": {"url": {}}}))
        );
        assert_eq!(Client::from_session("not one of ours"), None);
    }
}
