//! Sign-ins that wait, in the operator's inbox.

use switchboard_model::{Error, inbox::Queue};
use switchboard_proto::v1::{
    InboxDecision, InboxFilter, InboxItem, OauthRequest,
    inbox_item::{Detail, Kind},
};

use crate::{Authority, requests};

/// The app's own words come last and quoted, where they cannot pass for ours.
fn item(request: OauthRequest) -> InboxItem {
    let OauthRequest { id, agent, redirect_host, client_name, .. } = &request;
    let summary = format!("an app at {redirect_host} asks to sign in as {agent}: {client_name:?}");
    InboxItem::new(id.clone(), summary, Detail::SignIn(request))
}

#[async_trait::async_trait]
impl Queue for Authority {
    fn kind(&self) -> Kind {
        Kind::SignIn
    }

    async fn list(&self, _: &InboxFilter) -> Result<Vec<InboxItem>, Error> {
        Ok(self.read(requests::pending).await?.iter().map(|request| item(self.describe(request))).collect())
    }

    async fn decide(&self, decision: &InboxDecision) -> Result<Vec<InboxItem>, Error> {
        let mut items = Vec::new();
        for id in &decision.ids {
            items.push(item(self.decide_by_id(id, decision.approve).await?));
        }
        Ok(items)
    }
}
