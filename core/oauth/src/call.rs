//! One request as the edge tells it, taken on no more trust than it needs.

use std::net::IpAddr;

use switchboard_model::throttle::Source;
use switchboard_process::home::DEFAULT_LISTEN;
use switchboard_proto::v1::OauthCall;

use crate::{Digest, digest, error::OauthError, redirects};

/// The longest parameter. Hosted clients put a good deal in `state`.
const MAX_PARAMETER_BYTES: usize = 4096;

pub(crate) struct HttpRequest {
    pub told: OauthCall,
    pub address: Option<String>,
    pub source: Source,
    /// This server's URL, with no trailing slash.
    pub issuer: String,
}

impl HttpRequest {
    pub(crate) fn new(told: OauthCall, public_url: Option<String>) -> Self {
        let address = told.address.parse::<IpAddr>().ok().map(|address| address.to_string());
        let is_loopback = redirects::on_loopback(&told.base_url).is_some_and(|(_, rest)| rest.is_empty());
        let issuer = match public_url {
            Some(url) => url.trim_end_matches('/').to_owned(),
            None if is_loopback => told.base_url.clone(),
            None => format!("http://{DEFAULT_LISTEN}"),
        };
        Self { told, source: Source::of(address.as_deref()), address, issuer }
    }

    /// An empty parameter is an absent one, and none may have two values.
    pub(crate) fn optional(&self, name: &str) -> Result<Option<&str>, OauthError> {
        let given = self.told.parameters.iter().filter(|given| given.name == name && !given.value.is_empty());
        let mut values = given.map(|given| given.value.as_str());
        match values.next() {
            Some(first) if values.any(|other| other != first) => {
                Err(OauthError::request(format!("{name} is given twice.")))
            }
            Some(first) if first.len() > MAX_PARAMETER_BYTES => {
                Err(OauthError::request(format!("{name} is over {MAX_PARAMETER_BYTES} bytes long.")))
            }
            first => Ok(first),
        }
    }

    /// Equal for a request and its reload, whichever agent was then chosen.
    pub(crate) fn parameters_sha256(&self) -> Digest {
        let given = self.told.parameters.iter().filter(|given| given.name != "sb_agent");
        digest(
            &serde_json::Value::from_iter(given.flat_map(|given| [given.name.as_str(), &given.value]))
                .to_string(),
        )
    }

    pub(crate) fn required(&self, name: &str) -> Result<&str, OauthError> {
        self.optional(name)?.ok_or_else(|| OauthError::request(format!("{name} is missing.")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_edge_can_name_only_a_loopback_issuer_and_never_overrule_the_setting() {
        let issuer = |told: &str, set: Option<&str>| {
            HttpRequest::new(
                OauthCall { base_url: told.into(), ..Default::default() },
                set.map(str::to_owned),
            )
            .issuer
        };
        assert_eq!(issuer("http://localhost:7", None), "http://localhost:7");
        assert_eq!(issuer("http://localhost:7", Some("https://sb.example.com/")), "https://sb.example.com");
        for told in ["https://other.example", "http://localhost:7@other.example", "http://localhost/x", ""] {
            assert_eq!(issuer(told, None), "http://127.0.0.1:3930");
        }
    }
}
