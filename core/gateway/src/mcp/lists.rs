//! The four lists: from the catalog, filtered by grants, in one page.

use bytes::Bytes;
use switchboard_proto::json::{self, Object};

use super::{error::RpcError, handshake, serve::Context, translate};
use crate::{
    catalog::{self, List, Offer, Tool, View},
    identity::Via,
    pipeline::CallError,
};

pub(super) async fn list(context: &Context<'_>, list: List) -> Result<Bytes, RpcError> {
    let (gateway, caller, endpoint) = (context.gateway, &context.caller, context.endpoint());
    handshake::endpoint_offer(context).await?;
    let record = gateway.audit.open(caller, endpoint.unwrap_or("-"), context.method, None);
    let settled = gateway.settled_view(&caller.agent, endpoint).await;
    let connectors: Vec<_> =
        settled.offers.iter().filter_map(|offer| gateway.connector(&offer.connector).ok()).collect();
    futures::future::join_all(connectors.iter().map(|connector| connector.freshen(&caller.agent.name, list)))
        .await;
    // The wait may have seen a grant or the key go.
    let Some(agent) = caller.renewed(&gateway.policy().roster).cloned() else {
        let error = CallError::Unauthenticated;
        record.failed(&error);
        return Err(RpcError::of_call(error, caller, context.method));
    };
    let view = gateway.view(&agent, endpoint);
    let result = match caller.origin.via {
        Via::Rest => rest_listing(&view),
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
        return view
            .tools()
            .map(|(offer, tool)| tool_entry(offer, tool, combined, context.is_new()))
            .collect();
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

fn tool_entry(offer: &Offer, tool: &Tool, combined: bool, for_new_client: bool) -> Bytes {
    let mut entry = tool.definition.clone();
    if combined {
        entry.set("name", &tool.listed_combined);
        entry.set("description", format!("[{}] {}", offer.connector, tool.description()));
    } else if tool.listed_alone != tool.name {
        entry.set("name", &tool.listed_alone);
    }
    if tool.has_free_output && !for_new_client {
        entry.remove("outputSchema");
    }
    entry.to_bytes()
}

/// The body of `GET /api/tools`.
fn rest_listing(view: &View) -> Bytes {
    let tools = view.tools().map(|(offer, tool)| {
        Object::default()
            .with("connector", &offer.connector)
            .with("name", &tool.name)
            .with("description", tool.description())
            .with_raw("input_schema", tool.input_schema())
            .to_bytes()
    });
    Object::default().with("agent", &view.agent.name).with_raw("tools", json::array(tools)).to_bytes()
}
