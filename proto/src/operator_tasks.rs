//! The tools of `tasks`, called as the operator through the admin API.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    admin::AdminApi,
    v1::{CallToolRequest, LocalFacts},
};

pub struct OperatorTasks<'a> {
    pub core: &'a AdminApi,
    pub local: Option<LocalFacts>,
    pub project: Option<String>,
}

impl<'a> OperatorTasks<'a> {
    /// One that is in no project, and so sees them all.
    pub fn anywhere(core: &'a AdminApi) -> Self {
        Self { core, local: None, project: None }
    }

    /// Only a claimed task can be completed, so a ready one is claimed first.
    pub async fn complete(&self, id: &str, result: &str) -> Result<Value> {
        if self.call("show", json!({ "id": id })).await?["task"]["status"] == "ready" {
            self.call("claim", json!({ "id": id })).await?;
        }
        self.call("complete", json!({ "id": id, "result": result })).await
    }

    pub async fn call(&self, tool: &str, mut arguments: Value) -> Result<Value> {
        if let Some(project) = &self.project {
            arguments["project"] = json!(project);
        }
        let request = CallToolRequest {
            connector: "tasks".into(),
            tool: tool.into(),
            arguments_json: arguments.to_string(),
            local: self.local.clone(),
            ..CallToolRequest::default()
        };
        let result = self.core.admin().call_tool(request).await?.into_inner();
        ensure!(!result.is_error, "{}", result.text.trim_start_matches("Switchboard: "));
        Ok(serde_json::from_str::<Value>(&result.result_json)?["structuredContent"].take())
    }
}
