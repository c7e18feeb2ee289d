//! Which names and addresses an unauthenticated caller may make the core connect to.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::LazyLock,
};

use ipnet::IpNet;

const PRIVATE_SUFFIXES: [&str; 7] = ["localhost", "local", "internal", "lan", "home", "arpa", "ts.net"];

/// The special-purpose ranges of IPv4, and those inside IPv6's global unicast range.
static RESERVED: LazyLock<Vec<IpNet>> = LazyLock::new(|| {
    let ranges = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
                  192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 \
                  224.0.0.0/3 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    ranges.split(' ').map(|range| range.parse().expect("a range written above")).collect()
});

fn is_public(address: IpAddr) -> bool {
    match address.to_canonical() {
        // A NAT64 gateway forwards to the IPv4 address at the end.
        IpAddr::V6(address) if address.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
            is_public(Ipv4Addr::from_bits(address.to_bits() as u32).into())
        }
        IpAddr::V6(address) if address.segments()[0] & 0xe000 != 0x2000 => false,
        address => !RESERVED.iter().any(|range| range.contains(&address)),
    }
}

/// `host` is in lower case, and `more_suffixes` a comma list.
pub(crate) fn is_public_name(host: &str, more_suffixes: &str) -> bool {
    let more = more_suffixes.to_ascii_lowercase();
    let more =
        more.split(',').map(|suffix| suffix.trim().trim_matches('.')).filter(|suffix| !suffix.is_empty());
    let is_under =
        |suffix: &str| host.strip_suffix(suffix).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    host.contains('.') && !host.ends_with('.') && !PRIVATE_SUFFIXES.into_iter().chain(more).any(is_under)
}

/// The addresses of `host`, if every one is public. The caller connects to these and does not look
/// the name up again, when it might get another answer.
pub(crate) async fn resolve_public(host: &str, port: u16) -> Result<Vec<SocketAddr>, String> {
    let found: Vec<_> =
        tokio::net::lookup_host((host, port)).await.map_err(|error| error.to_string())?.collect();
    match found.iter().find(|address| !is_public(address.ip())) {
        Some(private) => Err(format!("{host} has the private address {}", private.ip())),
        None if found.is_empty() => Err(format!("{host} has no address")),
        None => Ok(found),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_addresses_are_known_in_every_spelling() {
        let private = "0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.1 127.255.0.1 169.254.1.1 172.31.0.1 192.168.0.1 198.19.0.1 \
                       224.0.0.1 255.255.255.255 :: ::1 ::10.0.0.1 ::ffff:127.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 \
                       fc00::1 fd12::1 fe80::1 ff02::1 2001::1 2002:7f00:1::1";
        for address in private.split(' ') {
            assert!(!is_public(address.parse().unwrap()), "{address}");
        }
        for address in ["172.32.0.1", "100.128.0.1", "2600::1", "::ffff:172.32.0.1", "64:ff9b::172.32.0.1"] {
            assert!(is_public(address.parse().unwrap()), "{address}");
        }
    }

    #[test]
    fn private_names_are_known() {
        for host in
            ["nas", "a.localhost", "nas.lan", "nas.lan.", "a.b.ts.net", "corp.example", "a.corp.example"]
        {
            assert!(!is_public_name(host, " .Corp.example, "), "{host}");
        }
        assert!(is_public_name("chatgpt.com", "") && is_public_name("notcorp.example", "corp.example,"));
    }

    #[tokio::test]
    async fn a_name_is_judged_by_what_it_resolves_to() {
        let refusal = resolve_public("localhost", 443).await.unwrap_err();
        assert!(refusal.starts_with("localhost has the private address"), "{refusal}");
    }
}
