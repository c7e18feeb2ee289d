//! Requests to stateful clients. The answer comes back as a message of its own, maybe through another
//! edge, and finds its question here.

use std::{collections::HashMap, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use switchboard_model::{events::Question, identity::Caller};
use switchboard_proto::{
    json::Object,
    v1::{Fault, Message, message::Kind},
};
use tokio::sync::oneshot;

use crate::context::Context;

struct Open {
    agent: String,
    answer: oneshot::Sender<Result<Bytes, Bytes>>,
}

/// By request id. Each entry lives no longer than the call that asked.
#[derive(Clone, Default)]
pub(super) struct Questions(Arc<Mutex<HashMap<String, Open>>>);

impl Questions {
    /// Only the agent that was asked can answer.
    pub(super) fn settle(&self, caller: &Caller, response: Message) {
        let mut open = self.0.lock();
        if open.get(&response.id).is_some_and(|question| question.agent == caller.agent.name)
            && let Some(question) = open.remove(&response.id)
        {
            let _ = question.answer.send(if response.kind() == Kind::Result {
                Ok(response.body)
            } else {
                Err(response.body)
            });
        }
    }
}

/// A question that has gone to the client. Dropping it forgets the question.
pub(super) struct Asked {
    questions: Questions,
    id: String,
}

impl Asked {
    pub(super) async fn ask(context: &Context<'_>, question: Question) -> Self {
        let asked = Self {
            questions: context.server.questions.clone(),
            id: format!("\"sb-{}\"", switchboard_model::random::random_token::<12>()),
        };
        let open = Open { agent: context.caller.agent.name.clone(), answer: question.answer };
        asked.questions.0.lock().insert(asked.id.clone(), open);
        let request = Message::request(&asked.id, &question.method, question.params);
        if !context.replies.send(request, String::new(), Fault::None).await {
            asked.questions.0.lock().remove(&asked.id);
        }
        asked
    }

    pub(super) fn is_open(&self) -> bool {
        self.questions.0.lock().contains_key(&self.id)
    }

    /// Tells the client that its answer is no longer wanted, if it has not given one.
    pub(super) fn withdraw(self, context: &Context) {
        if self.is_open() {
            let params = Object::default().with_raw("requestId", self.id.clone().into());
            context.replies.notify("notifications/cancelled", params.to_bytes());
        }
    }
}

impl Drop for Asked {
    fn drop(&mut self) {
        self.questions.0.lock().remove(&self.id);
    }
}
