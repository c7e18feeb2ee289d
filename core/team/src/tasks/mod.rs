use std::sync::Arc;

use crate::{
    Context, StartError,
    builtin::{BuiltIn, Call, Refusal, Reply},
};

pub struct Tasks;

impl Tasks {
    pub async fn start(_context: Context) -> Result<Arc<Self>, StartError> {
        Ok(Arc::new(Self))
    }
}

impl BuiltIn for Tasks {
    const NAME: &'static str = "tasks";
    const INSTRUCTIONS: &'static str = "";

    fn tools() -> Vec<rmcp::model::Tool> {
        Vec::new()
    }

    async fn call(&self, call: Call) -> Result<Reply, Refusal> {
        Err(Refusal::new(call.tool))
    }
}
