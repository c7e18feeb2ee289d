//! From the names that a client sends to connectors and their tools.

use switchboard_model::{
    Services,
    catalog::{Tool, names},
    identity::Caller,
};

/// Goes before our tool's name beside a connector that has a tool of that name.
pub const YIELDING: &str = "switchboard_";

/// The connector and real tool name behind a name that a client sent.
pub fn resolve_tool(
    services: &Services,
    caller: &Caller,
    endpoint: Option<&str>,
    name: &str,
) -> Option<(String, String)> {
    let connectors = services.connectors.all();
    let catalog_of = |connector: &str| {
        let connector = connectors.get(connector)?;
        connector.catalog(caller).or_else(|| connector.last_catalog(caller))
    };
    let real = |connector: String, tool: &str, listed: fn(&Tool) -> &str| {
        let catalog =
            tool.contains('_').then(|| catalog_of(&connector)).flatten().filter(|it| it.tool(tool).is_none());
        let renamed = catalog.as_ref().and_then(|catalog| catalog.tools.iter().find(|it| listed(it) == name));
        (connector, renamed.map_or(tool, |it| &it.name).to_owned())
    };
    if let Some(connector) = endpoint {
        return Some(real(connector.to_owned(), name, |tool| &tool.listed_alone));
    }
    if names::may_be_made_up(name)
        && let Some(found) =
            connectors.keys().filter_map(|connector| catalog_of(connector)).find_map(|catalog| {
                let tool = catalog.tools.iter().find(|tool| tool.listed_combined == name)?;
                Some((catalog.connector.clone(), tool.name.clone()))
            })
    {
        return Some(found);
    }
    split_name(services, name).map(|(connector, tool)| real(connector, &tool, |tool| &tool.listed_combined))
}

/// `<connector>__<name>`, split at the first `__` that follows a connector's name.
pub fn split_name(services: &Services, name: &str) -> Option<(String, String)> {
    let first = name.find("__")?;
    let connectors = services.connectors.all();
    // A connector's name may end in one underscore.
    let at = [first, first + 1]
        .into_iter()
        .find(|&at| name[at..].starts_with("__") && connectors.contains_key(&name[..at]))?;
    Some((name[..at].to_owned(), name[at + 2..].to_owned()))
}
/// What our tool is called beside this connector's, which keep their names.
pub fn own_name(services: &Services, caller: &Caller, connector: Option<&str>, name: &str) -> String {
    let is_taken = connector.is_some_and(|connector| {
        let catalog = services.connectors.get(connector).ok().and_then(|connector| connector.catalog(caller));
        catalog.is_some_and(|catalog| catalog.tool(name).is_some())
            && services.policy().may_use(&caller.agent, connector, name)
    });
    if is_taken { format!("{YIELDING}{name}") } else { name.to_owned() }
}
