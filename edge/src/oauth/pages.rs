//! What a person sees of a sign-in.

use http::StatusCode;
use maud::html;
use switchboard_proto::v1::{
    Header, OauthChoice, OauthOutcome, OauthRequest, OauthWaiting, oauth_outcome::State,
};
use url::form_urlencoded::Serializer;

use crate::{
    page::{Icon, Page, decision_form, time, too_late, untrusted},
    respond::Response,
};

pub fn error(site: &str, status: StatusCode, text: &str) -> Response {
    let title = match status {
        StatusCode::NOT_FOUND => "Nothing to see at this link",
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => "Try again later",
        _ => "This sign-in cannot go on",
    };
    Page::new(site, Icon::Bad, title, html! { p { (text) } }).respond(status)
}

/// Links and not a form, since `form-action` would also stop an error's redirect to the client.
pub fn choice(site: &str, choice: &OauthChoice, parameters: &[Header]) -> Response {
    let link = |agent: &str| {
        let others = parameters.iter().filter(|given| given.name != "sb_agent");
        let mut query = Serializer::for_suffix(String::from("?"), 1);
        query
            .extend_pairs(others.map(|given| (&given.name, &given.value)))
            .append_pair("sb_agent", agent)
            .finish()
    };
    let content = html! {
        p { strong { (untrusted(&choice.client_name)) } " will act as the agent that you pick, with that agent’s tools." }
        nav.choices { @for agent in &choice.agents { a href=(link(agent)) { (agent) } } }
    };
    Page::new(site, Icon::Asking, "Choose an agent", content).respond(StatusCode::OK)
}

/// `base` is the path of the public URL.
pub fn waiting(site: &str, base: &str, waiting: OauthWaiting) -> Response {
    let request = waiting.request.unwrap_or_default();
    let content = html! {
        p {
            strong { (untrusted(&request.client_name)) } " asks to act as " strong { (request.agent) } ". "
            "Once that is approved, this page returns to " strong { (request.redirect_host) } "."
        }
        div.code { small { "Sign-in code" } b { (request.id) } }
        p { "If you run this server, open the link in the notice that it sent you, or run:" }
        code.command { "sb oauth approve " (request.id) }
        p { a #finish href={ (base) "/oauth/authorize/finish?rid=" (request.id) "&k=" (waiting.browser_key) } { "Continue once it is approved" } }
        p { small { "Keep this page open. It waits until " (time(request.expires)) "." } }
    };
    let page = Page::new(site, Icon::Waiting, "Waiting for approval", content);
    Page { script: Some(include_str!("wait.js")), ..page }.respond(StatusCode::OK)
}

/// `link` is the secret of the approval link.
pub fn review(site: &str, request: &OauthRequest, link: &str) -> Response {
    Page::new(site, Icon::Asking, "Approve this sign-in?", question(request, link)).respond(StatusCode::OK)
}

pub fn outcome(site: &str, outcome: OauthOutcome) -> Response {
    let (state, request) = (outcome.state(), outcome.request.unwrap_or_default());
    let (icon, title, verb, rest) = match state {
        State::Approved => (
            Icon::Good,
            "Approved",
            " may sign in as ",
            ". That happens when its waiting page returns to it.",
        ),
        State::SignedIn => (Icon::Good, "Approved", " can now act as ", ". You can close this page."),
        State::Suspended => (
            Icon::Bad,
            "Agent unavailable",
            " was approved, but cannot act as ",
            " while that agent has expired or has a mistake in its entry.",
        ),
        State::SignedOut => (Icon::Bad, "Signed out", " no longer acts as ", " by this sign-in."),
        State::Denied => (Icon::Bad, "Denied", " was not let in as ", ". You can close this page."),
        State::Withdrawn => (
            Icon::Bad,
            "Withdrawn",
            " was not let in as ",
            ": access was revoked, or another agent was chosen.",
        ),
        State::Abandoned => (
            Icon::Bad,
            "Expired",
            " was approved as ",
            ", but did not complete the sign-in. Start another from the app.",
        ),
        State::Expired => {
            (Icon::Bad, "Expired", " was not approved as ", " in time. Start another sign-in from the app.")
        }
    };
    let content = html! {
        @if outcome.is_late { (too_late()) }
        p { strong { (untrusted(&request.client_name)) } (verb) strong { (request.agent) } (rest) }
        @if matches!(state, State::Approved | State::SignedIn | State::Suspended) {
            p { small { "To sign every app out of this agent, run:" } }
            code.command { "sb oauth revoke " (request.agent) }
        }
    };
    Page::new(site, icon, title, content).respond(StatusCode::OK)
}

fn question(request: &OauthRequest, link: &str) -> maud::Markup {
    html! {
        p { "Approve only if you started it, and your browser shows the same code." }
        div.code { small { "Sign-in code" } b { (request.id) } }
        dl {
            dt { "App" }
            dd {
                (untrusted(&request.client_name))
                small {
                    @match &request.publisher {
                        Some(host) => { "As published by " (host) }
                        None => { "Its own claim, not verified" }
                    }
                }
            }
            dt { "Returns to" } dd { strong { (request.redirect_host) } }
            dt { "Acts as" } dd { strong { (request.agent) } }
            dt { "Can use" }
            dd {
                @if request.connectors.is_empty() { "No connector yet" }
                ul.tags { @for connector in &request.connectors { li { (connector) } } }
            }
            dt { "Asked" }
            dd { (time(request.requested)) small { "From " (request.address.as_deref().unwrap_or("the server’s own machine")) } }
            dt { "Expires" } dd { (time(request.expires)) }
        }
        @if request.redirect_is_local {
            p.caution { "Access goes to a program on the computer that asked. Any program there could have given this name." }
        }
        (decision_form(link, true))
    }
}
