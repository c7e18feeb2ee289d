//! The four lists: from the catalog, filtered by grants, in one page.

use bytes::Bytes;
use switchboard_gateway::{
    catalog::{View, listed_resources},
    listing,
};
use switchboard_model::{
    Services,
    catalog::{Catalog, Item, List},
};
use switchboard_proto::json::{self, Object};

use crate::{context::Context, error::RpcError, handshake, translate};

pub(super) async fn list(context: &Context<'_>, list: List) -> Result<Bytes, RpcError> {
    let is_stateless = context.is_stateless();
    let result = move |services: &Services, view: &View| {
        Object::default().with_raw(list.member(), json::array(entries(services, view, list, is_stateless)))
    };
    audited(context, list, result).await
}

/// The `result` of an up-to-date view, with its audit line.
pub(super) async fn audited(
    context: &Context<'_>,
    list: List,
    result: impl FnOnce(&Services, &View) -> Object + Send + 'static,
) -> Result<Bytes, RpcError> {
    let (caller, endpoint) = (&context.caller, context.endpoint());
    handshake::endpoint_catalog(context).await?;
    let record = context.gateway.audit.open(caller, endpoint.unwrap_or("-"), context.method, None);
    let result = async {
        let (view, services) =
            (View::current(context.services(), caller, endpoint, list).await?, context.services().clone());
        let result = json::off_thread_if_heavy(view.cost(), move || result(&services, &view)).await;
        Ok(translate::own_result(context, result))
    };
    let result = result.await;
    match &result {
        Ok(result) => record.listed(result.len()),
        Err(error) => record.failed(error),
    }
    Ok(result?)
}

fn entries(services: &Services, view: &View, list: List, is_stateless: bool) -> Vec<Bytes> {
    let combined = view.only.is_none();
    if list == List::Tools {
        return listing::tool_entries(services, view, is_stateless);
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
