//! Who an address means, and which namespace a name means.

use std::sync::Arc;

use switchboard_model::{Error, identity::Agent, policy::Policy, sessions::Sessions, workspace::Session};
use switchboard_process::text::clip;

pub(super) const EVERYONE: &str = "all";
const OPERATOR: &str = "operator";
const MAX_NAMESPACE_CHARS: usize = 255;

pub(crate) const READING_TOOLS: [&str; 3] = ["check", "chk", "wait"];

pub(super) fn reads_mail(policy: &Policy, agent: &Agent) -> bool {
    READING_TOOLS.iter().any(|tool| policy.may_use(agent, "talk", tool))
}

/// The agents that a broadcast reaches.
pub(super) fn audience(policy: &Policy) -> Vec<String> {
    policy
        .registry
        .agents()
        .filter(|agent| reads_mail(policy, agent))
        .map(|agent| agent.name.clone())
        .collect()
}

/// Who gets mail sent to this address. A name beats an alias, and an alias may be shared.
pub(super) fn readers(policy: &Policy, address: &str) -> Vec<String> {
    let (registry, lower) = (&policy.registry, address.trim().to_lowercase());
    if let Some(agent) = registry.get(address.trim()) {
        return vec![agent.name.clone()];
    }
    let matching = |matches: &dyn Fn(&&Arc<Agent>) -> bool| -> Vec<String> {
        registry
            .agents()
            .chain([registry.operator()])
            .filter(matches)
            .map(|agent| agent.name.clone())
            .collect()
    };
    match matching(&|agent| agent.name.to_lowercase() == lower) {
        named if named.len() == 1 => named,
        // Names that differ only in case must be typed exactly.
        named if named.len() > 1 => Vec::new(),
        _ if lower == OPERATOR => vec![registry.operator().name.clone()],
        _ => matching(&|agent| agent.settings.aliases.iter().any(|alias| alias.to_lowercase() == lower)),
    }
}

/// As [`readers`] for one sender's message, with an error that lists the addresses there are.
pub(super) fn recipients(policy: &Policy, sender: &str, address: &str) -> Result<Vec<String>, Error> {
    if address.trim().eq_ignore_ascii_case(EVERYONE) {
        return Ok(audience(policy).into_iter().filter(|reader| reader != sender).collect());
    }
    let found = readers(policy, address);
    if !found.is_empty() {
        return Ok(found);
    }
    let names =
        policy.registry.agents().flat_map(|agent| [&agent.name].into_iter().chain(&agent.settings.aliases));
    let known: indexmap::IndexSet<&str> = names.map(String::as_str).chain([OPERATOR, EVERYONE]).collect();
    Err(error!(
        NotFound,
        "Unknown recipient {:?}. Known recipients: {}",
        clip(address, 100),
        Vec::from_iter(known).join(", ")
    ))
}

/// The open session of this name, if the address has the form of one: `agent@digits`.
pub(super) fn session(
    policy: &Policy,
    sessions: &Sessions,
    sender: &str,
    address: &str,
) -> Result<Option<Arc<Session>>, Error> {
    let address = address.trim();
    let owner = address.rsplit_once('@').filter(|_| readers(policy, address).is_empty());
    let Some(agent) = owner.and_then(|(agent, _)| policy.registry.get(agent)) else { return Ok(None) };
    let mut open = sessions.list_open();
    let is_in_reach = |session: &Session| {
        policy.registry.get(sender).is_some_and(|sender| sender.may_work_in(&session.workspace()))
    };
    open.retain(|session| session.agent == agent.name && is_in_reach(session));
    if let Some(session) = open.iter().find(|session| session.name == address) {
        return Ok(Some(session.clone()));
    }
    let names: Vec<&str> =
        open.iter().map(|session| session.name.as_str()).chain([agent.name.as_str()]).collect();
    Err(error!(
        NotFound,
        "No session {:?} is open. Write to one of: {}",
        clip(address, 100),
        names.join(", ")
    ))
}

/// The namespace that `typed` means: its letters, digits and `-_.`, without outer dots.
pub(super) fn namespace(typed: &str) -> Result<String, Error> {
    let kept: String = typed.chars().filter(|c| c.is_alphanumeric() || "-_.".contains(*c)).collect();
    let name = kept.trim_matches('.');
    if typed.chars().count() > MAX_NAMESPACE_CHARS {
        Err(error!(NotAllowed, "The namespace is over the limit of {MAX_NAMESPACE_CHARS} characters"))
    } else if name.is_empty() && !typed.is_empty() {
        Err(error!(
            NotAllowed,
            "The namespace {typed:?} has no letter, digit, - or _. Leave it out to use the shared one."
        ))
    } else {
        Ok(name.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn a_namespace_keeps_letters_of_any_script() {
        for (typed, meant) in [("my proj!", "myproj"), ("../Größe.v2/", "Größe.v2"), ("", "")] {
            assert_eq!(namespace(typed).unwrap(), meant);
        }
        assert!(namespace("..").is_err() && namespace("!!").is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_reported_namespace_means_itself(typed in "[aÉ日 ./!_-]{1,8}") {
            if let Ok(meant) = namespace(&typed) {
                prop_assert!(!meant.is_empty());
                prop_assert_eq!(namespace(&meant).unwrap(), meant);
            }
        }
    }
}
