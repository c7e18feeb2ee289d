//! Where a request comes from, and whether a browser could have been tricked into sending it.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderMap, StatusCode, header, uri::Authority};
use ipnet::IpNet;
use switchboard_process::{
    home::{DEFAULT_LISTEN, Scheme},
    text::bearer,
};

use crate::{
    respond::{self, Response},
    settings::SettingsWatcher,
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

/// The token in `Authorization`; empty if there is none.
pub fn bearer_token(headers: &HeaderMap) -> &str {
    bearer(header_text(headers, header::AUTHORIZATION).unwrap_or_default())
}

impl Peer {
    /// Only a proxy on this machine, or one of `proxies`, is trusted to report the client's address.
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

    /// The address for the audit log; empty for a local caller.
    pub fn remote_address(&self) -> String {
        if self.is_local { String::new() } else { self.address.to_string() }
    }

    /// `SB_PUBLIC_URL`. Without one, a client on this machine is sent to the name and port that it used.
    pub async fn base_url(&self, headers: &HeaderMap, settings: &SettingsWatcher) -> String {
        let public_url = &settings.get().await.public_url;
        let is_default = public_url.strip_prefix("http://") == Some(DEFAULT_LISTEN);
        let host = header_text(headers, header::HOST).filter(|_| is_default && self.is_local);
        host.map_or_else(|| public_url.clone(), |host| format!("http://{host}"))
    }

    /// Refuses a page of another site, and a name that has been rebound to this machine.
    pub async fn check_site(&self, headers: &HeaderMap, settings: &SettingsWatcher) -> Result<(), Response> {
        let refuse = |what: String, variable: &str| {
            let text = format!("{what} is not allowed. To allow it, add it to {variable}.");
            Err(respond::error(StatusCode::FORBIDDEN, &text))
        };
        if let Some(origin) = headers.get(header::ORIGIN) {
            let origin = origin.to_str().unwrap_or_default();
            let authority = origin
                .strip_prefix("http://")
                .or(origin.strip_prefix("https://"))
                .and_then(|rest| rest.parse().ok());
            if !authority.is_some_and(|authority| is_loopback(&authority))
                && !settings.get().await.allows_origin(origin)
            {
                return refuse(format!("Origin {origin:?}"), "SB_ALLOWED_ORIGINS");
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
                return refuse(format!("Host {host:?}"), "SB_ALLOWED_HOSTS");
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
    fn forwarding_headers_are_trusted_only_from_a_proxy() {
        assert_eq!(peer("127.0.0.1", &[]), (true, "127.0.0.1".into()));
        assert_eq!(peer("::1", &[("x-forwarded-for", "192.0.2.9, 192.0.2.1")]), (false, "192.0.2.1".into()));
        assert_eq!(peer("127.0.0.1", &[("cf-connecting-ip", "not an address")]), (false, "127.0.0.1".into()));
        assert_eq!(peer("192.0.2.7", &[("cf-connecting-ip", "127.0.0.1")]), (false, "192.0.2.7".into()));
    }

    #[test]
    fn the_client_is_the_last_hop_that_is_not_a_trusted_proxy() {
        let chain = [("x-forwarded-for", "192.0.2.9, 192.0.2.1:4711"), ("x-forwarded-for", "198.51.100.2")];
        assert_eq!(peer("198.51.100.1", &chain), (false, "192.0.2.1".into()));
        assert_eq!(peer("198.51.101.1", &chain), (false, "198.51.101.1".into()));
        assert_eq!(peer("198.51.100.1", &[]), (false, "198.51.100.1".into()));
    }
}
