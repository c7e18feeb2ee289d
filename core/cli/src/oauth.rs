//! `sb oauth`.

use anyhow::Result;
use clap::Subcommand;
use switchboard_process::output::Output;
use switchboard_proto::{
    admin::AdminApi,
    admin_inbox::ItemDetail,
    v1::{Empty, InboxDecision, OauthRequest, OauthRevocation, OauthSignIn, inbox_item::Kind},
};

use crate::table::{self, Left};

#[derive(Subcommand)]
pub enum Command {
    /// List the apps that are signed in
    List,
    /// List the sign-ins that wait for you
    Pending,
    /// Let a waiting sign-in through
    Approve {
        /// The code that the browser shows
        id: String,
    },
    /// Refuse a waiting sign-in
    Deny {
        /// As `sb oauth pending` shows it
        id: String,
    },
    /// End every sign-in of an agent or of an app, open and held calls included
    Revoke {
        #[arg(value_name = "AGENT|APP|CLIENT_ID")]
        name: String,
    },
}

pub async fn run(command: Command, output: Output) -> Result<()> {
    let core = AdminApi::any().await?;
    let approve = matches!(command, Command::Approve { .. });
    match command {
        Command::List => {
            let sign_ins = core.oauth_admin().list_sign_ins(Empty {}).await?.into_inner().sign_ins;
            output.list(&sign_ins, "(no OAuth sign-ins)", show_sign_in)
        }
        Command::Pending => output.list(&core.waiting().await?, "(no pending sign-ins)", show_pending),
        Command::Approve { id } | Command::Deny { id } => {
            let decided = core.decide(InboxDecision::of(Kind::SignIn, id, approve)).await?;
            output.report(&OauthRequest::of(decided).unwrap_or_default(), |request| {
                let OauthRequest { id, client_name, redirect_host, agent, .. } = request;
                say!("{id} {}: {client_name:?} at {redirect_host}, as {agent}.", request.status());
            })
        }
        Command::Revoke { name } => {
            let revoked =
                core.oauth_admin().revoke(OauthRevocation { agent_or_client: name }).await?.into_inner();
            output.report(&revoked, |revoked| say!("{} token(s) revoked.", revoked.tokens_revoked))
        }
    }
}

fn show_sign_in(sign_in: &OauthSignIn) {
    let OauthSignIn { agent, client_name, client_id, count, .. } = sign_in;
    let (since, last) = (minute(sign_in.since), minute(sign_in.last_refresh));
    let several = if *count > 1 { format!("  ({count} sign-ins)") } else { String::new() };
    let rest = format!("{client_id}  since {since}  last refresh {last}{several}");
    table::row(&[Left(14), Left(24)], &[agent, client_name, &rest]);
}

/// The app's own words come last and quoted, where they cannot pass for ours.
pub fn show_pending(request: &OauthRequest) {
    let OauthRequest { id, agent, client_id, redirect_host, client_name, .. } = request;
    let (requested, expires) = (minute(request.requested), minute(request.expires));
    let from = request.address.as_deref().unwrap_or("this machine");
    say!(
        "{id}  {agent}  {client_id}  requested {requested}  expires {expires}  from {from}  \
         returns to {redirect_host}  {client_name:?}"
    );
}

fn minute(time: switchboard_proto::Timestamp) -> String {
    time.get().strftime("%Y-%m-%d %H:%M").to_string()
}
