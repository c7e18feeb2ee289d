//! BERT's encoder, from candle's layers. The texts of a batch are laid end to end, so that none is
//! padded and each dense layer is one product. candle-transformers pads, and takes minutes to build.

use std::ops::Range;

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::{Embedding, LayerNorm, Linear, VarBuilder, embedding, layer_norm, ops::softmax_last_dim};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
pub struct Config {
    pub vocab_size: usize,
    type_vocab_size: usize,
    pub max_position_embeddings: usize,
    hidden_size: usize,
    intermediate_size: usize,
    num_hidden_layers: usize,
    num_attention_heads: usize,
    layer_norm_eps: f64,
}

impl Config {
    pub fn parse(json: &[u8]) -> anyhow::Result<Self> {
        let given: Value = serde_json::from_slice(json)?;
        for (key, supported) in
            [("model_type", "bert"), ("hidden_act", "gelu"), ("position_embedding_type", "absolute")]
        {
            let value = given[key].as_str().unwrap_or(supported);
            anyhow::ensure!(value == supported, "{key} is {value:?}, and only {supported:?} is supported");
        }
        let config: Self = serde_json::from_value(given)?;
        anyhow::ensure!(
            config.num_attention_heads > 0 && config.max_position_embeddings > 8,
            "its sizes make no sense"
        );
        Ok(config)
    }
}

pub struct Bert {
    words: Embedding,
    positions: Embedding,
    first_segment: Tensor,
    norm: LayerNorm,
    layers: Vec<Layer>,
}

struct Layer {
    heads: usize,
    query: Linear,
    key: Linear,
    value: Linear,
    attended: Linear,
    attended_norm: LayerNorm,
    widen: Linear,
    narrow: Linear,
    norm: LayerNorm,
}

/// Stored by input, since a product would otherwise transpose the weights at every call.
fn linear(inputs: usize, outputs: usize, weights: VarBuilder) -> Result<Linear> {
    let by_input = weights.get((outputs, inputs), "weight")?.t()?.contiguous()?;
    Ok(Linear::new(by_input.t()?, Some(weights.get(outputs, "bias")?)))
}

impl Bert {
    pub fn load(config: &Config, weights: VarBuilder) -> Result<Self> {
        let weights = if weights.contains_tensor("embeddings.word_embeddings.weight") {
            weights
        } else {
            weights.pp("bert")
        };
        let (size, wide) = (config.hidden_size, config.intermediate_size);
        let table = |rows, name| embedding(rows, size, weights.pp("embeddings").pp(name));
        let layer = |number| {
            let weights = weights.pp(format!("encoder.layer.{number}"));
            let square = |name| linear(size, size, weights.pp(name));
            Ok(Layer {
                heads: config.num_attention_heads,
                query: square("attention.self.query")?,
                key: square("attention.self.key")?,
                value: square("attention.self.value")?,
                attended: square("attention.output.dense")?,
                attended_norm: layer_norm(
                    size,
                    config.layer_norm_eps,
                    weights.pp("attention.output.LayerNorm"),
                )?,
                widen: linear(size, wide, weights.pp("intermediate.dense"))?,
                narrow: linear(wide, size, weights.pp("output.dense"))?,
                norm: layer_norm(size, config.layer_norm_eps, weights.pp("output.LayerNorm"))?,
            })
        };
        Ok(Self {
            words: table(config.vocab_size, "word_embeddings")?,
            positions: table(config.max_position_embeddings, "position_embeddings")?,
            first_segment: table(config.type_vocab_size, "token_type_embeddings")?.embeddings().get(0)?,
            norm: layer_norm(size, config.layer_norm_eps, weights.pp("embeddings.LayerNorm"))?,
            layers: (0..config.num_hidden_layers).map(layer).collect::<Result<_>>()?,
        })
    }

    /// For each text, a row for each of its tokens.
    pub fn encode(&self, texts: &[Vec<u32>]) -> Result<Vec<Tensor>> {
        let span = |end: &mut usize, text: &Vec<u32>| Some(std::mem::replace(end, *end + text.len())..*end);
        let spans: Vec<Range<usize>> = texts.iter().scan(0, span).collect();
        let tokens = Tensor::from_iter(texts.iter().flatten().copied(), &Device::Cpu)?;
        let positions = Tensor::from_iter(texts.iter().flat_map(|text| 0..text.len() as u32), &Device::Cpu)?;
        let states = (self.words.forward(&tokens)? + self.positions.forward(&positions)?)?;
        let mut states = self.norm.forward(&states.broadcast_add(&self.first_segment)?)?;
        for layer in &self.layers {
            states = layer.forward(&states, &spans)?;
        }
        spans.iter().map(|span| states.narrow(0, span.start, span.len())).collect()
    }
}

impl Layer {
    fn forward(&self, states: &Tensor, spans: &[Range<usize>]) -> Result<Tensor> {
        let head_size = states.dim(1)? / self.heads;
        let queries = (self.query.forward(states)? / (head_size as f64).sqrt())?;
        let (keys, values) = (self.key.forward(states)?, self.value.forward(states)?);
        // A token attends to those of its own text.
        let attend = |span: &Range<usize>| {
            let by_head = |all: &Tensor| {
                all.narrow(0, span.start, span.len())?
                    .reshape((span.len(), self.heads, head_size))?
                    .transpose(0, 1)?
                    .contiguous()
            };
            let attention = softmax_last_dim(&by_head(&queries)?.matmul(&by_head(&keys)?.t()?)?)?;
            attention.matmul(&by_head(&values)?)?.transpose(0, 1)?.flatten_from(1)
        };
        let attended = Tensor::cat(&spans.iter().map(attend).collect::<Result<Vec<_>>>()?, 0)?;
        let states = self.attended_norm.forward(&(self.attended.forward(&attended)? + states)?)?;
        self.norm.forward(&(self.narrow.forward(&self.widen.forward(&states)?.gelu_erf()?)? + states)?)
    }
}
