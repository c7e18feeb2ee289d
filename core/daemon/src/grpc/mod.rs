//! What each socket serves.

/// Implements a service whose methods are all unary. Each body has `$core` and the request's message
/// at hand, and gives the response's message.
macro_rules! service {
    ($name:ident($core:ident) {
        $(fn $method:ident($message:tt: $request:ty) -> $response:ty $body:block)*
    }) => {
        #[tonic::async_trait]
        impl $name for super::Service {$(
            async fn $method(&self, request: tonic::Request<$request>) -> super::Reply<$response> {
                let ($core, $message) = (&self.0, request.into_inner());
                let response = $body;
                Ok(tonic::Response::new(response))
            }
        )*}
    };
}

mod admin;
mod audited;
mod backups;
mod capture;
mod console;
mod counted;
mod edge;
mod exchange;
mod gateway;
mod guard;
mod join;
mod logins;
mod oversight;
mod reflection;
mod search;
mod self_approval;
mod sessions;
mod setup;
mod tasks;
mod team;
mod tools;
mod upkeep;
mod usage;

use std::{pin::Pin, sync::Arc};

use anyhow::Result;
use futures::{Stream, StreamExt};
use switchboard_process::socket::Socket;
use switchboard_proto::{
    ErrorCode,
    limits::{MAX_FRAME_BYTES, MAX_REQUEST_BYTES, WINDOW_BYTES},
    v1::*,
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

/// The largest file that `sb memory import` takes, and room for the message around it.
const MAX_IMPORT_BYTES: usize = (128 << 20) + 1024;

type Reply<T> = Result<Response<T>, Status>;

#[derive(Clone)]
struct Service(Arc<Core>);

/// Work that changes something runs to its end, even if the client hangs up.
async fn detached<T: Send + 'static, E: Into<Status> + Send + 'static>(
    work: impl Future<Output = Result<T, E>> + Send + 'static,
) -> Result<T, Status> {
    tokio::spawn(work).await.map_err(|_| switchboard_model::Error::panicked())?.map_err(Into::into)
}

type Streamed<T> = Pin<Box<dyn Stream<Item = Result<T, Status>> + Send>>;

#[derive(Clone, Copy, PartialEq)]
pub enum Listener {
    Agents,
    Edge,
    Admin,
}

fn services(core: &Arc<Core>, listener_kind: Listener) -> Routes {
    let service = || Service(core.clone());
    match listener_kind {
        Listener::Agents => gateway::routes(core, false),
        Listener::Edge => gateway::routes(core, true)
            .add_service(edge_server::EdgeServer::new(service()))
            .add_service(oauth_server::OauthServer::new(service()).max_decoding_message_size(MAX_FRAME_BYTES))
            .add_service(join_server::JoinServer::new(service()).max_decoding_message_size(MAX_FRAME_BYTES))
            .add_service(approval_links_server::ApprovalLinksServer::new(service())),
        Listener::Admin => audited::layer(core, operator_services(service)),
    }
}

fn operator_services(service: impl Fn() -> Service) -> Routes {
    Routes::default()
        .add_service(admin_server::AdminServer::new(service()).max_decoding_message_size(MAX_UNARY_BYTES))
        .add_service(arp_server::ArpServer::new(service()))
        .add_service(backups_server::BackupsServer::new(service()))
        .add_service(capture_server::CaptureServer::new(service()))
        .add_service(console_server::ConsoleServer::new(service()))
        .add_service(doctor_server::DoctorServer::new(service()))
        .add_service(guard_server::GuardServer::new(service()))
        .add_service(inbox_server::InboxServer::new(service()))
        .add_service(
            knowledge_server::KnowledgeServer::new(service()).max_decoding_message_size(MAX_IMPORT_BYTES),
        )
        .add_service(logins_server::LoginsServer::new(service()))
        .add_service(mail_server::MailServer::new(service()).max_decoding_message_size(MAX_UNARY_BYTES))
        .add_service(oauth_admin_server::OauthAdminServer::new(service()))
        .add_service(
            oversight_server::OversightServer::new(service()).max_decoding_message_size(MAX_UNARY_BYTES),
        )
        .add_service(search_server::SearchServer::new(service()))
        .add_service(sessions_server::SessionsServer::new(service()))
        .add_service(setup_server::SetupServer::new(service()).max_decoding_message_size(MAX_UNARY_BYTES))
        .add_service(tasks_server::TasksServer::new(service()))
        .add_service(upkeep_server::UpkeepServer::new(service()))
        .add_service(usage_server::UsageServer::new(service()))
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
        _ => Err(ErrorCode::NotAllowed
            .status("this user is not an operator of this Switchboard. Add its uid to SB_ADMIN_UIDS.")),
    }
}
