//! Tools that are new or changed, in the inbox. An item's id is `<connector>/<id of the definition>`.

use std::collections::HashSet;

use switchboard_model::{Error, ErrorCode, Services, inbox::Queue};
use switchboard_proto::v1::{
    InboxDecision, InboxFilter, InboxItem, ToolChange,
    inbox_item::{Detail, Kind},
};

pub(super) struct ToolChanges(pub Services);

fn id_of(change: &ToolChange) -> String {
    format!("{}/{}", change.connector, change.id)
}

impl ToolChanges {
    fn item(&self, mut change: ToolChange) -> InboxItem {
        let policy = self.0.policy();
        let granted =
            policy.registry.agents().filter(|agent| policy.may_use(agent, &change.connector, &change.tool));
        change.agents = granted.map(|agent| agent.name.clone()).collect();
        let held = if change.held { ", and is held" } else { "" };
        let summary = format!("the tool {}/{} is {}{held}", change.connector, change.tool, change.kind());
        InboxItem::new(id_of(&change), summary, Detail::ToolChange(change))
    }
}

#[async_trait::async_trait]
impl Queue for ToolChanges {
    fn kind(&self) -> Kind {
        Kind::ToolChange
    }

    async fn list(&self, InboxFilter { connector: only, .. }: &InboxFilter) -> Result<Vec<InboxItem>, Error> {
        let (connectors, mut items) = (self.0.connectors.all(), Vec::new());
        if !only.is_empty() && !connectors.contains_key(only) {
            let text = format!("no connector is named {only}. See `sb connect list`.");
            return Err(Error::new(ErrorCode::NotFound, text));
        }
        for (_, connector) in connectors.iter().filter(|(name, _)| only.is_empty() || *name == only) {
            items.extend(connector.changed_tools().await?.into_iter().map(|change| self.item(change)));
        }
        Ok(items)
    }

    async fn decide(&self, decision: &InboxDecision) -> Result<Vec<InboxItem>, Error> {
        if !decision.approve {
            let text = "a tool change can only be approved. To keep an agent from the tool, use `sb agent set --deny`.";
            return Err(Error::invalid_arguments(text));
        }
        let (mut wanted, mut found) = (decision.ids.iter().cloned().collect::<HashSet<_>>(), Vec::new());
        for connector in self.0.connectors.all().values() {
            let mut changes = connector.changed_tools().await?;
            changes.retain(|change| wanted.remove(&id_of(change)));
            found.extend((!changes.is_empty()).then(|| (connector.clone(), changes)));
        }
        // One stale id accepts nothing, so that the error tells the whole outcome.
        if let Some(id) = wanted.iter().next() {
            let text = format!("{id} is no longer the tool's definition. See `sb changes`.");
            return Err(Error::new(ErrorCode::NotFound, text));
        }
        for (connector, changes) in &found {
            connector.accept_tools(changes).await?;
            for ToolChange { connector, tool, id, .. } in changes {
                tracing::info!(event = "tool_accepted", connector, tool, id);
            }
        }
        Ok(found.into_iter().flat_map(|(_, changes)| changes).map(|change| self.item(change)).collect())
    }
}
