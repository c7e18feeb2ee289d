//! What a secret's name looks like.

const WORDS: [&str; 13] = [
    "auth",
    "authorization",
    "bearer",
    "cookie",
    "creds",
    "jwt",
    "key",
    "keys",
    "pass",
    "pat",
    "pw",
    "pwd",
    "secrets",
];
/// These also count at the end of a word, as in `PGPASSWORD`.
const ENDINGS: [&str; 13] = [
    "accesskey",
    "apikey",
    "authkey",
    "dbpass",
    "credential",
    "credentials",
    "passphrase",
    "passwd",
    "password",
    "privatekey",
    "secret",
    "secretkey",
    "token",
];
/// A name that ends in one of these says something about a secret, as `TOKEN_URL` does.
const ABOUT: [&str; 22] = [
    "dir", "domain", "email", "enabled", "endpoint", "file", "header", "host", "method", "mode", "name",
    "path", "prefix", "provider", "region", "scope", "scopes", "type", "uri", "url", "user", "username",
];
const OPEN_KEYS: [&str; 6] = ["partition", "primary", "project", "public", "sort", "space"];

pub(super) fn is_secret_name(name: &str) -> bool {
    let (mut spaced, mut before) = (String::new(), ' ');
    for c in name.chars() {
        spaced.extend((before.is_ascii_lowercase() && c.is_ascii_uppercase()).then_some(' '));
        spaced.push(if c.is_ascii_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
        before = c;
    }
    let words: Vec<&str> = spaced.split_whitespace().collect();
    match words[..] {
        // Whoever knows such an address can use it.
        [.., "webhook" | "secret", "url"] | [.., "webhook"] => true,
        // Other tokens are a model's, and are counted.
        [.., "access" | "api", "tokens"] => true,
        // A switch, so the next argument is not its value.
        ["no", ..] => false,
        [.., last] if ABOUT.contains(&last) => false,
        [.., kind, "key"] if OPEN_KEYS.contains(&kind) => false,
        _ => words
            .iter()
            .any(|word| WORDS.contains(word) || ENDINGS.iter().any(|ending| word.ends_with(ending))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_words_decide() {
        for name in
            "GITHUB_TOKEN PGPASSWORD apiKey X-API-KEY --auth DB_PASS KEY2 SLACK_WEBHOOK_URL GH_PAT DBPASS TS_AUTHKEY API_TOKENS".split(' ')
        {
            assert!(is_secret_name(name), "{name}");
        }
        for name in
            "PATH AUTHOR KEYBOARD MAX_TOKENS TOKEN_URL AUTH_TYPE SORT_KEY --no-auth COMPASS ".split(' ')
        {
            assert!(!is_secret_name(name), "{name}");
        }
    }
}
