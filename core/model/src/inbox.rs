//! What the operator's inbox needs of each part of the core that waits for decisions.

use switchboard_proto::v1::{InboxDecision, InboxFilter, InboxItem, inbox_item::Kind};

use crate::Error;

#[async_trait::async_trait]
pub trait Queue: Send + Sync {
    fn kind(&self) -> Kind;

    /// The items that wait, oldest first.
    async fn list(&self, filter: &InboxFilter) -> Result<Vec<InboxItem>, Error>;

    /// Decides the items in order, up to the first that cannot be. Returns them as they then stand.
    async fn decide(&self, decision: &InboxDecision) -> Result<Vec<InboxItem>, Error>;
}
