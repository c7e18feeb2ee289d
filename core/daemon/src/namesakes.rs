//! Applying an `agents.yaml` in which a new agent has the name of an earlier one.

use switchboard_config::{ConfigError, agents::Agents};
use switchboard_model::identity::AgentRegistry;
use switchboard_team::namesakes::Succession;

use crate::core::Core;

impl Core {
    /// Ends all that the earlier agents had. If that cannot be stored, the new ones are refused.
    pub async fn part_namesakes(&self, mut file: Agents) -> Agents {
        let store = &self.services().store;
        let Ok(succession) = Succession::find(store, &file).await else { return file };
        let replaced = succession.replaced.clone();
        if !replaced.is_empty() {
            let mut without = file.clone();
            without.entries.retain(|name, _| !replaced.contains(name));
            self.gateway.set_agents(AgentRegistry::new(&without, &self.operator_name()));
            for name in &replaced {
                self.gateway.approvals.standing.end_those_of(name);
                // If this fails, the new agent starts out marked, which is safe.
                let _ = self.services().marks.clear(name).await;
            }
            self.team.agents.agents_changed(&file, &without).await;
            self.authority.agents_changed(&file, &without).await;
        }
        if let Err(error) = succession.store(store).await {
            for name in replaced {
                let why = format!(
                    "agent {name:?} is refused, since it would inherit from an earlier agent of that name: {error}. \
                     Mend that, and run `sb reload`."
                );
                file.entries.insert(name, Err(ConfigError::new(&self.layout.agents_file(), None, &why)));
            }
        }
        file
    }
}
