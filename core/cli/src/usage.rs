use crate::output::Output;

#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_args: Args, _output: Output) -> anyhow::Result<()> {
    Ok(())
}
