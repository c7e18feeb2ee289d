//! The operator's inbox, one kind at a time.

use tonic::Status;

use crate::{
    admin::AdminApi,
    v1::{
        ArpCard, FactProposal, HeldCall, InboxDecision, InboxFilter, InboxItem, OauthRequest, RuleProposal,
        ToolChange,
        inbox_item::{Detail, Kind},
    },
};

/// The details of one kind of item.
pub trait ItemDetail: Sized {
    const KIND: Kind;

    fn of(item: InboxItem) -> Option<Self>;
}

macro_rules! details {
    ($($kind:ident: $detail:ty),*) => {$(
        impl ItemDetail for $detail {
            const KIND: Kind = Kind::$kind;

            fn of(item: InboxItem) -> Option<Self> {
                if let Some(Detail::$kind(detail)) = item.detail { Some(detail) } else { None }
            }
        }
    )*};
}

details!(Call: HeldCall, SignIn: OauthRequest, Request: ArpCard, ToolChange: ToolChange, Fact: FactProposal, Rule: RuleProposal);

impl InboxDecision {
    pub fn of(kind: Kind, id: impl ToString, approve: bool) -> Self {
        Self { kind: kind.into(), ids: vec![id.to_string()], approve, ..Self::default() }
    }
}

impl AdminApi {
    pub async fn waiting<T: ItemDetail>(&self) -> Result<Vec<T>, Status> {
        let filter = InboxFilter { kind: Some(T::KIND.into()), connector: String::new() };
        Ok(self.inbox().list(filter).await?.into_inner().items.into_iter().filter_map(T::of).collect())
    }

    /// Decides one item, and returns it as it then stands.
    pub async fn decide(&self, decision: InboxDecision) -> Result<InboxItem, Status> {
        Ok(self.inbox().decide(decision).await?.into_inner().items.pop().unwrap_or_default())
    }
}
