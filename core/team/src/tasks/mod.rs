mod overview;

use std::sync::Arc;

pub use overview::{Claim, Overview};

use crate::{
    Context, StartError,
    builtin::{BuiltIn, Call, Refusal, Reply},
    check_in,
};

pub struct Tasks {
    context: Context,
}

impl Tasks {
    pub async fn start(context: Context) -> Result<Arc<Self>, StartError> {
        Ok(Arc::new(Self { context }))
    }
}

impl BuiltIn for Tasks {
    const NAME: &'static str = "tasks";
    const INSTRUCTIONS: &'static str = "";

    fn tools() -> Vec<rmcp::model::Tool> {
        vec![check_in::tool()]
    }

    async fn call(&self, call: Call) -> Result<Reply, Refusal> {
        check_in::call(&self.context, self, call).await
    }
}
