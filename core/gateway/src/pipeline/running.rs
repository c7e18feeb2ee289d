//! A call on its way, as the way in sees it.

use std::collections::VecDeque;

use futures::future::BoxFuture;
use switchboard_model::{
    Error, ErrorCode,
    events::{Event, Events},
    in_flight::{InFlightGuard, Stop},
};

use super::mark::OnEvent;
use crate::Output;

/// The notifications that are kept for a call that nobody reads.
pub const MAX_UNRELAYED_BYTES: usize = 32 << 10;

type Outcome = Result<Output, Error>;

pub enum Step {
    Event(Event),
    Done(Outcome),
}

/// Dropping it cancels the call, and audits that.
pub struct RunningCall {
    events: Events,
    /// Those that came while nobody read it.
    unrelayed: VecDeque<Event>,
    on_event: OnEvent,
    state: State,
}

/// Apart from the events, so that both can be awaited at once.
struct State {
    stages: Option<(BoxFuture<'static, Outcome>, InFlightGuard)>,
    outcome: Option<Outcome>,
}

impl State {
    async fn end(&mut self) {
        if let Some((stages, _)) = &mut self.stages {
            self.outcome = Some(stages.await);
            self.stages = None;
        }
    }
}

impl RunningCall {
    pub(super) fn new(
        outcome: BoxFuture<'static, Outcome>,
        guard: InFlightGuard,
        events: Events,
        on_event: OnEvent,
    ) -> Self {
        Self {
            events,
            unrelayed: VecDeque::new(),
            on_event,
            state: State { stages: Some((outcome, guard)), outcome: None },
        }
    }

    /// The next event, and after the last one the outcome, by then audited. Safe to cancel.
    pub async fn next(&mut self) -> Step {
        let step = self.step().await;
        if matches!(step, Step::Event(_)) {
            self.on_event.mark();
        }
        step
    }

    async fn step(&mut self) -> Step {
        if let Some(event) = self.unrelayed.pop_front() {
            return Step::Event(event);
        }
        tokio::select! {
            biased;
            () = self.state.end() => {}
            event = self.events.next() => return Step::Event(event),
        }
        let is_stopped = matches!(&self.state.outcome, Some(Err(error)) if matches!(error.code, ErrorCode::Cancelled | ErrorCode::Revoked | ErrorCode::CoreStopped));
        if let Some(event) = self.events.try_next().filter(|_| !is_stopped) {
            return Step::Event(event);
        }
        Step::Done(self.state.outcome.take().unwrap_or_else(|| Err(Stop::Cancelled.into())))
    }

    /// Lets the call run to its end while nobody reads it; [`Self::next`] then has the outcome.
    /// Returns the size of that. Safe to cancel.
    pub async fn settle(&mut self) -> usize {
        let size_of = |event: &Event| match event {
            Event::Progress(params) | Event::Log(params) | Event::Notification { params, .. } => {
                params.len() + 64
            }
            Event::Question(_) => 0,
        };
        let mut kept: usize = self.unrelayed.iter().map(size_of).sum();
        loop {
            let event = tokio::select! {
                biased;
                event = self.events.next() => event,
                () = self.state.end() => break,
            };
            if kept + size_of(&event) <= MAX_UNRELAYED_BYTES {
                kept += size_of(&event);
                self.unrelayed.push_back(event);
            }
        }
        match &self.state.outcome {
            Some(Ok(Output { raw, .. }) | Err(Error { upstream: Some(raw), .. })) => raw.len(),
            _ => 0,
        }
    }

    /// From now on, it is this request that cancels it.
    pub fn rename(&self, request_id: &str) {
        if let Some((_, guard)) = &self.state.stages {
            guard.rename(request_id);
        }
    }
}
