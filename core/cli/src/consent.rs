//! Asking before a change.

use std::io::IsTerminal;

use anyhow::{Result, bail, ensure};
use switchboard_process::{output::Output, text::printable};
use switchboard_proto::admin::stop_ephemeral;

#[derive(clap::Args, Clone, Copy)]
pub struct Consent {
    /// Do not ask
    #[arg(long, short)]
    pub yes: bool,
    /// Show the plan and change nothing
    #[arg(long)]
    pub dry_run: bool,
}

impl Consent {
    /// Whether to go ahead with the plan that was shown. Reach the core anew afterwards.
    pub async fn is_given(self, output: Output) -> Result<bool> {
        if self.dry_run || self.yes {
            return Ok(!self.dry_run);
        }
        ensure!(!output.json, "--json cannot ask. Pass --yes or --dry-run.");
        let Some(agrees) = ask("Go ahead?").await? else {
            bail!("no answer, so nothing was changed. Pass --yes to go ahead without being asked.");
        };
        if !agrees {
            eprintln!("Nothing was changed.");
        }
        Ok(agrees)
    }
}

/// For something optional: without a person to ask, the answer is no. Reach the core anew afterwards.
pub async fn offer(question: &str, output: Output) -> Result<bool> {
    Ok(!output.json && std::io::stdin().is_terminal() && ask(question).await? == Some(true))
}

/// `None` at the end of the input.
async fn ask(question: &str) -> Result<Option<bool>> {
    // An ephemeral core would keep `sb up` waiting for as long as the user thinks.
    stop_ephemeral().await;
    eprint!("{} [y/N] ", printable(question));
    let mut answer = String::new();
    if std::io::stdin().read_line(&mut answer)? == 0 {
        eprintln!();
        return Ok(None);
    }
    Ok(Some(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")))
}
