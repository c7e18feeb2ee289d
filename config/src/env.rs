//! Variables: the process's, those of env files, and `${NAME}` in definitions.

use std::{collections::BTreeMap, fmt};

use wildmatch::WildMatch;

use crate::yaml::BOM;

/// How many defaults may stand inside one another.
const MAX_NESTING: usize = 8;
/// What a connector inherits, beside `XDG_*`.
const INHERITED: [&str; 8] = ["PATH", "HOME", "USER", "LANG", "LC_ALL", "TERM", "SHELL", "TMPDIR"];
const INHERITED_IN_ANY_CASE: [&str; 10] = [
    "TEMP",
    "TMP",
    "LOGNAME",
    "SYSTEMROOT",
    "COMSPEC",
    "USERPROFILE",
    "APPDATA",
    "LOCALAPPDATA",
    "PROGRAMDATA",
    "WINDIR",
];

/// How to reach the network from this machine. Inherited in any case.
const NETWORK: [&str; 9] = [
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
];
/// Where the user's toolchains and desktop are. A confined server gets none of them.
pub const USER_SESSION: [&str; 19] = [
    "NVM_DIR",
    "VOLTA_HOME",
    "PNPM_HOME",
    "BUN_INSTALL",
    "ASDF_DIR",
    "ASDF_DATA_DIR",
    "PYENV_ROOT",
    "JAVA_HOME",
    "GOROOT",
    "GOPATH",
    "CARGO_HOME",
    "RUSTUP_HOME",
    "DOTNET_ROOT",
    "DOCKER_HOST",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "DBUS_SESSION_BUS_ADDRESS",
    "SSH_AUTH_SOCK",
];

#[derive(Clone, Default, PartialEq)]
pub struct Env(BTreeMap<String, String>);

impl fmt::Debug for Env {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_set().entries(self.0.keys()).finish()
    }
}

impl FromIterator<(String, String)> for Env {
    fn from_iter<I: IntoIterator<Item = (String, String)>>(variables: I) -> Self {
        Self(variables.into_iter().collect())
    }
}

impl Env {
    pub fn of_process() -> Self {
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        std::env::vars_os().filter_map(text).filter(|(_, value)| !value.is_empty()).collect()
    }

    /// The variables of an env file, and the numbers of the lines that are neither one nor a comment.
    /// `$`, `#` and `\` are literal, since passwords hold them; a dotenv crate would interpret them.
    pub fn parse(text: &str) -> (Self, Vec<usize>) {
        let (mut variables, mut skipped) = (BTreeMap::new(), Vec::new());
        let lines = text.trim_start_matches(BOM).lines().flat_map(|line| line.split('\r'));
        for (index, line) in lines.map(str::trim).enumerate() {
            match assignment(line) {
                Some((name, value)) => drop(variables.insert(name.to_owned(), value.to_owned())),
                None if line.is_empty() || line.starts_with('#') => {}
                None => skipped.push(index + 1),
            }
        }
        (Self(variables), skipped)
    }

    /// A variable's value. An empty one counts as unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// These variables, with those of `stronger` over them.
    pub fn under(mut self, stronger: &Self) -> Self {
        self.0.extend(stronger.0.clone());
        self
    }

    /// The few that a child process may have.
    pub fn inheritable(&self) -> Self {
        let allowed = |name: &str| {
            INHERITED.contains(&name)
                || name.starts_with("XDG_")
                || USER_SESSION.contains(&name)
                || INHERITED_IN_ANY_CASE.iter().chain(&NETWORK).any(|known| known.eq_ignore_ascii_case(name))
        };
        // A value that starts with () is an exported shell function.
        self.0.clone().into_iter().filter(|(name, value)| allowed(name) && !value.starts_with("()")).collect()
    }

    /// The variables that one of the patterns names, but for Switchboard's own.
    pub fn matching<'a>(&'a self, patterns: &'a [String]) -> impl Iterator<Item = (String, String)> + 'a {
        let is_named = |name: &str| patterns.iter().any(|pattern| WildMatch::new(pattern).matches(name));
        let named = self.iter().filter(move |(name, _)| !name.starts_with("SB_") && is_named(name));
        named.map(|(name, value)| (name.to_owned(), value.to_owned()))
    }

