use crate::output::Output;

#[derive(clap::Subcommand)]
pub enum Command {}

pub async fn run(command: Command, _output: Output) -> anyhow::Result<()> {
    match command {}
}
