//! `sb login`: shows the link, and hands the core the address that the browser comes back to.

use std::{net::Ipv4Addr, process::Stdio, time::Duration};

use anyhow::{Context, Result, bail};
use axum::{
    Router,
    http::{StatusCode, Uri},
    routing::get,
};
use futures::StreamExt;
use switchboard_process::{
    output::{self, Output},
    text::printable,
};
use switchboard_proto::{
    admin::{AdminApi, explain, stop_ephemeral},
    v1::{BeginLoginRequest, ConnectorName, FinishLoginRequest, FinishLoginResponse},
};
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    time::timeout,
};
use tokio_util::{
    codec::{FramedRead, LinesCodec},
    sync::CancellationToken,
};
use tonic::Code;

const MAX_ADDRESS_BYTES: usize = 64 << 10;
/// How long the browser has to take its page.
const PAGE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    connector: String,
    /// Forget the sign-in, and ask the server to end it
    #[arg(long)]
    logout: bool,
    /// Only print the link
    #[arg(long, conflicts_with = "logout")]
    no_browser: bool,
}

/// An address that may be the redirect. A browser that brought it waits for its page.
struct Redirect {
    address: String,
    page: Option<oneshot::Sender<(StatusCode, String)>>,
}

pub async fn run(args: Args, output: Output) -> Result<()> {
    let name = &args.connector;
    if args.logout {
        let core = AdminApi::any().await?;
        let report = core.logins().logout(ConnectorName { name: name.clone() }).await?.into_inner();
        return output.report(&report, |report| match (report.was_signed_in, report.revoked) {
            (false, _) => say!("{name} was not signed in."),
            (true, true) => say!("Signed out of {name}."),
            (true, false) => {
                say!("Signed out of {name}. The server did not confirm it, so remove Switchboard's access there too.")
            }
        });
    }
    let report = sign_in(&args).await?;
    output.report(&report, |report| match (report.tools, &report.error) {
        (Some(tools), _) => say!("Signed in to {name}: {tools} tool(s)."),
        (None, Some(_)) => say!("Signed in to {name}."),
        (None, None) => say!("Signed in to {name}. It connects when Switchboard runs."),
    })?;
    match report.error {
        Some(error) => bail!("connector {name} still does not connect: {error}"),
        None => Ok(()),
    }
}

/// Each step connects to the core anew, since it may start or restart while the browser is open.
async fn sign_in(args: &Args) -> Result<FinishLoginResponse> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.context("cannot listen on 127.0.0.1")?;
    let free_port = listener.local_addr()?.port().into();
    let begin = BeginLoginRequest { connector: args.connector.clone(), free_port };
    let login = AdminApi::any().await?.logins().begin_login(begin).await?.into_inner();
    // An ephemeral core would keep every other out of the home.
    stop_ephemeral().await;
    let port = login.redirect_port;
    let listener = match port == free_port {
        true => Ok(listener),
        false => TcpListener::bind((Ipv4Addr::LOCALHOST, u16::try_from(port)?)).await,
    };

    let (sender, mut redirects) = mpsc::channel(8);
    let done = CancellationToken::new();
    let pages = match listener {
        Ok(listener) => Some(tokio::spawn(serve_callback(listener, sender.clone(), done.clone()))),
        Err(error) => {
            output::warn(&format!("cannot listen on port {port} ({error}), so the address must be pasted"));
            None
        }
    };
    tokio::spawn(read_pasted(sender));
    eprintln!("To sign in to {}, open:\n\n  {}\n", printable(&args.connector), printable(&login.url));
    eprintln!("A browser on another machine ends on a local page that fails to load.");
    eprintln!("Paste that page's address here.");
    if !args.no_browser {
        open_browser(&login.url);
    }

    let lifetime = Duration::from_secs(login.expires_in_seconds);
    let outcome = timeout(lifetime, finish(&args.connector, &login.attempt, &mut redirects)).await;
    done.cancel();
    if let Some(pages) = pages {
        let _ = timeout(PAGE_TIMEOUT, pages).await;
    }
    outcome.ok().context("the link has expired. Run `sb login` again. If the provider's page refused the `resource` parameter, \
         first set `oauth.resource: false`.")?
}

/// Offers the core each address that arrives, until one is this sign-in's.
async fn finish(
    connector: &str,
    attempt: &str,
    redirects: &mut mpsc::Receiver<Redirect>,
) -> Result<FinishLoginResponse> {
    while let Some(Redirect { address, page }) = redirects.recv().await {
        let request =
            FinishLoginRequest { connector: connector.into(), redirect: address, attempt: attempt.into() };
        let outcome = AdminApi::any().await?.logins().finish_login(request).await;
        stop_ephemeral().await;
        if let Some(page) = page {
            let _ = page.send(match &outcome {
                Ok(_) => (
                    StatusCode::OK,
                    format!("Switchboard is signed in to {connector}. You can close this page."),
                ),
                Err(status) => (StatusCode::BAD_REQUEST, format!("Not signed in: {}", explain(status))),
            });
        }
        match outcome {
            Err(status) if status.code() == Code::InvalidArgument => {
                output::warn(&format!("{}. Still waiting.", status.message()))
            }
            outcome => return Ok(outcome?.into_inner()),
        }
    }
    bail!("no address was pasted")
}

/// The pages are plain text, since they may quote the server.
async fn serve_callback(listener: TcpListener, sender: mpsc::Sender<Redirect>, done: CancellationToken) {
    let callback = move |uri: Uri| async move {
        if uri.query().is_none() {
            return (StatusCode::NOT_FOUND, "This is not a sign-in's address.".to_owned());
        }
        let (page, shown) = oneshot::channel();
        let _ = sender.try_send(Redirect { address: format!("http://127.0.0.1{uri}"), page: Some(page) });
        shown.await.unwrap_or((StatusCode::GONE, "This sign-in is over.".into()))
    };
    // A registered redirect may have any path.
    let router = Router::new().fallback(get(callback));
    let _ = axum::serve(listener, router).with_graceful_shutdown(done.cancelled_owned()).await;
}

async fn read_pasted(sender: mpsc::Sender<Redirect>) {
    let mut lines = FramedRead::new(tokio::io::stdin(), LinesCodec::new_with_max_length(MAX_ADDRESS_BYTES));
    while let Some(Ok(address)) = lines.next().await {
        if !address.trim().is_empty() && sender.send(Redirect { address, page: None }).await.is_err() {
            return;
        }
    }
}

/// Only on a desktop: elsewhere `xdg-open` would start a text browser in this terminal.
pub fn open_browser(url: &str) {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
    let desktop = variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).map(|_| "xdg-open".into());
    if let Some(program) = variable("BROWSER").or(desktop) {
        let mut command = tokio::process::Command::new(program);
        // The link has been printed, so a failure costs nothing.
        let _ = command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    }
}
