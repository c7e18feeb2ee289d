//! Which values in a connector's definition are credentials.

mod names;

use std::{fmt, path::Path};

use indexmap::IndexMap;
use names::is_secret_name;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde_json::Value;
use url::form_urlencoded;

use crate::{connections::Transport, env::Env};

/// A shorter value would turn up in ordinary text.
const MIN_CHARS: usize = 8;
/// A line of a longer credential, such as a private key, may be printed by itself.
const MIN_LINE_CHARS: usize = 20;
/// A user name this long, with no password, is a token.
const MIN_TOKEN_USER_CHARS: usize = 20;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// RFC 3986's, Python's `quote` and JavaScript's `encodeURIComponent`.
const URL_ENCODINGS: [&AsciiSet; 3] = [
    RESERVED,
    &RESERVED.remove(b'/'),
    &RESERVED.remove(b'!').remove(b'*').remove(b'\'').remove(b'(').remove(b')'),
];
const SCHEMES: [&str; 5] = ["bearer", "basic", "token", "bot", "apikey"];

#[derive(Clone, PartialEq, Serialize)]
pub struct Secret {
    name: String,
    value: String,
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.name)
    }
}

impl Secret {
    /// The name is reduced to what needs no escaping anywhere.
    pub fn new(name: &str, value: &str) -> Self {
        let name = name.trim_start_matches('-').chars().filter(|c| is_in_name(*c)).take(64).collect();
        Self { name, value: value.to_owned() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn value(&self) -> &str {
        &self.value
    }
}

/// The credentials of one connector, and what is wrong with entries of its `secrets:`, by their
/// index. `variables` are the names that its definition expands.
pub(crate) fn find(
    transport: &Transport,
    listed: &[&str],
    variables: &[String],
    env: &Env,
) -> (Vec<Secret>, Vec<(usize, &'static str)>) {
    let variables = variables.iter().filter_map(|name| Some((name.as_str(), env.get(name)?)));
    let mut named: Vec<(&str, &str)> = Vec::new();
    match transport {
        Transport::Stdio(program) => {
            named.extend(
                program.env.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(variables),
            );
            let flags = std::iter::once("").chain(program.args.iter().map(String::as_str));
            for (before, argument) in flags.zip(&program.args) {
                let is_its_value =
                    before.starts_with('-') && !before.contains('=') && !argument.starts_with("--");
                named.push((if is_its_value { before } else { "" }, argument));
            }
        }
        Transport::Remote(remote) => {
            named.extend(
                variables.chain(remote.headers.iter().map(|(name, value)| (name.as_str(), value.as_str()))),
            );
            named.extend(remote.oauth.client_secret.as_deref().map(|secret| ("client_secret", secret)));
            named.push(("", &remote.url));
        }
    }
    let (mut found, mut problems) = (Found::default(), Vec::new());
    for (index, entry) in listed.iter().enumerate() {
        problems.extend(found.listed(entry, &named, env).err().map(|problem| (index, problem)));
    }
    named.iter().for_each(|(name, value)| found.named(name, value));
    named.iter().for_each(|(name, value)| found.within(name, value));
    (found.0.iter().map(|(value, name)| Secret::new(name, value)).collect(), problems)
}

/// Each value, with the first name that it was found under.
#[derive(Default)]
struct Found(IndexMap<String, String>);

impl Found {
    /// Says whether the value is one that can be hidden.
    fn add(&mut self, name: &str, value: &str) -> bool {
        let value = value.trim();
        let is_unset = value.starts_with("${") && value.ends_with('}');
        if value.chars().count() < MIN_CHARS || is_unset {
            return false;
        }
        let in_a_form: String = form_urlencoded::byte_serialize(value.as_bytes()).collect();
        let in_urls = URL_ENCODINGS.map(|set| utf8_percent_encode(value, set).to_string());
        let is_key_material = |line: &&str| line.len() >= MIN_LINE_CHARS && !line.contains([' ', '"']);
        for form in [value, &in_a_form]
            .into_iter()
            .chain(in_urls.iter().map(String::as_str))
            .chain(value.lines().map(str::trim).filter(is_key_material))
        {
            self.0.entry(form.to_owned()).or_insert_with(|| name.to_owned());
        }
        true
    }

    /// An entry of `secrets:` is a name, a `${VARIABLE}` or the value itself.
    fn listed(&mut self, entry: &str, named: &[(&str, &str)], env: &Env) -> Result<(), &'static str> {
        let own = named.iter().find(|(name, _)| *name == entry).map(|(_, value)| *value);
        let (mut variables, mut unset) = (Vec::new(), Vec::new());
        Env::default().expand(entry, &mut variables);
        let expanded = env.expand(entry, &mut unset);
        let (name, value) = match own.or_else(|| env.get(entry)) {
            Some(value) => (entry, without_scheme(value)),
            None => (variables.first().map_or("secret", String::as_str), expanded.as_str()),
        };
        let is_hidden = self.add(name, value);
        let is_like_a_name = entry.contains('_') && entry.chars().all(|c| c.is_ascii_uppercase() || c == '_');
        if !unset.is_empty() || is_like_a_name && value == entry {
            return Err("no variable of this name is set. Add it to an env file, then run `sb reload`.");
        }
        is_hidden.then_some(()).ok_or("a value of fewer than 8 characters is not redacted")
    }

    fn named(&mut self, name: &str, value: &str) {
        let value = without_scheme(value.trim());
        if is_secret_name(name) && !is_email(value) && !is_path(value) {
            self.add(name, value);
        }
    }

    /// Credentials that are part of a value: in a URL, in JSON, in a header, or after `name=`.
    fn within(&mut self, name: &str, value: &str) {
        if let Ok(json @ (Value::Object(_) | Value::Array(_))) = serde_json::from_str(value) {
            return self.in_json(name, &json);
        }
        for password in value.split("://").skip(1).filter_map(url_password) {
            let name = if name.is_empty() { "password" } else { name };
            self.add(name, password);
            self.add(name, &percent_encoding::percent_decode_str(password).decode_utf8_lossy());
        }
        // The whole of an argument or a header may be one assignment, with any character in its value.
        if let Some((name, rest)) = value.split_once(['=', ':'])
            && name.chars().all(is_in_name)
            && !rest.starts_with("//")
        {
            self.named(name, rest);
        }
        for (name, part) in value.split([';', '&', '?', ' ']).filter_map(|part| part.split_once('=')) {
            if name.chars().all(is_in_name) {
                self.named(name, part.trim_matches(['"', '\'']));
                self.named(name, &percent_encoding::percent_decode_str(part).decode_utf8_lossy());
            }
        }
    }

    /// serde_json's depth limit bounds the recursion, and each JSON string inside is shorter.
    fn in_json(&mut self, name: &str, json: &Value) {
        match json {
            Value::String(text) => {
                self.named(name, text);
                self.within(name, text);
            }
            Value::Array(items) => items.iter().for_each(|item| self.in_json(name, item)),
            Value::Object(members) => members.iter().for_each(|(name, inner)| self.in_json(name, inner)),
            _ => {}
        }
    }
}

/// As it was written, which a URL parser would not keep. People also leave a `/` in it unescaped.
fn url_password(after_scheme: &str) -> Option<&str> {
    let url = after_scheme.split_whitespace().next()?;
    let authority = url.split(['/', '?']).next()?;
    let is_cut_short =
        !authority.contains(['@', '[']) && authority.split_once(':')?.1.parse::<u16>().is_err();
    let (user, _) = if is_cut_short { url } else { authority }.rsplit_once('@')?;
    user.split_once(':')
        .map(|(_, password)| password)
        .or((user.len() >= MIN_TOKEN_USER_CHARS).then_some(user))
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.-".contains(c)
}

/// A server may print the token of `Bearer <token>` alone.
fn without_scheme(value: &str) -> &str {
    match value.split_once(' ') {
        Some((scheme, rest)) if SCHEMES.iter().any(|known| known.eq_ignore_ascii_case(scheme)) => rest.trim(),
        _ => value,
    }
}

fn is_email(value: &str) -> bool {
    value.split_once('@').is_some_and(|(user, domain)| {
        let ending = domain.rsplit_once('.').map_or("", |(_, ending)| ending);
        !user.is_empty()
            && user.chars().all(|c| is_in_name(c) || c == '+')
            && domain.chars().all(is_in_name)
            && ending.len() >= 2
            && ending.chars().all(|c| c.is_ascii_alphabetic())
    })
}

fn is_path(value: &str) -> bool {
    let Some(rest) = value.strip_prefix('/') else {
        let is_file = value.chars().all(|c| is_in_name(c) || c == '/')
            && [".json", ".pem", ".key", ".txt", ".yaml", ".yml"]
                .iter()
                .any(|ending| value.ends_with(ending));
        return is_file || ["~/", "./", "../"].iter().any(|start| value.starts_with(start));
    };
    // One base64 key in 64 begins with a slash.
    let is_like_base64 = rest.chars().all(|c| c.is_ascii_alphanumeric() || "+/=".contains(c))
        && rest.contains(|c: char| c.is_ascii_uppercase())
        && rest.len() >= MIN_LINE_CHARS;
    let top = rest.split('/').next().unwrap_or_default();
    !is_like_base64 || !top.is_empty() && Path::new("/").join(top).is_dir()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{connections::Connections, yaml::Document};

    /// Each credential as `name=value`, and the warnings.
    fn found(definition: Value) -> (Vec<String>, String) {
        let text = json!({"connections": {"c": definition}}).to_string();
        let env = Env::parse("GH_TOKEN=from-a-variable\nPLAIN=plain-value-1\nOTHER_TOKEN=not-this-ones").0;
        let path = Path::new("/h/config/connections.yaml");
        let read = Connections::read(&Document::parse(path, &text).unwrap(), path, &env).unwrap();
        let secrets =
            read.connectors["c"].secrets.iter().map(|secret| format!("{}={}", secret.name, secret.value));
        (secrets.collect(), read.warnings.iter().map(|warning| format!("{warning}\n")).collect())
    }

    #[test]
    fn a_credential_is_found_wherever_it_is_written() {
        for (mut definition, expected) in [
            (json!({"env": {"API_KEY": "literal-1"}}), "API_KEY=literal-1"),
            (json!({"env": {"X": "${GH_TOKEN}"}}), "GH_TOKEN=from-a-variable"),
            (
                json!({"env": {"AWS_SECRET": "/K7MDENGbPxRfiCY/EXAMPLEKEY"}}),
                "AWS_SECRET=/K7MDENGbPxRfiCY/EXAMPLEKEY",
            ),
            (json!({"env": {"DB": "postgres://u:p%40ssword1@h/db"}}), "DB=p@ssword1"),
            (json!({"env": {"DB": "mysql://u:half/other@h/db"}}), "DB=half/other"),
            (json!({"env": {"DB": "Server=h;Password=in-a-dsn;User=me"}}), "Password=in-a-dsn"),
            (json!({"env": {"H": r#"{"Authorization": "Bearer in-json-1"}"#}}), "Authorization=in-json-1"),
            (
                json!({"env": {"KEY": "-----BEGIN KEY-----\nAAAAAAAAAABBBBBBBBBB\n"}}),
                "KEY=AAAAAAAAAABBBBBBBBBB",
            ),
            (json!({"args": ["--api-key", "after-a-flag"]}), "api-key=after-a-flag"),
            (json!({"args": ["--password=with space&more"]}), "password=with space&more"),
            (json!({"args": ["-e", "PGPASSWORD=for-docker"]}), "PGPASSWORD=for-docker"),
            (json!({"args": ["--header", "Authorization: Bearer in-a-header"]}), "Authorization=in-a-header"),
            (json!({"args": ["redis://:only-a-password@h"]}), "password=only-a-password"),
            (json!({"url": "https://h/mcp?a=1&apiKey=in-a-query"}), "apiKey=in-a-query"),
            (json!({"url": "https://h", "headers": {"X-Api-Key": "in-headers"}}), "X-Api-Key=in-headers"),
            (
                json!({"url": "https://h", "oauth": {"client_secret": "of-the-client"}}),
                "client_secret=of-the-client",
            ),
            (json!({"env": {"WHO": "me@example.com"}, "secrets": ["WHO"]}), "WHO=me@example.com"),
            (json!({"secrets": ["${PLAIN}"]}), "PLAIN=plain-value-1"),
            (json!({"secrets": ["PLAIN"]}), "PLAIN=plain-value-1"),
            (json!({"secrets": ["written-out"]}), "secret=written-out"),
        ] {
            if definition["url"].is_null() {
                definition["command"] = "run".into();
            }
            let (secrets, warnings) = found(definition);
            assert!(
                secrets.contains(&expected.to_owned()) && warnings.is_empty(),
                "{expected}: {secrets:?} {warnings}"
            );
        }
    }

    #[test]
    fn ordinary_values_are_left_alone() {
        let env = json!({
            "TOKEN": "7-chars", "AUTH": "someone@example.com", "CREDENTIALS": "/tmp/Keys/serviceAccount1",
            "SSH_KEY": "~/.ssh/id_ed25519", "KEY": "keys/client.json", "TOKEN_URL": "https://user@h:8080/token",
            "AUTHOR": "${PLAIN}", "SITE": "https://h:8080/users/me@example.com", "SECRET": "${UNSET_ONE}",
        });
        let args = json!(["--no-auth", "--read-only", "--token=short", "positional"]);
        assert_eq!(found(json!({"command": "run", "env": env, "args": args})).0, [""; 0]);
    }

    #[test]
    fn an_entry_that_hides_nothing_is_reported_without_its_value() {
        let (_, warnings) =
            found(json!({"command": "run", "secrets": ["tiny", "MISSPELT_NAME", "${UNSET}"]}));
        let expected = ["secrets.0: a value of fewer", "secrets.1: no variable", "secrets.2: no variable"];
        assert!(
            expected.iter().all(|part| warnings.contains(part)) && !warnings.contains("tiny"),
            "{warnings}"
        );
    }
}
