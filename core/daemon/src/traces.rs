//! Starting the export of traces, and saying why there are none.

use switchboard_audit::traces::Traces;

use crate::core::Core;

impl Core {
    pub fn start_traces(&self) {
        match Traces::from_environment() {
            Ok(traces) => traces.into_iter().for_each(|traces| self.gateway.audit.trace_with(traces)),
            Err(why) => self.loaded.lock().trace_error = Some(why),
        }
    }

    /// For `sb status` and `sb doctor`.
    pub fn trace_warning(&self) -> Option<String> {
        let is_only_in_a_file = |name: &str| {
            name.starts_with("OTEL_") && name.ends_with("_ENDPOINT") && self.process_env.get(name).is_none()
        };
        let why = match self.gateway.audit.traces() {
            Some(traces) => traces.failure()?,
            None if self.is_ephemeral() => return None,
            None => self.loaded.lock().trace_error.clone().or_else(|| {
                let name = self.env.borrow().iter().find(|(name, _)| is_only_in_a_file(name))?.0.to_owned();
                Some(format!("{name} is in an env file, which only connectors use. To trace Switchboard, put it in launch.env"))
            })?,
        };
        Some(self.services().redactor.text(format!("no traces are exported: {why}")))
    }
}
