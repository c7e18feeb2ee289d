//! Where a request comes from, and whether a browser could have been tricked into sending it.

use std::net::IpAddr;

use http::{HeaderMap, StatusCode, header, uri::Authority};

use crate::{
    respond::{self, Response},
    settings::Current,
};

const FORWARDING_HEADERS: [&str; 5] = ["forwarded", "via", "x-real-ip", "cf-connecting-ip", "true-client-ip"];

pub struct Peer {
    /// On this machine, and through no proxy.
    pub is_local: bool,
    pub address: IpAddr,
}

pub fn header_text<'a>(headers: &'a HeaderMap, name: impl header::AsHeaderName) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

impl Peer {
    /// Only a proxy on this machine is believed about whom it speaks for.
    pub fn new(socket: IpAddr, headers: &HeaderMap) -> Self {
        let forwards = |name: &str| name.starts_with("x-forwarded-") || FORWARDING_HEADERS.contains(&name);
        if !socket.is_loopback() || !headers.keys().any(|name| forwards(name.as_str())) {
            return Self { is_local: socket.is_loopback(), address: socket };
        }
        // A proxy appends the address that it saw, so only the last is its own word.
        let last = |name| {
            headers.get_all(name).iter().next_back()?.to_str().ok()?.rsplit(',').next()?.trim().parse().ok()
        };
        let address = ["x-forwarded-for", "cf-connecting-ip", "x-real-ip"].into_iter().find_map(last);
        Self { is_local: false, address: address.unwrap_or(socket) }
    }

    /// Refuses a page of another site, and a name that has been rebound to this machine.
    pub async fn check_site(&self, headers: &HeaderMap, settings: &Current) -> Result<(), Response> {
        let refuse = |text: String| Err(respond::error(StatusCode::FORBIDDEN, &text));
        if let Some(origin) = headers.get(header::ORIGIN) {
            let origin = origin.to_str().unwrap_or_default();
            let authority = origin
                .strip_prefix("http://")
                .or(origin.strip_prefix("https://"))
                .and_then(|rest| rest.parse().ok());
            if !authority.is_some_and(|authority| is_loopback(&authority))
                && !settings.get().await.allows_origin(origin)
            {
                return refuse(format!(
                    "Origin {origin:?} is not allowed. To allow it, add it to SB_ALLOWED_ORIGINS."
                ));
            }
        }
        if let Some(host) = headers.get(header::HOST).filter(|_| self.is_local) {
            let allowed = match Authority::try_from(host.as_bytes()) {
                Ok(host) => {
                    is_loopback(&host) || settings.get().await.allows_host(host.host(), host.as_str())
                }
                Err(_) => false,
            };
            if !allowed {
                return refuse(format!(
                    "Host {host:?} is not allowed. To allow it, add it to SB_ALLOWED_HOSTS."
                ));
            }
        }
        Ok(())
    }
}

fn is_loopback(authority: &Authority) -> bool {
    let host = authority.host();
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peer(socket: &str, headers: &[(&'static str, &str)]) -> (bool, String) {
        let headers = headers
            .iter()
            .map(|(name, value)| (header::HeaderName::from_static(name), value.parse().unwrap()));
        let peer = Peer::new(socket.parse().unwrap(), &headers.collect());
        (peer.is_local, peer.address.to_string())
    }

    #[test]
    fn only_a_proxy_on_loopback_is_believed() {
        assert_eq!(peer("127.0.0.1", &[]), (true, "127.0.0.1".into()));
        assert_eq!(peer("::1", &[("x-forwarded-for", "192.0.2.9, 192.0.2.1")]), (false, "192.0.2.1".into()));
        assert_eq!(peer("127.0.0.1", &[("cf-connecting-ip", "not an address")]), (false, "127.0.0.1".into()));
        assert_eq!(peer("192.0.2.7", &[("cf-connecting-ip", "127.0.0.1")]), (false, "192.0.2.7".into()));
    }
}
