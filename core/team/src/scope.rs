//! Which projects one call of a team tool covers. What belongs to no project is covered by all.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde_json::Value;
use switchboard_model::{Error, identity::Caller, sessions::Sessions};

use crate::builtin::ToolCall;

const EVERY_PROJECT: &str = "*";

/// A tool's arguments, and `project`.
#[derive(JsonSchema)]
#[expect(dead_code, reason = "it exists for its schema")]
pub(crate) struct InProject<T> {
    #[serde(flatten)]
    rest: T,
    /// Default: yours. * for all.
    project: Option<String>,
}

/// In each list, `None` means every project.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// Where what the call makes belongs.
    pub project: Option<String>,
    /// Whose things its lists and searches show.
    pub shown: Option<Vec<String>>,
    /// Whose things it may reach by their ids.
    pub allowed: Option<Vec<String>>,
    /// The call asked for every project.
    pub is_widened: bool,
}

impl Scope {
    pub(crate) fn of_call(sessions: &Sessions, call: &ToolCall) -> Result<Self, Error> {
        let mut scope = Self::of(sessions, &call.caller);
        match call.arguments.get("project").map(|asked| asked.as_str().map(str::trim)) {
            None | Some(Some("")) => {}
            Some(None) => return Err(Error::invalid_arguments("project must be a project's name, or *")),
            Some(Some(EVERY_PROJECT)) => (scope.shown, scope.is_widened) = (scope.allowed.clone(), true),
            Some(Some(name)) if Some(name) == scope.project.as_deref() => {}
            Some(Some(name)) => {
                let workspace = sessions.named(&call.caller.agent, name)?;
                scope.project = workspace.project_name().map(str::to_owned);
                scope.shown = Some(Vec::from_iter(scope.project.clone()));
            }
        }
        Ok(scope)
    }

    /// Outside a project, the operator sees them all.
    pub(crate) fn of(sessions: &Sessions, caller: &Caller) -> Self {
        let (agent, project) = (&caller.agent, caller.project().map(str::to_owned));
        let allowed = agent.settings.projects.as_ref().map(|limit| {
            let all = sessions.projects.all().into_iter();
            let covered = all.filter(|project| project.is_among(limit));
            covered
                .map(|project| project.name.clone())
                .chain(project.clone())
                .collect::<BTreeSet<_>>()
                .into_iter()
                .collect()
        });
        let shown = (project.is_some() || !agent.is_operator).then(|| Vec::from_iter(project.clone()));
        Self { project, shown, allowed, is_widened: false }
    }

    /// What belongs to no project shows in all, so an agent that is limited to some may add none.
    pub(crate) fn require_unlimited(&self) -> Result<(), Error> {
        let Some(allowed) = &self.allowed else { return Ok(()) };
        let names = if allowed.is_empty() { "none yet".to_owned() } else { allowed.join(", ") };
        Err(error!(
            NotAllowed,
            "this would show in every project, and you may work only in some ({names}). Name one as project."
        ))
    }

    /// An empty name is no project.
    pub(crate) fn shows(&self, project: &str) -> bool {
        covers(self.shown.as_deref(), project)
    }

    pub(crate) fn allows(&self, project: &str) -> bool {
        covers(self.allowed.as_deref(), project)
    }

    /// For SQL: a JSON list, or NULL for every project.
    pub(crate) fn shown_json(&self) -> Option<Value> {
        self.shown.clone().map(Value::from)
    }
}

fn covers(projects: Option<&[String]>, project: &str) -> bool {
    project.is_empty() || projects.is_none_or(|projects| projects.iter().any(|name| name == project))
}
