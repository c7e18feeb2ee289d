//! `sb setup`: moves every client in, with one plan and one question.

mod start;
mod undo;

use std::fs;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use start::Start;
use switchboard_clients::{
    client::Client,
    files::Folders,
    moving::{Instructions, Move},
};
use switchboard_process::{home, output::Output};
use switchboard_proto::{
    admin::{AdminApi, stop_ephemeral},
    v1::{Check, Verdict},
};

use crate::{consent::Consent, doctor, launch, plans, protection::Protection};

/// A problem in these means that set-up has failed. One elsewhere, such as a sign-in that is still
/// to do, costs the user nothing: that server stays in its client.
const ESSENTIAL_CHECKS: [&str; 2] = ["core", "clients"];

#[derive(clap::Args)]
pub struct Args {
    /// Give the clients their files back, and stop Switchboard
    #[arg(long)]
    undo: bool,
    /// Leave CLAUDE.md, AGENTS.md and GEMINI.md as they are
    #[arg(long)]
    no_instructions: bool,
    /// Do not install the systemd user service, or with --undo, do not remove it
    #[arg(long)]
    no_service: bool,
    /// Also run `sb model install`, without asking
    #[arg(long, conflicts_with = "undo")]
    model: bool,
    /// With --undo: give back each secret as Switchboard has it now, not as the client had it
    #[arg(long, requires = "undo")]
    current_secrets: bool,
    #[command(flatten)]
    protection: Protection,
    #[command(flatten)]
    consent: Consent,
}

#[derive(Serialize)]
struct Setup {
    #[serde(flatten)]
    moving: Move,
    instructions: Instructions,
    #[serde(flatten)]
    start: Start,
    /// Those of `sb doctor`, once the plan has been applied.
    checks: Vec<Check>,
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    let folders = Folders::locate()?;
    if args.undo {
        return undo::run(&args, &folders, output).await;
    }
    let mut setup = Setup::plan(&args, &folders).await?;
    if !output.json {
        setup.print_plan(args.protection, &folders);
    }
    let is_agreed = match setup.changes_nothing() {
        true => !args.consent.dry_run,
        false => args.consent.is_given(output).await?,
    };
    if !is_agreed {
        return output.report(&setup, |_| {});
    }
    setup.apply(&folders).await?;
    args.protection.offer(&setup.moving.clients(), !args.consent.yes, &folders, output).await?;
    setup.checks = doctor::checks().await;
    output.report(&setup, |setup| setup.print_outcome(&folders))?;
    let has_failed =
        |check: &Check| check.result() == Verdict::Problem && ESSENTIAL_CHECKS.contains(&&*check.name);
    ensure!(
        !setup.checks.iter().any(has_failed),
        "set-up has left a problem. Mend it and run `sb setup` again, or go back with `sb setup --undo`."
    );
    let offer = crate::model::offer(args.model, !args.consent.yes, output).await;
    offer.context("Switchboard is set up, but has no model. `sb model install` tries again")
}

/// Planning needs a core, and a core makes its home. One that was made only for this is removed.
async fn plan_move(folders: &Folders) -> Result<Move> {
    let home = home::home()?;
    let had_home = home.symlink_metadata().is_ok();
    let installed: Vec<_> = Client::all().filter(|client| client.is_installed(folders)).collect();
    let moving = Move::plan(&installed, folders).await;
    stop_ephemeral().await;
    if !had_home && !launch::is_set_up() && AdminApi::find().await?.is_none() {
        let _ = fs::remove_dir_all(home);
    }
    moving
}

impl Setup {
    async fn plan(args: &Args, folders: &Folders) -> Result<Self> {
        let moving = plan_move(folders).await?;
        let clients = if args.no_instructions { Vec::new() } else { moving.clients() };
        let (instructions, start) =
            (Instructions::to_add(&clients, folders), Start::plan(!args.no_service).await?);
        Ok(Self { moving, instructions, start, checks: Vec::new() })
    }

    fn changes_nothing(&self) -> bool {
        self.moving.changes_nothing() && self.instructions.files.is_empty() && self.start.changes_nothing()
    }

    fn print_plan(&self, protection: Protection, folders: &Folders) {
        if self.moving.clients().is_empty() && self.moving.problems.is_empty() {
            say!("No MCP client was found. Run this again once you have one, or see `sb snippet --help`.");
        } else {
            plans::move_plan(&self.moving, folders);
        }
        say!("");
        say!("Switchboard");
        plans::instructions_plan(&self.instructions, folders);
        protection.print_plan();
        self.start.print_plan(folders);
        say!("");
    }

    async fn apply(&mut self, folders: &Folders) -> Result<()> {
        // First, so that each connector is tried as it will run after a reboot.
        self.start.apply().await?;
        self.moving.apply(folders).await?;
        self.instructions.apply(folders);

        Ok(())
    }

    fn print_outcome(&self, folders: &Folders) {
        self.moving.clients.iter().for_each(|report| plans::client_outcome(report, folders));
        self.checks.iter().filter(|check| !check.findings.is_empty()).for_each(doctor::show);
        let findings = self.checks.iter().flat_map(|check| &check.findings);
        say!("");
        match findings.filter(|finding| finding.level() == Verdict::Problem).count() {
            0 => say!("Switchboard is running, and `sb doctor` finds no problem."),
            count => say!("`sb doctor` finds {count} problem(s), shown above."),
        }
        say!("Restart your clients. `sb console` shows what they do, and `sb setup --undo` goes back.");
    }
}
