//! Which parts of a variable, a header or an argument are credentials.

use std::ops::Range;

use crate::{
    formats,
    names::{self, Class},
    secret::{Scope, Secret},
    values,
};

/// A user name this long, with no password, is a token.
const MIN_TOKEN_USER_CHARS: usize = 20;
/// Beside a name that has to do with signing in, a random run this long is enough.
const RELATED_RUN: usize = 8;
/// What people add to a word to make a password of it.
const PASSWORD_SIGNS: [char; 7] = ['!', '@', '#', '$', '%', '&', '*'];
/// How many assignments and addresses inside one value are looked at.
const MAX_INNER: usize = 1000;

/// A value with its name, which may be empty.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    name: &'a str,
    value: &'a str,
    class: Class,
    /// Whether a random-looking value counts as a credential.
    guesses: bool,
    /// Whether a connector may be given it.
    is_used: bool,
}

struct Part<'a> {
    name: &'a str,
    /// A slice of the setting's value.
    text: &'a str,
    reach: Scope,
}

impl<'a> Setting<'a> {
    pub fn new(name: &'a str, value: &'a str) -> Self {
        let class = if names::is_limit(name, value) { Class::Public } else { names::classify(name) };
        Self { name, value, class, guesses: true, is_used: true }
    }

    /// A header's usual job is to sign in, so less evidence is needed.
    pub fn header(name: &'a str, value: &'a str) -> Self {
        let setting = Self::new(name, value);
        let is_unknown = setting.class == Class::Neutral && !name.eq_ignore_ascii_case("user-agent");
        Self { class: if is_unknown { Class::Related } else { setting.class }, ..setting }
    }

    /// An argument, named by the one before it if that is its flag.
    pub fn argument(before: &'a str, value: &'a str) -> Self {
        let is_flag = before.starts_with('-') && !before.contains('=') && !value.starts_with("--");
        Self::new(if is_flag { before } else { "" }, value)
    }

    /// Each argument of a command line, as [`Self::argument`].
    pub fn arguments(args: &'a [String]) -> impl Iterator<Item = Self> {
        let previous = std::iter::once("").chain(args.iter().map(String::as_str));
        previous.zip(args).map(|(before, value)| Self::argument(before, value))
    }

    /// A variable of a process's environment. Those are full of ids, so looking random is not enough.
    pub fn inherited(name: &'a str, value: &'a str) -> Self {
        Self { guesses: false, ..Self::new(name, value) }
    }

    /// A variable that no connector uses. Words under a name such as `UPLOAD_KEY` are then taken for words.
    pub fn unused(name: &'a str, value: &'a str) -> Self {
        Self { is_used: false, ..Self::inherited(name, value) }
    }

    /// A variable of an env file. A connector that uses it judges it again, by its place.
    pub fn in_env_file(name: &'a str, value: &'a str) -> Self {
        match Self::unused(name, value) {
            _ if is_imported(name) => Self::new(name, value),
            it if it.class == Class::Related && !names::ends_in_id(name) => {
                Self { class: Class::Mentioned, ..it }
            }
            it => it,
        }
    }

    pub fn secrets(self) -> Vec<Secret> {
        let secret = |Part { name, text, reach }: Part| Secret::with_scope(name, text, reach);
        self.parts().into_iter().map(secret).collect()
    }

