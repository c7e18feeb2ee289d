//! The `WWW-Authenticate` header.

use reqwest::{Response, header::WWW_AUTHENTICATE};
use rmcp::transport::auth::WWWAuthenticateParams;
use url::Url;

const MAX_SCOPES: usize = 256;

/// What a 401 or a 403 asks for.
#[derive(Clone, Debug, Default)]
pub(crate) struct Challenge {
    pub metadata: Option<Url>,
    pub scopes: Vec<String>,
    pub lacks_scope: bool,
}

impl Challenge {
    pub(crate) fn of(response: &Response) -> Self {
        let headers = response.headers().get_all(WWW_AUTHENTICATE);
        let headers: Vec<&str> = headers.iter().filter_map(|header| header.to_str().ok()).collect();
        let params = WWWAuthenticateParams::parse(&headers.join(", "), response.url());
        let mut scopes = Vec::new();
        add_scopes(&mut scopes, params.scope.iter().flat_map(|scope| scope.split_whitespace()));
        Self { lacks_scope: params.is_insufficient_scope(), metadata: params.resource_metadata_url, scopes }
    }
}

pub(crate) fn add_scopes(scopes: &mut Vec<String>, more: impl IntoIterator<Item = impl AsRef<str>>) {
    for scope in more {
        if scopes.len() < MAX_SCOPES && !scopes.iter().any(|known| known == scope.as_ref()) {
            scopes.push(scope.as_ref().to_owned());
        }
    }
}
