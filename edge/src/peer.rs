//! Where a request comes from, and whether a browser could have been tricked into sending it.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, StatusCode, header, uri::Authority};
use ipnet::IpNet;
use switchboard_process::home::Scheme;

use crate::{
    respond::{self, Response},
    settings::Current,
};

const FORWARDING_HEADERS: [&str; 5] = ["forwarded", "via", "x-real-ip", "cf-connecting-ip", "true-client-ip"];

pub struct Peer {
    /// On this machine, and through no proxy.
    pub is_local: bool,
    pub address: IpAddr,
    /// Of the connection to this edge.
    pub scheme: Scheme,
}

pub fn header_text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

impl Peer {
    /// Only a proxy on this machine, or one of `proxies`, is believed about whom it speaks for.
    pub fn new(socket: IpAddr, scheme: Scheme, headers: &HeaderMap, proxies: &[IpNet]) -> Self {
        let is_proxy = |ip: IpAddr| ip.is_loopback() || proxies.iter().any(|range| range.contains(&ip));
        let forwards = |name: &str| name.starts_with("x-forwarded-") || FORWARDING_HEADERS.contains(&name);
        if !is_proxy(socket) || !headers.keys().any(|name| forwards(name.as_str())) {
            return Self { is_local: socket.is_loopback(), address: socket, scheme };
        }
        // Each proxy appends the address that it saw, so the list is true only as far back as they go.
        let caller = |name| {
            let hops = headers.get_all(name).into_iter().rev();
            let hops = hops.flat_map(|value| value.as_bytes().rsplit(|byte| *byte == b','));
            let mut earliest = None;
            for hop in hops.map_while(address_of) {
                earliest = Some(hop);
                if !is_proxy(hop) {
                    break;
                }
            }
            earliest
        };
        let address = ["x-forwarded-for", "cf-connecting-ip", "x-real-ip"].into_iter().find_map(caller);
        Self { is_local: false, address: address.unwrap_or(socket), scheme }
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

/// Some proxies add the port.
fn address_of(hop: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(hop).ok()?.trim();
    let address = text.parse().or_else(|_| text.parse().map(|address: SocketAddr| address.ip()));
    Some(address.ok()?.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peer(socket: &str, headers: &[(&'static str, &str)]) -> (bool, String) {
        let headers = headers
            .iter()
            .map(|(name, value)| (header::HeaderName::from_static(name), value.parse().unwrap()));
        let proxies = ["198.51.100.0/24".parse().unwrap()];
        let peer = Peer::new(socket.parse().unwrap(), Scheme::Http, &headers.collect(), &proxies);
        (peer.is_local, peer.address.to_string())
    }

    #[test]
    fn a_proxy_on_loopback_is_believed_and_a_stranger_is_not() {
        assert_eq!(peer("127.0.0.1", &[]), (true, "127.0.0.1".into()));
        assert_eq!(peer("::1", &[("x-forwarded-for", "192.0.2.9, 192.0.2.1")]), (false, "192.0.2.1".into()));
        assert_eq!(peer("127.0.0.1", &[("cf-connecting-ip", "not an address")]), (false, "127.0.0.1".into()));
        assert_eq!(peer("192.0.2.7", &[("cf-connecting-ip", "127.0.0.1")]), (false, "192.0.2.7".into()));
    }

    #[test]
    fn a_listed_proxy_is_believed_back_to_the_first_hop_that_is_none() {
        let chain = [("x-forwarded-for", "192.0.2.9, 192.0.2.1:4711"), ("x-forwarded-for", "198.51.100.2")];
        assert_eq!(peer("198.51.100.1", &chain), (false, "192.0.2.1".into()));
        assert_eq!(peer("198.51.101.1", &chain), (false, "198.51.101.1".into()));
        assert_eq!(peer("198.51.100.1", &[]), (false, "198.51.100.1".into()));
    }
}
