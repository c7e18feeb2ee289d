mod rules;

use std::sync::Arc;

pub use rules::{Rule, house_rules};

use crate::{
    Context, StartError,
    builtin::{BuiltIn, Call, Refusal, Reply},
};

pub struct Memory;

impl Memory {
    pub async fn start(_context: Context) -> Result<Arc<Self>, StartError> {
        Ok(Arc::new(Self))
    }
}

impl BuiltIn for Memory {
    const NAME: &'static str = "memory";
    const INSTRUCTIONS: &'static str = "";

    fn tools() -> Vec<rmcp::model::Tool> {
        Vec::new()
    }

    async fn call(&self, call: Call) -> Result<Reply, Refusal> {
        Err(Refusal::new(call.tool))
    }
}
