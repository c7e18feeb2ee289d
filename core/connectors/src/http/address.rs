//! Where a remote connector's requests go, and what they carry.

use reqwest::{
    Client, ClientBuilder,
    header::{HeaderMap, HeaderName, HeaderValue},
    redirect::{Action, Attempt},
};
use switchboard_config::connections::Remote;
use switchboard_model::web;
use url::{Host, Url};

const MAX_REDIRECTS: usize = 3;

pub(crate) fn url(remote: &Remote) -> Result<Url, String> {
    if let Some(name) = remote.unset.first() {
        return Err(format!("{name} is not set. Add it to an env file, then run `sb reload`"));
    }
    Url::parse(&remote.url).map_err(|error| format!("its `url` is not an address: {error}"))
}

pub(crate) fn headers(remote: &Remote) -> Result<HeaderMap, String> {
    let header = |(name, value): (&String, &String)| {
        let invalid = || format!("`headers.{name}` has a character that HTTP does not allow");
        let mut value = HeaderValue::from_str(value.trim()).map_err(|_| invalid())?;
        value.set_sensitive(true);
        Ok((HeaderName::try_from(name).map_err(|_| invalid())?, value))
    };
    remote.headers.iter().map(header).collect()
}

pub(crate) fn has_authorization(remote: &Remote) -> bool {
    remote.headers.keys().any(|name| name.eq_ignore_ascii_case("authorization"))
}

/// The part of a URL that a sign-in is bound to: its origin and path.
pub(crate) fn identity(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'))
}

pub(crate) fn identity_of(remote: &Remote) -> String {
    url(remote).as_ref().map(identity).unwrap_or_default()
}

pub(crate) fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    }
}

/// Loopback servers bypass the proxy, which would resolve `localhost` to itself and receive the
/// credentials.
pub(crate) async fn client(
    server: &Url,
    configure: impl FnOnce(ClientBuilder) -> ClientBuilder + Send + 'static,
) -> Result<Client, String> {
    let is_local = is_loopback(server);
    web::client(move |client| configure(if is_local { client.no_proxy() } else { client }).referer(false))
        .await
}

/// Another origin must not get the credentials.
pub(crate) fn follow_within_origin(attempt: Attempt) -> Action {
    let stays = attempt.previous().iter().all(|url| url.origin() == attempt.url().origin());
    if stays && attempt.previous().len() <= MAX_REDIRECTS { attempt.follow() } else { attempt.stop() }
}
