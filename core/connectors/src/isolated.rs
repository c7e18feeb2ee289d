//! The instances of a connector that each serve one agent, workspace or session.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use switchboard_model::{connector::ConnectorError, identity::Caller, instance_key::InstanceKey};

use crate::{
    instance::{Instance, Order, Phase},
    scope::Scope,
    state::Setup,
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
        setup: &Arc<Setup>,
        owner: InstanceKey,
        caller: &Caller,
        predecessor: impl FnOnce() -> BoxFuture<'static, ()>,
    ) -> Result<Arc<Instance>, ConnectorError> {
        let existing = self.get(&owner);
        if setup.definition.workspace.is_some() && !existing.as_ref().is_some_and(|own| own.is_active()) {
            self.make_room(setup, &owner)?;
        }
        if let Some(instance) = existing {
            return Ok(instance);
        }
        let is_taken = |slot: &str| self.all().any(|instance| instance.scope.slot == slot);
        let scope = Scope::isolated(&setup.definition, owner.clone(), caller, is_taken)
            .map_err(ConnectorError::NotSent)?;
        let must_learn = setup.definition.workspace.is_some() && setup.known(&scope.catalog_key).is_none();
        let instance =
            Instance::new(setup.clone(), scope, if must_learn { Phase::Starting } else { Phase::Idle });
        tokio::spawn(supervise(instance.clone(), predecessor()));
        self.0.insert(owner, instance.clone());
        Ok(instance)
    }

    /// A process whose state an open session may count on is never ended for another.
    fn make_room(&mut self, setup: &Setup, newcomer: &InstanceKey) -> Result<(), ConnectorError> {
        self.remove(setup, |owner, instance| owner != newcomer && !instance.is_active());
        let limit = setup.definition.max_instances;
        let others = || self.0.iter().filter(|(owner, _)| *owner != newcomer);
        if others().count() < limit {
            return Ok(());
        }
        let spare = others().filter(|(_, instance)| instance.is_spare());
        let (oldest, _) =
            spare.min_by_key(|(_, instance)| instance.usage.lock().last_call).ok_or_else(|| {
                ConnectorError::NotSent(format!(
                    "all its {limit} processes are in use. Close a session, or raise its `max_instances`"
                ))
            })?;
        let oldest = oldest.clone();
        self.remove(setup, |owner, _| *owner == oldest);
        Ok(())
    }

    pub(crate) fn remove(&mut self, setup: &Setup, is_gone: impl Fn(&InstanceKey, &Instance) -> bool) {
        for (owner, instance) in self.0.extract_if(.., |owner, instance| is_gone(owner, instance)) {
            instance.command(Order::Stop(Duration::ZERO));
            setup.wanted.lock().remove(&Some(owner));
        }
    }
}
