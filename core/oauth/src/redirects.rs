//! Where a code may be sent.

use url::Url;

pub(crate) const MAX_URI_BYTES: usize = 1000;
const LOOPBACK_HOSTS: [&str; 3] = ["localhost", "127.0.0.1", "[::1]"];
/// MCP allows only HTTPS and loopback, but Cursor registers this and fails if it is refused.
const APP_CALLBACKS: [&str; 1] = ["cursor://anysphere.cursor-mcp/oauth/callback"];

/// The host of a plain-HTTP loopback URI, and what follows its port.
pub(crate) fn on_loopback(uri: &str) -> Option<(&str, &str)> {
    let uri = uri.strip_prefix("http://")?;
    let (authority, rest) = uri.split_at(uri.find(['/', '?']).unwrap_or(uri.len()));
    let host = LOOPBACK_HOSTS.into_iter().find(|host| authority.starts_with(host))?;
    let is_port = |port: &str| !port.starts_with('+') && port.parse::<u16>().is_ok();
    let after = &authority[host.len()..];
    (after.is_empty() || after.strip_prefix(':').is_some_and(is_port)).then_some((host, rest))
}

pub(crate) fn is_acceptable(uri: &str) -> bool {
    let is_https =
        |url: &Url| url.scheme() == "https" && url.username().is_empty() && url.password().is_none();
    uri.len() <= MAX_URI_BYTES
        && !uri.contains(|c: char| c == '#' || c.is_whitespace() || c.is_control())
        && Url::parse(uri).is_ok_and(|url| is_https(&url) || is_local(uri))
}

/// Whether it leads to a program on the browser's machine.
pub(crate) fn is_local(uri: &str) -> bool {
    on_loopback(uri).is_some() || APP_CALLBACKS.contains(&uri)
}

/// The URI to use. It must be a registered one exactly, except that a program on loopback takes
/// whatever port is free. It may be left out if only one is registered.
pub(crate) fn choose<'a>(registered: &'a [String], asked: Option<&'a str>) -> Option<&'a str> {
    let asked = match (asked, registered) {
        (Some(asked), _) => asked,
        (None, [only]) => only,
        (None, _) => return None,
    };
    let loopback = on_loopback(asked);
    let matches = |known: &String| known == asked || loopback.is_some() && on_loopback(known) == loopback;
    (is_acceptable(asked) && registered.iter().any(matches)).then_some(asked)
}

/// As a browser will read it; a name in another script shows as punycode.
pub(crate) fn host(uri: &str) -> String {
    Url::parse(uri).ok().and_then(|url| url.host_str().map(str::to_owned)).unwrap_or_default()
}

/// The way back to a client.
pub(crate) struct Callback<'a> {
    pub uri: &'a str,
    pub state: Option<&'a str>,
    pub issuer: &'a str,
}

impl Callback<'_> {
    pub(crate) fn with(&self, answer: &[(&str, &str)]) -> String {
        let Ok(mut url) = Url::parse(self.uri) else { return String::new() };
        url.query_pairs_mut()
            .extend_pairs(answer)
            .extend_pairs(self.state.map(|state| ("state", state)))
            .append_pair("iss", self.issuer);
        url.into()
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn only_https_loopback_and_known_apps_are_acceptable() {
        for uri in ["https://a.example/cb?x=1", "http://localhost", "http://[::1]:9/cb", APP_CALLBACKS[0]] {
            assert!(is_acceptable(uri), "{uri}");
        }
        for uri in [
            "http://a.example/cb",
            "http://localhost.a.example/cb",
            "http://localhost:80@a.example/",
            "http://127.0.0.10/",
            "https://claude.ai@a.example/",
            "https://a.example/#x",
            "https://a.example/\r\nx: y",
            "javascript:alert(1)",
            "cursor://other/cb",
            "",
        ] {
            assert!(!is_acceptable(uri), "{uri}");
        }
    }

    #[test]
    fn all_but_a_loopback_port_must_match() {
        let registered = ["http://localhost/callback", "https://a.example/cb"].map(str::to_owned);
        let matches = |uri| choose(&registered, Some(uri)).is_some();
        assert!(matches("http://localhost:51212/callback") && matches("https://a.example/cb"));
        for uri in [
            "http://127.0.0.1:51212/callback",
            "http://localhost:51212/callback/",
            "http://localhost:51212/callback?x",
            "http://localhost:99999/callback",
            "https://a.example:444/cb",
            "https://a.example/cb/../cb",
        ] {
            assert!(!matches(uri), "{uri}");
        }
        assert_eq!(choose(&registered, None), None);
        assert_eq!(choose(&registered[1..], None), Some("https://a.example/cb"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn a_code_goes_only_to_the_registered_host_and_state_survives(
            asked in r"https?://(localhost|a\.example|\[::1\])?(:[0-9]{1,5}|[@\\.#?/é\t]|a\.example){0,3}(/cb)?",
            state in ".{0,20}",
        ) {
            if let Some(uri) = choose(&["http://localhost/cb".to_owned()], Some(&asked)) {
                let url = Callback { uri, state: Some(&state), issuer: "i" }.with(&[("code", "c")]);
                let url = Url::parse(&url).unwrap();
                prop_assert_eq!((url.host_str(), url.path()), (Some("localhost"), "/cb"));
                prop_assert!(url.query_pairs().eq([("code", "c"), ("state", &state), ("iss", "i")].map(|(k, v)| (k.into(), v.into()))));
            }
            if is_acceptable(&asked) && asked.starts_with("http:") {
                prop_assert!(LOOPBACK_HOSTS.contains(&host(&asked).as_str()));
            }
        }
    }
}
