//! `sb setup --undo`.

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::Serialize;
use switchboard_clients::{
    client::Client,
    files::Folders,
    moving::{Instructions, Removal, added_clients},
};
use switchboard_process::{
    home,
    output::{Output, warn},
};
use switchboard_proto::admin::{AdminApi, explain_error, stop_ephemeral};

use super::Args;
use crate::{launch, launch_env, plans, service};

#[derive(Serialize)]
struct Undo {
    applied: bool,
    clients: Vec<Removal>,
    instructions: Instructions,
    removes_service: bool,
    stops: bool,
    /// The clients that could not be given their files back, and why.
    problems: Vec<String>,
}

pub async fn run(args: &Args, folders: &Folders, output: Output) -> Result<()> {
    let mut undo = Undo::plan(args, folders).await?;
    if undo.changes_nothing() {
        output.report(&undo, |undo| {
            if undo.problems.is_empty() {
                say!("There is nothing to undo.")
            }
        })?;
    } else {
        if !output.json {
            undo.print_plan(folders)?;
        }
        if !args.consent.is_given(output).await? {
            return output.report(&undo, |_| {});
        }
        undo.apply(folders).await?;
        output.report(&undo, |undo| undo.print_outcome(folders))?;
    }
    ensure!(
        undo.problems.is_empty(),
        "{}\nSwitchboard is left in place for these. Mend that, and run `sb setup --undo` again.",
        undo.problems.join("\n")
    );
    Ok(())
}

fn problem(title: &str, error: &anyhow::Error) -> String {
    format!("{title} is not undone: {}", explain_error(error))
}

impl Undo {
    async fn plan(args: &Args, folders: &Folders) -> Result<Self> {
        let (mut clients, mut problems) = (Vec::new(), Vec::new());
        for client in added_clients(folders)? {
            match Removal::plan(client, args.current_secrets, folders).await {
                Ok(removal) => clients.push(removal),
                Err(error) => problems.push(problem(client.title(), &error)),
            }
        }
        let with_instructions = if args.no_instructions { &[] } else { Client::value_variants() };
        let (has_service, is_needed) = (service::is_installed(), !problems.is_empty());
        let is_in_place =
            has_service || launch::is_set_up() || !clients.is_empty() && AdminApi::find().await?.is_some();
        let stops = is_in_place && !is_needed && !(has_service && args.no_service);
        Ok(Self {
            applied: false,
            clients,
            instructions: Instructions::to_remove(with_instructions, folders),
            removes_service: has_service && stops,
            stops,
            problems,
        })
    }

    fn changes_nothing(&self) -> bool {
        self.clients.is_empty() && self.instructions.files.is_empty() && !self.stops
    }

    fn print_plan(&self, folders: &Folders) -> Result<()> {
        self.problems.iter().for_each(|problem| warn(problem));
        for removal in &self.clients {
            say!("{}", removal.kind.title());
            plans::removal_plan(removal, folders);
            say!("");
        }
        say!("Switchboard");
        plans::instructions_plan(&self.instructions, folders);
        if self.removes_service {
            say!("- its systemd user service is removed (--no-service keeps it, running)");
        }
        if self.stops {
            say!("- it stops, and launch.env is deleted");
        }
        say!("= its connectors, their secrets and the team's data stay in {}", folders.show(&home::home()?));
        say!("");
        Ok(())
    }

    async fn apply(&mut self, folders: &Folders) -> Result<()> {
        for removal in &mut self.clients {
            if let Err(error) = removal.apply(folders).await {
                self.problems.push(problem(removal.kind.title(), &error));
            }
        }
        stop_ephemeral().await;
        self.instructions.apply(folders);
        // A client that still runs `sb stdio` needs the rest.
        self.stops &= self.problems.is_empty();
        self.removes_service &= self.stops;
        if self.removes_service {
            service::remove_even_without_systemd().await?;
        }
        if self.stops {
            launch::down::stop().await?;
        }
        if self.stops && launch::is_set_up() {
            let path = launch_env::path()?;
            std::fs::remove_file(&path).with_context(|| format!("cannot delete {}", path.display()))?;
        }
        self.applied = true;
        Ok(())
    }

    fn print_outcome(&self, folders: &Folders) {
        self.clients.iter().filter(|it| it.applied).for_each(|it| plans::removal_outcome(it, folders));
        if self.stops {
            say!("Switchboard has stopped. Its home stays, and `sb setup` moves in again.");
        }
    }
}
