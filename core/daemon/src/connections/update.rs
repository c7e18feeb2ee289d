//! `sb connect update`: pinning the package that `npx` or `uvx` runs to a version that works.

use std::{collections::BTreeMap, path::Path, process::Stdio, time::Duration};

use serde_json::Value;
use switchboard_config::{
    connections::{Connector, PackageRun, Program, Runner, Transport},
    edit::Edit,
};
use switchboard_connectors::{laid_out, unified_diff};
use switchboard_model::{Error, connector::Connector as _, policy::ToolAccess};
use switchboard_process::text::clip;
use switchboard_proto::v1::{UpdateReport, UpdateRequest};
use tokio::{io::AsyncWriteExt, process::Command, time::timeout};

use super::{draft, trial::BESIDE};
use crate::{core::Core, error::refused};

const REGISTRY_TIMEOUT: Duration = Duration::from_secs(60);

/// The runners' options that say where packages come from.
const REGISTRY_FLAGS: [&str; 11] = [
    "--registry",
    "--userconfig",
    "--index",
    "--default-index",
    "--index-url",
    "-i",
    "--extra-index-url",
    "--find-links",
    "-f",
    "--prerelease",
    "--exclude-newer",
];

fn program_of(definition: &Connector) -> Option<&Program> {
    if let Transport::Stdio(program) = &definition.transport { Some(program) } else { None }
}

impl Core {
    pub async fn update_connector(&self, request: UpdateRequest) -> Result<UpdateReport, Error> {
        let UpdateRequest { name, version, dry_run, workspace, force } = request;
        let (written, env) =
            (self.written(&name).await?, self.read_connections().await.map_err(refused)?.env);
        let resolve = |entry: &Value| {
            let mut definition = draft::resolve(&self.layout.connections_file(), &name, entry, &env)?;
            self.layout.add_sandbox_paths(&name, &mut definition, &self.loaded.lock().connections);
            definition.in_workspace(Path::new(&workspace))
        };
        let current = resolve(&written).map_err(refused)?;
        let unsuited = || {
            refused(format!(
                "{name} runs no package of a registry by npx or uvx, so it has no version to pin"
            ))
        };
        let program = program_of(&current).ok_or_else(unsuited)?;
        let run = program.package_run().ok_or_else(unsuited)?;
        let (from, package) = run.main_package().ok_or_else(unsuited)?;
        let version = match version.filter(|version| version != "latest") {
            Some(version) => version,
            None => self.latest(program, &run, package, current.sandbox.is_some()).await.map_err(|why| {
                refused(format!(
                    "cannot find the latest version of {package}: {}. Name one with --to.",
                    self.services().redactor.text(why)
                ))
            })?,
        };
        let to = run.pinned(package, &version).ok_or_else(|| {
            Error::invalid_arguments(format!("{:?} is no full version, such as 1.2.3", clip(&version, 100)))
        })?;
        let mut report = UpdateReport { from: from.to_owned(), to: to.clone(), ..UpdateReport::default() };
        if from == to {
            return Ok(report);
        }

        let mut changed = written.clone();
        let is_package = |word: &str| {
            word == from
                || word.starts_with('-') && word.split_once('=').is_some_and(|(_, value)| value == from)
        };
        let word = changed["args"]
            .as_array_mut()
            .into_iter()
            .flatten()
            .find(|word| word.as_str().is_some_and(is_package));
        let word = word.ok_or_else(|| {
            refused(format!("the package of {name} is written with a variable. Change that instead."))
        })?;
        *word = format!("{}{to}", word.as_str().and_then(|word| word.strip_suffix(from)).unwrap_or_default())
            .into();

        let trial = self.run_trial(&format!("{name}{BESIDE}"), resolve(&changed).map_err(refused)?).await?;
        if trial.error.is_some() {
            return Ok(UpdateReport { error: trial.error, stderr: trial.stderr, ..report });
        }
        let mut before = self.tools_of(&name, current.clone()).await?;
        for tool in &trial.tools {
            match (before.remove(&tool.name), laid_out(tool.definition_json.as_bytes())) {
                (None, _) => report.added.push(tool.name.clone()),
                (Some(old), new) if old != new => {
                    drop(report.changed.insert(tool.name.clone(), unified_diff(&old, &new)))
                }
                _ => {}
            }
        }
        report.removed = before.into_keys().collect();
        report.lapsing = self.lapsing_rules(&name, &report);
        if dry_run || !force && !report.lapsing.is_empty() {
            return Ok(report);
        } else if self.written(&name).await? != written {
            return Err(refused(format!("the entry of {name} has changed meanwhile. Run this again.")));
        }
        let set_args = |entry: &Value| {
            self.edit_connections(Edit::set(&["connections", &name, "args"], entry["args"].clone()))
        };
        set_args(&changed).await?;
        if let Some((error, stderr)) = self.failure_to_start(&name).await {
            set_args(&written).await?;
            return Ok(UpdateReport { error: Some(error), stderr, ..report });
        }
        Ok(UpdateReport { applied: true, ..report })
    }

