//! A value in a client's entry: plain text, and the variables that the client would fill in.

use std::{path::Path, sync::LazyLock};

use anyhow::{Context, Result, bail};
use regex::Regex;
use switchboard_process::{environment::is_variable_name, home};

use crate::{
    client::{Client, ClientEnv, Placeholders},
    files::Folders,
};

pub const WORKSPACE: &str = "${workspaceFolder}";

/// `${…}` with defaults two deep, Gemini CLI's `$NAME`, and OpenCode's `{env:…}` and `{file:…}`.
static PLACEHOLDER: LazyLock<Regex> = LazyLock::new(|| {
    let braced = r"\$\{(?<braced>(?:\$\{(?:\$\{[^}]*\}|[^}])*\}|[^}])*)\}";
    Regex::new(&format!(r"{braced}|\$(?<bare>[A-Za-z_][A-Za-z0-9_]*)|\{{(?<open>(?:env|file):[^}}]*)\}}"))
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

    /// A path that starts at the workspace. `rest` is empty, or begins with a slash.
    pub fn in_workspace(rest: &str) -> Self {
        let mut text = Self(vec![Piece::Variable("workspaceFolder".into())]);
        text.push_plain(rest);
        text
    }

    pub fn append(&mut self, other: Self) {
        for piece in other.0 {
            match piece {
                Piece::Plain(plain) => self.push_plain(&plain),
                piece => self.0.push(piece),
            }
        }
    }

    /// The text with its secrets blanked: for inspection, never for saving.
    pub fn preview(&self) -> String {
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

    pub env: Option<&'a ClientEnv>,
    /// For naming files in errors.
    pub folders: Option<&'a Folders>,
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
            let inner = match self.client.map(|client| &client.profile().placeholders) {
                Some(Placeholders::None) => None,
                Some(Placeholders::BracedOrBare) => found.name("braced").or(found.name("bare")),
                Some(Placeholders::Braced) => found.name("braced"),
                None => found.name("braced").or(found.name("open")),
            };
            let Some(inner) = inner.filter(|inner| !self.own.iter().any(|own| own == inner.as_str())) else {
                continue;
            };
            let whole = found.get_match();
            text.push_plain(&written[done..whole.start()]);
            done = whole.end();
            text.append(self.fill(inner.as_str().trim())?);
        }
        text.push_plain(&written[done..]);
        Ok(text)
    }

    /// A variable as the client has it: from a file of its own, or else from the shell.
    pub fn variable(&self, name: &str) -> Result<Piece> {
        let Some(env) = self.env else { return Ok(Piece::Variable(name.to_owned())) };
        let show = |file: &Path| self.folders.map_or_else(|| file.display().to_string(), |it| it.show(file));
        if let Some(file) = env.varying.set.get(name) {
            bail!("{name} differs from folder to folder, since {} sets it", show(file));
        } else if let Some(value) = env.values.get(name) {
            return Ok(Piece::Secret(value.clone()));
        } else if let Some(file) = env.varying.source_of(name) {
            bail!("{name} may differ from folder to folder, since {} may set any variable", show(file));
        } else if let Some(file) = env.only_here.source_of(name) {
            bail!("this shell may have {name} from {}. Run this again from another folder", show(file));
        }
        Ok(Piece::Variable(name.to_owned()))
    }

    fn fill(&mut self, inner: &str) -> Result<Text> {
        let inner = inner.strip_prefix("env:").unwrap_or(inner).trim_start();
        let (name, default) =
            inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));

        let piece = match name {
            "userHome" => Piece::Variable("HOME".into()),
            "pathSeparator" | "/" => Piece::Plain("/".into()),
            "workspaceFolder" | "workspaceRoot" | "cwd" | "PWD" | "CLAUDE_PROJECT_DIR" => {
                self.names_folder = true;
                Piece::Variable("workspaceFolder".into())
            }
            "workspaceFolderBasename" => {
                self.names_folder = true;
                Piece::Variable(name.into())
            }
            _ if is_variable_name(name) => match (self.variable(name)?, default) {
                (Piece::Variable(_), Some(default)) => return self.with_default(name, default),
                (piece, _) => piece,
            },
            _ => {
                let id = name
                    .strip_prefix("input:")
                    .with_context(|| format!("only the client can fill in ${{{name}}}"))?;
                let id = id.to_ascii_uppercase().replace(|c: char| !c.is_ascii_alphanumeric(), "_");
                self.inputs.push(format!("INPUT_{id}"));
                Piece::Variable(format!("INPUT_{id}"))
            }
        };
        Ok(Text(vec![piece]))
    }

    fn with_default(&mut self, name: &str, default: &str) -> Result<Text> {
        let default = self.read(default)?;
        // A value from a client's file must not be written into the definition, so the choice is made now.
        let inner = match default.0.iter().any(|piece| matches!(piece, Piece::Secret(_))) {
            true if home::variable(name).is_none() => return Ok(default),
            true => name.to_owned(),
            false => format!("{name}:-{}", default.preview()),
        };
        Ok(Text(vec![Piece::Variable(inner)]))
    }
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
    fn a_default_may_hold_a_variable() {
        let read = variables(Some(Client::ClaudeCode), "${A:-${env:B:-${userHome}}/data} ${C}");
        assert_eq!(read, ["A:-${B:-${HOME}}/data", "C"]);
    }
}
