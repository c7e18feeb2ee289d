//! The checks of the guard: who lacks it, and what the operator has declared of tools.

use switchboard_model::{catalog::Hints, identity::Agent};

use super::{Facts, Outcome, report, warning};

/// A connector's tool, as the guard sees it.
struct Known {
    connector: String,
    name: String,
    is_trusted: bool,
    hints: Hints,
}

pub(super) fn exposure(facts: &Facts) -> Outcome {
    let (connections, policy) = (facts.connections()?, facts.core.gateway.policy());
    let (mut tools, mut findings) = (Vec::new(), Vec::new());
    for (connector, definition) in &connections.connectors {
        let Ok(running) = facts.core.services().connectors.get(connector) else { continue };
        let (catalogs, declarations) = (running.catalogs(), &definition.declarations);
        let names: indexmap::IndexSet<&String> =
            catalogs.iter().flat_map(|catalog| &catalog.tools).map(|tool| &tool.name).collect();
        tools.extend(names.iter().map(|name| Known {
            connector: connector.clone(),
            name: name.to_string(),
            is_trusted: declarations.trusts(Some(name)),
            hints: running.hints(name),
        }));
        for (key, list) in declarations.lists().filter(|_| !names.is_empty()) {
            let unmatched = list.each().filter(|(_, pattern)| !names.iter().any(|name| pattern.has(name)));
            findings.extend(unmatched.map(|(pattern, _)| {
                let fix = format!("Correct it in connections.yaml, then run `sb reload`. `sb tools {connector}` has the names.");
                warning(format!("{connector}: {pattern} under `{key}` matches no tool"), fix)
            }));
        }
    }
    let may_use = |agent: &Agent, tool: &Known| policy.may_use(agent, &tool.connector, &tool.name);
    let outside = |agent: &Agent| {
        let untrusted = tools.iter().filter(|tool| !tool.is_trusted && may_use(agent, tool));
        untrusted
            .min_by_key(|tool| !tool.hints.is_read_only)
            .map(|tool| format!("{}/{}", tool.connector, tool.name))
    };
    let reader = policy.registry.agents().find(|agent| outside(agent).is_some());
    for agent in policy.registry.agents().filter(|agent| !agent.settings.guard) {
        let from_team =
            reader.filter(|_| ["talk", "tasks", "memory"].iter().any(|team| policy.reaches(agent, team)));
        let reads =
            outside(agent).or_else(|| from_team.map(|reader| format!("passed on by {}", reader.name)));
        let is_free = |tool: &&Known| {
            may_use(agent, tool) && !policy.covers(&agent.settings.ask, &tool.connector, &tool.name)
        };
        let sends = tools
            .iter()
            .filter(|tool| !tool.hints.is_read_only || tool.hints.is_open_world == Some(true))
            .filter(is_free)
            .min_by_key(|tool| tool.hints.is_read_only);
        if let (Some(reads), Some(Known { connector, name: tool, hints, .. })) = (reads, sends) {
            let (name, acts) = (
                &agent.name,
                if hints.is_read_only { "carry data out in its arguments" } else { "write or send" },
            );
            findings.push(warning(
                format!("{name} can read outside content ({reads}) and then {acts} ({connector}/{tool}) unasked"),
                format!("Run `sb agent set {name} --guard`, or give `trusted: true` to connectors that hold only your own words."),
            ));
        }
    }
    report(findings, "no unguarded agent can both read outside content and send")
}
