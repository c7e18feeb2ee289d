//! The tools of `tasks`, as the runner calls them.

mod rest;
mod socket;

use anyhow::Result;
use rest::Rest;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use socket::Socket;
use switchboard_process::text::clip;
use switchboard_proto::{
    ErrorCode,
    v1::{
        TaskWorktree,
        task::{Question, SentBack},
    },
};

use crate::config::Config;

pub enum Api {
    Rest(Rest),
    Socket(Box<Socket>),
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
    pub claimed_by: Option<String>,
    pub parents: Vec<String>,
    pub result: Option<String>,
    pub reviewer: Option<String>,
    pub submitted_by: Option<String>,
    pub question: Option<Question>,
    pub sent_back: Option<SentBack>,
    pub worktree: Option<TaskWorktree>,
}

#[derive(Deserialize)]
pub struct Comment {
    pub author: String,
    pub body: String,
}

impl Api {
    pub fn new(config: &Config) -> Result<Self> {
        Ok(match config.key()? {
            Some(key) => Self::Rest(Rest::new(config.url(), key)?),
            None => Self::Socket(Box::new(Socket::new())),
        })
    }

    pub fn key(&self) -> &str {
        match self {
            Self::Rest(rest) => &rest.key,
            Self::Socket(socket) => &socket.key,
        }
    }

    /// Only the core's socket tells the operator's name.
    pub async fn operator(&self) -> Option<String> {
        let Self::Socket(socket) = self else { return None };
        socket.connect().await.ok()?;
        socket.operator.borrow().clone()
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Result<Value, ApiError> {
        match self {
            Self::Rest(rest) => rest.call(tool, arguments).await,
            Self::Socket(socket) => socket.call(tool, arguments).await,
        }
    }
}

fn said(error: &str) -> String {
    clip(error.trim_start_matches("Switchboard: "), 500).to_owned()
}

pub fn member<T: DeserializeOwned>(result: &Value, name: &str) -> Result<T, ApiError> {
    T::deserialize(&result[name]).map_err(|error| ApiError::Outage(format!("Switchboard's {name}: {error}")))
}
