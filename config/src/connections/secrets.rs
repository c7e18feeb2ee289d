//! The credentials in a connector's definition.

use switchboard_secrets::{MIN_CHARS, Secret, Setting};

use super::definition::Transport;
use crate::env::Env;

/// The credentials of one connector, and what is wrong with entries of its `secrets:`, by their
/// index. `variables` are the names that its definition expands.
pub(crate) fn find(
    transport: &Transport,
    listed: &[&str],
    variables: &[String],
    env: &Env,
) -> (Vec<Secret>, Vec<(usize, &'static str)>) {
    // The place where a variable is used says whether a random look matters.
    let variables = variables.iter().filter_map(|name| Some(Setting::inherited(name, env.get(name)?)));
    let mut settings = Vec::new();
    let members = match transport {
        Transport::Stdio(program) => {
            settings
                .extend(program.env.iter().map(|(name, value)| Setting::new(name, value)).chain(variables));
            settings.extend(Setting::arguments(&program.args));
            &program.env
        }
        Transport::Remote(remote) => {
            settings
                .extend(variables.chain(remote.headers.iter().map(|(name, it)| Setting::header(name, it))));
            settings
                .extend(remote.oauth.client_secret.as_deref().map(|it| Setting::new("client_secret", it)));
            settings.push(Setting::new("", &remote.url));
            &remote.headers
        }
    };
    let (mut secrets, mut problems) = (Vec::new(), Vec::new());
    for (index, entry) in listed.iter().enumerate() {
        match from_list(entry, members.get(*entry).map(String::as_str), env) {
            Ok(secret) => secrets.push(secret),
            Err(problem) => problems.push((index, problem)),
        }
    }
    secrets.extend(settings.into_iter().flat_map(Setting::secrets));
    (secrets, problems)
}

/// An entry of `secrets:` is a name, a `${VARIABLE}` or the value itself. `own` is the value of the
/// connector's `env` key or header of that name.
fn from_list(entry: &str, own: Option<&str>, env: &Env) -> Result<Secret, &'static str> {
    let (mut variables, mut unset) = (Vec::new(), Vec::new());
    Env::default().expand(entry, &mut variables);
    let expanded = env.expand(entry, &mut unset);
    let (name, value) = match own.or_else(|| env.get(entry)) {
        Some(value) => (entry, value),
        None => (variables.first().map_or("secret", String::as_str), expanded.as_str()),
    };
    let is_like_a_name = entry.contains('_') && entry.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    if !unset.is_empty() || is_like_a_name && value == entry {
        return Err("no variable of this name is set. Add it to an env file, then run `sb reload`.");
    }
    let secret = Some(Secret::listed(name, value)).filter(|it| it.value().chars().count() >= MIN_CHARS);
    secret.ok_or("a value of fewer than 3 characters is not redacted")
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use serde_json::{Value, json};

    use super::*;
    use crate::{connections::Connections, yaml::Document};

    /// Each credential as `name=value`, and the warnings.
    fn found(definition: Value) -> (Vec<String>, String) {
        let text = json!({"connections": {"c": definition}}).to_string();
        let env = Env::parse("GH_TOKEN=from-a-variable\nPLAIN=plain-value-1\nOTHER_TOKEN=not-this-ones").0;
        let path = Path::new("/h/config/connections.yaml");
        let read = Connections::read(&Document::parse(path, &text).unwrap(), path, &env).unwrap();
        let secrets =
            read.connectors["c"].secrets.iter().map(|secret| format!("{}={}", secret.name(), secret.value()));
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
            (json!({"env": {"DB": "postgres://u:p%40ssword1@h/db"}}), "DB=p%40ssword1"),
            (json!({"env": {"DB": "mysql://u:half/other@h/db"}}), "DB=half/other"),
            (json!({"env": {"DB": "Server=h;Password=in-a-dsn;User=me"}}), "Password=in-a-dsn"),
            (json!({"env": {"H": r#"{"Authorization": "Bearer in-json-1"}"#}}), "Authorization=in-json-1"),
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
             "AUTH": "someone@example.com", "CREDENTIALS": "/tmp/Keys/serviceAccount1",
            "SSH_KEY": "~/.ssh/id_ed25519", "KEY": "keys/client.json", "TOKEN_URL": "https://user@h:8080/token",
            "AUTHOR": "${PLAIN}", "SITE": "https://h:8080/users/me@example.com", "SECRET": "${UNSET_ONE}",
        });
        let args = json!(["--no-auth", "--read-only", "positional"]);
        assert_eq!(found(json!({"command": "run", "env": env, "args": args})).0, [""; 0]);
    }

    #[test]
    fn an_entry_that_hides_nothing_is_reported_without_its_value() {
        let (_, warnings) = found(json!({"command": "run", "secrets": ["xy", "MISSPELT_NAME", "${UNSET}"]}));
        let expected = ["secrets.0: a value of fewer", "secrets.1: no variable", "secrets.2: no variable"];
        assert!(
            expected.iter().all(|part| warnings.contains(part)) && !warnings.contains("xy"),
            "{warnings}"
        );
    }
}
