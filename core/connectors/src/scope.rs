//! Whom one instance of a connector serves, and what it runs for them.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use switchboard_config::connections::{Connector, Isolate, Program, Transport};
use switchboard_model::{
    identity::Caller,
    instance_key::InstanceKey,
    workspace::{Session, Workspace},
};
use switchboard_proto::{json, v1::ProcessStatus};

pub(crate) struct Scope {
    /// `None` for the instance that everybody shares.
    pub owner: Option<InstanceKey>,
    /// The key under which its catalog is stored. See [`catalog_key`].
    pub catalog_key: String,
    /// Tells apart the processes of one connector, in the names of their files.
    pub slot: String,
    /// With the workspace filled in.
    pub definition: Connector,
    pub workspace: Option<Arc<Workspace>>,
    /// The session that first needed this instance.
    opener: Option<Arc<Session>>,
}

/// `None` if the caller uses the shared instance.
pub(crate) fn owner_for(definition: &Connector, caller: &Caller) -> Option<InstanceKey> {
    match (definition.isolate, definition.workspace) {
        (Isolate::Agent, _) => Some(InstanceKey::Agent(caller.agent.name.clone())),
        (Isolate::Session, Some(uses)) => Some(InstanceKey::session_of(caller, uses.is_named)),
        (_, Some(_)) => Some(InstanceKey::workspace_of(caller)),
        (_, None) => None,
    }
}

/// A sandbox is never opened on the user's home or on `/`, which hold every project.
pub(crate) fn workspace_for<'a>(definition: &Connector, caller: &'a Caller) -> Option<&'a Arc<Workspace>> {
    let is_usable = |workspace: &&Arc<Workspace>| {
        workspace.is_here() && (definition.sandbox.is_none() || workspace.project.is_some())
    };
    caller.workspace.as_ref().filter(|_| definition.workspace.is_some()).filter(is_usable)
}

/// A server's tools may depend on its folder, but a project's worktrees are taken to be alike.
pub(crate) fn catalog_key(definition: &Connector, caller: &Caller) -> String {
    let workspace = workspace_for(definition, caller);
    workspace.map(|workspace| workspace.in_main_tree().display().to_string()).unwrap_or_default()
}

/// A name may hold anything, so it is hashed.
fn file_name(of: impl AsRef<[u8]>) -> String {
    hex::encode(&Sha256::digest(of)[..8])
}

impl Scope {
    pub(crate) fn shared(definition: &Connector) -> Self {
        let (definition, slot) = (definition.clone(), file_name(""));
        Self { owner: None, catalog_key: String::new(), slot, definition, workspace: None, opener: None }
    }

    /// A per-session instance takes the first free slot, so that the number of files stays bounded.
    pub(crate) fn isolated(
        written: &Connector,
        owner: InstanceKey,
        caller: &Caller,
        is_taken: impl Fn(&str) -> bool,
    ) -> Result<Self, String> {
        let workspace = workspace_for(written, caller).cloned();
        let definition = match &workspace {
            Some(workspace) => with_repository(written.in_workspace(&workspace.folder)?, workspace),
            None if written.needs_workspace() => {
                return Err(
                    "it runs in a workspace. Run this in a project's folder, or give --project".into()
                );
            }
            None => written.clone(),
        };
        let slot = match &owner {
            InstanceKey::Agent(agent) => file_name(agent),
            InstanceKey::Workspace(folder, id) => {
                file_name(format!("{}\0{}", folder.display(), id.as_deref().unwrap_or_default()))
            }
            InstanceKey::Session { .. } => {
                (0..).map(|n| format!("session-{n}")).find(|slot| !is_taken(slot)).unwrap_or_default()
            }
        };
        let (catalog_key, opener) = (catalog_key(written, caller), caller.session.clone());
        Ok(Self { owner: Some(owner), catalog_key, slot, definition, workspace, opener })
    }

    /// The name of its own home in the sandbox, so that no project's state shows in another.
    pub(crate) fn sandbox_home(&self) -> String {
        let Some(workspace) = &self.workspace else { return "home".into() };
        format!("home-{}", file_name(workspace.folder.as_os_str().as_encoded_bytes()))
    }

    /// Whether a message that belongs to no call can only be for one agent.
    pub(crate) fn is_private(&self) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.agent().is_some())
    }

    /// The result of `roots/list`.
    pub(crate) fn roots(&self) -> Option<Bytes> {
        let roots: Vec<Value> = self.definition.roots.iter().map(|uri| json!({ "uri": uri })).collect();
        (!roots.is_empty()).then(|| json::encode(&json!({ "roots": roots })))
    }

    /// Whether a failure of its process is still of interest.
    pub(crate) fn is_wanted(&self) -> bool {
        self.workspace.is_none() || self.opener.as_ref().is_none_or(|session| session.is_open())
    }

    pub(crate) fn describe(&self, pid: u32) -> ProcessStatus {
        let is_by_session = matches!(self.owner, Some(InstanceKey::Session { .. }));
        ProcessStatus {
            pid,
            agent: self.owner.as_ref().and_then(InstanceKey::agent).map(str::to_owned),
            session: self.opener.as_ref().filter(|_| is_by_session).map(|session| session.name.clone()),
            workspace: self.workspace.as_ref().map(|workspace| workspace.folder.display().to_string()),
        }
    }
}

/// A sandbox that is granted a linked worktree gets its repository too, as it would in the main one.
fn with_repository(mut definition: Connector, workspace: &Workspace) -> Connector {
    if let (Some(sandbox), Some(common_dir), Transport::Stdio(Program { cwd, .. })) =
        (&mut definition.sandbox, &workspace.common_dir, &definition.transport)
    {
        if sandbox.write.contains(&workspace.top) {
            sandbox.write.push(common_dir.clone());
        } else if sandbox.read.contains(&workspace.top) || sandbox.has_cwd && *cwd == workspace.top {
            sandbox.read.push(common_dir.clone());
        }
    }
    definition
}
