//! Whether a stopped server should be asked for its tools again before a new session lists them. Without
//! Switchboard it would start afresh for every session, and some clients list only once.

use std::time::Duration;

use jiff::Timestamp;
use switchboard_config::connections::Transport;
use switchboard_model::identity::Caller;
use switchboard_proto::json;

use crate::{scope, state::ConnectorState};

/// Updates to a package or a remote server cannot be detected, so a catalog expires after this long.
const TRUSTED_FOR: Duration = Duration::from_secs(24 * 3600);

pub(crate) async fn may_be_stale(connector: &ConnectorState, caller: &Caller) -> bool {
    let definition = &connector.definition;
    let fetched = connector.fetched_at(&scope::catalog_key(definition, caller));
    let Some(fetched) = fetched.filter(|_| definition.linger.is_some() && caller.session.is_some()) else {
        return false;
    };
    if Timestamp::now() > fetched + TRUSTED_FOR {
        return true;
    }
    let filled =
        scope::workspace_for(definition, caller).and_then(|own| definition.in_workspace(&own.folder).ok());
    let Transport::Stdio(program) = filled.as_ref().unwrap_or(definition).transport.clone() else {
        return false;
    };
    let has_changed = move || {
        let files = [&program.command].into_iter().chain(&program.args).map(|word| program.cwd.join(word));
        let mut times = files.filter_map(|file| {
            Timestamp::try_from(file.metadata().ok().filter(|found| found.is_file())?.modified().ok()?).ok()
        });
        times.any(|time| fetched < time && time <= Timestamp::now())
    };
    json::off_thread_if_heavy(usize::MAX, has_changed).await
}