    /// Replaces `${NAME}`, `${env:NAME}`, `${NAME:-default}` and `${userHome}`, in one pass. An
    /// unset one with no default stays as written, and its name is added to `unset`.
    pub fn expand(&self, text: &str, unset: &mut Vec<String>) -> String {
        self.expand_nested(text, unset, MAX_NESTING)
    }

    fn expand_nested(&self, text: &str, unset: &mut Vec<String>, depth: usize) -> String {
        let (mut expanded, mut rest) = (String::new(), text);
        while let Some((before, (inner, after))) =
            rest.split_once("${").and_then(|(before, open)| Some((before, split_at_close(open)?)))
        {
            let (name, default) = inner.split_once(":-").map_or((inner, None), |(a, b)| (a, Some(b)));
            let name = match name.trim() {
                "userHome" => "HOME",
                name => name.strip_prefix("env:").unwrap_or(name).trim(),
            };
            expanded.push_str(before);
            match (self.get(name), default) {
                (Some(value), _) => expanded.push_str(value),
                (None, Some(default)) if depth > 0 => {
                    expanded.push_str(&self.expand_nested(default, unset, depth - 1));
                }
                (None, _) => {
                    expanded.extend(["${", inner, "}"]);
                    unset.push(name.to_owned());
                }
            }
            rest = after;
        }
        expanded + rest
    }
}

/// The text of an env file with these variables at its end. No value may hold a line break.
pub fn append(saved: &str, variables: &[(String, String)]) -> String {
    let end = if saved.contains("\r\n") { "\r\n" } else { "\n" };
    let is_open = !saved.trim_start_matches(BOM).is_empty() && !saved.ends_with('\n');
    let lines: String =
        variables.iter().map(|(name, value)| format!("{name}={}{end}", quote(value))).collect();
    [saved, if is_open { end } else { "" }, &lines].concat()
}

/// The text of an env file with this variable set where it stood, or else at the end, or without it.
pub fn replace(saved: &str, name: &str, value: Option<&str>) -> String {
    let (text, mut new) =
        (saved.trim_start_matches(BOM), value.map(|value| (name.to_owned(), value.to_owned())));
    let mut edited = saved[..saved.len() - text.len()].to_owned();
    for line in lines_with_ends(text) {
        match assignment(line.trim()) {
            Some((found, _)) if found == name => {
                let lead = &line[..line.find('=').unwrap_or_default()];
                let end = &line[line.trim_end_matches(['\r', '\n']).len()..];
                edited.extend(new.take().map(|(_, value)| format!("{lead}={}{end}", quote(&value))));
            }
            _ => edited += line,
        }
    }
    if new.is_some() { append(&edited, new.as_slice()) } else { edited }
}

/// As [`Env::parse`] has them: a CR ends one too.
fn lines_with_ends(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let end = text
            .find(['\r', '\n'])
            .map_or(text.len(), |at| at + 1 + usize::from(text[at..].starts_with("\r\n")));
        let line;
        (line, text) = text.split_at(end);
        (end > 0).then_some(line)
    })
}

/// What stands before and after the `}` that closes a `${`.
fn split_at_close(open: &str) -> Option<(&str, &str)> {
    let mut depth = 0;
    for (at, mark) in open.match_indices(['{', '}']) {
        match mark {
            "{" => depth += usize::from(open[..at].ends_with('$')),
            _ if depth == 0 => return Some((&open[..at], &open[at + 1..])),
            _ => depth -= 1,
        }
    }
    None
}

fn assignment(line: &str) -> Option<(&str, &str)> {
    let (name, value) = line.split_once('=')?;
    let name = name.trim_end();
    let name =
        name.strip_prefix("export").filter(|rest| rest.starts_with([' ', '\t'])).map_or(name, str::trim);
    let valid = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    valid.then(|| (name, unquote(value.trim())))
}

/// Drops one pair of outer quotes, and a comment after them.
fn unquote(value: &str) -> &str {
    let within = |quote: char| {
        let rest = value.strip_prefix(quote)?;
        let (whole, mut quotes_left) = (rest.strip_suffix(quote), rest.matches(quote).count());
        for (at, _) in rest.match_indices(quote) {
            quotes_left -= 1;
            let after = &rest[at + 1..];
            // A lone quote at the very end closes the value, and is no part of a comment.
            if after.starts_with([' ', '\t'])
                && after.trim_start().starts_with('#')
                && (whole.is_none() || quotes_left % 2 == 0)
            {
                return Some(&rest[..at]);
            }
        }
        whole
    };
    within('"').or_else(|| within('\'')).unwrap_or(value)
}

