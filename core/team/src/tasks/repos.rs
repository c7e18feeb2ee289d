//! Which repository a reservation means. Its worktrees and clones are one, and a namesake is another.

use std::{path::Path, sync::Arc};

use switchboard_model::{Error, identity::Caller, sessions::Sessions, workspace::Project};
use switchboard_process::git::plain_remote;

use crate::scope::Scope;

/// The name under which the repository's reservations are kept.
pub(super) async fn resolve(
    sessions: &Sessions,
    caller: &Caller,
    scope: &Scope,
    repo: &str,
) -> Result<String, Error> {
    let all = sessions.projects.all();
    let own = scope.project.as_deref().and_then(|name| sessions.projects.named(name));
    let project = if matches!(repo, "" | "." | "./") {
        own.ok_or_else(|| {
            Error::invalid_arguments("repo is required outside a project. Give its name, full path or URL.")
        })?
    } else {
        let name = last_name(repo)?;
        let is_local = caller.local_session().is_some() || caller.agent.is_operator;
        let at_path = match is_local && repo.starts_with('/') {
            true => sessions.around(repo.as_ref()).await?.and_then(|found| found.project.clone()),
            false => None,
        };
        let remote =
            (repo.contains(['/', ':']) && !repo.starts_with(['/', '~', '.'])).then(|| plain_remote(repo));
        let is_at = |project: &Project, remote: &str| {
            project
                .remote
                .as_ref()
                .is_some_and(|known| known == remote || known.ends_with(&format!("/{remote}")))
        };
        let by_remote = remote.as_ref().and_then(|remote| all.iter().find(|project| is_at(project, remote)));
        let own_tree = caller.workspace.as_ref().map(|workspace| &*workspace.top);
        let by_name = own
            .filter(|own| is_called(own, &name) || own_tree.is_some_and(|top| ends_in(top, &name)))
            .or_else(|| sessions.projects.named(&name))
            .or_else(|| all.iter().find(|project| is_called(project, &name)).cloned());
        match (at_path.or(by_remote.cloned()), by_name, remote.filter(|_| repo.contains(':'))) {
            (Some(project), ..) => project,
            // The project of that name is known to be a clone of something else.
            (None, Some(namesake), Some(remote)) if namesake.remote.is_some() => return Ok(remote),
            (None, Some(project), _) => project,
            (None, None, _) => return Ok(name),
        }
    };
    match scope.allows(&project.name) {
        true => Ok(shared_name(&sessions.projects.all(), &project).to_owned()),
        false => Err(error!(NotAllowed, "repo: '{repo}' is outside the projects that you may work in")),
    }
}

/// The repositories of the projects that the scope does not show.
pub(super) fn hidden(sessions: &Sessions, scope: &Scope) -> Vec<String> {
    let all = sessions.projects.all();
    let shown: Vec<&str> = match &scope.shown {
        Some(_) => all
            .iter()
            .filter(|project| scope.shows(&project.name))
            .map(|own| shared_name(&all, own))
            .collect(),
        None => return Vec::new(),
    };
    all.iter().map(|project| project.name.clone()).filter(|name| !shown.contains(&name.as_str())).collect()
}

/// Clones of one remote end up in one history, so they go by the first one's name.
fn shared_name<'a>(all: &'a [Arc<Project>], project: &'a Project) -> &'a str {
    let clones = all.iter().filter(|other| other.remote.is_some() && other.remote == project.remote);
    clones.min_by_key(|clone| clone.number).map_or(&project.name, |first| &first.name)
}

fn is_called(project: &Project, name: &str) -> bool {
    project.name == name
        || ends_in(&project.root, name)
        || project.remote.as_ref().is_some_and(|remote| ends_in(remote.as_ref(), name))
}

fn ends_in(path: &Path, name: &str) -> bool {
    last_name(&path.to_string_lossy()).is_ok_and(|last| last == name)
}

fn last_name(repo: &str) -> Result<String, Error> {
    let last = repo.trim_end_matches(".git").rsplit(['/', '\\', ':']).find(|name| !name.is_empty());
    let name = last.map(|name| name.trim_end_matches(".git").to_lowercase());
    name.filter(|name| !["", ".", "..", "~"].contains(&name.as_str())).ok_or_else(|| {
        error!(InvalidArguments, "repo: '{repo}' names no repository. Give its name, full path or URL.")
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_spellings_of_a_repository_are_one() {
        for repo in [
            "shop",
            "/home/a/Shop/",
            "git@example.com:shop.git",
            "https://example.com/a/shop.git/",
            "shop/.git",
        ] {
            assert_eq!(last_name(repo).unwrap(), "shop");
        }
        assert!(last_name(".").is_err() && last_name("/").is_err());
    }
}