    /// A renamed tool looks like one that goes and another that comes.
    fn lapsing_rules(
        &self,
        connector: &str,
        UpdateReport { added, removed, .. }: &UpdateReport,
    ) -> Vec<String> {
        let policy = self.gateway.policy();
        let mut lapsing = Vec::from_iter(policy.registry.agents().filter_map(|agent| {
            let access = |tool: &&str| policy.tool_access(agent, connector, tool);
            let is_limited =
                |tool: &&str| matches!(access(tool), ToolAccess::Denied | ToolAccess::Ask | ToolAccess::Rule);
            let limited = Vec::from_iter(removed.iter().map(String::as_str).filter(is_limited));
            let free = Vec::from_iter(
                added.iter().map(String::as_str).filter(|tool| matches!(access(tool), ToolAccess::Allow)),
            );
            (!free.is_empty() && !limited.is_empty()).then(|| {
                format!(
                    "{} has a rule for {}, and none for {}",
                    agent.name,
                    limited.join(", "),
                    free.join(", ")
                )
            })
        }));
        lapsing.sort();
        lapsing
    }

    /// The definitions of its tools as they were last seen, or else as a trial finds them.
    async fn tools_of(&self, name: &str, definition: Connector) -> Result<BTreeMap<String, String>, Error> {
        let server = self.loaded.lock().servers.get(name).cloned();
        Ok(match server.and_then(|server| server.unreviewed_catalogs().pop()) {
            Some(catalog) => catalog
                .tools
                .iter()
                .map(|tool| (tool.name.clone(), laid_out(&tool.definition.to_bytes())))
                .collect(),
            None => {
                let tools = self.run_trial(&format!("{name}{BESIDE}"), definition).await?.tools;
                tools.into_iter().map(|tool| (tool.name, laid_out(tool.definition_json.as_bytes()))).collect()
            }
        })
    }

    async fn failure_to_start(&self, name: &str) -> Option<(String, Vec<String>)> {
        let server = self.loaded.lock().servers.get(name).cloned()?;
        server.fails_to_start().await.then_some(())?;
        let status = server.status();
        Some((status.error.unwrap_or_else(|| "it did not start".into()), status.stderr))
    }

    /// Asks the runner's own tool, which knows the user's registry and its credentials. No package runs.
    async fn latest(
        &self,
        program: &Program,
        run: &PackageRun<'_>,
        package: &str,
        is_sandboxed: bool,
    ) -> Result<String, String> {
        let is_npm = run.runner == Runner::Npx;
        let mut command =
            Command::new(Path::new(&program.command).with_file_name(if is_npm { "npm" } else { "uv" }));
        match is_npm {
            true => command.args(["view", &format!("{package}@latest"), "version"]),
            false => command.args([
                "pip",
                "compile",
                "-",
                "--no-deps",
                "--no-header",
                "--no-annotate",
                "--refresh",
                "--no-build",
                "--universal",
            ]),
        };
        for (index, option) in run.options.iter().enumerate() {
            if REGISTRY_FLAGS.contains(&option.split('=').next().unwrap_or_default()) {
                command.arg(option).args(run.options.get(index + 1).filter(|_| !option.contains('=')));
            }
        }
        // The tool runs what it finds in its folder, such as a .venv, and no sandbox is around it.
        command
            .env_clear()
            .envs(self.connector_context.inherited.iter())
            .envs(&program.env)
            .current_dir(if is_sandboxed { Path::new("/") } else { program.cwd.as_ref() });
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let asking = async {
            let mut child = command.spawn()?;
            if let Some(mut input) = child.stdin.take().filter(|_| !is_npm) {
                input.write_all(package.as_bytes()).await?;
            }
            child.wait_with_output().await
        };
        let ended = timeout(REGISTRY_TIMEOUT, asking).await.map_err(|_| "the registry does not answer")?;
        let ended =
            ended.map_err(|error| format!("cannot run {}: {error}", if is_npm { "npm" } else { "uv" }))?;
        let (printed, said) =
            (String::from_utf8_lossy(&ended.stdout), String::from_utf8_lossy(&ended.stderr));
        let version = printed
            .split_whitespace()
            .next()
            .and_then(|word| word.rsplit("==").next())
            .filter(|_| ended.status.success());
        version.map(str::to_owned).ok_or_else(|| clip(said.trim(), 300).to_owned())
    }
}
