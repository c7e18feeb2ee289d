//! `/approve`: the page behind a held call's one-time link. A GET only shows; a POST decides.

use http::{Method, StatusCode, request::Parts};
use maud::html;
use switchboard_process::text::{clip, printable_lines};
use switchboard_proto::{
    json,
    v1::{ApprovalLink, HeldCall, approval_links_client::ApprovalLinksClient, held_call::State},
};
use tonic::Code;

use crate::{
    Edge,
    body::Body,
    page::{self, Mood, Page},
    peer::Peer,
    respond::{self, Response},
};

const SITE: &str = "Switchboard";
/// Longer arguments cannot be judged on a phone, so the page then only offers to deny.
const SHOWN_CHARS: usize = 50_000;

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
        address: if peer.is_local { String::new() } else { peer.address.to_string() },
    };
    let followed = async {
        let channel = edge.link.channel().await.map_err(|_| Code::Unavailable)?;
        let mut core = ApprovalLinksClient::new(channel).max_decoding_message_size(usize::MAX);
        core.follow(link.clone()).await.map_err(|status| status.code())
    };
    let call = followed.await.map_err(no_call)?.into_inner();
    let (mood, title, text) = match call.state() {
        State::Pending => {
            let page = Page::new(SITE, Mood::Asking, "Allow this call?", review(&call, &link.secret));
            return Ok(page.respond(StatusCode::OK));
        }
        State::Approved => (Mood::Good, "Approved", "The agent may make this call, once."),
        State::Released => {
            (Mood::Good, "Approved", "The agent has made this call. The audit log says how it ended.")
        }
        State::Denied => (Mood::Bad, "Denied", "The call will not run."),
        State::Withdrawn => {
            (Mood::Bad, "Withdrawn", "The call did not run: its caller left, or lost access.")
        }
        State::Expired => {
            (Mood::Bad, "Expired", "The call did not run: it was not decided, or not taken up, in time.")
        }
    };
    let content = html! { @if call.is_late { (page::too_late()) } p { (text) } (facts(&call)) };
    Ok(Page::new(SITE, mood, title, content).respond(if call.is_late {
        StatusCode::CONFLICT
    } else {
        StatusCode::OK
    }))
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
    Page::new(SITE, Mood::Bad, title, html! { p { (text) } }).respond(status)
}

fn facts(call: &HeldCall) -> maud::Markup {
    html! {
        dl {
            dt { "Agent" } dd { (page::foreign(&call.agent)) }
            dt { "Tool" } dd { (page::foreign(&call.connector)) " / " (page::foreign(&call.tool)) }
            @if let Some(folder) = &call.workspace { dt { "Workspace" } dd { (page::foreign(folder)) } }
            dt { "Asked" } dd { (page::time(&call.since)) }
        }
    }
}

fn review(call: &HeldCall, secret: &str) -> maud::Markup {
    let arguments = json::indented(clip(&call.arguments_json, SHOWN_CHARS));
    let is_whole = clip(&call.arguments_json, SHOWN_CHARS).len() == call.arguments_json.len();
    html! {
        (facts(call))
        pre { (printable_lines(&arguments)) }
        @if !is_whole {
            p { "The arguments are too long to show. To approve, read them with " code { "sb approvals" } "." }
        }
        form.actions method="post" {
            input type="hidden" name="t" value=(secret);
            button name="decision" value="deny" { "Deny" }
            @if is_whole { button.primary name="decision" value="approve" { "Approve" } }
        }
    }
}
