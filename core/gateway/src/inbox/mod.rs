//! The operator's inbox: one list of all that waits for a decision, and one way to decide it.

mod calls;
mod tool_changes;

use std::sync::Arc;

use switchboard_model::{Error, inbox::Queue};
use switchboard_proto::v1::{InboxDecision, InboxFilter, InboxItems};

use crate::Gateway;

pub struct Inbox(Vec<Arc<dyn Queue>>);

impl Inbox {
    /// The gateway's own queues, and `others`.
    pub fn new(gateway: &Gateway, others: impl IntoIterator<Item = Arc<dyn Queue>>) -> Self {
        let changes = Arc::new(tool_changes::ToolChanges(gateway.services.clone()));
        let mut queues: Vec<Arc<dyn Queue>> = vec![gateway.approvals.clone(), changes];
        queues.extend(others);
        queues.sort_by_key(|queue| queue.kind());
        Self(queues)
    }

    pub async fn list(&self, filter: &InboxFilter) -> Result<InboxItems, Error> {
        let mut listed = InboxItems::default();
        for queue in self.0.iter().filter(|queue| filter.kind.is_none_or(|kind| kind == queue.kind() as i32))
        {
            match queue.list(filter).await {
                Ok(items) => listed.items.extend(items),
                // A lost database must not hide the held calls, which are in memory.
                Err(error) if filter.kind.is_none() => listed.errors.push(error.message),
                Err(error) => return Err(error),
            }
        }
        listed.errors.dedup();
        Ok(listed)
    }

    pub async fn decide(&self, decision: &InboxDecision) -> Result<InboxItems, Error> {
        let queue = self.0.iter().find(|queue| queue.kind() as i32 == decision.kind);
        let items = queue
            .ok_or_else(|| Error::invalid_arguments("the inbox has no such kind"))?
            .decide(decision)
            .await?;
        Ok(InboxItems { items, errors: Vec::new() })
    }
}
