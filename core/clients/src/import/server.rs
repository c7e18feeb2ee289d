//! A server in Switchboard's terms, with its secrets separated from its definition.

use indexmap::IndexMap;
use serde_json::{Map, Value};
use switchboard_proto::v1::{CandidateSecret, ConnectorCandidate};
use switchboard_secrets::{Setting, is_secret_name};

use super::text::{Piece, Text};

/// Such as `uv tool run PACKAGE`. Later words are the server's own arguments.
const MAX_PACKAGE_WORDS: usize = 4;

#[derive(Default)]
pub struct Server {
    pub command: Option<Text>,
    pub args: Vec<Text>,
    pub env: IndexMap<String, Text>,
    pub cwd: Option<Text>,

    pub url: Option<Text>,
    pub headers: IndexMap<String, Text>,
    pub client_id: Option<Text>,
    pub client_secret: Option<Text>,
    /// The rest of `oauth:`.
    pub oauth: Map<String, Value>,
    /// Other keys of `connections.yaml`, as they are to be written.
    pub settings: Map<String, Value>,
}

impl Server {
    /// The command and its arguments, for inspection only.
    pub fn words(&self) -> Vec<String> {
        self.command.iter().chain(&self.args).map(Text::preview).collect()
    }

    /// The words that may name its program or package, in lower case and without their folders.
    pub fn packages(&self) -> Vec<String> {
        let is_plain = |word: &String| !word.starts_with(['-', '$']) && !word.contains([' ', '=']);
        let words = self.words().into_iter().filter(is_plain);
        let last = |word: String| match (word.rsplit_once("node_modules/"), word.rsplit_once('/')) {
            // `node …/node_modules/@playwright/mcp/cli.js` names its package in the folders.
            (Some((_, in_package)), _) => in_package.to_lowercase(),
            (_, Some((_, name))) if !word.starts_with('@') => name.to_lowercase(),
            _ => word.to_lowercase(),
        };
        words.filter(|word| !word.contains("://")).take(MAX_PACKAGE_WORDS).map(last).collect()
    }

    /// Whether it is given a credential or an address, as the client of a service is.
    pub fn names_a_service(&self) -> bool {
        let is_address =
            |text: &Text| text.preview().contains("://") && !text.preview().starts_with("sqlite");
        let is_flag =
            |word: &String| word.starts_with('-') && word.split('=').next().is_some_and(is_secret_name);
        self.env.keys().any(|name| is_secret_name(name))
            || self.args.iter().chain(self.env.values()).any(is_address)
            || self.words().iter().any(is_flag)
    }

    pub fn candidate(&self, names: Vec<String>) -> ConnectorCandidate {
        let (mut secrets, mut definition) = (SecretCollector::default(), Map::new());
        let mut set = |key: &str, value: Value| {
            if !(value.is_null() || value == Value::Array(Vec::new()) || value == Value::Object(Map::new())) {
                definition.insert(key.to_owned(), value);
            }
        };
        let command = self.command.as_ref().map(|text| secrets.write(text, "COMMAND", Position::Open));
        set("command", command.into());
        let words = self.words();
        let args = self.args.iter().zip(&words).map(|(arg, before)| {
            let is_flagged = before.starts_with('-') && !before.contains('=') && is_secret_name(before);
            let label = if is_flagged { before.trim_start_matches('-') } else { "ARG" };
            secrets.write(arg, label, Position::After(before))
        });
        set("args", args.collect());
        set("env", secrets.write_map(&self.env, Position::Variable));
        set("cwd", self.cwd.as_ref().map(|text| secrets.write(text, "CWD", Position::Open)).into());

        set("url", self.url.as_ref().map(|text| secrets.write(text, "URL", Position::After(""))).into());
        set("headers", secrets.write_map(&self.headers, Position::Header));
        let id = self.client_id.as_ref().map(|text| secrets.write(text, "CLIENT_ID", Position::Open));
        let mut oauth = Map::from_iter(id.map(|id| ("client_id".to_owned(), id.into())));
        oauth.extend(self.oauth.clone());
        let secret =
            self.client_secret.as_ref().map(|text| secrets.write(text, "CLIENT_SECRET", Position::Variable));
        oauth.extend(secret.map(|secret| ("client_secret".to_owned(), secret.into())));
        set("oauth", oauth.into());
        definition.extend(self.settings.clone());
        let definition_json = Value::from(definition).to_string();
        ConnectorCandidate { names, definition_json, secrets: secrets.0, ..Default::default() }
    }
}

