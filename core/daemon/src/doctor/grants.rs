//! The check that each pattern in `agents.yaml`, and each entry of a `projects:`, matches something.

use std::path::Path;

use switchboard_config::grants::Patterns;

use super::{Facts, Outcome, problem, report, warning};

pub(super) fn unmatched(facts: &Facts) -> Outcome {
    facts.connections()?;
    let agents = facts.agents.as_ref().map_err(|_| "agents.yaml has a mistake")?;
    let mut findings = Vec::new();
    for (name, agent) in &agents.entries {
        let Some(agent) = agent.as_ref().ok().filter(|agent| agent.enabled) else { continue };
        let lists =
            [("grants", &agent.grants), ("deny", &agent.deny), ("ask", &agent.ask), ("pin", &agent.pin)];
        for (key, patterns) in
            lists.into_iter().chain(agent.require.iter().map(|rule| ("require", &rule.covered)))
        {
            for pair in patterns.pairs() {
                let Some((kind, list)) = lacking(facts, &pair) else { continue };
                let text = format!("{name}: {} under `{key}` matches no {kind}", pair.to_words().concat());
                let fix = format!(
                    "Correct or remove it in agents.yaml, then run `sb reload`. `{list}` has the names."
                );
                // The others may be meant for a tool that is yet to come.
                findings.push(if key == "grants" { problem(text, fix) } else { warning(text, fix) });
            }
        }
    }
    let connectors =
        facts.connections()?.connectors.iter().map(|(name, connector)| (name, &connector.projects));
    let limited =
        agents.entries.iter().filter_map(|(name, agent)| Some((name, &agent.as_ref().ok()?.projects)));
    let known = facts.core.services().sessions.projects.all();
    let has_moved = |folder: &Path| {
        known.iter().flat_map(|project| &project.former_roots).any(|root| folder.starts_with(root))
    };
    for (name, projects) in
        connectors.chain(limited).filter_map(|(name, projects)| Some((name, projects.as_ref()?)))
    {
        let names = projects
            .names()
            .filter(|name| known.iter().all(|project| project.name != *name))
            .map(str::to_owned);
        let folders = projects.folders().iter().filter(|folder| !folder.is_dir() && !has_moved(folder));
        findings.extend(names.chain(folders.map(|folder| folder.display().to_string())).map(|entry| {
            warning(
                format!("{name}: {entry} under `projects` is no known project or folder"),
                "Correct it, then run `sb reload`. `sb projects` has the names.",
            )
        }));
    }
    report(findings, "each matches a tool, as far as the connectors' tools are known")
}

/// What nothing matches, and the command that lists such things. `None` if it matches, or may.
fn lacking(facts: &Facts, pair: &Patterns) -> Option<(&'static str, &'static str)> {
    let (connectors, declared) =
        (facts.core.services().connectors.all(), &facts.connections().ok()?.declared);
    let names = declared.iter().map(|entry| &entry.name).chain(connectors.keys());
    let named: Vec<_> = names.filter(|name| pair.mentions(name)).collect();
    if named.is_empty() {
        return Some(("connector", "sb connect list"));
    }
    let policy = facts.core.gateway.policy();
    let may_match = |name: &&String| {
        let catalogs = connectors.get(*name).map(|connector| connector.catalogs()).unwrap_or_default();
        pair.covers_all_of(name)
            || pair.has_class_for(name)
            || facts.held.iter().any(|change| policy.covers(pair, &change.connector, &change.tool))
            || catalogs.is_empty()
            || catalogs
                .iter()
                .any(|catalog| catalog.tools.iter().any(|tool| policy.covers(pair, name, &tool.name)))
    };
    (!named.iter().any(may_match)).then_some(("tool", "sb tools"))
}
