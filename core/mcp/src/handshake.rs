//! `initialize` and `server/discover`, answered here and never forwarded.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};
use switchboard_gateway::catalog::View;
use switchboard_model::{
    catalog::Catalog,
    mcp::{Client, Revision, extension},
};
use switchboard_proto::json::{self, Object};

use crate::{context::Context, error::RpcError, translate};

/// Codex shows a model about this much up front, so it comes first and is short.
const NAMING: &str = "Switchboard shares several MCP servers, called connectors. \
    Tools and prompts are named <connector>__<name>. You see only what your key is granted.";

pub(super) async fn initialize(context: &Context<'_>, session: &mut String) -> Result<Bytes, RpcError> {
    let asked = context.params.string("protocolVersion").and_then(|name| Revision::parse(&name));
    let revision = asked.filter(|revision| !revision.is_stateless()).unwrap_or(Revision::LATEST_STATEFUL);
    let catalog = endpoint_catalog(context).await?;
    let client = Client::new(revision, &context.params.object("capabilities").unwrap_or_default());
    *session = client.to_session(&switchboard_model::random::random_token::<12>());
    let result = Object::default()
        .with("protocolVersion", revision.name())
        .with_raw("serverInfo", translate::server_info(catalog.as_deref()));
    Ok(describe(context, catalog.as_deref(), result).to_bytes())
}

pub(super) async fn discover(context: &Context<'_>) -> Result<Bytes, RpcError> {
    let catalog = endpoint_catalog(context).await?;
    let result = Object::default().with("supportedVersions", [Revision::LATEST.name()]);
    Ok(translate::own_result(context, describe(context, catalog.as_deref(), result)))
}

/// What the endpoint's one connector offers, starting it if only that can tell.
pub(super) async fn endpoint_catalog(context: &Context<'_>) -> Result<Option<Arc<Catalog>>, RpcError> {
    let Some(name) = context.endpoint() else { return Ok(None) };
    Ok(Some(
        context
            .services()
            .connectors
            .get(name)?
            .require_catalog(&context.caller)
            .await
            .map_err(|error| error.of(name))?,
    ))
}

fn describe(context: &Context, catalog: Option<&Catalog>, mut result: Object) -> Object {
    result.set_raw("capabilities", json::encode(&capabilities(catalog, context.is_stateless())));
    let instructions = match catalog {
        Some(catalog) => catalog.description.instructions.clone(),
        None => {
            let view = View::now(context.services(), &context.caller, None);
            let own = view.catalogs.iter().filter_map(|catalog| {
                Some(format!(
                    "\n\n# Connector {}\n{}",
                    catalog.connector,
                    catalog.description.instructions.as_ref()?.trim()
                ))
            });
            Some(std::iter::once(NAMING.to_owned()).chain(own).collect())
        }
    };
    instructions.into_iter().for_each(|text| result.set("instructions", text));
    result
}

/// What we can carry, of what the connector has. A list changes whenever a grant does, so
/// `listChanged` is always true.
fn capabilities(catalog: Option<&Catalog>, is_stateless: bool) -> Value {
    let has = |capability, flag| catalog.is_none_or(|catalog| catalog.description.has(capability, flag));
    let mut capabilities = json!({});
    for name in ["tools", "prompts", "resources"].into_iter().filter(|name| has(name, None)) {
        capabilities[name] = json!({ "listChanged": true });
    }
    if has("resources", Some("subscribe")) {
        capabilities["resources"]["subscribe"] = true.into();
    }
    for name in ["completions", "logging"].into_iter().filter(|name| has(name, None)) {
        capabilities[name] = json!({});
    }
    // Only a stateless server has tasks that we carry, and only a stateless client takes them.
    let has_tasks = |catalog: &Catalog| {
        catalog.description.revision.is_stateless() && catalog.description.has_extension(extension::TASKS)
    };
    if is_stateless && catalog.is_none_or(has_tasks) {
        capabilities["extensions"][extension::TASKS] = json!({});
    }
    if catalog.is_none_or(|catalog| catalog.description.has_extension(extension::APPS)) {
        capabilities["extensions"][extension::APPS] = json!({});
    }
    capabilities
}
