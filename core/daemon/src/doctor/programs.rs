//! Checks of the commands that connectors run. An expanded value may be a secret, so none is quoted.

use std::path::{Path, PathBuf};

use switchboard_config::connections::{Connector, Program, Runner, Transport, WORKSPACE_FOLDER};
use switchboard_connectors::sandbox::{self, real_path};
use url::Url;

use super::{Facts, Outcome, problem, report, warning};

struct Local<'a> {
    name: &'a str,
    connector: &'a Connector,
    /// With the `PATH` that it would inherit.
    program: Program,
}

fn locals(facts: &Facts) -> Result<Vec<Local<'_>>, &'static str> {
    let inherited = facts.core.process_env.get("PATH").unwrap_or("/bin:/usr/bin");
    let locals = facts.connections()?.connectors.iter().filter_map(|(name, connector)| {
        let Transport::Stdio(program) = &connector.transport else { return None };
        let mut program = program.clone();
        program.env.entry("PATH".into()).or_insert_with(|| inherited.into());
        Some(Local { name, connector, program })
    });
    Ok(locals.collect())
}

pub(super) fn commands(facts: &Facts) -> Outcome {
    let (locals, declared) = (locals(facts)?, &facts.connections()?.declared);
    let path = if facts.core.is_ephemeral() { "this shell's PATH" } else { "the core's PATH" };
    let missing = locals.iter().filter_map(|Local { name, program, connector }| {
        // What lies in a workspace is found out when a session works there.
        let is_in_workspace = program.command.contains('/') && !program.command.starts_with('/');
        if connector.workspace.is_some() && (is_in_workspace || program.cwd.is_relative()) {
            return None;
        }
        if !program.cwd.is_dir() {
            return Some(problem(
                format!("{name}: its `cwd` is not a folder"),
                "Create it, or correct `cwd:`.",
            ));
        }
        which::which_in(&program.command, program.env.get("PATH"), &program.cwd).err()?;
        let command = declared.iter().find(|entry| entry.name == *name)?.command.as_ref()?;
        Some(match program.command.contains('/') {
            true => problem(
                format!("{name}: {command} is missing, or not executable"),
                "Install it, or correct `command:`.",
            ),
            false => problem(
                format!("{name}: {command} is not on {path}"),
                "Install it, or give `command:` its full path. Arguments go under `args:`.",
            ),
        })
    });
    report(missing, format!("{} command(s) found, with {path}", locals.len()))
}

pub(super) fn packages(facts: &Facts) -> Outcome {
    let mut findings = Vec::new();
    for Local { name, program, .. } in &locals(facts)? {
        let Some(run) = program.package_run() else { continue };
        let pin = if run.runner == Runner::Npx { "@" } else { "==" };
        findings.extend(run.unpinned().map(|package| {
            let text = format!("{name}: {package} is not pinned, so any start may run a new release");
            warning(text, format!("Write {package}{pin}VERSION in its `args`, with a full version."))
        }));
    }
    report(findings, "no npx or uvx package is unpinned")
}

pub(super) fn exposure(facts: &Facts) -> Outcome {
    let connections = facts.connections()?;
    let mut private = facts.core.layout.private_paths(connections);
    private.retain(|path| path.exists());
    let private: Vec<_> = private.iter().map(|path| real_path(path)).collect();
    let user_home = Path::new(connections.env.get("HOME").unwrap_or("/"));
    let locals = locals(facts)?;
    let exposed = locals.iter().filter(|local| local.connector.sandbox.is_none()).filter_map(|local| {
        let holds = |(place, folder): (String, PathBuf)| {
            let folder = real_path(&folder);
            Some((place, private.iter().find(|path| folder.is_dir() && path.starts_with(&folder))?))
        };
        let (place, held) = folders_named(local, user_home).into_iter().find_map(holds)?;
        let text = format!(
            "{}: {place} is a folder that holds {}, so its agents may reach Switchboard's secrets",
            local.name,
            held.display()
        );
        Some(problem(
            text,
            "Point it at a smaller folder, or add `sandbox: {write: [FOLDER]}`, which leaves the home out.",
        ))
    });
    report(exposed, "no unsandboxed server is pointed at a folder that holds the home")
}

/// Whatever in a definition may be a folder to work on, and where it is written.
fn folders_named(Local { connector, program, .. }: &Local, user_home: &Path) -> Vec<(String, PathBuf)> {
    let path = |word: &str| match word.strip_prefix('~') {
        Some(rest) => Some(user_home.join(rest.trim_start_matches('/'))),
        // It is relative to a workspace, which is the session's to choose.
        None if word.starts_with('.') && connector.needs_workspace() => None,
        None if word.starts_with(['/', '.']) => Some(program.cwd.join(word)),
        None => Url::parse(word).ok().filter(|url| url.scheme() == "file")?.to_file_path().ok(),
    };
    let arguments = (1..).zip(&program.args).map(|(number, text)| (format!("argument {number}"), text));
    let variables = program.env.iter().filter(|(name, _)| !["PATH", "HOME"].contains(&name.as_str()));
    let variables = variables.map(|(name, text)| (format!("`env.{name}`"), text));
    let roots = connector.roots.iter().map(|text| ("one of its `roots`".to_owned(), text));
    let mut found = Vec::new();
    for (place, text) in arguments.chain(variables).chain(roots) {
        // Also `--root=FOLDER`, a list, and a container's `FOLDER:/inside`; but not a URL's `://`.
        let parts = text.split(['=', ',', ':']).filter(|part| !part.starts_with("//"));
        found.extend(
            [text.as_str()].into_iter().chain(parts).filter_map(path).map(|folder| (place.clone(), folder)),
        );
    }
    // Every server starts in the user's home unless it is told otherwise, which points it at nothing.
    found.extend(
        (program.cwd != user_home && program.cwd.is_absolute())
            .then(|| ("its `cwd`".to_owned(), program.cwd.clone())),
    );
    found
}

pub(super) fn sandboxes(facts: &Facts) -> Outcome {
    let (locals, mut findings, mut count) = (locals(facts)?, Vec::new(), 0);
    for Local { name, connector, program } in &locals {
        let Some(mut definition) = connector.sandbox.clone() else { continue };
        count += 1;
        if connector.workspace.is_some() {
            definition.has_cwd &= program.cwd.is_absolute();
            for paths in [&mut definition.read, &mut definition.write] {
                paths.retain(|path| !path.starts_with(WORKSPACE_FOLDER));
            }
        }
        match sandbox::check_kernel().and_then(|()| sandbox::review(program, &definition)) {
            Err(why) => {
                let (fact, fix) = why.rsplit_once(". ").unwrap_or((&why, "Correct its `sandbox`"));
                findings.push(problem(format!("{name}: {fact}"), format!("{fix}.")));
            }
            Ok(surprises) => findings.extend(surprises.iter().map(|surprise| {
                warning(
                    format!("{name}: {surprise}"),
                    "Name the folders in it that the server needs instead.",
                )
            })),
        }
    }
    report(findings, format!("{count} of {} local server(s) sandboxed", locals.len()))
}
