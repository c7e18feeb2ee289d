//! What a token is for (RFC 8707): this whole server, or the endpoint of one connector.

use url::Url;

use crate::{call::HttpRequest, error::OauthError};

const MAX_CONNECTOR_BYTES: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Resource {
    /// `/mcp` and `/api` each offer all of an agent's tools, so nothing would be gained by
    /// telling them apart.
    Whole,
    Connector(String),
}

impl Resource {
    pub(crate) fn asked(call: &HttpRequest) -> Result<Option<Self>, OauthError> {
        let Some(resource) = call.optional("resource")? else { return Ok(None) };
        let elsewhere = || {
            OauthError::Invalid(
                "invalid_target",
                format!("resource must be {0}/mcp or {0}/mcp/CONNECTOR.", call.issuer),
            )
        };
        Self::parse(&call.issuer, resource).map(Some).ok_or_else(elsewhere)
    }

    /// Whether the connector exists is not checked: that would tell an unauthenticated caller.
    pub(crate) fn parse(issuer: &str, resource: &str) -> Option<Self> {
        let (issuer, resource) = (Url::parse(issuer).ok()?, Url::parse(resource).ok()?);
        if issuer.origin() != resource.origin() || resource.fragment().is_some() {
            return None;
        }
        let path = resource.path().strip_prefix(issuer.path().trim_end_matches('/'))?.trim_end_matches('/');
        match path.strip_prefix("/mcp/") {
            Some(name) if name.len() <= MAX_CONNECTOR_BYTES && !name.contains('/') => {
                Some(Self::Connector(name.into()))
            }
            _ => matches!(path, "" | "/mcp" | "/api").then_some(Self::Whole),
        }
    }

    /// The connector to bind a token to. A client may ask for less than was `approved`, never for more.
    pub(crate) fn bind(asked: Option<Self>, approved: Option<&str>) -> Result<Option<String>, OauthError> {
        match (asked, approved) {
            (None, _) | (Some(Self::Whole), None) => Ok(approved.map(str::to_owned)),
            (Some(Self::Connector(name)), _) if approved.is_none_or(|approved| approved == name) => {
                Ok(Some(name))
            }
            _ => Err(OauthError::Invalid(
                "invalid_target",
                "This sign-in was approved for another resource.".into(),
            )),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const ISSUER: &str = "https://sb.example.com";

    #[test]
    fn a_resource_is_this_server_or_one_connector() {
        for whole in [ISSUER, "https://sb.example.com/", "HTTPS://SB.example.com:443/mcp/"] {
            assert_eq!(Resource::parse(ISSUER, whole), Some(Resource::Whole), "{whole}");
        }
        assert_eq!(
            Resource::parse(ISSUER, "https://sb.example.com/mcp/mail/"),
            Some(Resource::Connector("mail".into()))
        );
        for other in [
            "http://sb.example.com/mcp",
            "https://sb.example.com.other.example/mcp",
            "https://sb.example.com/mcp#x",
            "https://sb.example.com/mcp/a/b",
            "https://sb.example.com/mcpx",
            "sb.example.com",
        ] {
            assert_eq!(Resource::parse(ISSUER, other), None, "{other}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

        #[test]
        fn no_resource_widens_a_sign_in(resource in r"(https://sb\.example\.com)?(/mcp|/mail|/\.\.|/api|.){0,4}") {
            let bound = Resource::bind(Resource::parse(ISSUER, &resource), Some("mail"));
            prop_assert!(bound.ok().is_none_or(|connector| connector.as_deref() == Some("mail")));
        }
    }
}
