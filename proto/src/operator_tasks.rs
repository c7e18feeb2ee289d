//! The tools of `tasks`, called as the operator through the admin API.

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    ErrorCode,
    admin::AdminApi,
    v1::{CallToolRequest, CallToolResponse, LocalFacts},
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

    /// Only a claimed task can be completed. A ready one is claimed, but only once nothing else is wrong.
    pub async fn complete(&self, id: &str, result: &str, seen_version: Option<i64>) -> Result<Value> {
        let first = self
            .try_call("complete", json!({ "id": id, "result": result, "seen_version": seen_version }))
            .await?;
        if first.error_code != ErrorCode::ClaimLost.name()
            || self.call("show", json!({ "id": id })).await?["task"]["status"] != "ready"
        {
            return structured(first);
        }
        self.call("claim", json!({ "id": id, "seen_version": seen_version })).await?;
        self.call("complete", json!({ "id": id, "result": result })).await
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Result<Value> {
        structured(self.try_call(tool, arguments).await?)
    }

    async fn try_call(&self, tool: &str, mut arguments: Value) -> Result<CallToolResponse> {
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
        Ok(self.core.admin().call_tool(request).await?.into_inner())
    }
}

fn structured(result: CallToolResponse) -> Result<Value> {
    ensure!(!result.is_error, "{}", result.text.trim_start_matches("Switchboard: "));
    Ok(serde_json::from_str::<Value>(&result.result_json)?["structuredContent"].take())
}
