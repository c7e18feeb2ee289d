use std::sync::Arc;

use crate::{inbox::Inbox, peer::Wire};

pub(crate) async fn open(
    _remote: &switchboard_config::connections::Remote,
    _inbox: Arc<Inbox>,
) -> Result<Box<dyn Wire>, String> {
    Err("remote connectors are not supported".to_owned())
}
