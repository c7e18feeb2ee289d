//! A response body that is all in memory. A long result is a part of its own, so that it is not copied.

use std::{
    collections::VecDeque,
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use hyper::body::{Body, Frame, SizeHint};

#[derive(Default)]
pub struct Whole {
    pub earlier: VecDeque<Bytes>,
    /// Whatever is attached to it lives until the whole body has been written.
    pub last: Bytes,
}

impl From<Bytes> for Whole {
    fn from(last: Bytes) -> Self {
        Self { earlier: VecDeque::new(), last }
    }
}

impl Body for Whole {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let part = self.earlier.pop_front().unwrap_or_else(|| std::mem::take(&mut self.last));
        Poll::Ready((!part.is_empty()).then(|| Ok(Frame::data(part))))
    }

    fn is_end_stream(&self) -> bool {
        self.last.is_empty()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.earlier.iter().chain([&self.last]).map(|part| part.len() as u64).sum())
    }
}
