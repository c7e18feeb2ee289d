//! The tools of `tasks`, over REST.

use std::{fmt, time::Duration};

use anyhow::{Context, Result};
use reqwest::{Client, StatusCode, redirect::Policy};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use switchboard_process::text::clip;
use url::{Host, Url};

use super::config::Config;

const TIME_LIMIT: Duration = Duration::from_secs(30);

pub struct Api {
    client: Client,
    url: String,
    pub key: String,
}

#[derive(Debug)]
pub enum Failure {
    BadKey,
    NotGranted(String),
    /// The tool said no.
    Refused(String),
    /// The call may have run.
    Outage(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::BadKey => out.write_str("Switchboard refused the runner's key. Check SWITCHBOARD_TOKEN."),
            Self::NotGranted(why) => write!(out, "{why}. Grant the runner's agent all of tasks."),
            Self::Refused(why) | Self::Outage(why) => out.write_str(why),
        }
    }
}

impl std::error::Error for Failure {}

impl Failure {
    /// As opposed to a failure, such as a full disk, that leaves the claim as it was.
    pub fn means_claim_is_gone(&self) -> bool {
        let signs = ["don't hold its claim", "no task ", "unknown board "];
        match self {
            Self::Refused(why) => signs.iter().any(|sign| why.contains(sign)),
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
        let builder = Client::builder().timeout(TIME_LIMIT).redirect(Policy::none());
        Ok(Self {
            client: if is_local { builder.no_proxy() } else { builder }.build()?,
            url,
            key: config.key()?,
        })
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Result<Value, Failure> {
        let outage =
            |why: String| Failure::Outage(format!("no answer from Switchboard at {}: {why}", self.url));
        let unreachable = |error: reqwest::Error| outage(anyhow::Error::from(error).root_cause().to_string());
        let request = self.client.post(format!("{}/api/call/tasks/{tool}", self.url));
        let response = request.bearer_auth(&self.key).json(&arguments).send().await.map_err(unreachable)?;
        let status = response.status();
        let mut body: Value =
            serde_json::from_slice(&response.bytes().await.map_err(unreachable)?).unwrap_or_default();
        let said = body["text"].as_str().or(body["error"].as_str()).unwrap_or_default();
        let why = clip(said.trim_start_matches("Switchboard: "), 500).to_owned();
        match status {
            StatusCode::UNAUTHORIZED => Err(Failure::BadKey),
            StatusCode::FORBIDDEN if body.is_object() => Err(Failure::NotGranted(why)),
            StatusCode::OK if body["ok"] == false => Err(Failure::Refused(why)),
            StatusCode::OK if body["structured"].is_object() => Ok(body["structured"].take()),
            StatusCode::OK if body["ok"] == true => Err(Failure::Refused(format!(
                "the result of {tool} was cut. Give the runner's agent no result cap."
            ))),
            _ => Err(outage(format!("{status} {why}"))),
        }
    }
}

pub fn member<T: DeserializeOwned>(result: &Value, name: &str) -> Result<T, Failure> {
    T::deserialize(&result[name]).map_err(|error| Failure::Outage(format!("Switchboard's {name}: {error}")))
}
