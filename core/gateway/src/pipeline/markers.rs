//! The stage that refuses a redaction marker in the arguments. An agent that reads a file and writes
//! it back would put the marker in the credential's place.

use switchboard_model::{Error, ErrorCode, call::Call};

use crate::Gateway;

pub(super) fn check(gateway: &Gateway, call: &Call) -> Result<(), Error> {
    let Some(tool) = &call.tool else { return Ok(()) };
    let Some(name) = gateway.services.redactor.marker_in(&call.arguments()) else { return Ok(()) };
    let connector = gateway.services.connectors.get(&call.connector)?;
    // Built-ins store no credential, so they have none to lose.
    if connector.is_built_in() || connector.hints(tool).is_read_only {
        return Ok(());
    }
    let text = format!(
        "the call did not run. Its arguments hold the marker that hides the credential {name}, \
         which would be written in its place. Change only other lines, or leave the marker out."
    );
    Err(Error::new(ErrorCode::RedactionMarker, text))
}
