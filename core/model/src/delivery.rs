//! What is owed to a connector whose reply counts only if it arrives, as one that marks mail as read.

use std::fmt;

use tokio::task::JoinHandle;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrival {
    Received,
    /// The reply was never sent, or its caller had hung up.
    Lost,
    /// It was sent, and the transport ended before it said more.
    Unknown,
}

type Settle = dyn FnOnce(Arrival) -> Option<JoinHandle<()>> + Send + Sync;

/// Travels with the reply, and tells the connector once what became of it. Dropping it does that too.
pub struct Delivery {
    settle: Option<Box<Settle>>,
    if_dropped: Arrival,
}

impl Delivery {
    /// `settle` starts whatever work follows.
    pub fn new(settle: impl FnOnce(Arrival) -> Option<JoinHandle<()>> + Send + Sync + 'static) -> Self {
        Self { settle: Some(Box::new(settle)), if_dropped: Arrival::Lost }
    }

    /// The reply is with the transport.
    pub fn sent(mut self) -> Self {
        self.if_dropped = Arrival::Unknown;
        self
    }

    /// The work goes on whether or not it is awaited.
    pub fn settle(mut self, arrival: Arrival) -> Option<JoinHandle<()>> {
        self.settle.take()?(arrival)
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if let Some(settle) = self.settle.take() {
            settle(self.if_dropped);
        }
    }
}

impl fmt::Debug for Delivery {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Delivery")
    }
}