    /// Where the credentials are in the value, in order and apart.
    pub fn ranges(self) -> Vec<Range<usize>> {
        let start = |part: &Part| part.text.as_ptr().addr() - self.value.as_ptr().addr();
        let mut ranges: Vec<_> =
            self.parts().iter().map(|part| start(part)..start(part) + part.text.len()).collect();
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| {
            let overlaps = later.start <= earlier.end;
            if overlaps {
                earlier.end = earlier.end.max(later.end);
            }
            overlaps
        });
        ranges
    }

    fn parts(self) -> Vec<Part<'a>> {
        let named = |fallback| if self.name.is_empty() { fallback } else { self.name };
        let part = |name, text| Part { name, text, reach: Scope::of(text) };
        let mut parts = Vec::from_iter(self.whole());
        for (name, value) in assignments(self.value).take(MAX_INNER) {
            parts.extend(
                Self { guesses: self.guesses, is_used: self.is_used, ..Self::new(name, value) }.whole(),
            );
        }
        for after_scheme in self.value.split("://").skip(1).take(MAX_INNER) {
            let url = after_scheme.split([' ', '\t', '\n', '"']).next().unwrap_or_default();
            parts.extend(url_password(url).map(|password| part(named("password"), password)));
            parts.extend(self.tokens_in_path(url).map(|token| part(named("url"), token)));
        }
        // Go's MySQL driver: `user:password@tcp(host)/database`.
        let dsn = self.value.rsplit_once("@tcp(").and_then(|(user, _)| user.split_once(':'));
        parts.extend(dsn.filter(|_| !values::is_url(self.value)).map(|(_, it)| part(named("password"), it)));
        let after_bearer =
            self.value.split("Bearer ").skip(1).filter_map(|rest| rest.split([' ', '"', '\\']).next());
        parts.extend(after_bearer.map(|token| part(named("token"), token)));
        parts.extend(formats::find(self.value).map(|(range, _)| part(named("secret"), &self.value[range])));
        parts.retain(|part| !part.text.is_empty() && !is_placeholder(part.text));
        parts
    }

    /// The value itself, if it is a credential.
    fn whole(self) -> Option<Part<'a>> {
        let value = self.value.trim();
        let scheme = value.split_once(' ').filter(|(first, _)| values::is_scheme(first));
        // A server may print the token of `Bearer <token>` alone.
        let text = scheme.map_or(value, |(_, token)| token.trim());
        let part =
            |reach| Some(Part { name: if self.name.is_empty() { "secret" } else { self.name }, text, reach });
        if values::is_url(text) {
            let has_path = text.splitn(4, '/').nth(3).is_some_and(|path| !path.is_empty());
            let is_secret = names::is_secret_address(self.name)
                || self.class == Class::Certain && text.starts_with("http");
            return part(Scope::Anywhere).filter(|_| has_path && is_secret);
        } else if values::is_switch(text) || self.is_path(text) || values::is_scheme(text) {
            return None;
        }
        let is_commit = values::is_commit_id(text) && !is_imported(self.name);
        let is_random =
            || self.guesses && values::looks_random(text) && !is_commit && assignments(text).next().is_none();
        let is_one_piece = !text.contains(' ') && !values::is_email(text);
        let is_generated = || values::has_random_run(text, RELATED_RUN) || values::is_uuid(text);
        match self.class {
            Class::Certain => part(Scope::of(text)),
            Class::Likely
                if !self.is_used
                    && names::is_ambiguous(self.name)
                    && values::is_phrase(text)
                    && !values::is_number(text) =>
            {
                part(Scope::InContext)
            }
            Class::Likely | Class::Qualified => match text {
                _ if values::is_email(text) || values::is_method(text) => None,
                _ if values::is_number(text) && Scope::of(text) == Scope::InContext => None,
                _ if values::is_everyday(text) => part(Scope::InContext),
                _ => part(Scope::of(text)),
            },
            Class::Mentioned if is_one_piece => {
                let is_made_up = text.len() >= RELATED_RUN && text.contains(PASSWORD_SIGNS);
                part(Scope::of(text)).filter(|_| is_made_up || is_generated())
            }
            Class::Related if self.guesses && is_one_piece && is_generated() => part(Scope::of(text)),
            Class::Neutral if is_random() => part(Scope::Anywhere),
            _ => None,
        }
    }

    /// A password or a base64 key may begin with a slash too.
    fn is_path(self, text: &str) -> bool {
        let is_base64 = || {
            text.contains(|c: char| c.is_ascii_uppercase())
                && values::looks_random(text)
                && self.name != "PWD"
        };
        let only_begins_so = self.class >= Class::Likely
            && values::is_unusual_path(text)
            && (names::is_password(self.name) || is_base64());
        values::is_path(text) && !only_begins_so
    }

    /// Some services put the key in the path. A UUID counts only in a server's own address.
    fn tokens_in_path(self, url: &'a str) -> impl Iterator<Item = &'a str> {
        let path = url.split(['?', '#']).next().unwrap_or_default();
        let is_token = move |segment: &&str| match values::is_uuid(segment) {
            true => self.name.is_empty(),
            false => values::looks_random(segment) && !values::is_commit_id(segment),
        };
        path.split('/').skip(1).filter(move |_| self.guesses && self.class != Class::Public).filter(is_token)
    }
}

