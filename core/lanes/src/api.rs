//! The tools of `tasks`, over REST.

use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::{Client, StatusCode, redirect::Policy};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use switchboard_process::text::clip;
use switchboard_proto::ErrorCode;
use url::{Host, Url};

use crate::config::Config;

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Api {
    client: Client,
    url: String,
    pub key: String,
}

#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("Switchboard refused the runner's key. Check SWITCHBOARD_TOKEN.")]
    BadKey,
    #[error("{0}. Grant the runner's agent all of tasks.")]
    NotGranted(String),
    /// The tool returned an error.
    #[error("{1}")]
    Refused(Option<ErrorCode>, String),
    /// The call may have run.
    #[error("{0}")]
    Outage(String),
}

impl ApiError {
    /// False for an error that leaves the claim as it was, such as a full disk.
    pub fn means_claim_is_gone(&self) -> bool {
        match self {
            Self::Refused(code, _) => matches!(code, Some(ErrorCode::ClaimLost | ErrorCode::NotFound)),
            other => matches!(other, Self::NotGranted(_)),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Task {
    pub id: String,
    pub board: String,
    pub title: String,
    pub assignee: Option<String>,
    pub created_by: Option<String>,
    pub body: Option<String>,
    pub branch: Option<String>,
    pub editors: Vec<String>,
}

#[derive(Deserialize)]
pub struct Comment {
    pub author: String,
    pub body: String,
}

impl Api {
    pub fn new(config: &Config) -> Result<Self> {
        let url = config.url();
        let parsed = Url::parse(&url).ok().filter(Url::has_host);
        let is_local = match parsed.with_context(|| format!("switchboard_url: {url:?} is not a URL"))?.host()
        {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let builder = Client::builder().timeout(TIMEOUT).redirect(Policy::none());
        Ok(Self {
            client: if is_local { builder.no_proxy() } else { builder }.build()?,
            url,
            key: config.key()?,
        })
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Result<Value, ApiError> {
        let outage =
            |why: String| ApiError::Outage(format!("no answer from Switchboard at {}: {why}", self.url));
        let unreachable = |error: reqwest::Error| outage(anyhow::Error::from(error).root_cause().to_string());
        let request = self.client.post(format!("{}/api/call/tasks/{tool}", self.url));
        let response = request.bearer_auth(&self.key).json(&arguments).send().await.map_err(unreachable)?;
        let status = response.status();
        let mut body: Value =
            serde_json::from_slice(&response.bytes().await.map_err(unreachable)?).unwrap_or_default();
        let said = body["text"].as_str().or(body["error"].as_str()).unwrap_or_default();
        let why = clip(said.trim_start_matches("Switchboard: "), 500).to_owned();
        match status {
            StatusCode::UNAUTHORIZED => Err(ApiError::BadKey),
            StatusCode::FORBIDDEN if body.is_object() => Err(ApiError::NotGranted(why)),
            StatusCode::OK if body["ok"] == false => {
                Err(ApiError::Refused(body["code"].as_str().and_then(ErrorCode::parse), why))
            }
            StatusCode::OK if body["structured"].is_object() => Ok(body["structured"].take()),
            StatusCode::OK if body["ok"] == true => Err(ApiError::Refused(
                None,
                format!("the result of {tool} was cut. Give the runner's agent no result cap."),
            )),
            _ => Err(outage(format!("{status} {why}"))),
        }
    }
}

pub fn member<T: DeserializeOwned>(result: &Value, name: &str) -> Result<T, ApiError> {
    T::deserialize(&result[name]).map_err(|error| ApiError::Outage(format!("Switchboard's {name}: {error}")))
}
