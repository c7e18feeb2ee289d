//! A sentence-transformers model: its files, its tokenizer and its pooling.

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, Error, Result};
use candle_core::{DType, Device};
use candle_nn::VarBuilder;
use serde_json::Value;
use switchboard_process::embedding::{CONFIG, POOLING, TOKENIZER, WEIGHTS};
use tokenizers::{Tokenizer, TruncationParams};

use crate::bert::{Bert, Config};

/// The rest of a text is not read. These models were trained on no more.
const MAX_TOKENS: usize = 128;

pub struct Files {
    config: Opened,
    tokenizer: Opened,
    weights: Opened,
    pooling: Option<Opened>,
}

/// With its size, which cannot be asked for in the sandbox.
struct Opened(File, usize);

impl Opened {
    fn read(self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.1];
        (&self.0).read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

impl Files {
    pub fn open(folder: &Path) -> Result<Self> {
        let open = |name: &str| {
            let opened = File::open(folder.join(name)).and_then(|file| Ok((file.metadata()?.len(), file)));
            opened
                .map(|(size, file)| Opened(file, size as usize))
                .with_context(|| format!("cannot open {name}"))
        };
        Ok(Self {
            config: open(CONFIG)?,
            tokenizer: open(TOKENIZER)?,
            weights: open(WEIGHTS)?,
            pooling: open(POOLING).ok(),
        })
    }
}

pub struct Model {
    tokenizer: Tokenizer,
    bert: Bert,
    /// The first token stands for the text, instead of the mean of all.
    pools_by_first: bool,
}

impl Model {
    pub fn load(Files { config, tokenizer, weights, pooling }: Files) -> Result<Self> {
        let config = Config::parse(&config.read()?).context(CONFIG)?;
        let mut tokenizer =
            Tokenizer::from_bytes(tokenizer.read()?).map_err(Error::from_boxed).context(TOKENIZER)?;
        anyhow::ensure!(
            tokenizer.get_vocab_size(false) <= config.vocab_size,
            "{TOKENIZER} has more tokens than {CONFIG} says"
        );
        let truncation = TruncationParams {
            max_length: MAX_TOKENS.min(config.max_position_embeddings),
            ..Default::default()
        };
        tokenizer.with_padding(None).with_truncation(Some(truncation)).map_err(Error::from_boxed)?;
        let weights = VarBuilder::from_buffered_safetensors(weights.read()?, DType::F32, &Device::Cpu)
            .context(WEIGHTS)?;
        let pooling: Value = pooling
            .map_or(Ok(Value::Null), |file| anyhow::Ok(serde_json::from_slice(&file.read()?)?))
            .context(POOLING)?;
        Ok(Self {
            tokenizer,
            bert: Bert::load(&config, weights).context(WEIGHTS)?,
            pools_by_first: pooling["pooling_mode_cls_token"] == true,
        })
    }

    pub fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>> {
        let encode = |text: &String| {
            Ok(self.tokenizer.encode_fast(text.as_str(), true).map_err(Error::from_boxed)?.get_ids().to_vec())
        };
        let tokens = texts.iter().map(encode).collect::<Result<Vec<_>>>()?;
        let pool = |states: candle_core::Tensor| {
            if self.pools_by_first { states.get(0)? } else { states.mean(0)? }.to_vec1()
        };
        Ok(self.bert.encode(&tokens)?.into_iter().map(pool).collect::<candle_core::Result<_>>()?)
    }
}
