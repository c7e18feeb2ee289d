//! The four lists: from the catalog, filtered by grants, in one page.

use bytes::Bytes;
use switchboard_gateway::{
    catalog::{View, listed_resources},
    listing,
};
use switchboard_model::catalog::{Catalog, Item, List};
use switchboard_proto::json::{self, Object};

use crate::{context::Context, error::RpcError, handshake, translate};

pub(super) async fn list(context: &Context<'_>, list: List) -> Result<Bytes, RpcError> {
    let result = |view: &View| {
        translate::own_result(
            context,
            Object::default().with_raw(list.member(), json::array(entries(context, view, list))),
        )
    };
    audited(context, list, result).await
}

/// The `result` of an up-to-date view, with its audit line.
pub(super) async fn audited(
    context: &Context<'_>,
    list: List,
    result: impl FnOnce(&View) -> Bytes,
) -> Result<Bytes, RpcError> {
    let (caller, endpoint) = (&context.caller, context.endpoint());
    handshake::endpoint_catalog(context).await?;
    let record = context.gateway.audit.open(caller, endpoint.unwrap_or("-"), context.method, None);
    let result = View::current(context.services(), caller, endpoint, list).await.map(|view| result(&view));
    match &result {
        Ok(result) => record.listed(result.len()),
        Err(error) => record.failed(error),
    }
    Ok(result?)
}

fn entries(context: &Context, view: &View, list: List) -> Vec<Bytes> {
    let combined = context.endpoint().is_none();
    if list == List::Tools {
        return listing::tool_entries(context.services(), view, context.is_stateless());
    }
    if combined && list != List::Prompts {
        return listed_resources(view, list);
    }
    let items =
        view.unrestricted().flat_map(|catalog| catalog.items(list).iter().map(move |item| (catalog, item)));
    let entry = |(catalog, item): (&Catalog, &Item)| match combined {
        true => {
            item.definition.clone().with("name", format!("{}__{}", catalog.connector, item.key)).to_bytes()
        }
        false => item.definition.to_bytes(),
    };
    items.map(entry).collect()
}
