//! The connectors that are configured.

use std::sync::Arc;

use indexmap::IndexMap;
use parking_lot::RwLock;

use crate::{Error, ErrorCode, catalog::Hints, changes::Changes, connector::Connector};

/// The built-ins, then those of `connections.yaml` in its order.
pub type ByName = IndexMap<String, Arc<dyn Connector>>;

#[derive(Default)]
pub struct Connectors {
    by_name: RwLock<Arc<ByName>>,
    changes: Changes,
}

impl Connectors {
    pub(crate) fn new(changes: Changes) -> Self {
        Self { by_name: RwLock::default(), changes }
    }

    pub fn all(&self) -> Arc<ByName> {
        self.by_name.read().clone()
    }

    pub fn get(&self, name: &str) -> Result<Arc<dyn Connector>, Error> {
        let found = self.by_name.read().get(name).cloned();
        found.ok_or_else(|| Error::new(ErrorCode::UnknownConnector, format_args!("unknown connector {name}")))
    }

    /// A tool that nothing is known of counts as one that writes.
    pub fn hints(&self, connector: &str, tool: &str) -> Hints {
        self.get(connector).map(|connector| connector.hints(tool)).unwrap_or_default()
    }

    pub fn replace(&self, connectors: ByName) {
        *self.by_name.write() = Arc::new(connectors);
        self.changes.lists_may_differ();
    }
}
