//! The way of a runner that has no key: the core's sockets, with a key that lasts as long as it runs.

use std::cell::RefCell;

use anyhow::Result;
use serde_json::Value;
use switchboard_process::home::Sockets;
use switchboard_proto::{
    ErrorCode,
    admin::{AdminApi, explain, explain_error},
    dial,
    v1::{CallToolRequest, Empty, gateway_client::GatewayClient},
};
use tonic::{Request, transport::Channel};

use super::{ApiError, said};
use crate::key::Held;

pub struct Socket {
    pub key: String,
    connection: RefCell<Option<(Channel, Held)>>,
    /// The operator's name, once the core has been reached.
    pub operator: RefCell<Option<String>>,
}

impl Socket {
    pub fn new() -> Self {
        Self {
            key: switchboard_process::random::new_key(),
            connection: RefCell::default(),
            operator: RefCell::default(),
        }
    }

    pub async fn connect(&self) -> Result<Channel, ApiError> {
        if let Some((channel, _)) = &*self.connection.borrow() {
            return Ok(channel.clone());
        }
        let connecting = async {
            let core = AdminApi::running().await?;
            let held = Held::register(&core, &self.key, None).await?;
            self.operator.replace(Some(core.console().read_names(Empty {}).await?.into_inner().operator));
            let channel = dial::connect(&Sockets::locate()?.core).await?;
            self.connection.replace(Some((channel.clone(), held)));
            Ok(channel)
        };
        connecting.await.map_err(|error| ApiError::Outage(explain_error(&error)))
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Result<Value, ApiError> {
        let mut gateway = GatewayClient::new(self.connect().await?).max_decoding_message_size(usize::MAX);
        let mut request = Request::new(CallToolRequest {
            connector: "tasks".into(),
            tool: tool.into(),
            arguments_json: arguments.to_string(),
            ..CallToolRequest::default()
        });
        let bearer = format!("Bearer {}", self.key).parse().map_err(|_| ApiError::BadKey)?;
        request.metadata_mut().insert("authorization", bearer);
        let result = match gateway.call_tool(request).await {
            Ok(result) => result.into_inner(),
            Err(status) => {
                // The key has ended with the core that knew it.
                self.connection.take();
                return Err(ApiError::Outage(explain(&status)));
            }
        };
        if result.is_error {
            return Err(ApiError::Refused(ErrorCode::parse(&result.error_code), said(&result.text)));
        }
        Ok(result.result_json.parse::<Value>().unwrap_or_default()["structuredContent"].take())
    }
}
