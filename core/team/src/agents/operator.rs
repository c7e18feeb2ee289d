//! What the operator does.

use switchboard_model::{Error, ErrorCode::NotFound, inbox::Queue};
use switchboard_proto::v1::{
    ArpAuditEntry, ArpCard, ArpGrant, ArpPair, ArpProfile, ArpProfileChange, ArpRequest, InboxDecision,
    InboxFilter, InboxItem,
    inbox_item::{Detail, Kind},
};

use super::{
    Requests, Result, Session, audit, cards, grants,
    pairs::{Pair, WITHDRAWN},
    profiles::{self, Change},
    requests::{self, IS_OPEN, SELECT},
    session::require,
};

const LISTED_REQUESTS: u32 = 50;

impl Requests {
    async fn as_operator<T: Send + 'static>(
        &self,
        job: impl FnOnce(&Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let operator = self.context.policy().registry.operator().clone();
        self.transact(&operator.name, job).await
    }

    /// The newest of those that are open, newest first.
    pub async fn list_requests(&self) -> Result<Vec<ArpRequest>> {
        let sql = format!("{SELECT} INDEXED BY arp_open WHERE {IS_OPEN} ORDER BY seq DESC LIMIT ?");
        self.as_operator(move |session| session.all(&sql, [LISTED_REQUESTS], requests::read)).await
    }

    /// Newest first. An empty `borrower` means all.
    pub async fn list_grants(&self, borrower: String) -> Result<Vec<ArpGrant>> {
        self.as_operator(|session| {
            grants::select(session, "?1 IN ('', agent_id) ORDER BY rowid DESC", [borrower])
        })
        .await
    }

    pub async fn revoke_grant(&self, id: String) -> Result<()> {
        self.as_operator(move |session| grants::revoke_by_id(session, &id)).await
    }

    pub async fn reset_pair(&self, ArpPair { agent_a: a, agent_b: b }: ArpPair) -> Result<()> {
        let resetting = self.as_operator(move |session| {
            let pair = Pair::of(&a, &b);
            require(NotFound, pair.status(session)?.is_some(), || format!("{a:?} and {b:?} are not a pair"))?;
            pair.settle(session, WITHDRAWN)
        });
        resetting.await
    }

    /// Newest first. A `limit` of 0 means the usual number.
    pub async fn list_audit(&self, limit: u32) -> Result<Vec<ArpAuditEntry>> {
        let limit = if limit == 0 { audit::DEFAULT_ENTRIES } else { limit.min(audit::MAX_ENTRIES) };
        self.as_operator(move |session| audit::newest(session, limit)).await
    }

    pub async fn set_profile(&self, change: ArpProfileChange) -> Result<ArpProfile> {
        let ArpProfileChange { agent_id, display_name, operator, capabilities, contact_policy } = change;
        let contact_policy =
            contact_policy.map(TryInto::try_into).transpose().map_err(Error::invalid_arguments)?;
        let capabilities = capabilities.map(|list| list.names);
        let change = Change { display_name, operator, capabilities, contact_policy };
        let setting = self.as_operator(move |session| {
            let is_agent = session.policy.registry.get(&agent_id).is_some();
            require(NotFound, is_agent, || {
                format!("{agent_id:?} is not an enabled agent. See `sb agent list`.")
            })?;
            profiles::update(session, &agent_id, change)
        });
        setting.await
    }
}

fn item(card: ArpCard) -> InboxItem {
    InboxItem::new(card.id.to_string(), card.summary.clone(), Detail::Request(card))
}

#[async_trait::async_trait]
impl Queue for Requests {
    fn kind(&self) -> Kind {
        Kind::Request
    }

    async fn list(&self, _: &InboxFilter) -> Result<Vec<InboxItem>> {
        Ok(self.as_operator(cards::still_open).await?.into_iter().map(item).collect())
    }

    async fn decide(&self, InboxDecision { ids, approve, .. }: &InboxDecision) -> Result<Vec<InboxItem>> {
        let (mut items, approve) = (Vec::new(), *approve);
        for id in ids {
            let id = id.parse().map_err(|_| Error::invalid_arguments("a request's id is a number"))?;
            let (card, grant_id) =
                self.as_operator(move |session| cards::decide(session, id, approve)).await?;
            items.push(InboxItem { grant_id, ..item(card) });
        }
        Ok(items)
    }
}
