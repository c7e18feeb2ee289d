//! `sb talk`: the operator's mail.

use std::path::PathBuf;

use anyhow::Result;
use switchboard_clients::import::talk_queue::{self, Imported, Skipped};
use switchboard_process::output::{self, Output};
use switchboard_proto::{
    admin::AdminApi,
    v1::{AckMailRequest, ListMailRequest, MailMessage, SendMailRequest, send_mail_request::Address},
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Send a message
    Send {
        /// An agent, an alias, a session or `all`
        to: String,
        message: String,
        #[arg(long)]
        namespace: Option<String>,
        /// Only for its sessions in this project
        #[arg(long)]
        project: Option<String>,
    },
    /// Answer a message, and mark it as read
    Reply { id: String, message: String },
    /// Show your unread mail, oldest first
    Inbox {
        /// Mark what is shown as read
        #[arg(long)]
        ack: bool,
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
        limit: u32,
    },
    /// Show everyone's latest mail, read or not
    List {
        #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=1000))]
        limit: u32,
    },
    /// Copy the messages of an MCP Talk queue
    Import {
        /// The queue's folder [default: $MCP_TALK_QUEUE, or ~/.mcp_talk/q]
        dir: Option<PathBuf>,
    },
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    match command {
        Command::Send { to, message, namespace, project } => {
            let (namespace, project) = (namespace.unwrap_or_default(), project.unwrap_or_default());
            send(SendMailRequest { address: Some(Address::To(to)), message, namespace, project }, output)
                .await
        }
        Command::Reply { id, message } => {
            let address = Some(Address::ReplyTo(id));
            send(SendMailRequest { address, message, ..Default::default() }, output).await
        }
        Command::Inbox { ack, limit } => {
            list(ListMailRequest { everyone: false, cursor: 0, limit }, ack, output).await
        }
        Command::List { limit } => {
            list(ListMailRequest { everyone: true, cursor: 0, limit }, false, output).await
        }
        Command::Import { dir } => {
            let dir = dir.map_or_else(talk_queue::usual_folder, Ok)?;
            output.report(&talk_queue::import(&AdminApi::any().await?, &dir).await?, print_imported)
        }
    }
}

async fn send(request: SendMailRequest, output: Output) -> Result<()> {
    let sent = AdminApi::any().await?.mail().send_mail(request).await?.into_inner();
    output.report(&sent, |sent| say!("Sent {} to {}{}.", sent.id, sent.to, scope(sent)))
}

async fn list(request: ListMailRequest, ack: bool, output: Output) -> Result<()> {
    let mut client = AdminApi::any().await?.mail();
    let page = client.list_mail(request).await?.into_inner();
    output.list(&page.messages, "(no mail)", |mail| {
        let unread = match request.everyone && !mail.unread_by.is_empty() {
            true => format!("  (unread by {})", mail.unread_by.join(", ")),
            false => String::new(),
        };
        let time = mail.created.get(..16).unwrap_or_default().replace('T', " ");
        say!("{}  {time}  {} -> {}{}{unread}", mail.id, mail.from, mail.to, scope(mail));
        mail.message.lines().for_each(|line| say!("    {}", line.replace('\t', "    ")));
    })?;
    if page.next_cursor > 0 && !request.everyone {
        output::warn("more mail is waiting: use --ack, or a higher --limit");
    }
    if ack {
        client.ack_mail(AckMailRequest { seqs: page.messages.iter().map(|mail| mail.seq).collect() }).await?;
    }
    Ok(())
}

fn scope(mail: &MailMessage) -> String {
    let shown = |text: &str, (before, after)| {
        if text.is_empty() { String::new() } else { format!("{before}{text}{after}") }
    };
    [
        shown(&mail.to_session, (" (", ")")),
        shown(&mail.project, (" in ", "")),
        shown(&mail.namespace, (" [", "]")),
    ]
    .concat()
}

fn print_imported(report: &Imported) {
    for Skipped { file, error } in &report.skipped {
        output::warn(&format!("skipped {file}: {error}"));
    }
    let Imported { imported, already_imported, skipped, .. } = report;
    say!("Imported {imported} message(s); {already_imported} already here, {} skipped.", skipped.len());
    for name in &report.unknown_recipients {
        say!("Mail for {name:?} waits until an agent has that name, or has it in `aliases:`.");
    }
}
