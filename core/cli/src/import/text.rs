//! A value in a client's entry: plain text, and the variables that the client would fill in.

use std::{collections::HashMap, path::Path, sync::LazyLock};

use anyhow::{Context, Result, bail};
use regex::Regex;

use crate::client::Client;

/// `${…}`, Gemini CLI's `$NAME`, and OpenCode's `{env:…}` and `{file:…}`.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\{(?<braced>[^}]*)\}|\$(?<bare>[A-Za-z_][A-Za-z0-9_]*)|\{(?<open>(?:env|file):[^}]*)\}")
        .expect("a valid pattern")
});

#[derive(Clone, PartialEq)]
pub enum Piece {
    Plain(String),
    /// Read from a client's env file.
    Secret(String),
    /// `NAME` or `NAME:-default`, left for the core to fill in.
    Variable(String),
}

#[derive(Clone, Default, PartialEq)]
pub struct Text(pub Vec<Piece>);

impl Text {
    pub fn plain(text: impl Into<String>) -> Self {
        Self(vec![Piece::Plain(text.into())])
    }

    pub fn variable(name: &str) -> Self {
        Self(vec![Piece::Variable(name.to_owned())])
    }

    /// For looking at, never for saving.
    pub fn sketch(&self) -> String {
        let piece = |piece: &Piece| match piece {
            Piece::Plain(text) => text.clone(),
            Piece::Secret(_) => "${}".to_owned(),
            Piece::Variable(name) => format!("${{{name}}}"),
        };
        self.0.iter().map(piece).collect()
    }

    fn push_plain(&mut self, text: &str) {
        match self.0.last_mut() {
            Some(Piece::Plain(last)) => last.push_str(text),
            _ if text.is_empty() => {}
            _ => self.0.push(Piece::Plain(text.to_owned())),
        }
    }
}

/// Reads values as one client does.
#[derive(Default)]
pub struct Reader<'a> {
    pub client: Option<Client>,
    pub project: Option<&'a Path>,
    /// Variables that the client takes from a file of its own.
    pub known: HashMap<String, String>,
    /// Variables that the entry itself sets. A client cannot mean those: the server fills them in.
    pub own: Vec<String>,
    /// Set once a value has named the client's folder.
    pub names_folder: bool,
    /// The variables that stand for VS Code's inputs.
    pub inputs: Vec<String>,
}

impl Reader<'_> {
    pub fn read(&mut self, written: &str) -> Result<Text> {
        let (mut text, mut done) = (Text::default(), 0);
        for found in PLACEHOLDER.captures_iter(written) {
            let inner = match self.client {
                Some(Client::Codex | Client::ClaudeDesktop) => None,
                Some(Client::Gemini) => found.name("braced").or(found.name("bare")),
                Some(_) => found.name("braced"),
                None => found.name("braced").or(found.name("open")),
            };
            let Some(inner) = inner.filter(|inner| !self.own.iter().any(|own| own == inner.as_str())) else {
                continue;
            };
            let whole = found.get_match();
            text.push_plain(&written[done..whole.start()]);
            done = whole.end();
            match self.fill(inner.as_str().trim())? {
                Piece::Plain(plain) => text.push_plain(&plain),
                other => text.0.push(other),
            }
        }
        text.push_plain(&written[done..]);
        Ok(text)
    }

    fn fill(&mut self, inner: &str) -> Result<Piece> {
        let inner = inner.strip_prefix("env:").unwrap_or(inner).trim_start();
        let name = inner.split_once(":-").map_or(inner, |(name, _)| name);
        let is_name =
            |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        Ok(match name {
            "userHome" => Piece::Variable("HOME".into()),
            "pathSeparator" | "/" => Piece::Plain("/".into()),
            "workspaceFolder"
            | "workspaceRoot"
            | "workspaceFolderBasename"
            | "cwd"
            | "PWD"
            | "CLAUDE_PROJECT_DIR" => {
                self.names_folder = true;
                let project =
                    self.project.with_context(|| format!("${{{name}}} differs from project to project"))?;
                let part =
                    if name.ends_with("Basename") { project.file_name() } else { Some(project.as_os_str()) };
                Piece::Plain(part.unwrap_or_default().to_string_lossy().into_owned())
            }
            _ if is_name(name) => {
                self.known.get(name).cloned().map_or_else(|| Piece::Variable(inner.into()), Piece::Secret)
            }
            _ => match name.strip_prefix("input:") {
                Some(id) => {
                    let id = id.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                    self.inputs.push(format!("INPUT_{id}"));
                    Piece::Variable(format!("INPUT_{id}"))
                }
                None => bail!("only the client can fill in ${{{name}}}"),
            },
        })
    }
}

/// The `KEY=value` lines of a client's env file. `$` means itself, as it does to those clients.
pub fn env_file(text: &str) -> Vec<(String, String)> {
    static LINE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?mR)^[ \t]*(?:export[ \t]+)?([\w.-]+)[ \t]*=[ \t]*(?:"([^"]*)"|'([^']*)'|(.*?))(?:[ \t]+#.*)?[ \t]*$"#)
            .expect("a valid pattern")
    });
    let pair = |line: regex::Captures| {
        let (_, [name, value]) = line.extract();
        (name.to_owned(), value.to_owned())
    };
    LINE.captures_iter(text.trim_start_matches('\u{feff}')).map(pair).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(client: Option<Client>, written: &str) -> Vec<String> {
        let text = Reader { client, own: vec!["OWN".into()], ..Reader::default() }.read(written).unwrap();
        text.0
            .into_iter()
            .filter_map(|piece| if let Piece::Variable(name) = piece { Some(name) } else { None })
            .collect()
    }

    #[test]
    fn each_client_has_its_own_placeholders() {
        let written = "$A ${B} ${env:C} ${D:-x y} {env:E} ${OWN} ${input:my-key}";
        assert_eq!(variables(Some(Client::Codex), written), [""; 0]);
        assert_eq!(variables(Some(Client::Gemini), written), ["A", "B", "C", "D:-x y", "INPUT_MY_KEY"]);
        assert_eq!(variables(Some(Client::ClaudeCode), written), ["B", "C", "D:-x y", "INPUT_MY_KEY"]);
        assert_eq!(variables(None, written), ["B", "C", "D:-x y", "E", "INPUT_MY_KEY"]);
    }

    #[test]
    fn an_env_file_is_read_as_clients_read_it() {
        let read = env_file("\u{feff}A=p$x#1 # why\r\n# B=no\r\nexport C = 'q #r'\r\nD=\r\nE=\"one\ntwo\"\n");
        let expected = [("A", "p$x#1"), ("C", "q #r"), ("D", ""), ("E", "one\ntwo")];
        assert_eq!(read, expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
}
