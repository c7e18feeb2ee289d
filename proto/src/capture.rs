//! Replaying a captured call.

use anyhow::{Result, ensure};

use crate::v1::{CallToolRequest, CapturedCall, LocalFacts};

impl CapturedCall {
    /// The same call in the same place, for the operator to make.
    pub fn replay(self) -> Result<CallToolRequest> {
        let Self { id, connector, tool, arguments, folder, project, can_replay, .. } = self;
        ensure!(
            can_replay,
            "a part of the arguments of {id} was redacted or cut, so it is not replayed. Make the call with `sb call`."
        );
        let project = project.filter(|_| folder.is_empty()).unwrap_or_default();
        let local = Some(LocalFacts { folder, ..LocalFacts::default() });
        Ok(CallToolRequest { connector, tool, arguments_json: arguments, local, project })
    }
}
