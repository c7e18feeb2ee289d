//! The path in an `SB_PUBLIC_URL` such as `https://example.com/sb`. A proxy may pass it on or take it off.

/// What is served beneath it.
const ROUTES: [&str; 5] = ["mcp", "api", "oauth", "approve", ".well-known"];

/// Empty if there is none, and with no trailing slash.
pub fn of(public_url: &str) -> &str {
    let rest = public_url.split_once("://").map_or(public_url, |(_, rest)| rest);
    rest.find('/').map_or("", |start| rest[start..].trim_end_matches('/'))
}

/// A request's path, or path and query, without the public URL's path, if it still has that.
pub fn strip<'a>(public_url: &str, target: &'a str) -> Option<&'a str> {
    let rest = target.strip_prefix(Some(of(public_url)).filter(|path| !path.is_empty())?)?;
    let first = rest.strip_prefix('/')?.split(['/', '?']).next()?;
    ROUTES.contains(&first).then_some(rest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_path_is_taken_off_only_before_a_route() {
        for (url, target, expected) in [
            ("https://a.example/sb/", "/sb/approve?t=1", Some("/approve?t=1")),
            ("https://a.example/x/sb", "/x/sb/mcp/mail", Some("/mcp/mail")),
            ("https://a.example/sb", "/sbx/mcp", None),
            ("https://a.example/sb", "/sb/healthz", None),
            ("https://a.example/mcp", "/mcp/mail", None),
            ("https://a.example", "/mcp", None),
        ] {
            assert_eq!(strip(url, target), expected, "{url} {target}");
        }
    }
}
