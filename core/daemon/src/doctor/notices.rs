//! Whether notices reach the operator.

use switchboard_audit::notices::{Health, has_desktop};

use super::{Facts, Outcome, problem, report, warning};

pub(super) fn delivery(facts: &Facts) -> Outcome {
    let Health { error, waiting, dropped } = facts.core.notices.health();
    let failing = error.map(|error| {
        let waiting = if waiting > 0 { format!("; {waiting} will be tried again") } else { String::new() };
        problem(
            format!("notices are not getting through ({error}){waiting}"),
            "Check `SB_NOTIFY` and its settings, run `sb reload`, and test with `sb notify`.",
        )
    });
    let lost = (dropped > 0).then(|| {
        warning(
            format!("{dropped} notice(s) were given up"),
            "Read them as `operator_notify` in logs/events-*.jsonl. A test with `sb notify` clears this.",
        )
    });
    let is_unheard = facts.core.notices.channel_name() == "log"
        && facts.core.setting("SB_NOTIFY").is_none()
        && has_desktop(&facts.core.env.borrow());
    let unheard = is_unheard.then(|| {
        warning(
            "notices go only to the log, since notify-send is not installed",
            "Install libnotify-bin or libnotify and run `sb reload`, or set SB_NOTIFY.",
        )
    });
    report(failing.into_iter().chain(lost).chain(unheard), "none has failed to arrive")
}
