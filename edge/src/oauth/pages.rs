//! What a person sees of a sign-in.

use http::StatusCode;
use maud::html;
use switchboard_proto::v1::{Header, OauthChoice, OauthRequest, OauthWaiting};
use url::form_urlencoded::Serializer;

use crate::{
    page::{Mood, Page, foreign, time},
    respond::Response,
};

pub fn problem(site: &str, status: StatusCode, text: &str) -> Response {
    let title = match status {
        StatusCode::NOT_FOUND => "Nothing to see at this link",
        StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => "Try again later",
        _ => "This sign-in cannot go on",
    };
    Page::new(site, Mood::Bad, title, html! { p { (text) } }).respond(status)
}

/// Links and not a form, since `form-action` would also stop an error's redirect to the client.
pub fn choice(site: &str, choice: &OauthChoice, parameters: &[Header]) -> Response {
    let link = |agent: &str| {
        let others = parameters
            .iter()
            .filter(|given| given.name != "sb_agent")
            .map(|given| (&given.name, &given.value));
        format!(
            "/oauth/authorize?{}",
            Serializer::new(String::new()).extend_pairs(others).append_pair("sb_agent", agent).finish()
        )
    };
    let content = html! {
        p { strong { (foreign(&choice.client_name)) } " will act as the agent that you pick, with that agent’s tools." }
        nav.choices { @for agent in &choice.agents { a href=(link(agent)) { (agent) } } }
    };
    Page::new(site, Mood::Asking, "Choose an agent", content).respond(StatusCode::OK)
}

pub fn waiting(site: &str, waiting: OauthWaiting) -> Response {
    let request = waiting.request.unwrap_or_default();
    let content = html! {
        p {
            strong { (foreign(&request.client_name)) } " asks to act as " strong { (request.agent) } ". "
            "Once that is approved, this page returns to " strong { (request.redirect_host) } "."
        }
        div.code { small { "Sign-in code" } b { (request.id) } }
        p { "If you run this server, open the link in the notice that it sent you, or run:" }
        code.command { "sb oauth approve " (request.id) }
        p { a #finish href={ "/oauth/authorize/finish?rid=" (request.id) "&k=" (waiting.browser_key) } { "Continue once it is approved" } }
        p { small { "Keep this page open. It waits until " (time(&request.expires)) "." } }
    };
    let page = Page::new(site, Mood::Waiting, "Waiting for approval", content);
    Page { script: Some(include_str!("wait.js")), ..page }.respond(StatusCode::OK)
}

/// The question while it is open, and afterwards its answer. `link` is the secret of the approval link.
pub fn review(site: &str, request: &OauthRequest, link: &str) -> Response {
    let (app, agent) =
        (html! { strong { (foreign(&request.client_name)) } }, html! { strong { (request.agent) } });
    let (mood, title, content) = match request.status.as_str() {
        "pending" => (Mood::Asking, "Approve this sign-in?", question(request, link)),
        "approved" => (
            Mood::Good,
            "Approved",
            html! {
                p { (app) " can now act as " (agent) ". You can close this page." }
                p { small { "To sign every app out of this agent, run:" } }
                code.command { "sb oauth revoke " (request.agent) }
            },
        ),
        "denied" => (
            Mood::Bad,
            "Denied",
            html! { p { (app) " was not let in as " (agent) ". You can close this page." } },
        ),
        _ => (
            Mood::Bad,
            "Expired",
            html! { p { "This sign-in was not completed in time. Start another from the app." } },
        ),
    };
    Page::new(site, mood, title, content).respond(StatusCode::OK)
}

fn question(request: &OauthRequest, link: &str) -> maud::Markup {
    html! {
        p { "Approve only if you started it, and your browser shows the same code." }
        div.code { small { "Sign-in code" } b { (request.id) } }
        dl {
            dt { "App" }
            dd {
                (foreign(&request.client_name))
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
            dd { (time(&request.requested)) small { "From " (request.address.as_deref().unwrap_or("the server’s own machine")) } }
            dt { "Expires" } dd { (time(&request.expires)) }
        }
        @if request.redirect_is_local {
            p.caution { "Access goes to a program on the computer that asked. Any program there could have given this name." }
        }
        form.actions method="post" action="/oauth/approve" {
            input type="hidden" name="t" value=(link);
            button name="decision" value="deny" { "Deny" }
            button.primary name="decision" value="approve" { "Approve" }
        }
    }
}
