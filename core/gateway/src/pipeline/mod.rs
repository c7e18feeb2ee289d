//! The one path that every call takes, whichever way it came in: [`authenticate`], then [`start`],
//! which runs `stages`.

mod ask;
mod authenticate;
mod authorize;
mod held_tool;
mod mark;
mod markers;
mod rate;
mod running;
mod scrub;
mod task;

use std::sync::Arc;

pub(crate) use ask::folder_of;
pub use authenticate::authenticate;
use futures::FutureExt;
pub(crate) use held_tool::check as check_tool_is_accepted;
pub(crate) use mark::of as mark_of;
pub use running::{MAX_UNRELAYED_BYTES, RunningCall, Step};
use switchboard_audit::Record;
use switchboard_model::{
    Error, ErrorCode, call::Call, connector::ConnectorError, events::Events, in_flight::Purpose,
};

use crate::{Gateway, Output};

/// Every stage of a call, in order. The first error ends it.
async fn stages(
    gateway: &Arc<Gateway>,
    call: Arc<Call>,
    events: Events,
    record: &mut Record,
) -> Result<Output, Error> {
    // Stages that change the call come first, so that what is checked is what is sent.
    let as_sent = ask::recognize_repeat(gateway, call).await?;
    let (call, changes) = gateway.shaper.limit_arguments(&as_sent).await;

    let decision = authorize::decide(gateway, &call).await?;
    // From here to dispatch, only `ask` may await: it authorizes again when it has waited.
    let call = decision.call().clone();
    held_tool::check_unless_stopped(gateway, &call)?;
    markers::check(gateway, &call)?;
    rate::take(gateway, &call)?;
    let permit = ask::permit(gateway, decision, &as_sent, record).await?;

    let connector = gateway.services.connectors.get(&call.connector)?;
    record.reserve()?;
    let answer = connector.clone().call(permit, events).await;

    mark::on_answer(&gateway.services, &call, &answer).await;
    let failed = |error: ConnectorError| error.of(&call.connector);
    let mut output = scrub::and_open(gateway, answer).await.map_err(failed)?;
    task::check_expected(&call, &output).map_err(failed)?;
    let is_built_in = connector.definition().is_none();
    if !is_built_in {
        output.drop_error_code();
    }
    // A Slack result needs the users' names, which take a call of their own.
    let lookup = |lookup| self::call(gateway.clone(), lookup).boxed();
    if call.is_about_a_task() {
        return Box::pin(task::shape_result(gateway, &call, output, lookup)).await.map_err(failed);
    }
    Ok(gateway.shaper.shape(&as_sent, changes, output, lookup).await)
}

/// Starts a call. However it ends, it gets one audit line. `request_id` is the client's own, by which
/// it may cancel.
pub async fn start(gateway: &Arc<Gateway>, call: Arc<Call>, request_id: &str) -> Result<RunningCall, Error> {
    let mut record = gateway.audit.open_call(&call).await;
    let call = record.trace(request_id);
    // From here on, a revocation, a cancellation or a shutdown ends it at any stage.
    let entered =
        gateway.services.access.in_flight.enter(&call.caller, request_id, Purpose::Call(call.clone()));
    let (guard, mut stopped) = match entered {
        Ok(entered) => entered,
        Err(error) => {
            record.failed(&error);
            return Err(error);
        }
    };
    let (gateway, events) = (gateway.clone(), Events::default());
    let sender = events.clone();
    let on_event = mark::OnEvent(gateway.clone(), call.clone());
    let outcome = Box::pin(async move {
        let captured = gateway.captures.wants(&call);
        let outcome = tokio::select! {
            biased;
            stop = stopped.wait() => Err(stop),
            outcome = stages(&gateway, call, sender, &mut record) => Ok(outcome),
        };
        let outcome =
            outcome.unwrap_or_else(|stop| Err(if record.is_sent() { stop.into() } else { withdrawn() }));
        match &outcome {
            Ok(output) => {
                record.shaped = output.shaped;
                if let Some(line) = record.answered(output.raw.len(), &output.members) {
                    line.write_with_others().await;
                }
            }
            Err(error) => record.failed(error),
        }
        if let Some(wanted) = captured {
            Box::pin(gateway.captures.keep(&gateway.services.redactor, wanted, &outcome)).await;
        }
        outcome
    });
    Ok(RunningCall::new(outcome, guard, events, on_event))
}

/// A whole call, for callers that can use no events.
// The future is named as `Send` because it may contain itself.
#[expect(clippy::manual_async_fn)]
pub fn call(gateway: Arc<Gateway>, call: Call) -> impl Future<Output = Result<Output, Error>> + Send {
    async move {
        let mut running = start(&gateway, Arc::new(call), "").await?;
        loop {
            if let Step::Done(outcome) = running.next().await {
                return outcome;
            }
        }
    }
}

fn withdrawn() -> Error {
    Error::new(ErrorCode::Withdrawn, "the call was withdrawn while it waited; it did not run")
}
