//! The way back to the client of one exchange.

use bytes::Bytes;
use switchboard_proto::{
    frames::{self, Outbox},
    v1::{CoreFrame, Empty, Fault, Message, Refusal, core_frame::Frame},
};

/// Sending fails only when the stream has ended, and then the exchange is being dropped anyway.
pub struct Replies {
    pub outbox: Outbox<CoreFrame>,
    pub tag: u64,
}

impl Replies {
    fn frame(&self, frame: Frame) -> CoreFrame {
        CoreFrame { tag: self.tag, frame: Some(frame), ..CoreFrame::default() }
    }

    pub(super) async fn accept(&self) {
        let _ = self.outbox.send(self.frame(Frame::Accepted(Empty {}))).await;
    }

    pub async fn refuse(&self, refusal: Refusal) {
        let _ = self.outbox.send(self.frame(Frame::Refusal(refusal))).await;
    }

    pub(super) async fn notify(&self, method: &str, params: Bytes) {
        Box::pin(self.send(Message::notification(method, params), String::new(), Fault::None)).await;
    }

    pub(super) async fn send(&self, mut message: Message, session: String, fault: Fault) {
        let rest = frames::split(&mut message);
        let _ = self
            .outbox
            .send(CoreFrame { session, fault: fault.into(), ..self.frame(Frame::Message(message)) })
            .await;
        let _ = self.outbox.send_chunks(rest, |chunk| self.frame(Frame::Chunk(chunk))).await;
    }
}
