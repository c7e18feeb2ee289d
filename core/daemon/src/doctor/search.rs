//! Whether search has its model.

use switchboard_search::meaning::{MAX_ROWS, Purpose, Status};

use super::{Facts, Outcome, problem, report, warning};
use crate::core::Core;

/// The helper's state after a real query, and whether that was answered.
pub(super) async fn try_model(core: &Core) -> Option<(Status, bool)> {
    let meaning = &core.services().meaning;
    let is_answered = meaning.probe("is the model at work?", Purpose::Search).await.is_some();
    meaning.status().await.ok().map(|status| (status, is_answered))
}

pub(super) fn model(facts: &Facts) -> Outcome {
    let (Status { state, vectors, waiting }, is_answered) =
        facts.search.as_ref().ok_or("the database cannot be read")?;
    let fix = "If sb-embed is missing, install Switchboard again; if the model is damaged, run `sb model install`. \
               Otherwise it is tried again by itself.";
    let failing = match (&state.model, &state.failure) {
        (None, None) => return report([], "by words only; `sb model install` adds search by meaning"),
        (_, Some(why)) => {
            Some(problem(format!("search is by words only, since the model fails: {why}"), fix))
        }
        _ => {
            (!is_answered).then(|| warning("search is by words only, since sb-embed is slow to answer", fix))
        }
    };
    let unconfined = state.unconfined.as_ref().map(|why| {
        warning(format!("sb-embed runs without its sandbox ({why})"), "Install only models that you trust.")
    });
    let full = vectors.iter().filter(|(_, count)| *count >= MAX_ROWS).map(|(name, _)| {
        warning(
            format!("only the newest {MAX_ROWS} rows of {name} are searched by meaning"),
            "The others are found by their words.",
        )
    });
    let waiting = if *waiting > 0 { format!("; {waiting} are still to be indexed") } else { String::new() };
    report(
        failing.into_iter().chain(unconfined).chain(full),
        format!("by words and meaning, with {}{waiting}", state.model.as_deref().unwrap_or_default()),
    )
}
