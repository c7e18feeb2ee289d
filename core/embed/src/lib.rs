//! `sb-embed`: turns texts into vectors with a local model. It opens the model's files, and enters
//! the sandbox before it reads them. [`switchboard_process::embedding`] has its protocol.

mod bert;
mod model;

use std::{
    io::{self, BufRead, Write},
    num::NonZero,
    path::PathBuf,
    process::ExitCode,
    thread,
};

use anyhow::{Context, Result, anyhow};
use model::{Files, Model};
use serde_json::json;
use switchboard_cage::{SandboxOptions, enter_sandbox};
use switchboard_process::embedding::Ready;

/// More would take a laptop over while a large memory is indexed.
const MAX_THREADS: usize = 4;
/// No two have a subject in common.
const UNRELATED: [&str; 6] = [
    "the invoice is overdue",
    "restart the web server",
    "where do penguins live",
    "a recipe for lentil soup",
    "tune the violin first",
    "who won the election",
];

pub fn main() -> ExitCode {
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn serve() -> Result<()> {
    let folder = std::env::args_os()
        .nth(1)
        .map(PathBuf::from)
        .context("sb-embed is started by the core. See `sb model`.")?;
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS);
    let files = Files::open(&folder)?;
    let sandbox = enter_sandbox(SandboxOptions::default());
    let model = Model::load(files)?;

    let samples = embed(&model, &UNRELATED.map(String::from), threads)?;
    let pairs =
        samples.iter().enumerate().flat_map(|(index, a)| samples[..index].iter().map(move |b| cosine(a, b)));
    let pairs: Vec<f32> = pairs.collect();
    let baseline = pairs.iter().sum::<f32>() / pairs.len() as f32;
    anyhow::ensure!(baseline < 0.99, "the model gives every text the same vector");
    let ready = Ready {
        dimensions: samples[0].len(),
        baseline,
        unconfined: (!sandbox.is_on).then_some(sandbox.description),
    };

    let mut output = io::stdout().lock();
    writeln!(output, "{}", json!(ready))?;
    for line in io::stdin().lock().lines() {
        let vectors = embed(&model, &serde_json::from_str::<Vec<String>>(&line?)?, threads)?;
        let vectors: Vec<Vec<i8>> = vectors.iter().map(|vector| quantize(vector)).collect();
        writeln!(output, "{}", serde_json::to_string(&vectors)?)?;
    }
    Ok(())
}

fn embed(model: &Model, texts: &[String], threads: usize) -> Result<Vec<Vec<f32>>> {
    thread::scope(|scope| {
        let shares = texts.chunks(texts.len().div_ceil(threads).max(1));
        let running: Vec<_> = shares.map(|share| scope.spawn(|| model.embed(share))).collect();
        let done =
            running.into_iter().map(|thread| thread.join().map_err(|_| anyhow!("the model failed"))?);
        Ok(done.collect::<Result<Vec<_>>>()?.concat())
    })
}

fn cosine(a: &[f32], b: &[f32]) -> f32 {
    let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
    dot(a, b) / (dot(a, a) * dot(b, b)).sqrt()
}

/// Only its direction counts, and a byte for each number keeps that to about a thousandth.
fn quantize(vector: &[f32]) -> Vec<i8> {
    let largest = vector.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
    vector.iter().map(|value| (value / largest * 127.0).round() as i8).collect()
}
