//! From a server's address to its authorization server (RFC 9728, RFC 8414, OpenID discovery).

use reqwest::{
    Method, StatusCode,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde::{Deserialize, de::DeserializeOwned};
use switchboard_config::connections::OAuthClient;
use switchboard_model::{
    mcp::{Client, Revision},
    web,
};
use switchboard_process::text::clip;
use url::Url;

use super::client::{OAuthHttp, Reply};
use crate::{
    http::{Challenge, JSON_OR_EVENTS, VERSION_HEADER, add_scopes, address},
    outgoing::Outgoing,
};

#[derive(Deserialize)]
struct ResourceMetadata {
    resource: String,
    authorization_servers: Vec<String>,
    scopes_supported: Option<Vec<String>>,
}

#[derive(Deserialize)]
pub(super) struct AuthorizationServer {
    pub issuer: String,
    pub authorization_endpoint: String,
    pub token_endpoint: String,
    pub registration_endpoint: Option<String>,
    pub revocation_endpoint: Option<String>,
    pub scopes_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    code_challenge_methods_supported: Option<Vec<String>>,
    pub client_id_metadata_document_supported: Option<bool>,
    pub authorization_response_iss_parameter_supported: Option<bool>,
}

pub(super) fn lists(list: &Option<Vec<String>>, item: &str) -> bool {
    list.iter().flatten().any(|listed| listed == item)
}

pub(super) struct Discovered {
    /// The audience to ask for (RFC 8707).
    pub resource: String,
    /// The scopes that the server suggests.
    pub scopes: Vec<String>,
    pub server: AuthorizationServer,
}

/// `remembered` is used for a server that allows discovery without a token, and challenges only calls.
pub(super) async fn discover(
    http: &OAuthHttp,
    configured: &OAuthClient,
    remembered: Challenge,
) -> Result<Discovered, String> {
    let url = &http.server;
    let challenge = fetch_challenge(http).await?.unwrap_or(remembered);
    let mut urls = Vec::new();
    if let Some(named) = &challenge.metadata {
        urls.push(http.secure_url("resource metadata", named.as_str())?);
    }
    urls.extend(resource_metadata_urls(url));
    // A server of 2025-03-26 has no such document, and is its own authorization server.
    let metadata = first_document(http, urls).await?.unwrap_or_else(|| ResourceMetadata {
        resource: address::identity(url),
        authorization_servers: vec![url.origin().ascii_serialization()],
        scopes_supported: None,
    });
    if !Url::parse(&metadata.resource).is_ok_and(|resource| covers(&resource, url)) {
        let resource = clip(&metadata.resource, 200);
        return Err(format!("its metadata describes {resource:?}, which is not the server at its `url`"));
    }
    let listed = &metadata.authorization_servers;
    let preferred =
        listed.iter().find(|listed| configured.issuer.as_ref().is_some_and(|issuer| is_same(issuer, listed)));
    let issuer = preferred.or(listed.first()).ok_or("it names no authorization server")?;
    let mut scopes = challenge.scopes;
    if scopes.is_empty() {
        add_scopes(&mut scopes, metadata.scopes_supported.iter().flatten());
    }
    let server = describe_issuer(http, configured, issuer).await?;
    Ok(Discovered { server, resource: metadata.resource, scopes })
}

async fn fetch_challenge(http: &OAuthHttp) -> Result<Option<Challenge>, String> {
    let probe = Outgoing::discover(&Client::default());
    let post = http
        .to(Method::POST, &http.server)
        .header(CONTENT_TYPE, "application/json")
        .header(VERSION_HEADER, Revision::LATEST.name())
        .header("mcp-method", &probe.method)
        .body(probe.to_message(0).to_json());
    let response = post.header(ACCEPT, JSON_OR_EVENTS).send().await;
    let mut response = response.map_err(|error| format!("it cannot be reached: {}", web::describe(error)))?;
    // An HTTP+SSE server takes no POST at its address.
    if matches!(response.status(), StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED) {
        let get = http.to(Method::GET, &http.server).header(ACCEPT, "text/event-stream");
        response = get.send().await.unwrap_or(response);
    }
    Ok((response.status() == StatusCode::UNAUTHORIZED).then(|| Challenge::of(&response)))
}

/// Compares issuers. A bare origin matches with or without its trailing slash.
fn is_same(issuer: &str, other: &str) -> bool {
    issuer == other
        || issuer.trim_end_matches('/') == other.trim_end_matches('/')
            && Url::parse(issuer).is_ok_and(|url| url.path() == "/")
}

async fn describe_issuer(
    http: &OAuthHttp,
    configured: &OAuthClient,
    issuer: &str,
) -> Result<AuthorizationServer, String> {
    let url = http.secure_url("authorization server", issuer)?;
    let server: AuthorizationServer = first_document(http, issuer_metadata_urls(&url)).await?.ok_or(
        "it publishes no OAuth metadata, so there is nowhere to sign in. If it takes a key, put that in `headers`",
    )?;
    let (named, claimed) = (clip(issuer, 200), clip(&server.issuer, 200));
    if !is_same(configured.issuer.as_deref().unwrap_or(issuer), &server.issuer) {
        return Err(format!(
            "its authorization server {named:?} claims to be {claimed:?}. If you trust that, set `oauth.issuer: {claimed:?}`"
        ));
    }
    const NO_PKCE: &str = "its authorization server does not advertise PKCE with S256, which MCP requires";
    // With either setting, the operator has named a provider that departs from MCP's rules.
    let is_nonstandard = configured.issuer.is_some() || configured.resource == Some(false);
    match &server.code_challenge_methods_supported {
        None if is_nonstandard => {}
        None => {
            return Err(format!(
                "{NO_PKCE}. If it has that without saying so, as Entra does, set `oauth.issuer: {claimed:?}`"
            ));
        }
        methods if !lists(methods, "S256") => return Err(NO_PKCE.into()),
        Some(_) => {}
    }
    Ok(server)
}

/// Returns the first document found. A temporary failure is an error rather than a miss, since the next URL
/// may describe another server.
async fn first_document<T: DeserializeOwned>(http: &OAuthHttp, urls: Vec<Url>) -> Result<Option<T>, String> {
    for url in urls {
        let unreadable = |why| {
            format!("the OAuth metadata at {} cannot be read: {why}", url.origin().ascii_serialization())
        };
        let reply = Reply::to(http.to(Method::GET, &url)).await.map_err(unreadable)?;
        if reply.is_transient_error() {
            return Err(unreadable(format!("HTTP {}", reply.status)));
        }
        if let (true, Ok(document)) = (reply.status.is_success(), serde_json::from_value(reply.json)) {
            return Ok(Some(document));
        }
    }
    Ok(None)
}

fn at_paths(url: &Url, paths: &[String]) -> Vec<Url> {
    let origin = url.origin().ascii_serialization();
    let mut urls: Vec<Url> =
        paths.iter().filter_map(|path| Url::parse(&format!("{origin}{path}")).ok()).collect();
    urls.dedup();
    urls
}

fn resource_metadata_urls(server: &Url) -> Vec<Url> {
    let (root, path) = ("/.well-known/oauth-protected-resource", server.path().trim_end_matches('/'));
    at_paths(server, &[format!("{root}{path}"), root.to_owned()])
}

fn issuer_metadata_urls(issuer: &Url) -> Vec<Url> {
    let path = issuer.path().trim_end_matches('/');
    let paths = [
        format!("/.well-known/oauth-authorization-server{path}"),
        format!("/.well-known/openid-configuration{path}"),
        format!("{path}/.well-known/openid-configuration"),
    ];
    at_paths(issuer, &paths)
}

/// Whether `resource` includes `server`. Without this check, a server could obtain a token meant for
/// another.
fn covers(resource: &Url, server: &Url) -> bool {
    let rest = server.path().strip_prefix(resource.path().trim_end_matches('/'));
    resource.origin() == server.origin() && rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_resource_covers_its_own_path_and_those_below() {
        let server = Url::parse("https://a.example/v1/mcp?team=1").unwrap();
        let is_covered = |resource| covers(&Url::parse(resource).unwrap(), &server);
        for resource in ["https://a.example", "https://A.example:443/v1/", "https://a.example/v1/mcp/"] {
            assert!(is_covered(resource), "{resource}");
        }
        for resource in
            ["http://a.example", "https://b.example/v1/mcp", "https://a.example/v1/m", "https://a.example:8"]
        {
            assert!(!is_covered(resource), "{resource}");
        }
    }
}
