//! The stage for `on_change: hold`: a tool that the operator has not accepted cannot be called.

use switchboard_config::connections::OnChange;
use switchboard_model::{Error, call::Call, connector::ConnectorError};

use crate::Gateway;

/// It goes by the catalog that is known. A server that has yet to start may come up with another,
/// so its connector checks once more as it sends.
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
