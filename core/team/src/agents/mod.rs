use std::sync::Arc;

use crate::{
    Context, StartError,
    builtin::{BuiltIn, Call, Refusal, Reply},
};

pub struct Requests;

impl Requests {
    pub async fn start(_context: Context) -> Result<Arc<Self>, StartError> {
        Ok(Arc::new(Self))
    }
}

impl BuiltIn for Requests {
    const NAME: &'static str = "agents";
    const INSTRUCTIONS: &'static str = "";

    fn tools() -> Vec<rmcp::model::Tool> {
        Vec::new()
    }

    async fn call(&self, call: Call) -> Result<Reply, Refusal> {
        Err(Refusal::new(call.tool))
    }
}

impl Requests {
    /// Called once `after` is in force. At the first load, `before` is empty.
    pub async fn agents_changed(
        &self,
        _before: &switchboard_config::agents::Agents,
        _after: &switchboard_config::agents::Agents,
    ) {
    }
}
