//! What `sb`, the core and `sb-embed` agree on: the model's folder, and the helper's lines of JSON.
//!
//! The helper prints [`Ready`]. It then answers each list of texts with a list of vectors, until its
//! input ends.

use std::{io, path::Path, process::Command};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::environment::sibling;

/// In the data folder.
pub const FOLDER: &str = "model";
pub const CONFIG: &str = "config.json";
pub const TOKENIZER: &str = "tokenizer.json";
pub const WEIGHTS: &str = "model.safetensors";
/// Optional. Without it, the tokens' vectors are averaged.
pub const POOLING: &str = "1_Pooling/config.json";
pub const MANIFEST: &str = "switchboard.json";

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Manifest {
    pub name: String,
    /// A digest of its files. Vectors of another are rebuilt.
    pub id: String,
}

impl Manifest {
    /// `None` if no model is installed.
    pub fn read(folder: &Path) -> io::Result<Option<Self>> {
        match std::fs::read(folder.join(MANIFEST)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            bytes => Ok(Some(serde_json::from_slice(&bytes?)?)),
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Ready {
    pub dimensions: usize,
    /// The cosine that this model gives to texts that have nothing in common.
    pub baseline: f32,
    /// Why it runs without a sandbox, if it does.
    pub unconfined: Option<String>,
}

/// It gets none of our variables.
pub fn helper(folder: &Path) -> Result<Command> {
    let mut command = Command::new(sibling("sb-embed")?);
    // It divides each list among threads of its own, which is quicker than dividing each product.
    command.arg(folder).env_clear().env("RAYON_NUM_THREADS", "1").env("TOKENIZERS_PARALLELISM", "false");
    Ok(command)
}
