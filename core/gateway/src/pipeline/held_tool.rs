//! The stage for `on_change: hold`: a tool that the operator has not accepted cannot be called.

use switchboard_config::connections::OnChange;
use switchboard_model::{Error, call::Call, connector::ConnectorError};

use crate::Gateway;

/// A server that has yet to start may come up with other tools, so its connector checks as it sends.
pub(super) fn check_unless_stopped(gateway: &Gateway, call: &Call) -> Result<(), Error> {
    let is_running = || gateway.services.connectors.get(&call.connector).is_ok_and(|known| known.status().up);
    check(gateway, call).or_else(|held| if is_running() { Err(held) } else { Ok(()) })
}

/// It goes by the catalog that is known.
pub(crate) fn check(gateway: &Gateway, call: &Call) -> Result<(), Error> {
    let connector = gateway.services.connectors.get(&call.connector)?;
    let holds = connector.definition().is_some_and(|definition| definition.on_change == OnChange::Hold);
    let is_unlisted =
        |tool: &String| connector.catalog(&call.caller).is_some_and(|catalog| catalog.tool(tool).is_none());
    match holds && call.tool.as_ref().is_some_and(is_unlisted) {
        true => Err(ConnectorError::ToolHeld.of(&call.connector)),
        false => Ok(()),
    }
}
