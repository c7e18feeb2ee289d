//! The way of a runner that has a key of its own: REST, through the edge.

use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::{Client, StatusCode, redirect::Policy};
use serde_json::Value;
use switchboard_proto::ErrorCode;
use url::{Host, Url};

use super::{ApiError, said};

const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Rest {
    client: Client,
    url: String,
    pub key: String,
}

impl Rest {
    pub fn new(url: String, key: String) -> Result<Self> {
        let parsed = Url::parse(&url).ok().filter(Url::has_host);
        let is_local = match parsed.with_context(|| format!("switchboard_url: {url:?} is not a URL"))?.host()
        {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let builder = Client::builder().timeout(TIMEOUT).redirect(Policy::none());
        Ok(Self { client: if is_local { builder.no_proxy() } else { builder }.build()?, url, key })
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
        let why = said(body["text"].as_str().or(body["error"].as_str()).unwrap_or_default());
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