/// An import names what it moves to the env file `CONNECTOR__LABEL`.
fn is_imported(name: &str) -> bool {
    name.contains("__")
}

fn is_placeholder(text: &str) -> bool {
    text.starts_with("${") && text.ends_with('}')
}

/// As it was written, which a URL parser would not keep. People also leave a `/` in it unescaped.
fn url_password(url: &str) -> Option<&str> {
    let authority = url.split(['/', '?']).next()?;
    let is_cut_short =
        !authority.contains(['@', '[']) && authority.split_once(':')?.1.parse::<u16>().is_err();
    let (user, _) = if is_cut_short { url } else { authority }.rsplit_once('@')?;
    let alone = (user.len() >= MIN_TOKEN_USER_CHARS).then_some(user);
    user.split_once(':').map(|(_, password)| password).or(alone)
}

/// Each `name=value` and `name: value` in a flag, a header, a query, a connection string or JSON.
fn assignments(text: &str) -> impl Iterator<Item = (&str, &str)> {
    let assignment = |(at, sign): (usize, &str)| {
        let (before, after) = (&text[..at], &text[at + 1..]);
        let unquoted = before.trim_end_matches([' ', '"', '\'', '\\']);
        let lead = unquoted.trim_end_matches(values::is_in_name);
        let name = &unquoted[lead.len()..];
        let is_header_or_member = lead.is_empty() || unquoted != before || after.starts_with(' ');
        // The `=` that pads base64 assigns nothing.
        let is_sign = if sign == ":" {
            is_header_or_member && !after.starts_with("//")
        } else {
            !after.starts_with('=')
        };
        (is_sign && !name.is_empty() && !after.is_empty()).then(|| (name, lead, after.trim_start()))
    };
    text.match_indices(['=', ':']).filter_map(assignment).flat_map(|(name, lead, after)| {
        assigned(name, lead, after).into_iter().map(move |value| (name, value))
    })
}

/// The value at the start of `after`, or each value of a list. `lead` is what stands before the name.
fn assigned<'a>(name: &str, lead: &str, after: &'a str) -> Vec<&'a str> {
    if let Some((value, _)) = quoted(after) {
        return vec![value];
    } else if let Some(first) = after.strip_prefix('[').and_then(|list| quoted(list.trim_start())) {
        let next = |(_, rest): &(&str, &'a str)| quoted(rest.trim_start().strip_prefix(',')?.trim_start());
        return std::iter::successors(Some(first), next).map(|(value, _)| value).collect();
    }
    let starts_another = |(at, _): &(usize, &str)| {
        after[at + 1..].trim_start_matches(|c| values::is_in_name(c) || c == ' ').starts_with('=')
    };
    let end = match lead.chars().next_back() {
        // The whole of an argument or a header is one assignment, with any character in its value.
        None if name.starts_with('-') => None,
        None => after.match_indices([';', '&', ' ']).take(MAX_INNER).find(starts_another).map(|(at, _)| at),
        Some('?' | '&') => after.find(['&', '#', ' ', '"']),
        Some(';') => after.find([';', '"']),
        Some('"') if after.starts_with('{') => Some(0),
        Some('"') => after.find([',', '}', '\n', '"']),
        Some(_) if values::is_scheme(after.split(' ').next().unwrap_or_default()) => {
            after.find(['"', '\'', '\n'])
        }
        Some(_) => after.find([';', ' ', '\n', '"', '\'']),
    };
    vec![&after[..end.unwrap_or(after.len())]]
}

