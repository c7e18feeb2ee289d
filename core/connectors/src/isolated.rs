//! The instances of a connector that each serve one agent, workspace or session.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use switchboard_model::{connector::ConnectorError, identity::Caller, instance_key::InstanceKey};

use crate::{
    instance::{Command, Instance, Phase},
    scope::Scope,
    state::ConnectorState,
    supervisor::supervise,
};

#[derive(Default)]
pub(crate) struct Isolated(BTreeMap<InstanceKey, Arc<Instance>>);

impl Isolated {
    pub(crate) fn get(&self, owner: &InstanceKey) -> Option<Arc<Instance>> {
        self.0.get(owner).cloned()
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Arc<Instance>> {
        self.0.values()
    }

    /// The owner's instance, with room for it to run. Nothing starts before `predecessor` has resolved.
    pub(crate) fn open(
        &mut self,
        connector: &Arc<ConnectorState>,
        owner: InstanceKey,
        caller: &Caller,
        predecessor: impl FnOnce() -> BoxFuture<'static, ()>,
    ) -> Result<Arc<Instance>, ConnectorError> {
        let existing = self.get(&owner);
        if connector.definition.workspace.is_some() && !existing.as_ref().is_some_and(|own| own.is_active()) {
            self.make_room(connector, &owner)?;
        }
        if let Some(instance) = existing {
            return Ok(instance);
        }
        let is_taken = |slot: &str| self.all().any(|instance| instance.scope.slot == slot);
        let scope = Scope::isolated(&connector.definition, owner.clone(), caller, is_taken)
            .map_err(ConnectorError::NotSent)?;
        let needs_catalog =
            connector.definition.workspace.is_some() && connector.known(&scope.catalog_key).is_none();
        let instance = Instance::new(
            connector.clone(),
            scope,
            if needs_catalog { Phase::Starting } else { Phase::Idle },
        );
        tokio::spawn(supervise(instance.clone(), predecessor()));
        self.0.insert(owner, instance.clone());
        Ok(instance)
    }

    /// Evicts the least recently used process if the limit is reached, but never one that an open session
    /// has used.
    fn make_room(
        &mut self,
        connector: &ConnectorState,
        newcomer: &InstanceKey,
    ) -> Result<(), ConnectorError> {
        self.remove(connector, |owner, instance| owner != newcomer && !instance.is_active());
        let limit = connector.definition.max_instances;
        let others = || self.0.iter().filter(|(owner, _)| *owner != newcomer);
        if others().count() < limit {
            return Ok(());
        }
        let spare = others().filter(|(_, instance)| instance.is_evictable());
        let (oldest, _) =
            spare.min_by_key(|(_, instance)| instance.usage.lock().last_call).ok_or_else(|| {
                ConnectorError::NotSent(format!(
                    "all its {limit} processes are in use. Close a session, or raise its `max_instances`"
                ))
            })?;
        let oldest = oldest.clone();
        self.remove(connector, |owner, _| *owner == oldest);
        Ok(())
    }

    pub(crate) fn remove(
        &mut self,
        connector: &ConnectorState,
        is_gone: impl Fn(&InstanceKey, &Instance) -> bool,
    ) {
        for (owner, instance) in self.0.extract_if(.., |owner, instance| is_gone(owner, instance)) {
            instance.send_command(Command::Stop(Duration::ZERO));
            connector.subscriptions.lock().remove(&Some(owner));
        }
    }
}
