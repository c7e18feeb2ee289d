//! `next`, and the wait of `list`.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use switchboard_model::{
    Error,
    delivery::{Arrival, Delivery},
};
use tokio::{runtime::Handle, sync::watch, time::Instant};

use super::{
    Tasks,
    arguments::{Action, Change, Next, Release, Target},
    engine::{Engine, to_its_end},
    rules::{Actor, Claiming},
    task::Task,
};
use crate::builtin::ToolCall;

/// Releases a task whose claim never reached its caller. If that is in doubt, the claim is left to
/// lapse: the caller may be at work on it.
fn release_if_lost(task: &Task, engine: Engine, actor: Actor) -> Delivery {
    let (target, runtime) = (
        Target { id: task.id.clone(), board: Some(task.board.clone()), seen_version: None },
        Handle::current(),
    );
    Delivery::new(move |arrival| {
        let release = Action::Release(Release { reason: "the caller of next went away".into() });
        // If this fails too, the claim lapses.
        let releasing = async move { drop(engine.change(actor, Change::Of(target, release)).await) };
        (arrival == Arrival::Lost).then(|| runtime.spawn(releasing))
    })
}

impl Tasks {
    pub(super) async fn next(
        &self,
        next: Next,
        mut call: ToolCall,
    ) -> Result<(Value, Option<Delivery>), Error> {
        let deadline = Instant::now() + Duration::from_secs(next.wait_seconds);
        let mut readied = self.readied.subscribe();
        loop {
            // The agent's lanes may change while it waits.
            let caller = &call.caller;
            let agent = caller.renewed(&self.context.policy().registry).unwrap_or(&caller.agent).clone();
            call.caller = Arc::new(caller.with_agent(agent));
            let actor = self.actor_of_call(&call)?;
            let lanes = lanes_to_search(&actor, next.lane.as_deref())?;
            let none = format!("Nothing is ready in {}.", lanes.join(", "));
            let (engine, next) = (self.engine.clone(), next.clone());
            let taking = to_its_end(async move {
                let task = engine.take(actor.clone(), lanes, next).await?;
                Ok(task.map(|task| (release_if_lost(&task, engine, actor), task)))
            });
            if let Some((delivery, task)) = taking.await? {
                return Ok((json!({ "task": task, "note": Claiming::Fresh.note() }), Some(delivery)));
            } else if !self.pause(&mut readied, deadline).await {
                return Ok((json!({ "task": null, "note": none }), None));
            }
        }
    }

    /// Waits until a task may have become ready since `cursor`, and returns the cursor of now.
    pub(super) async fn wait_for_ready(&self, cursor: Option<i64>, seconds: u64) -> Result<i64, Error> {
        let deadline = Instant::now() + Duration::from_secs(seconds);
        let mut readied = self.readied.subscribe();
        loop {
            let now = *readied.borrow_and_update();
            self.engine.settle().await?;
            if cursor != Some(now)
                || !self.pause(&mut readied, deadline).await
                || matches!(self.engine, Engine::Hermes(_))
            {
                return Ok(now);
            }
        }
    }

    /// Waits until it is worth looking again. False once the time is up or the core is stopping.
    async fn pause(&self, readied: &mut watch::Receiver<i64>, deadline: Instant) -> bool {
        if Instant::now() >= deadline {
            return false;
        }
        let glance = deadline.min(Instant::now() + self.engine.glance());
        let _ = tokio::time::timeout_at(glance, readied.changed()).await;
        !self.context.services.access.in_flight.is_draining()
    }
}

fn lanes_to_search(actor: &Actor, asked: Option<&str>) -> Result<Vec<String>, Error> {
    let worked = actor.worked_lanes();
    let Some(asked) = asked else { return Ok(worked) };
    let own = worked.into_iter().find(|lane| lane.eq_ignore_ascii_case(asked));
    let lane = own.map_or_else(|| actor.lane(asked), Ok)?;
    actor.require_lane(&lane)?;
    Ok(vec![lane])
}
