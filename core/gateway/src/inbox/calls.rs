//! Held calls, in the inbox.

use std::time::Duration;

use switchboard_model::{Error, ErrorCode, inbox::Queue};
use switchboard_proto::v1::{
    HeldCall, InboxDecision, InboxFilter, InboxItem,
    inbox_item::{Detail, Kind},
};

use crate::approvals::{Approvals, Reference, Verdict, word_for};

fn item(call: HeldCall) -> InboxItem {
    let why = if call.mark.is_some() { ", after reading untrusted content" } else { "" };
    let summary = format!("{} asks to call {}/{}{why}", call.agent, call.connector, call.tool);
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
            true => Verdict::Approve,
            false => Verdict::Deny(decision.reason.clone()),
        };
        let span = (decision.for_seconds > 0).then(|| Duration::from_secs(decision.for_seconds));
        let stands = decision.approve && (decision.always || span.is_some());
        let mut items = Vec::new();
        for id in &decision.ids {
            let standing = if stands { self.let_stand(id, span, &decision.when).await? } else { None };
            let Some(call) = self.settle(Reference::Id(id), verdict.clone()) else {
                let already = self
                    .review(Reference::Id(id))
                    .map(|call| format!(": it was already {}", word_for(call.state())));
                let made =
                    standing.map(|made| format!(" The standing approval {} was made all the same.", made.id));
                let (already, made) = (already.unwrap_or_default(), made.unwrap_or_default());
                let text = format!("no call awaits a decision as {id}{already}.{made} See `sb approvals`.");
                return Err(Error::new(ErrorCode::NotFound, text));
            };
            items.push(item(HeldCall { standing, ..call }));
        }
        Ok(items)
    }
}
