//! Taking a call through the pipeline while relaying what its server says on the way.

use std::sync::Arc;

use bytes::Bytes;
use switchboard_gateway::{
    Output,
    pipeline::{self, RunningCall, Step},
};
use switchboard_model::{
    Error,
    call::Call,
    events::{Event, Question},
    mcp::meta,
};
use switchboard_proto::{
    json::Object,
    jsonrpc::{self, code, error_object},
};

use crate::{
    context::Context,
    error::{RpcError, URL_ELICITATION_REQUIRED},
    questions::Asked,
    rounds::{self, Resumed},
    tasks,
};

/// Round trips that one request may need from a stateless server on behalf of a stateful client.
const MAX_ROUNDS: usize = 16;

enum Relayed {
    Done(Result<Output, Error>),
    /// A stateful server has a question, and a stateless client can only be asked in a result.
    Waiting(Question),
}

pub(super) enum Forwarded {
    Done(Output),
    /// A result of ours for a stateless client, such as one that asks for input.
    Answered(Bytes),
}

pub(super) async fn forward(context: &Context<'_>, mut call: Call) -> Result<Forwarded, RpcError> {
    let mut resumed = None;
    // A resumed call's `requestState` was unsealed before it was held.
    let sealed = call.resumes.is_none().then(|| call.params.remove("requestState")).flatten();
    if let Some(state) = sealed.filter(|state| state != "null") {
        match Box::pin(rounds::resume(context, &mut call, state)).await? {
            Resumed::Answered(result) => return Ok(Forwarded::Answered(result)),
            Resumed::Parked(running) => resumed = Some(running),
            Resumed::Afresh => {}
        }
    }
    let mut call = Arc::new(call);
    for _ in 0..MAX_ROUNDS {
        let mut running = match resumed.take() {
            Some(running) => *running,
            None => pipeline::start(context.gateway, call.clone(), context.id).await?,
        };
        let mut output = match relay(context, &mut running).await {
            Relayed::Waiting(question) => {
                return Ok(Forwarded::Answered(rounds::park(context, &call, running, question)));
            }
            Relayed::Done(Err(Error { upstream: Some(error), .. }))
                if context.is_stateless()
                    && jsonrpc::error_code(&error) == Some(URL_ELICITATION_REQUIRED) =>
            {
                return rounds::ask_to_open_page(context, &call, &error).map(Forwarded::Answered);
            }
            Relayed::Done(outcome) => outcome?,
        };
        if output.is_task() {
            return Ok(Forwarded::Answered(tasks::started(context, &call, output)));
        }
        if !output.needs_input() {
            if let Some(delivery) = output.delivery.take() {
                Box::pin(context.replies.ask_for_receipt(delivery)).await;
            }
            return Ok(Forwarded::Done(output));
        }
        let retry = Arc::make_mut(&mut call);
        // The approval has been spent.
        retry.resumes = None;
        if let Some(result) = Box::pin(rounds::gather(context, retry, output.members)).await? {
            return Ok(Forwarded::Answered(result));
        }
    }
    Err(RpcError::needs_input(format_args!(
        "connector {} still wanted input after {MAX_ROUNDS} rounds",
        call.connector
    )))
}

async fn relay(context: &Context<'_>, running: &mut RunningCall) -> Relayed {
    let client = &context.caller.client;
    let mut asked: Vec<Asked> = Vec::new();
    loop {
        match running.next().await {
            Step::Done(outcome) => {
                for question in asked {
                    question.withdraw(context);
                }
                return Relayed::Done(outcome);
            }
            Step::Event(Event::Progress(params)) => {
                if let (Some(token), Ok(params)) = (&context.progress_token, Object::parse(&params)) {
                    let params = params.with_raw(meta::PROGRESS_TOKEN, token.clone());
                    context.replies.notify("notifications/progress", params.to_bytes());
                }
            }
            Step::Event(Event::Log(params)) if client.wants_log(&params) => {
                context.replies.notify("notifications/message", params);
            }
            Step::Event(Event::Notification { method, params }) if !context.is_stateless() => {
                context.replies.notify(&method, params);
            }
            Step::Event(Event::Log(_) | Event::Notification { .. }) => {}
            Step::Event(Event::Question(question)) => {
                let can_be_asked = !context.is_stateless() || rounds::allows_input(context.method);
                if !can_be_asked || client.lacks(&question.method, &question.params).is_some() {
                    let text = format!("The calling client does not support this {}", question.method);
                    let _ = question.answer.send(Err(error_object(code::METHOD_NOT_FOUND, text).to_bytes()));
                } else if context.is_stateless() {
                    return Relayed::Waiting(question);
                } else {
                    asked.retain(Asked::is_open);
                    asked.push(Box::pin(Asked::ask(context, question)).await);
                }
            }
        }
    }
}
