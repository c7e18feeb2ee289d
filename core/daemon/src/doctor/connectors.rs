//! Checks of what the connectors report of themselves.

use switchboard_proto::v1::ConnectorStatus;

use super::{Facts, Outcome, problem, report, warning};

pub(super) fn states(facts: &Facts) -> Outcome {
    facts.require_running()?;
    let mut findings = Vec::new();
    for ConnectorStatus {
        name, state, error, stderr, warnings, builtin, failures, sign_in, withheld, ..
    } in &facts.status.connectors
    {
        // These have checks of their own.
        let advice = sign_in.as_ref().map(ToString::to_string);
        let is_about_sign_in = |text: &str| advice.as_ref().is_some_and(|advice| text.contains(advice));
        let said = stderr.last().map(|line| format!(" (its last words: {line})")).unwrap_or_default();
        let fix = match builtin {
            true => "Correct what it names. `sb status` has more.".to_owned(),
            false => {
                format!("Correct that, then run `sb restart {name}`. `sb status` has more of its output.")
            }
        };
        findings.extend(match error.as_ref().filter(|error| !is_about_sign_in(error)) {
            Some(error) if state == "starting" => {
                Some(warning(format!("{name} is still starting: {error}{said}"), "Wait, or see `sb status`."))
            }
            Some(error) => Some(problem(format!("{name}: {error}{said}"), &fix)),
            None => None,
        });
        findings.extend(failures.iter().map(|text| {
            warning(
                format!("{name} does not start {text}"),
                "If it is meant to work in that folder, see `sb status`.",
            )
        }));
        let remarks = warnings.iter().filter(|text| !is_about_sign_in(text) && !withheld.contains(text));
        let fix = if *builtin { &fix } else { "Update the server, or tell its makers." };
        findings.extend(remarks.map(|text| warning(format!("{name}: {text}"), fix)));
    }
    report(findings, "each is up, or starts at its next call")
}

pub(super) fn sign_ins(facts: &Facts) -> Outcome {
    facts.require_connectors()?;
    let needed = facts.status.connectors.iter().filter_map(|ConnectorStatus { name, sign_in, .. }| {
        sign_in
            .as_ref()
            .map(|advice| problem(format!("{name}: {}", advice.cause), format!("{}.", advice.remedy)))
    });
    report(needed, "none is known to be missing or ended")
}

pub(super) fn withheld_tools(facts: &Facts) -> Outcome {
    facts.require_connectors()?;
    let faulty = facts.status.connectors.iter().flat_map(|ConnectorStatus { name, withheld, .. }| {
        withheld
            .iter()
            .map(move |text| warning(format!("{name}: {text}"), "Update the server, or tell its makers."))
    });
    let held = facts.held.iter().map(|change| {
        let text = format!("{}: the {} tool {:?} is held", change.connector, change.kind(), change.tool);
        warning(text, "Read `sb changes`, then run `sb changes accept`.")
    });
    report(faulty.chain(held), "none is withheld")
}