/// What the quotes at the start of `text` hold, and what follows them.
fn quoted(text: &str) -> Option<(&str, &str)> {
    let quote = ["\"", "'", "\\\""].into_iter().find(|quote| text.starts_with(quote))?;
    let inner = &text[quote.len()..];
    let is_bare = |at: &usize| inner[..*at].bytes().rev().take_while(|byte| *byte == b'\\').count() % 2 == 0;
    let end = inner.match_indices(quote).map(|(at, _)| at).find(is_bare)?;
    Some((&inner[..end], &inner[end + quote.len()..]))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const RANDOM: &str = "Zm9vYmFyMTIzNDU2Nzg5MA";

    fn found<'a>(name: &'a str, value: &'a str) -> Vec<&'a str> {
        Setting::new(name, value).ranges().into_iter().map(|range| &value[range]).collect()
    }

    #[test]
    fn a_credential_is_found_wherever_people_put_it() {
        for (name, before, secret, after) in [
            ("--api-key", "", "hunter2", ""),
            ("POSTGRES_PASSWORD", "", "postgres", ""),
            ("PASSWORD", "", "p@ss.word", ""),
            ("AWS_SECRET", "", "/K7MDENGbPxRfiCY/EXAMPLEKEY", ""),
            ("SHOP_SIGNATURE", "", "sig-value-12345", ""),
            ("SHOP_CREDS", "", "shop:hunter2", ""),
            ("SHOP_WEBHOOK_URL", "", "https://hooks.example.com/abc", ""),
            ("SHOP", "", RANDOM, ""),
            ("VAULT_SECRET_ID", "", "550e8400-e29b-41d4-a716-446655440000", ""),
            ("ADMIN_PASSWORD", "", "/Tiger/2024", ""),
            ("", "--password=", "with space&more", ""),
            ("-e", "DB_PASSWORD=", "hun;ter2", ""),
            ("", "redis://:", "hun/ter2", "@db"),
            ("", "postgres://app:", "hun@ter2", "@db/app"),
            ("DSN", "app:", "hunter2", "@tcp(db:3306)/app"),
            ("DB", "Server=h;Password=", "in a dsn", ";User=me"),
            ("DB", "Password=", "hunter2", ";User Id=me"),
            ("DB", "host=h password=", "hunter2", " user=me"),
            ("", "https://a.example/mcp?x=1&apiKey=", "hunter2", "&y=2"),
            ("", "https://a.example/s/", RANDOM, "/mcp"),
            ("--header", "Authorization: Bearer ", "hunter2", ""),
            ("-c", "run -H 'Authorization: Basic ", "aHVudGVyMg==", "' now"),
            ("--config", r#"{"a":{"token":""#, r#"hun\"ter2"#, r#"","b":1}}"#),
            ("--config", r#"{\"token\": \""#, "hunter2", r#"\"}"#),
            ("--config", r#"{"api_keys": [""#, "hunter2", r#""]}"#),
            ("CLIENT_ID", "", concat!("sk-", "live-abcdefghijklmnop"), ""),
        ] {
            assert_eq!(found(name, &format!("{before}{secret}{after}")), [secret], "{name} {before}");
        }
    }

    #[test]
    fn ordinary_values_are_left_alone() {
        let commit = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b";
        for (name, value) in [
            ("JIRA_ISSUE_KEY", "PLATFORM"),
            ("AUTH_STRATEGY", "disabled"),
            ("AUTH", "someone@example.com"),
            ("AUTH_REALM", "master"),
            ("JIRA_ISSUE_KEY", "PLATFORM-12345"),
            ("STRIPE_PUBLISHABLE_KEY", RANDOM),
            ("MAX_TOKEN", "100000000"),
            ("USE_TOKEN", "1"),
            ("MAX_TOKENS", "100000000"),
            ("TOKEN_TTL", "86400000"),
            ("TOKEN_STORAGE", "keychain"),
            ("--no-auth", RANDOM),
            ("DB_PASSWORD", "/run/secrets/db"),
            ("DEPLOYED", commit),
            ("DEPLOYED_REV", &commit[..20]),
            ("CREDENTIALS", "/tmp/Keys/serviceAccount1"),
            ("PWD", "/root"),
            ("PWD", "/w/shop/packages/web"),
            ("SSH_KEY", "~/.ssh/id_ed25519"),
            ("KEY", "keys/client.json"),
            ("TOKEN_URL", "https://user@h:8080/550e8400-e29b-41d4-a716-446655440000/token"),
            ("SITE", "https://h:8080/users/me@example.com"),
            ("SECRET", "${UNSET}"),
            ("NOTION_DATABASE_ID", RANDOM),
            ("", &format!("--project-id={RANDOM}")),
            ("--from", &format!("git+https://example.com/a/b@{commit}")),
            ("", &format!("image@sha256:{commit}")),
            ("-y", "@modelcontextprotocol/server-filesystem@2026.1.14"),
            ("--config", r#"{"auth": {"type": "basic"}, "max_tokens": 100000000}"#),
        ] {
            assert_eq!(found(name, value), [""; 0], "{name} {value}");
        }
    }

    fn is_hidden_everywhere(setting: Setting) -> bool {
        setting.secrets().iter().any(|it| it.reach == Scope::Anywhere && it.value() == setting.value)
    }

    #[test]
    fn a_harmless_first_or_last_word_does_not_uncover_a_credential() {
        for (name, value) in [
            ("VAULT_SECRET_ID", "550e8400-e29b-41d4-a716-446655440000"),
            ("API_TOKEN_TEAM", "Zk3pQ9vLx2Rt7YbN4mWc8HsD"),
            ("PASSWORD_DB", "Xk29fjQ1zzP0aa"),
            ("PASSWORD_DB", "correct-horse-battery"),
            ("PAGERDUTY_ROUTING_KEY", RANDOM),
            ("MIN_IO_SECRET_KEY", "correct-horse-battery"),
            ("MIN_IO_PASSWORD", "12345678"),
            ("NO_REPLY_PASSWORD", "Winter-Garden-77!"),
            ("ADMIN_PASSWORD", "/Tiger/2024"),
            ("AUTH_CODE", "Winter-Garden-77!"),
            ("AUTH_PROD", "admin:hunter2"),
            ("KEY_TEAM", RANDOM),
            ("SHOP_WEBHOOK", "T024/B017/x8Kq2LmZ"),
        ] {
            for setting in [Setting::new, Setting::inherited, Setting::in_env_file] {
                assert!(is_hidden_everywhere(setting(name, value)), "{name}={value}");
            }
        }
    }

    #[test]
    fn a_variable_of_an_env_file_is_judged_by_its_name_and_known_formats() {
        let commit = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b";
        for (name, value, is_hidden) in [
            ("DEPLOYED_REV", commit, false),
            ("NOTION_PARENT", &commit[..32], false),
            ("UPLOAD_KEY", "customer-order-exports", false),
            ("SHOP_SIGNATURE", "open-sesame", true),
            ("SHOP_CREDS", "shop:hunter2", true),
            ("SHOP_WEBHOOK_URL", "https://hooks.example.com/abc", true),
            ("TELEGRAM_SESSION", RANDOM, true),
            ("SHOP__THING", RANDOM, true),
            ("SHOP__THING", commit, true),
            ("SHOP__KEY", "open-sesame", true),
            ("OTHER", concat!("sk-", "live-abcdefghijklmnop"), true),
        ] {
            assert_eq!(is_hidden_everywhere(Setting::in_env_file(name, value)), is_hidden, "{name}");
        }
        assert!(is_hidden_everywhere(Setting::inherited("SHOP_KEY", "open-sesame")));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 400, ..ProptestConfig::default() })]

        #[test]
        fn ranges_are_ordered_pieces_of_any_value(
            name in "|KEY|TOKEN|WEBHOOK",
            value in r#"(key|=|:|Bearer |://u:|@|"|\\|\[|,|é| |/|;|a1b2c3d4e5f6a7b8|sk-|:AA|-----BEGIN PRIVATE KEY){0,12}"#,
        ) {
            let ranges = Setting::new(&name, &value).ranges();
            prop_assert!(ranges.iter().all(|range| value.get(range.clone()).is_some_and(|it| !it.is_empty())));
            prop_assert!(ranges.windows(2).all(|pair| pair[0].end < pair[1].start));
        }
    }
}
