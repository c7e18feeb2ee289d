//! A client without hooks learns from the team tools' results that a check-in has something for it.

use std::time::Instant;

use switchboard_model::{Error, identity::Caller};
use switchboard_proto::v1::session_info::State;

use crate::{
    Context,
    scope::Scope,
    talk::{self, Reader},
    tasks::news,
    wake::Source,
};

/// `None` if nothing waits, or if a hook will tell of it.
pub(crate) async fn of(context: &Context, caller: &Caller, connector: &str) -> Option<String> {
    let agent = &caller.agent;
    let has_hooks = caller
        .session
        .as_ref()
        .is_some_and(|session| session.activity().state(Instant::now()) != State::Open);
    if has_hooks
        || agent.is_operator
        || agent.lane_role.is_some()
        || !context.holds_built_in(agent, "tasks", &["check_in"])
    {
        return None;
    }
    let reads_mail = connector != "talk" && context.holds_built_in(agent, "talk", &talk::READING_TOOLS);
    let reader = Reader::new(context.sessions(), caller, Scope::of(context.sessions(), caller));
    let looking = context.store().read(move |db| {
        let has_mail = reads_mail && !talk::waking(db, &reader, Source::Remote)?.is_empty();
        Ok::<_, Error>((has_mail, !news::untold(db, &reader)?.is_empty()))
    });
    let what = match looking.await.ok()? {
        (false, false) => return None,
        (true, false) => "new mail",
        (false, true) => "news of your tasks",
        (true, true) => "new mail, and news of your tasks",
    };
    Some(format!("There is {what}: call check_in of tasks."))
}
