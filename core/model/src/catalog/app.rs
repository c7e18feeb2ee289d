//! What a tool declares for MCP Apps.

use switchboard_proto::json::Object;

#[derive(Clone, Debug, PartialEq)]
pub struct AppUse {
    /// The URI of the page that shows its result.
    pub page: Option<String>,
    pub is_for_models: bool,
    pub is_for_apps: bool,
}

impl AppUse {
    pub fn of(definition: &Object) -> Self {
        let meta = definition.object("_meta").unwrap_or_default();
        let ui = meta.object("ui").unwrap_or_default();
        let visibility: Option<Vec<String>> = ui.read("visibility");
        let is_for = |user: &str| visibility.as_ref().is_none_or(|users| users.iter().any(|it| it == user));
        let page = ui.string("resourceUri").or_else(|| meta.string("ui/resourceUri"));
        Self {
            page: page.filter(|uri| uri.starts_with("ui://")),
            is_for_models: is_for("model"),
            is_for_apps: is_for("app"),
        }
    }
}