/// Where a value is in the definition, which decides how secrets are found in it.
#[derive(Clone, Copy)]
enum Position<'a> {
    /// It never holds a secret.
    Open,
    Variable,
    Header,
    /// An argument, after this one.
    After(&'a str),
}

#[derive(Default)]
struct SecretCollector(Vec<CandidateSecret>);

impl SecretCollector {
    fn keep(&mut self, label: &str, value: &str) -> String {
        self.0.push(CandidateSecret { label: label.to_owned(), value: value.to_owned() });
        format!("${{secret:{}}}", self.0.len() - 1)
    }

    fn write_map(&mut self, members: &IndexMap<String, Text>, position: Position) -> Value {
        members.iter().map(|(name, text)| (name.clone(), self.write(text, name, position))).collect()
    }

    fn write(&mut self, text: &Text, label: &str, position: Position) -> String {
        let secret_parts = |plain| match position {
            Position::Open => Vec::new(),
            // Beside a variable, plain text is only its frame, as in `Bearer ${TOKEN}`.
            _ if text.0.len() > 1 => Setting::new("", plain).ranges(),
            Position::Variable => Setting::new(label, plain).ranges(),
            Position::Header => Setting::header(label, plain).ranges(),
            Position::After(before) => Setting::argument(before, plain).ranges(),
        };
        let mut written = String::new();
        for piece in &text.0 {
            match piece {
                Piece::Variable(name) => written += &format!("${{{name}}}"),
                Piece::Plain(text) | Piece::Secret(text) if text.is_empty() => {}
                Piece::Secret(value) => written += &self.keep(label, value),
                // The core expands in one pass, so this is how a literal `${` stays one.
                Piece::Plain(text) if text.contains("${") => written += &self.keep(label, text),
                Piece::Plain(text) => {
                    let mut done = 0;
                    for part in secret_parts(text) {
                        written += &text[done..part.start];
                        done = part.end;
                        written += &self.keep(label, &text[part]);
                    }
                    written += &text[done..];
                }
            }
        }
        written
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn split_secrets(args: &[&str]) -> (Vec<String>, Vec<String>) {
        let args = args.iter().map(|arg| Text::plain(*arg)).collect();
        let candidate =
            Server { command: Some(Text::plain("run")), args, ..Server::default() }.candidate(Vec::new());
        let definition: Value = serde_json::from_str(&candidate.definition_json).unwrap();
        let secrets = candidate.secrets.into_iter().map(|secret| secret.value).collect();
        (serde_json::from_value(definition["args"].clone()).unwrap(), secrets)
    }

    #[test]
    fn secrets_are_found_wherever_people_put_them() {
        for (args, secret) in [
            (&["--api-key", "hunter2"][..], "hunter2"),
            (&["--access-token=hunter2"], "hunter2"),
            (&["--password=hun&ter2"], "hun&ter2"),
            (&["redis://:hun/ter2@db"], "hun/ter2"),
            (&["-e", "DB_PASSWORD=hunter2"], "hunter2"),
            (&["postgres://app:hun@ter2@db/app"], "hun@ter2"),
            (&["https://a.example/mcp?x=1&apiKey=hunter2&y=2"], "hunter2"),
            (&["https://a.example/s/Zm9vYmFyMTIzNDU2Nzg5MA==/mcp"], "Zm9vYmFyMTIzNDU2Nzg5MA=="),
            (&["--header", "Authorization: Bearer hunter2"], "hunter2"),
            (&["--config", r#"{"token":"hunter2"}"#], "hunter2"),
            (&["sk-live-abcdefghijkl"], "sk-live-abcdefghijkl"),
        ] {
            assert_eq!(split_secrets(args).1, [secret], "{args:?}");
        }
    }

    #[test]
    fn ordinary_arguments_stay_readable() {
        let args = [
            "-y",
            "@modelcontextprotocol/server-filesystem@2026.1.14",
            "/home/u/docs",
            "--no-auth",
            "--port=80",
        ];
        assert_eq!(split_secrets(&args).0, args);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn filling_the_secrets_in_again_gives_the_argument(
            arg in r"(key=|Bearer |://u:|@|\$|\{|\}|é| |/|a1b2c3d4e5f6a7b8|sk-abcdefgh){1,6}",
        ) {
            let (written, secrets) = split_secrets(&[&arg]);
            let mut pieces = written[0].split("${");
            let mut filled = pieces.next().unwrap().to_owned();
            for (piece, secret) in pieces.zip(secrets.iter().map(Some).chain([None])) {
                filled += &format!("{}{}", secret.unwrap(), piece.split_once('}').unwrap().1);
            }
            prop_assert_eq!(filled, arg);
        }
    }
}
