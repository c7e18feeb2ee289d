//! What has come for one exchange, and waits for its reader.

use std::{collections::VecDeque, task::Waker};

use bytes::Bytes;

use super::Reply;
use crate::{
    budget::{self, Hold},
    frames::Partial,
    limits::MAX_QUEUED_NOTIFICATIONS,
    v1::{CoreFrame, Fault, Message, core_frame, message::Kind},
};

/// Not a channel: one costs kilobytes to make, and most exchanges have a single reply.
#[derive(Default)]
pub(super) struct ReplyQueue {
    pub replies: VecDeque<Reply>,
    pub reader: Option<Waker>,
    pub wants_receipt: bool,
    partial: Option<Box<(Partial, String, Fault)>>,
    /// The size of the message that waits in the core, behind `replies`.
    pub announced: Option<usize>,
    /// The room that was taken for the message that is on its way.
    pub room: Vec<Hold>,
    /// It goes on after `accepted`.
    is_stream: bool,
    pub has_ended: bool,
}

impl ReplyQueue {
    pub(super) fn new(is_stream: bool) -> Self {
        Self { is_stream, ..Self::default() }
    }

    pub(super) fn receive(&mut self, frame: CoreFrame) {
        let fault = frame.fault();
        let (mut message, session, fault) = match frame.frame {
            Some(core_frame::Frame::Message(message)) if message.remaining == 0 => {
                // As a slice, it would keep the stream's whole buffer alive.
                (Message { body: Bytes::copy_from_slice(&message.body), ..message }, frame.session, fault)
            }
            Some(core_frame::Frame::Message(message)) => {
                return self.partial = Some(Box::new((Partial::new(message), frame.session, fault)));
            }
            Some(core_frame::Frame::Chunk(chunk)) => {
                let Some(message) =
                    self.partial.as_deref_mut().and_then(|(partial, ..)| partial.push(&chunk))
                else {
                    return;
                };
                let Some((_, session, fault)) = self.partial.take().map(|partial| *partial) else { return };
                (message, session, fault)
            }
            Some(core_frame::Frame::WantsReceipt(_)) => return self.wants_receipt = true,
            Some(core_frame::Frame::Announced(size)) => {
                self.announced = Some(usize::try_from(size).unwrap_or(usize::MAX));
                return self.wake();
            }
            Some(core_frame::Frame::Accepted(_)) => return self.put(Reply::Accepted),
            Some(core_frame::Frame::Refusal(refusal)) => return self.put(Reply::Refused(refusal)),
            Some(core_frame::Frame::Draining(_)) | None => return,
        };
        if !self.room.is_empty() {
            message.body = budget::attach(message.body, std::mem::take(&mut self.room));
        }
        // The last place is kept for the end of the exchange, and some before it for requests.
        let reserved = if message.kind() == Kind::Request { 1 } else { 64 };
        if message.is_response() {
            self.put(Reply::Final { message, session, fault });
        } else if self.replies.len() + reserved < MAX_QUEUED_NOTIFICATIONS {
            self.put(Reply::Interim(message));
        }
    }

    fn put(&mut self, reply: Reply) {
        self.has_ended = match reply {
            Reply::Interim(_) => false,
            Reply::Accepted => !self.is_stream,
            Reply::Final { .. } => !self.wants_receipt,
            _ => true,
        };
        if self.replies.len() < MAX_QUEUED_NOTIFICATIONS {
            self.replies.push_back(reply);
            self.wake();
        }
    }

    pub(super) fn wake(&mut self) {
        self.reader.take().into_iter().for_each(Waker::wake);
    }
}
