//! Withholding credentials from notes. Nobody is there to reword a note, so this goes further than
//! [`text::find`], and withholds lines that merely speak of one.

use std::sync::LazyLock;

use regex::Regex;

use crate::text::{self, pattern};

const WITHHELD_LINE: &str = "[line withheld: credential]";
const WITHHELD_ROW: &str = "[row withheld: credential table]";

static SUSPECT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?xi)
          password | passwd | passphrase | secret | unlock-keychain | (?-i: sudo\ +-S )
        | (?-u: \b(?:pw|ssn|sshpass)\b )
        | xox[abpe]- | (?-u: \b(?:sk-|pk_|sk_)[\w-]{10} ) | ghp_ | github_pat_ | (?-i: AKIA[A-Z0-9]{12} )
        | (?: api[\ _-]?key | token ) ["'`*]* \ * [:=]
        | (?-u: \b\d{3}-\d{2}-\d{4}\b )
        | (?-u: \bf?ein\b ) [^0-9]{0,12} [0-9]
        | (?-u: \b(?:routing|account|acct)\b ) [^0-9]{0,30} (?-u: \d{9,17}\b )
        | `[^`]+`\ */\ *`[^`]+`
        | (?: ssh | key | login | auth | cred ) .{0,40} rejected | rejected .{0,40} (?: ssh | key | login | auth | cred )
        "#,
    )
});
static CREDENTIAL_COLUMN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i)(^|\|)[\s*_`]*(pw|pin|key|[^|]*(?-u:\b)(pass(word|wd|phrase)|secret|api[ _-]?key|credential)s?|([^|]* )?token)[\s*_`]*(\||$)",
    )
});

/// What the lines so far mean for the next one.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Prose,
    /// From `-----BEGIN` to `-----END`.
    Pem,
    CredentialTable,
    /// After a line such as `Password:`, whose value is below it.
    Announced,
    AnnouncedCode,
}

/// The text that may be shown, and how many of its lines were withheld.
pub fn redact(text: &str) -> (String, usize) {
    let (mut shown, mut state, mut withheld) = (Vec::new(), State::Prose, 0);
    let mut lines = text.lines().peekable();
    while let Some(line) = lines.next() {
        let replacement;
        (replacement, state) = classify_line(line, lines.peek().copied().unwrap_or_default(), state);
        withheld += usize::from(replacement.is_some());
        shown.push(replacement.unwrap_or(line));
    }
    (shown.join("\n"), withheld)
}

fn is_fence(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with("~~~") || line.starts_with("```") && !line.trim_start_matches('`').contains('`')
}

fn is_table_rule(line: &str) -> bool {
    line.contains('|') && line.contains('-') && line.chars().all(|c| "|-: \t".contains(c))
}

/// What to show instead of `line`, and what follows from it.
fn classify_line(line: &str, next: &str, state: State) -> (Option<&'static str>, State) {
    let last_marker = line.rfind("-----BEGIN").max(line.rfind("-----END")).map(|at| &line[at..]);
    match (state, last_marker) {
        (State::AnnouncedCode, _) if is_fence(line) => (None, State::Prose),
        (State::AnnouncedCode, _) => (Some(WITHHELD_LINE), state),
        (_, Some(marker)) if marker.starts_with("-----BEGIN") => (Some(WITHHELD_LINE), State::Pem),
        (_, Some(_)) => (Some(WITHHELD_LINE), State::Prose),
        (State::Pem, _) => (Some(WITHHELD_LINE), state),
        (State::CredentialTable, _) if is_table_rule(line) => (None, state),
        (State::CredentialTable, _) if line.contains('|') => (Some(WITHHELD_ROW), state),
        (State::Announced, _) if line.trim().is_empty() => (None, state),
        (State::Announced, _) if is_fence(line) => (None, State::AnnouncedCode),
        _ => {
            let is_suspect = SUSPECT.is_match(line) || text::find(line).is_some();
            let is_header = line.trim_start().starts_with('|') || line.contains('|') && is_table_rule(next);
            let follows = if is_header && CREDENTIAL_COLUMN.is_match(line) {
                State::CredentialTable
            } else if is_suspect && line.trim_end_matches([' ', '*', '`', '|']).ends_with([':', '=']) {
                State::Announced
            } else {
                State::Prose
            };
            // A row such as `| PIN | 1234 |` is no header, and holds the value itself.
            let holds_value = follows == State::CredentialTable && !is_table_rule(next);
            ((is_suspect || holds_value || state == State::Announced).then_some(WITHHELD_LINE), follows)
        }
    }
}
