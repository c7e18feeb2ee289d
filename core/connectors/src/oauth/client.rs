//! HTTP requests to an authorization server, and to the documents that lead there.

use std::time::Duration;

use reqwest::{
    Client, Method, RequestBuilder, StatusCode,
    header::{ACCEPT, HeaderMap},
    redirect::Policy,
};
use serde_json::Value;
use switchboard_config::connections::Remote;
use switchboard_model::web;
use switchboard_process::text::clip;
use url::Url;

use crate::http::{address, body};

const TIMEOUT: Duration = Duration::from_secs(20);
const MAX_DOCUMENT_BYTES: usize = 1 << 20;

pub(super) struct OAuthHttp {
    /// The connector's `url`.
    pub server: Url,
    headers: HeaderMap,
    client: Client,
}

pub(super) struct Reply {
    pub status: StatusCode,
    /// Null if the body is not JSON.
    pub json: Value,
}

impl OAuthHttp {
    pub(super) async fn new(remote: &Remote) -> Result<Self, String> {
        let (server, headers) = (address::url(remote)?, address::headers(remote)?);
        let redirects = Policy::custom(address::follow_within_origin);
        let client = address::client(&server, |client| client.timeout(TIMEOUT).redirect(redirects)).await?;
        Ok(Self { server, headers, client })
    }

    /// The connector's `headers` go to its own origin only.
    pub(super) fn to(&self, method: Method, url: &Url) -> RequestBuilder {
        let request = self.client.request(method, url.clone());
        if url.origin() == self.server.origin() { request.headers(self.headers.clone()) } else { request }
    }

    /// Parses a URL from a server's metadata. Plain HTTP is allowed only if the connector's `url` uses it
    /// for the same host.
    pub(super) fn secure_url(&self, what: &str, text: &str) -> Result<Url, String> {
        let is_same_host = |url: &Url| {
            url.host() == self.server.host()
                || address::is_loopback(url) && address::is_loopback(&self.server)
        };
        let is_safe = |url: &Url| {
            url.scheme() == "https"
                || url.scheme() == "http" && self.server.scheme() == "http" && is_same_host(url)
        };
        let url = Url::parse(text).ok().filter(is_safe);
        url.ok_or_else(|| format!("its {what} is not an https address: {:?}", clip(text, 200)))
    }
}

impl Reply {
    pub(super) async fn to(request: RequestBuilder) -> Result<Self, String> {
        let response = request.header(ACCEPT, "application/json").send().await.map_err(web::describe)?;
        let status = response.status();
        let body = body::whole(response, MAX_DOCUMENT_BYTES, None).await;
        let body = body.map_err(|_| "its answer was cut short, or is over 1 MiB")?;
        Ok(Self { status, json: serde_json::from_slice(&body).unwrap_or_default() })
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.json[key].as_str().filter(|text| !text.is_empty())
    }

    /// Whether a retry may succeed.
    pub(super) fn is_transient_error(&self) -> bool {
        self.status.is_server_error()
            || matches!(self.status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS)
            || matches!(self.text("error"), Some("temporarily_unavailable" | "server_error" | "slow_down"))
    }

    /// Its OAuth error, or else its status. It may quote what was sent.
    pub(super) fn error_text(&self) -> String {
        match (self.text("error"), self.text("error_description")) {
            (Some(error), Some(description)) => format!("{error}: {description}"),
            (Some(error), None) => error.to_owned(),
            (None, _) => format!("HTTP {}", self.status),
        }
    }
}
