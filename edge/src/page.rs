//! The frame of every page that a person sees: its layout, style and headers. A page is one
//! response, and its policy lets it load nothing.

use std::sync::LazyLock;

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{HeaderName, StatusCode, header};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};

use crate::respond::{self, Response};

const STYLE: &str = include_str!("page.css");
static STYLE_SOURCE: LazyLock<String> = LazyLock::new(|| source(STYLE));

/// The sign above a page's title.
#[derive(Clone, Copy)]
pub enum Mood {
    Asking,
    Waiting,
    Good,
    Bad,
}

pub struct Page<'a> {
    /// What this server is called.
    pub site: &'a str,
    pub mood: Mood,
    pub title: &'a str,
    pub content: Markup,
    /// Runs after the page has loaded, and may fetch from this server alone.
    pub script: Option<&'static str>,
}

impl<'a> Page<'a> {
    pub fn new(site: &'a str, mood: Mood, title: &'a str, content: Markup) -> Self {
        Self { site, mood, title, content, script: None }
    }

    pub fn respond(self, status: StatusCode) -> Response {
        let scripts =
            self.script.map(|script| format!("; script-src {}; connect-src 'self'", source(script)));
        let policy = format!(
            "default-src 'none'; style-src {}; img-src data:; base-uri 'none'; form-action 'self'; frame-ancestors 'none'{}",
            *STYLE_SOURCE,
            scripts.unwrap_or_default()
        );
        let headers = [
            (header::CONTENT_TYPE, "text/html; charset=utf-8"),
            (header::CONTENT_SECURITY_POLICY, &policy),
            (header::X_FRAME_OPTIONS, "DENY"),
            (HeaderName::from_static("x-robots-tag"), "noindex, nofollow"),
        ];
        let response = private(respond::json(status, self.render().into_string()));
        headers
            .into_iter()
            .fold(response, |response, (name, value)| respond::with_header(response, name, value))
    }

    fn render(&self) -> Markup {
        let (class, outline) = match self.mood {
            Mood::Asking => ("asking", "M12 3l7 3v5c0 4.5-3 8-7 10-4-2-7-5.5-7-10V6zM12 9v3.5M12 15.5v.1"),
            Mood::Waiting => ("waiting", "M12 4a8 8 0 1 1-8 8"),
            Mood::Good => ("good", "M5 12.5l4.5 4.5L19 7.5"),
            Mood::Bad => ("bad", "M7 7l10 10M17 7L7 17"),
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
                    @if let Some(script) = self.script { script { (PreEscaped(script)) } }
                }
            }
        }
    }
}

/// For any response that holds a secret, or whose URL does.
pub fn private(response: Response) -> Response {
    let headers = [
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    headers.into_iter().fold(response, |response, (name, value)| respond::with_header(response, name, value))
}

/// Someone else's words, unable to reorder or hide the text around them.
pub fn foreign(text: &str) -> Markup {
    html! { bdi { (switchboard_process::text::printable(text)) } }
}

pub fn too_late() -> Markup {
    html! { p.caution { "Your answer came too late, and changed nothing." } }
}

/// An ISO time, to the minute.
pub fn time(iso: &str) -> Markup {
    let shown = iso.parse::<jiff::Timestamp>().unwrap_or_default().strftime("%-d %b, %H:%M UTC").to_string();
    html! { time datetime=(iso) { (shown) } }
}

/// How a content security policy names an inline style or script.
fn source(text: &str) -> String {
    format!("'sha256-{}'", STANDARD.encode(Sha256::digest(text)))
}
