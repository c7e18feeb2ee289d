//! The frame of every page that a person sees: its layout, style and headers. A page is one
//! response, and its policy lets it load nothing.

use std::sync::LazyLock;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::StatusCode;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};
use switchboard_proto::Timestamp;

use crate::respond::{self, Response};

const STYLE: &str = include_str!("page.css");
const LOCAL_TIME: &str = include_str!("local_time.js");
static STYLE_SOURCE: LazyLock<String> = LazyLock::new(|| source(STYLE));

/// The icon above a page's title.
#[derive(Clone, Copy)]
pub enum Icon {
    Asking,
    Waiting,
    Good,
    Bad,
}

pub struct Page<'a> {
    /// What this server is called.
    pub site: &'a str,
    pub icon: Icon,
    pub title: &'a str,
    pub content: Markup,
    /// Runs after the page has loaded, and may fetch from this server alone.
    pub script: Option<&'static str>,
}

impl<'a> Page<'a> {
    pub fn new(site: &'a str, icon: Icon, title: &'a str, content: Markup) -> Self {
        Self { site, icon, title, content, script: None }
    }

    pub fn respond(mut self, status: StatusCode) -> Response {
        self.script = self.script.or(self.content.0.contains("<time ").then_some(LOCAL_TIME));
        let scripts =
            self.script.map(|script| format!("; script-src {}; connect-src 'self'", source(script)));
        let policy = format!(
            "default-src 'none'; style-src {}; img-src data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'{}",
            *STYLE_SOURCE,
            scripts.unwrap_or_default()
        );
        let headers = [
            ("content-type", "text/html; charset=utf-8"),
            ("content-security-policy", &policy),
            ("x-frame-options", "DENY"),
            ("x-robots-tag", "noindex, nofollow"),
        ];
        respond::with_headers(private(respond::json(status, self.render().into_string())), &headers)
    }

    fn render(&self) -> Markup {
        let (class, outline) = match self.icon {
            Icon::Asking => ("asking", "M12 3l7 3v5c0 4.5-3 8-7 10-4-2-7-5.5-7-10V6zM12 9v3.5M12 15.5v.1"),
            Icon::Waiting => ("waiting", "M12 4a8 8 0 1 1-8 8"),
            Icon::Good => ("good", "M5 12.5l4.5 4.5L19 7.5"),
            Icon::Bad => ("bad", "M7 7l10 10M17 7L7 17"),
        };
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    // Under the header's `no-referrer`, a form would be posted with `Origin: null` and refused.
                    meta name="referrer" content="same-origin";
                    title { (self.title) " · " (self.site) }
                    link rel="icon" href="data:,";
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    header { (self.site) }
                    main class=(class) {
                        div.sign { svg viewBox="0 0 24 24" aria-hidden="true" { path d=(outline) {} } }
                        h1 { (self.title) }
                        (self.content)
                    }
                    @if let Some(script) = self.script { script type="module" { (PreEscaped(script)) } }
                }
            }
        }
    }
}

/// For any response that holds a secret, or whose URL does.
pub fn private(response: Response) -> Response {
    let headers = [
        ("cache-control", "no-store"),
        ("referrer-policy", "no-referrer"),
        ("x-content-type-options", "nosniff"),
    ];
    respond::with_headers(response, &headers)
}

/// Shows untrusted text so that it cannot reorder or hide the text around it.
pub fn untrusted(text: &str) -> Markup {
    html! { bdi { (switchboard_process::text::printable(text)) } }
}

/// The Deny and Approve buttons. `secret` is that of the approval link.
pub fn decision_form(secret: &str, can_approve: bool) -> Markup {
    html! {
        form.actions method="post" {
            input type="hidden" name="t" value=(secret);
            button name="decision" value="deny" { "Deny" }
            @if can_approve { button.primary name="decision" value="approve" { "Approve" } }
        }
    }
}

pub fn too_late() -> Markup {
    html! { p.caution { "Your answer came too late, and changed nothing." } }
}

/// An ISO time, to the minute.
pub fn time(time: Timestamp) -> Markup {
    html! { time datetime=(time) { (time.get().strftime("%-d %b, %H:%M UTC")) } }
}

/// How a content security policy names an inline style or script.
fn source(text: &str) -> String {
    format!("'sha256-{}'", STANDARD.encode(Sha256::digest(text)))
}
