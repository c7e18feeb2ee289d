//! `/approve`: the page behind a held call's one-time link. A GET only shows; a POST decides.

use http::{Method, StatusCode, request::Parts};
use maud::html;
use switchboard_process::text::{clip, printable_lines};
use switchboard_proto::{
    readable::{self, Argument},
    v1::{ApprovalLink, HeldCall, approval_links_client::ApprovalLinksClient, held_call::State},
};
use tonic::Code;

use crate::{
    Edge,
    body::Body,
    page::{self, Icon, Page},
    peer::Peer,
    respond::{self, Response},
};

const SITE: &str = "Switchboard";
/// Longer arguments cannot be judged on a phone, so the page then only offers to deny.
const SHOWN_CHARS: usize = 50_000;
/// A longer argument is folded, so that the others stay in sight.
const FOLDED_CHARS: usize = 2000;

pub async fn serve(edge: &Edge, peer: &Peer, head: &Parts, body: &mut Body) -> Result<Response, Response> {
    let form = match head.method {
        Method::GET | Method::HEAD => head.uri.query().unwrap_or_default().as_bytes().to_vec(),
        Method::POST => body.read_public().await?.into(),
        _ => return Err(respond::error(StatusCode::METHOD_NOT_ALLOWED, "use GET or POST")),
    };
    let field =
        |name: &str| url::form_urlencoded::parse(&form).find(|(key, _)| key == name).map(|(_, value)| value);
    let link = ApprovalLink {
        secret: field("t").unwrap_or_default().into_owned(),
        approve: (head.method == Method::POST).then(|| field("decision").as_deref() == Some("approve")),
        address: peer.remote_address(),
    };
    let followed = async {
        let channel = edge.link.channel().await.map_err(|_| Code::Unavailable)?;
        let mut core = ApprovalLinksClient::new(channel).max_decoding_message_size(usize::MAX);
        core.follow(link.clone()).await.map_err(|status| status.code())
    };
    let call = followed.await.map_err(no_call)?.into_inner();
    let (icon, title, text) = match call.state() {
        State::Pending => {
            let page = Page::new(SITE, Icon::Asking, "Allow this call?", review(&call, &link.secret));
            return Ok(page.respond(StatusCode::OK));
        }
        State::Approved if call.is_awaited => (Icon::Good, "Approved", "The agent may make this call, once."),
        State::Approved => (
            Icon::Good,
            "Approved",
            "The agent may make this call, once. It has stopped waiting, so the call runs only if it comes back within an hour.",
        ),
        State::Released => {
            (Icon::Good, "Approved", "The agent has made this call. The audit log says how it ended.")
        }
        State::Denied => (Icon::Bad, "Denied", "The call will not run."),
        State::Withdrawn => {
            (Icon::Bad, "Withdrawn", "The call did not run: its caller left, or lost access.")
        }
        State::Expired => {
            (Icon::Bad, "Expired", "The call did not run: it was not decided, or not taken up, in time.")
        }
    };
    let content = html! { @if call.is_late { (page::too_late()) } p { (text) } (facts(&call)) };
    let status = if call.is_late { StatusCode::CONFLICT } else { StatusCode::OK };
    Ok(Page::new(SITE, icon, title, content).respond(status))
}

fn no_call(code: Code) -> Response {
    let (status, title, text) = match code {
        Code::NotFound => (
            StatusCode::NOT_FOUND,
            "Nothing to decide",
            "This link is wrong or too old, or Switchboard has restarted, which drops the calls that wait.",
        ),
        _ => (
            StatusCode::SERVICE_UNAVAILABLE,
            "Try again later",
            "Switchboard is not answering. Open this link again to see where the call stands.",
        ),
    };
    Page::new(SITE, Icon::Bad, title, html! { p { (text) } }).respond(status)
}

fn facts(call: &HeldCall) -> maud::Markup {
    html! {
        dl {
            dt { "Agent" } dd { (page::untrusted(&call.agent)) }
            dt { "Tool" } dd { (page::untrusted(&call.connector)) " / " (page::untrusted(&call.tool)) }
            @if let Some(folder) = &call.workspace { dt { "Workspace" } dd { (page::untrusted(folder)) } }
            dt { "Asked" } dd { (page::time(call.since)) }
        }
    }
}

fn review(call: &HeldCall, secret: &str) -> maud::Markup {
    let is_whole = clip(&call.arguments_json, SHOWN_CHARS).len() == call.arguments_json.len();
    let arguments =
        readable::arguments(&call.arguments_json, if is_whole { SHOWN_CHARS } else { FOLDED_CHARS });
    html! {
        (facts(call))
        @if let Some(mark) = &call.mark {
            p { "It is held because untrusted content was read first, which may have asked for it:" }
            ul {
                @for read in &mark.reads {
                    li { (page::untrusted(&read.to_string())) ", " (page::time(read.at)) }
                }
                @if mark.has_more { li { "and more" } }
            }
        }
        @for Argument { name, text, is_cut, .. } in &arguments {
            details open[text.len() <= FOLDED_CHARS && !is_cut] {
                summary { (page::untrusted(name)) @if *is_cut { " (only its beginning)" } }
                pre { (printable_lines(text)) }
            }
        }
        @if !is_whole {
            p { "The arguments are too long to show. To approve, read them with " code { "sb approvals" } "." }
        }
        (page::decision_form(secret, is_whole))
    }
}
