//! Checks of what the files in `config/` say.

use switchboard_config::{ConfigError, connections::is_about_unset_variable};

use super::{Facts, Outcome, problem, report, warning};

pub(super) fn files(facts: &Facts) -> Outcome {
    let then = if facts.core.is_ephemeral() { "" } else { ", then run `sb reload`" };
    let (connections, agents) = (facts.connections.as_ref(), facts.agents.as_ref());
    let refused_agents =
        agents.iter().flat_map(|agents| agents.entries.values()).filter_map(|entry| entry.as_ref().err());
    let mistakes: Vec<&ConfigError> =
        connections.err().into_iter().chain(agents.err()).chain(refused_agents).collect();
    let remarks = connections
        .iter()
        .flat_map(|file| &file.warnings)
        .chain(agents.iter().flat_map(|file| &file.warnings));

    let fix = format!("Edit the file{then}.");
    let mut findings: Vec<_> = mistakes.iter().map(|mistake| problem(mistake.to_string(), &fix)).collect();
    findings.extend(
        remarks
            .filter(|remark| !is_about_unset_variable(remark))
            .map(|remark| warning(remark.to_string(), &fix)),
    );
    let restart = "Check the collector and the OTEL_ variables in launch.env, then start Switchboard again.";
    findings.extend(facts.core.trace_warning().map(|text| warning(text, restart)));
    let loaded = facts.core.loaded.lock();
    let settings = loaded.settings_warnings.iter().chain(&loaded.edge_errors);
    findings
        .extend(settings.map(|text| problem(text, format!("Correct that variable in your env file{then}."))));
    let is_sound = |name: &&String| !mistakes.iter().any(|mistake| mistake.file.ends_with(name));
    let unapplied = facts.status.changed_files.iter().filter(is_sound);
    findings
        .extend(unapplied.map(|name| warning(format!("{name} differs from what runs"), "Run `sb reload`.")));

    let counts =
        (connections.map_or(0, |file| file.connectors.len()), agents.map_or(0, |file| file.entries.len()));
    report(
        findings,
        format!(
            "{} connector(s) and {} agent(s) in {}",
            counts.0,
            counts.1,
            facts.core.layout.config.display()
        ),
    )
}

pub(super) fn variables(facts: &Facts) -> Outcome {
    let connections = facts.connections()?;
    let fix = match connections.env_files.last() {
        Some(file) => format!("Add NAME=value to {}, then run `sb reload`.", file.display()),
        None => "Name a file under `env_files:`, add NAME=value to it, then run `sb reload`.".into(),
    };
    let unset =
        connections.warnings.iter().filter(|remark| is_about_unset_variable(remark)).map(|remark| {
            problem(ConfigError::new(&remark.file, remark.line, remark.cause()).to_string(), &fix)
        });
    report(unset, "every variable that a connector names is set")
}