/// The first way of writing it that reads back.
fn quote(value: &str) -> String {
    let mut quoted = [format!("'{value}'"), format!("\"{value}\"")].into_iter();
    quoted.find(|quoted| unquote(quoted) == value).unwrap_or_else(|| value.to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn replacing_one_variable_keeps_the_others_whatever_ends_a_line() {
        for end in ["\n", "\r\n", "\r"] {
            let file = |lines: &str| lines.replace(' ', end);
            assert_eq!(replace(&file("A=1 B=2 C=3 "), "A", Some("9")), file("A='9' B=2 C=3 "));
            assert_eq!(replace(&file("A=1 B=2 C=3 "), "B", None), file("A=1 C=3 "));
        }
    }

    #[test]
    fn an_env_file_keeps_what_passwords_hold() {
        let text =
            "\u{feff}A=p$x#1\\n # kept\r\n\r\n# note\r\nexport B = 'q=\"r'\r\nnot a line\r\nexport=\"\r\n";
        let (env, skipped) = Env::parse(text);
        let expected = [("A", "p$x#1\\n # kept"), ("B", "q=\"r"), ("export", "\"")];
        assert_eq!((env.iter().collect::<Vec<_>>(), skipped), (expected.to_vec(), vec![5]));
    }

    #[test]
    fn a_carriage_return_alone_ends_a_line() {
        let (env, skipped) = Env::parse("# shop\rA=1\rB=2\r\nwrong\r");
        assert_eq!((Vec::from_iter(env.iter()), skipped), (vec![("A", "1"), ("B", "2")], vec![4]));
    }

    #[test]
    fn a_comment_may_follow_a_quoted_value() {
        for (written, value) in [
            (r#""corner" # checked"#, "corner"),
            ("'corner'\t# don't", "corner"),
            ("'corner' # was 'edge'", "corner"),
            (r#""a # b" # c"#, "a # b"),
            ("'a' # b'", "a' # b"),
            ("'a'#b", "'a'#b"),
        ] {
            assert_eq!(Env::parse(&format!("K={written}")).0.get("K"), Some(value), "{written}");
        }
    }

    #[test]
    fn expansion_is_one_pass_and_names_what_is_unset() {
        let env = Env::parse("A=${B}\nB=b\nEMPTY=\nHOME=/h").0;
        let mut unset = Vec::new();
        let expanded = env.expand("${A} ${ env:B } ${userHome} $B ${EMPTY} ${NO} ${", &mut unset);
        assert_eq!(expanded, "${B} b /h $B ${EMPTY} ${NO} ${");
        assert_eq!(unset, ["EMPTY", "NO"]);
    }

    #[test]
    fn a_default_stands_in_for_an_unset_or_empty_variable() {
        let (env, mut unset) = (Env::parse("A=a\nEMPTY=").0, Vec::new());
        let expanded = env.expand("${A:-x} ${EMPTY:-y} ${env:NO:-sqlite:///a:-b} <${NO:-}>", &mut unset);
        assert_eq!((expanded.as_str(), unset.len()), ("a y sqlite:///a:-b <>", 0));
        assert_eq!(env.expand("${NO:-${EMPTY:-${A}}}/${A:-${NO}}", &mut unset), "a/a");
    }

    #[test]
    fn a_child_inherits_only_the_basics() {
        let env =
            Env::parse("PATH=/bin\nXDG_X=1\nTemp=t\nSECRET=s\nSB_HOME=h\nTERM=() { :; }").0.inheritable();
        assert_eq!(env.iter().map(|(name, _)| name).collect::<Vec<_>>(), ["PATH", "Temp", "XDG_X"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn any_quoted_value_reads_back(value in "[^\r\n]{1,20}|[a' #]{1,12}|[a\" #]{1,12}") {
            let env = Env::parse(&append("A=a\r\nB=b", &[("K".into(), value.clone())])).0;
            prop_assert_eq!(env.expand("${B}<${K}>", &mut Vec::new()), format!("b<{value}>"));
        }

        #[test]
        fn with_nothing_set_expansion_changes_nothing(text in "[${}a: é]{0,12}") {
            prop_assert_eq!(Env::default().expand(&text, &mut Vec::new()), text);
        }
    }
}
