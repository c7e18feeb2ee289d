//! Client ID metadata documents: a client whose id is the HTTPS address of its own description.

use std::time::Duration;

use reqwest::{StatusCode, header};
use serde::Deserialize;
use switchboard_model::web;
use url::Url;

use crate::{
    Authority, addresses, call::HttpRequest, clients, clients::Client, error::OauthError, now, redirects,
};

const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_BYTES: usize = 64 << 10;
const FRESH_SECONDS: i64 = 3600;
const MAX_REDIRECT_URIS: usize = 32;

pub fn is_document(client_id: &str) -> bool {
    client_id.starts_with("https://")
}

/// The host of a well-formed id: one that a URL parser leaves as it is, with a name and a path.
pub(crate) fn locate(client_id: &str) -> Option<(String, u16)> {
    let url =
        Url::parse(client_id).ok().filter(|url| url.as_str() == client_id && url.scheme() == "https")?;
    let is_plain = url.username().is_empty() && url.password().is_none() && url.fragment().is_none();
    let is_well_formed = is_plain && url.path() != "/" && client_id.len() <= redirects::MAX_URI_BYTES;
    is_well_formed.then_some((url.domain()?.to_owned(), url.port_or_known_default()?))
}

fn refuse(why: impl std::fmt::Display) -> OauthError {
    OauthError::Invalid("invalid_client", format!("The app's metadata document cannot be used: {why}."))
}

impl Authority {
    /// The client as its document describes it; `stored` is the last copy.
    pub(crate) async fn documented_client(
        &self,
        call: &HttpRequest,
        id: &str,
        stored: Option<Client>,
    ) -> Result<Client, OauthError> {
        if let Some(fresh) = stored.clone().filter(|client| now() - client.stored_at < FRESH_SECONDS) {
            return Ok(fresh);
        }
        let (host, port) = locate(id)
            .ok_or_else(|| refuse("its address must be an HTTPS URL with a host name and a path"))?;
        let trusted = self.setting("SB_OAUTH_PRIVATE_CLIENT_HOSTS").unwrap_or_default();
        let may_be_private = trusted.split(',').any(|name| name.trim().eq_ignore_ascii_case(&host));
        let suffixes = self.setting("SB_PRIVATE_HOST_SUFFIXES").unwrap_or_default();
        if !may_be_private && !addresses::is_public_name(&host, &suffixes) {
            return Err(refuse("its host is not a public one"));
        }
        // Unauthenticated callers who hold every slot must not keep a known client from signing in.
        let Ok(_slot) = self.limits.fetching.try_acquire() else {
            return stored
                .ok_or(OauthError::Unavailable("Too many sign-ins are starting. Try again in a moment."));
        };
        self.limits.fetches.take(call.source).map_err(OauthError::Throttled)?;
        let fetched = tokio::time::timeout(TIMEOUT, fetch(id, host, port, may_be_private)).await;
        let body = fetched.unwrap_or_else(|_| Err("it took over 5 s".into())).map_err(|error| {
            // The cause would tell an unauthenticated caller about names and ports on this network.
            tracing::info!(event = "oauth_metadata_failed", client_id = id, error);
            refuse("it could not be fetched. The event log says why")
        })?;
        let client = parse(id, &body).map_err(refuse)?;
        let copy = client.clone();
        self.write(move |db, _| clients::store(db, &copy)).await?;
        Ok(client)
    }
}

async fn fetch(url: &str, host: String, port: u16, may_be_private: bool) -> Result<Vec<u8>, String> {
    let pinned = if may_be_private { None } else { Some(addresses::resolve_public(&host, port).await?) };
    // A proxy would look the name up for itself.
    let client = web::client(move |builder| match pinned {
        Some(addresses) => builder.no_proxy().resolve_to_addrs(&host, &addresses),
        None => builder.no_proxy(),
    });
    let request = client.await?.get(url).header(header::ACCEPT, "application/json");
    let mut response = request.send().await.map_err(web::describe)?;
    if response.status() != StatusCode::OK {
        return Err(format!("the answer was {}", response.status()));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(web::describe)? {
        if body.len() + chunk.len() > MAX_BYTES {
            return Err("it is over 64 KiB".into());
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Such a client is always public, whichever other grants and ways to authenticate it lists.
pub(crate) fn parse(id: &str, body: &[u8]) -> Result<Client, &'static str> {
    #[derive(Deserialize)]
    struct Document {
        client_id: String,
        client_name: String,
        redirect_uris: Vec<String>,
    }
    let document: Document = serde_json::from_slice(body)
        .map_err(|_| "it must be a JSON object with client_id, client_name and redirect_uris")?;
    if document.client_id != id {
        return Err("its client_id is not its own address");
    }
    let usable = document.redirect_uris.into_iter().filter(|uri| redirects::is_acceptable(uri));
    Ok(Client::new(id.to_owned(), Some(&document.client_name), usable.take(MAX_REDIRECT_URIS).collect()))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    #[test]
    fn an_id_needs_a_host_name_and_a_path() {
        assert_eq!(locate("https://chatgpt.com/oauth/client.json"), Some(("chatgpt.com".into(), 443)));
        for id in [
            "https://a.example",
            "https://a.example/",
            "https://a.example/x/../c",
            "https://a.example/c#x",
            "https://user@a.example/c",
            "https://127.0.0.1/c",
            "https://2130706433/c",
            "https://0x7f.1/c",
            "https://[::1]/c",
        ] {
            assert_eq!(locate(id), None, "{id}");
        }
    }

    #[tokio::test]
    async fn a_name_that_resolves_to_a_private_address_is_never_connected_to() {
        let mock = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        mock.set_nonblocking(true).unwrap();
        let port = mock.local_addr().unwrap().port();

        let error =
            fetch(&format!("https://localhost:{port}/c"), "localhost".into(), port, false).await.unwrap_err();

        assert!(error.contains("private address"), "{error}");
        assert_eq!(mock.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_document_gives_acceptable_redirects_or_an_error(
            id in "https://.{0,12}", name in ".{0,300}", uris in prop::collection::vec("(https://|http://localhost)?.{0,9}", 0..4),
            cut in 0..600_usize,
        ) {
            prop_assert!(locate(&id).is_none_or(|(host, _)| id[8..].starts_with(&host)));
            let body = json!({ "client_id": id, "client_name": name, "redirect_uris": uris }).to_string().into_bytes();
            prop_assert!(parse(&id, &body).unwrap().redirect_uris.iter().all(|uri| redirects::is_acceptable(uri)));
            prop_assert!(parse("https://other.example/c", &body).is_err());
            prop_assert!(parse(&id, &body[..cut.min(body.len() - 1)]).is_err());
        }
    }
}
