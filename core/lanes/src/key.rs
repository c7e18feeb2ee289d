//! A key that is in no file of Switchboard's, and works only while its holder is connected.

use anyhow::{Context, Result};
use bytes::Bytes;
use sha2::{Digest, Sha256};
use switchboard_proto::{
    admin::AdminApi,
    v1::{Empty, LaneKey, lane_key},
};
use tonic::Streaming;

/// The key ends when this is dropped.
pub struct Held(Streaming<Empty>);

impl Held {
    /// Without `run`, it is the runner's key.
    pub async fn register(core: &AdminApi, key: &str, run: Option<lane_key::Run>) -> Result<Self> {
        let sha256 = Bytes::copy_from_slice(&Sha256::digest(key));
        let mut stream = core.tasks().hold_lane_key(LaneKey { sha256, run }).await?.into_inner();
        stream.message().await?.context("the core is stopping")?;
        Ok(Self(stream))
    }

    /// Returns when the core has gone.
    pub async fn lost(mut self) {
        let _ = self.0.message().await;
    }
}
