//! Held calls, in the inbox.

use std::time::Duration;

use switchboard_model::{Error, ErrorCode, inbox::Queue};
use switchboard_proto::v1::{
    HeldCall, InboxDecision, InboxFilter, InboxItem,
    inbox_item::{Detail, Kind},
};

use crate::approvals::{Approvals, Reference, Verdict, word_for};

fn item(call: HeldCall) -> InboxItem {
    let summary = format!("{} asks to call {}/{}", call.agent, call.connector, call.tool);
    InboxItem::new(call.id.clone(), summary, Detail::Call(call))
}

#[async_trait::async_trait]
impl Queue for Approvals {
    fn kind(&self) -> Kind {
        Kind::Call
    }

    async fn list(&self, _: &InboxFilter) -> Result<Vec<InboxItem>, Error> {
        Ok(self.pending().into_iter().map(item).collect())
    }

    async fn decide(&self, decision: &InboxDecision) -> Result<Vec<InboxItem>, Error> {
        let verdict = match decision.approve {
            true => Verdict::Approve(Duration::from_secs(decision.for_seconds)),
            false => Verdict::Deny(decision.reason.clone()),
        };
        let decide = |id: &String| {
            self.settle(Reference::Id(id), verdict.clone()).map(item).ok_or_else(|| {
                let known = self.review(Reference::Id(id));
                let already = known.map(|call| format!(": it was already {}", word_for(call.state())));
                let text = format!(
                    "no call awaits a decision as {id}{}. See `sb approvals`.",
                    already.unwrap_or_default()
                );
                Error::new(ErrorCode::NotFound, text)
            })
        };
        decision.ids.iter().map(decide).collect()
    }
}
