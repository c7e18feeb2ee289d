//! The stage for an agent's `rate`.

use std::time::Instant;

use switchboard_model::{Error, ErrorCode, call::Call};

use crate::Gateway;

pub(super) fn take(gateway: &Gateway, call: &Call) -> Result<(), Error> {
    let agent = &call.caller.agent;
    // A held call was counted when it was first made, and a task when it was started.
    let Some(rate) = agent.settings.rate.filter(|_| call.resumes.is_none() && !call.is_about_a_task()) else {
        return Ok(());
    };
    gateway.rates.take(&agent.name, rate, Instant::now()).map_err(|wait| {
        let seconds = wait.as_secs() + 1;
        let text = format!("this agent's rate is {rate}; the call did not run, try again in {seconds} s");
        Error::new(ErrorCode::RateLimited, text)
    })
}
