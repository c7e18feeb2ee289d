//! The four lists: from the catalog, filtered by grants, in one page.

use bytes::Bytes;
use switchboard_proto::json::{self, Object};

use super::{error::RpcError, handshake, serve::Context, translate};
use crate::{
    Gateway,
    catalog::{self, List, Offer, View},
    identity::Via,
    own,
};

pub(super) async fn list(context: &Context<'_>, list: List) -> Result<Bytes, RpcError> {
    let (gateway, caller, endpoint) = (context.gateway, &context.caller, context.endpoint());
    handshake::endpoint_offer(context).await?;
    let record = gateway.audit.open(caller, endpoint.unwrap_or("-"), context.method, None);
    let view = match gateway.current_view(caller, endpoint, list).await {
        Ok(view) => view,
        Err(error) => {
            record.failed(&error);
            return Err(RpcError::of_call(error, caller, context.method));
        }
    };
    let result = match caller.origin.via {
        Via::Rest => rest_listing(gateway, &view),
        _ => translate::own_result(
            context,
            Object::default().with_raw(list.member(), json::array(entries(context, &view, list))),
        ),
    };
    record.answered(result.len(), false);
    Ok(result)
}

fn entries(context: &Context, view: &View, list: List) -> Vec<Bytes> {
    let combined = context.endpoint().is_none();
    if list == List::Tools {
        return context.gateway.tool_entries(view, context.is_new());
    }
    if combined && list != List::Prompts {
        return catalog::listed_resources(view, list);
    }
    let items = view.unrestricted().flat_map(|offer| offer.items(list).iter().map(move |item| (offer, item)));
    let entry = |(offer, item): (&Offer, &catalog::Item)| match combined {
        true => item.definition.clone().with("name", format!("{}__{}", offer.connector, item.key)).to_bytes(),
        false => item.definition.to_bytes(),
    };
    items.map(entry).collect()
}

/// The body of `GET /api/tools`, which `compact` leaves alone.
fn rest_listing(gateway: &Gateway, view: &View) -> Bytes {
    let entry = |connector: &str, definition: &Object| {
        Object::default()
            .with("connector", connector)
            .with("name", definition.string("name"))
            .with("description", definition.string("description").unwrap_or_default())
            .with_raw("input_schema", definition.get("inputSchema").cloned().unwrap_or_default())
            .to_bytes()
    };
    let ours = gateway.own_definitions(view, Some(own::CONNECTOR));
    let theirs = view.listed_tools().map(|(offer, tool)| entry(&offer.connector, &tool.definition));
    let tools = theirs.chain(ours.iter().map(|definition| entry(own::CONNECTOR, definition)));
    Object::default().with("agent", &view.agent.name).with_raw("tools", json::array(tools)).to_bytes()
}
