//! What each socket serves.

mod admin;
mod audited;
mod backups;
mod console;
mod counted;
mod doctor;
mod edge;
mod exchange;
mod gateway;
mod inbox;
mod knowledge;
mod logins;
mod oauth;
mod oversight;
mod reflection;
mod requests;
mod sessions;
mod setup;
mod talk;
mod tasks;
mod tools;
mod usage;

use std::{pin::Pin, sync::Arc};

use anyhow::Result;
use futures::{Stream, StreamExt};
use switchboard_process::socket::Socket;
use switchboard_proto::{
    limits::{MAX_FRAME_BYTES, MAX_REQUEST_BYTES, WINDOW_BYTES},
    v1::{admin_server::AdminServer, edge_server::EdgeServer},
};
use tokio::net::UnixStream;
use tonic::{
    Request, Response, Status,
    service::{InterceptorLayer, Routes},
    transport::{Server, server::UdsConnectInfo},
};

use crate::core::Core;

/// The largest unary request: the largest arguments, and room for the names around them.
const MAX_UNARY_BYTES: usize = MAX_REQUEST_BYTES + MAX_FRAME_BYTES;

type Reply<T> = Result<Response<T>, Status>;

fn reply<T>(outcome: Result<T, impl Into<Status>>) -> Reply<T> {
    outcome.map(Response::new).map_err(Into::into)
}

/// Work that changes something runs to its end, even if the client hangs up.
async fn detached<T: Send + 'static, E: Into<Status> + Send + 'static>(
    work: impl Future<Output = Result<T, E>> + Send + 'static,
) -> Reply<T> {
    reply(tokio::spawn(work).await.map_err(|_| switchboard_model::Error::panicked())?)
}

type Streamed<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Listener {
    Agents,
    Edge,
    Admin,
}

fn services(core: &Arc<Core>, listener_kind: Listener) -> Routes {
    match listener_kind {
        Listener::Agents => gateway::routes(core, false),
        Listener::Edge => {
            let routes =
                gateway::routes(core, true).add_service(EdgeServer::new(edge::Service(core.clone())));
            oversight::for_edge(core, oauth::for_edge(core, routes))
        }
        Listener::Admin => {
            let admin =
                AdminServer::new(admin::Service(core.clone())).max_decoding_message_size(MAX_UNARY_BYTES);
            let others = [
                logins::for_operator,
                tasks::for_operator,
                knowledge::for_operator,
                talk::for_operator,
                requests::for_operator,
                oauth::for_operator,
                setup::for_operator,
                doctor::for_operator,
                usage::for_operator,
                sessions::for_operator,
                console::for_operator,
                oversight::for_operator,
                inbox::for_operator,
                backups::for_operator,
            ];
            audited::layer(core, others.iter().fold(Routes::new(admin), |routes, add| add(core, routes)))
        }
    }
}

/// Serves until the core stops, and then until the open calls have ended.
pub async fn serve(
    core: Arc<Core>,
    listener_kind: Listener,
    connections: impl Stream<Item = Socket>,
) -> Result<()> {
    let routes = reflection::add(
        services(&core, listener_kind).add_service(tonic_health::server::health_reporter().1),
    );
    let guard = core.clone();
    let check = move |request| {
        if listener_kind == Listener::Admin { require_operator(&guard, request) } else { Ok(request) }
    };
    let mut server = Server::builder()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(4 * WINDOW_BYTES)
        .max_frame_size(MAX_FRAME_BYTES as u32)
        .layer(InterceptorLayer::new(check));
    let connections = connections.map(Ok::<_, std::io::Error>);
    Ok(server.add_routes(routes).serve_with_incoming_shutdown(connections, core.stopping.cancelled()).await?)
}

/// Serves the admin services to an ephemeral core's parent, until it hangs up.
pub async fn serve_until_closed(core: Arc<Core>, connection: UnixStream) -> Result<()> {
    let router = services(&core, Listener::Admin).into_axum_router();
    let http2 = hyper::server::conn::http2::Builder::new(hyper_util::rt::TokioExecutor::new());
    let service = hyper_util::service::TowerToHyperService::new(router);
    // However the parent goes, it has gone.
    let _ = http2.serve_connection(hyper_util::rt::TokioIo::new(connection), service).await;
    Ok(())
}

/// The kernel says who is connected.
fn uid_of<T>(request: &Request<T>) -> Option<u32> {
    request.extensions().get::<UdsConnectInfo>().and_then(|peer| peer.peer_cred).map(|peer| peer.uid())
}

/// This user, root, or one of `SB_ADMIN_UIDS`.
fn is_operator(core: &Core, uid: u32) -> bool {
    let listed = core.setting("SB_ADMIN_UIDS").unwrap_or_default();
    let listed = listed.split(',').filter_map(|uid| uid.trim().parse().ok());
    listed.chain([0, rustix::process::geteuid().as_raw()]).any(|allowed| allowed == uid)
}

fn require_operator(core: &Core, request: Request<()>) -> Result<Request<()>, Status> {
    match uid_of(&request) {
        Some(uid) if is_operator(core, uid) => Ok(request),
        _ => Err(Status::permission_denied(
            "this user is not an operator of this Switchboard. Add its uid to SB_ADMIN_UIDS.",
        )),
    }
}
