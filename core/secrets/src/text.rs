//! The scanner for free text. It stops accidents, not someone who means to hide a secret, and it lets
//! through what agents really pass around: commit ids, digests, paths, links and code.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::{
    Setting, formats,
    names::{self, Class, in_list},
    secret::Scope,
    values::{is_commit_id, is_made_of_words, is_words},
};

/// A pattern that is written in this crate, and so is known to be valid.
pub(crate) fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid pattern")
}

static BASIC: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?i-u)authorization"?: *"?basic [A-Za-z0-9+/]{12}"#));
/// A variable, as in an env file.
static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"(?-u)\b([A-Z][A-Z0-9_]+)=["']?([!#-&(-_a-~]+)"#));
static BEARER: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?i-u)\bbearer +([\w.~+/=-]{16,})"));
static URL_PASSWORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"://([^\s/:@]*):([^\s/@]+)@"));
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?xi)
        (?: (?<password> password | passwd | passphrase | pwd )
          | (?<key> (?:api|secret|access|private)[\ _-]?key | (?:api|client)[\ _-]?secret | access[\ _-]?token )
          | (?<token> token ) | secret )
        ["'`*]* (?: (?<sign> [\ \t]*(?:=>|:=|[:=])(?:\*\*\ )?[\ \t]* ) | (?<is> \ is\ ) ) ["'`]? (?<value> [^\s"'`]+ )"#,
    )
});
/// Values that say where a secret is, or stand in for one.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?xi-u)^(?:
            [<\[{(] | \*\*\* | xxxx | \.\.\. | \$[{(] | \$(?-i:[A-Z_][A-Z0-9_]*)$ | %\w+%$ | ~?/[a-z]+/ | \./
          | (?:op|https?|vault):// | (?:your|env|os|self|process|config|settings|secrets)[._:-]
          | [a-z_][\w.:]*(?:\(\)|\($|[(\[<][a-z_&]*[)\]>]*$)
          | (?: vault | see | ask | redacted | withheld | hidden | masked | 1password | bitwarden | keepass\w*
              | lastpass | keychain | stored | managed | required | optional | changed | rotated | expired
              | invalid | incorrect | missing | unknown | undefined | string | boolean | password | secret
              | please | contact | provided | generated | minimum | should | always ) (?:$|[/:])
        )",
    )
});
static COUNT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[0-9]{1,3}(?:[,_]?[0-9]{3}){0,2}[kKM]?$"));
static NAMES_A_COUNT: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)(?:\b|_)(?:max|min|num|total|per|input|output|prompt|completion|next|page|start|end|last)[a-z_-]* ?$",
    )
});
static NEXT_WORD: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[ ']([A-Za-z]+)"));
static LONG_RUN: LazyLock<Regex> = LazyLock::new(|| pattern(r"[A-Za-z0-9+/_-]{32,}"));
/// Words after which a long run is a name or a digest.
static NAMES_AN_ID: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"(?i-u)(?:\b|_)(?:ids?|folder|file|sheet|doc|drive|commit|hash|digest|checksum|cursor|sha\d*|ssh-\w+|(?:public|cache|idempotency)[ _-]key)(?: is)?[[:punct:] ]{0,4}$",
    )
});
static NAMES_A_SECRET: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"(?i-u)(?:\b|_|api)(?:key|secret|token|password|credential|auth)(?:\b|_)"));

#[derive(Clone, Copy, PartialEq)]
enum Rule {
    /// A word counts where it stands as a password: `password: swordfish`.
    Strict,
    /// Words never do.
    Lenient,
}

/// The class of the first secret in `text`. It never quotes the secret.
pub fn find(text: &str) -> Option<&'static str> {
    scan(text, Rule::Strict)
}

/// As [`find`], for text that quotes code and logs: only known formats and values that are not words count.
pub fn find_in_work(text: &str) -> Option<&'static str> {
    scan(text, Rule::Lenient)
}

fn scan(text: &str, rule: Rule) -> Option<&'static str> {
    let is_bearer = |found: regex::Captures| {
        let is_header =
            line_before(text, found.get_match().start()).trim_end_matches([' ', '"']).ends_with(':');
        !is_reference(&found[1]) && (is_header || !is_words(&found[1]))
    };
    let is_url_password = |found: regex::Captures| {
        let is_default = found[1] == found[2] && is_words(&found[2]) || &found[2] == "pass";
        !(is_reference(&found[2]) || rule == Rule::Lenient && is_default)
    };
    let is_variable = |found: regex::Captures| is_credential(&found[1], &found[2], rule);
    let assignment = |found: regex::Captures| assigned(&found).filter(|_| !is_ordinary(text, &found, rule));
    (formats::find(text).next().map(|(_, class)| class))
        .or_else(|| {
            (BASIC.is_match(text) || BEARER.captures_iter(text).any(is_bearer)).then_some("bearer token")
        })
        .or_else(|| URL_PASSWORD.captures_iter(text).any(is_url_password).then_some("password in a URL"))
        .or_else(|| ASSIGNMENT.captures_iter(text).find_map(assignment))
        .or_else(|| VARIABLE.captures_iter(text).any(is_variable).then_some("credential"))
        .or_else(|| {
            LONG_RUN
                .find_iter(text)
                .find_map(|run| long_run(line_before(text, run.start()), run.as_str(), rule))
        })
}

/// As [`find`], for every string of a JSON value, and for a secret's name as a key.
pub fn find_in_json(value: &Value) -> Option<&'static str> {
    find_under("", value)
}

fn find_under(name: &str, value: &Value) -> Option<&'static str> {
    let name = &name[name.ceil_char_boundary(name.len().saturating_sub(LOOK_BACK))..];
    match value {
        Value::String(text) => find(&format!("{name}: {text}")),
        Value::Number(number) => find(&format!("{name}: {number}")),
        Value::Array(items) => items.iter().find_map(|item| find_under(name, item)),
        Value::Object(map) => {
            map.iter().find_map(|(key, value)| find(key).or_else(|| find_under(key, value)))
        }
        Value::Null | Value::Bool(_) => None,
    }
}

/// Each line that seems to hold a secret gives way to a note of its class.
pub fn without_secrets(text: &str) -> String {
    let line = |line: &str| find(line).map_or(line.to_owned(), |class| format!("[withheld: {class}]"));
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

/// Withholds the values, or their lines, that [`find_in_json`] would find. Says whether there were any.
pub fn redact_json(value: &mut Value) -> bool {
    redact_under("", value)
}

fn redact_under(name: &str, value: &mut Value) -> bool {
    let replacement = match value {
        Value::Array(items) => {
            let (mut any, mut flag) = (false, None);
            for item in items {
                let next = item
                    .as_str()
                    .and_then(|text| text.strip_prefix('-'))
                    .map(|text| text.trim_start_matches('-').to_owned());
                any |= redact_under(name, item) || flag.is_some_and(|flag: String| redact_under(&flag, item));
                flag = next;
            }
            return any;
        }
        Value::Object(map) => {
            let mut any = false;
            for (index, (key, mut value)) in std::mem::take(map).into_iter().enumerate() {
                let withheld = find(&key).map(|class| format!("[withheld: {class}] {index}"));
                any |=
                    withheld.is_some() | redact_under(if withheld.is_some() { "" } else { &key }, &mut value);
                map.insert(withheld.unwrap_or(key), value);
            }
            return any;
        }
        _ => match (find_under(name, value), value.as_str()) {
            (None, _) => return false,
            (Some(_), Some(text)) if find(text).is_some() => {
                // A server often gives JSON as text, all on one line.
                match serde_json::from_str(text)
                    .ok()
                    .filter(|inner: &Value| inner.is_object() || inner.is_array())
                {
                    Some(mut inner) => {
                        redact_under(name, &mut inner);
                        without_secrets(&format!("{inner:#}"))
                    }
                    None => without_secrets(&without_private_keys(text)),
                }
            }
            (Some(class), _) => format!("[withheld: {class}]"),
        },
    };
    *value = replacement.into();
    true
}

/// `text` without its private keys, which span lines.
pub fn without_private_keys(text: &str) -> String {
    let (mut shown, mut done) = (String::new(), 0);
    for key in formats::private_keys(text) {
        shown.extend([&text[done..key.start], "[redacted:private_key]"]);
        done = key.end;
    }
    shown + &text[done..]
}

fn is_credential(name: &str, value: &str, rule: Rule) -> bool {
    let value = value[..value.len().min(MAX_VALUE_BYTES)].trim_end_matches(['.', ',', ';']);
    // In text, a name such as `CACHE_KEY` mostly has an id after it.
    let name = if names::classify(name) == Class::Mentioned { "" } else { name };
    let is_plain =
        |value| rule == Rule::Lenient && is_words(value) && !is_passphrase(value) && !value.contains(':');
    let secrets = Setting::unused(name, value).secrets();
    secrets.iter().any(|it| it.reach == Scope::Anywhere && !is_reference(it.value()) && !is_plain(it.value()))
}

fn is_reference(value: &str) -> bool {
    let is_variable = value.contains('_') && value.bytes().all(|b| b.is_ascii_uppercase() || b == b'_');
    let in_a_shell = value.strip_prefix('$').is_some_and(|name| is_words(name.trim_end_matches(CLOSERS)));
    is_variable || in_a_shell || REFERENCE.is_match(value)
}

/// Whether what follows a credential's name is prose, code or a count.
fn is_ordinary(text: &str, found: &regex::Captures, rule: Rule) -> bool {
    let (whole, value) = (found.get_match(), &found["value"]);
    let (before, after) = (line_before(text, whole.start()), &text[whole.end()..]);
    let sign = found.name("sign").map_or("", |sign| sign.as_str());
    let is_quoted = text[..whole.end() - value.len()].ends_with(['"', '\'']);
    let value = value.trim_end_matches(CLOSERS);
    if found.name("token").is_some() && COUNT.is_match(value) {
        return rule == Rule::Lenient || NAMES_A_COUNT.is_match(before);
    }
    let (name, call) = value.split_at(value.find(['(', '[', '<']).unwrap_or(value.len()));
    let name = name.trim_start_matches(['&', '*', '!', '=', '$']);
    if !is_words(name) {
        return false;
    }
    let is_member = name.contains(['.', ':', '>']);
    let is_lower = name.starts_with(|c: char| c.is_ascii_lowercase());
    if !call.is_empty() {
        return !is_quoted && (is_lower || is_member || call.starts_with('<'));
    }
    let next = NEXT_WORD.captures(after).map(|next| next.extract::<1>().1[0]);
    if rule == Rule::Lenient || sign.is_empty() {
        return next.is_some() || !is_passphrase(name);
    }
    // A word that ends its sentence, or has a line to itself with the name, is the value.
    let is_prose = sign == ": "
        && before.strip_suffix(' ').is_some_and(|before| before.ends_with(char::is_alphabetic))
        && value == &found["value"]
        && next.is_some_and(|next| !in_list("and for now please then", next));
    let is_joined = name.contains(|c: char| c == '_' || c.is_ascii_uppercase());
    let is_identifier = is_lower
        && (is_member
            || is_joined && (sign == " = " || !name.starts_with("my") && names::is_secret_name(name)));
    !is_quoted && (is_prose || is_identifier)
}

/// Three or more words with hyphens, which no identifier has.
fn is_passphrase(words: &str) -> bool {
    words.matches('-').count() >= 2
}

fn assigned(found: &regex::Captures) -> Option<&'static str> {
    let value = found["value"].trim_end_matches(['.', ',', ';']);
    let length = value.chars().count();
    let (class, fewest_letters) = match (found.name("password"), found.name("key")) {
        (Some(_), _) => ("password", 6),
        (_, Some(_)) => ("API key", 8),
        _ => ("token", 20),
    };
    let is_secret = match found.name("is") {
        // In a sentence, only what cannot be a word or a size counts.
        Some(_) => {
            length >= 6
                && value.starts_with(|c: char| c.is_ascii_alphabetic())
                && value.contains(|c: char| c.is_ascii_digit())
                && (class == "password" || length >= 16)
        }
        None if value.contains(|c: char| c.is_ascii_digit() || "!@#$%^&*".contains(c)) => length >= 6,
        None => length >= fewest_letters && value.is_ascii(),
    };
    (is_secret && !is_reference(value)).then_some(class)
}

/// What may follow a value in a sentence or in code.
const CLOSERS: [char; 8] = ['.', ',', ';', ':', '?', ')', ']', '}'];
/// How many bytes before a value may hold the word that says what it is.
const LOOK_BACK: usize = 48;
/// How much of a variable's value is judged.
const MAX_VALUE_BYTES: usize = 512;

fn line_before(text: &str, at: usize) -> &str {
    text[text.ceil_char_boundary(at.saturating_sub(LOOK_BACK))..at].rsplit('\n').next().unwrap_or_default()
}

fn long_run(before: &str, run: &str, rule: Rule) -> Option<&'static str> {
    if NAMES_AN_ID.is_match(before) || run.starts_with("sha") && run[3..7].contains('-') {
        return None;
    } else if run.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        // Alone, a hex key cannot be told from a commit id.
        let is_given =
            [" is", "=", "key", "token"].iter().any(|end| before.trim_end_matches([' ', ':']).ends_with(end));
        let is_commit = rule == Rule::Lenient && is_commit_id(run) && !is_given;
        return (!is_commit && NAMES_A_SECRET.is_match(before)).then_some("hex key");
    }
    let count = |class: fn(&u8) -> bool| run.bytes().filter(class).count();
    let (upper, lower) = (count(u8::is_ascii_uppercase), count(u8::is_ascii_lowercase));
    let is_mixed = upper > 0 && lower > 0 && count(u8::is_ascii_digit) > 0;
    let is_joined = run.contains(['/', '-', '_']);
    let is_link = run.contains('/') && (run.starts_with('/') || before.ends_with(['.', ':']));
    let is_name = is_joined && (upper * 6 < run.len() || lower * 8 < run.len()) || is_made_of_words(run);
    (is_mixed && !is_link && !is_name).then_some("long random token")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    const HEX: &str = "9f86d081884c7d659a2feaa0c55ad015a3bf4f1b";

    #[test]
    fn each_class_is_found() {
        // Joined here, so that no scanner takes this file for a leak.
        let filler = "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8";
        for (start, class) in [
            ("sk-", "API key"),
            ("sk-proj-", "API key"),
            ("sk_live_", "API key"),
            ("xoxb-", "Slack token"),
            ("ghp_", "GitHub token"),
            ("EAA", "Meta token"),
            ("sb_", "Switchboard key"),
            ("eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.", "JWT"),
            ("Authorization: Bearer ", "bearer token"),
            ("Authorization: Basic ", "bearer token"),
            ("", "long random token"),
            ("wJ/K7", "long random token"),
        ] {
            assert_eq!(find(&format!("use {start}{filler} for it")), Some(class), "{start}");
        }
        for (text, class) in [
            (concat!("-----BEGIN RSA ", "PRIVATE KEY-----"), "private key"),
            (concat!("AKIA", "IOSFODNN7EXAMPLE"), "AWS key"),
            ("wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY", "long random token"),
            ("password: hunter2", "password"),
            ("DB_PASSWORD=swordfish", "password"),
            ("**Password:** swordfish", "password"),
            ("pwd = '$ecret!'", "password"),
            ("the password is hunter2.", "password"),
            (r#"{"client_secret":"abcdefgh"}"#, "API key"),
            ("api key = abc123", "API key"),
            ("set SHOP_CREDS=shop:hunter2 first", "credential"),
            ("https://example.com/?token=abc123", "token"),
            ("postgres://shop:letmein@db.example.com/shop", "password in a URL"),
            (&format!("the signing key for staging is {HEX}"), "hex key"),
        ] {
            assert_eq!(find(text), Some(class), "{text}");
        }
    }

    #[test]
    fn pointers_ids_paths_and_code_pass() {
        for text in [
            "password: see the vault",
            "password: vault/shop/db1",
            "Password: 1Password, under Shop",
            "password=<your password>, token: ******, api_key: ${SHOP_KEY}, secret: $SHOP_SECRET2",
            "password: [redacted]",
            "the password is required; the token is base64-encoded",
            "let token = self.next_token(); password: String, api_key = os.environ[\"KEY\"]",
            "password: Option<String>, token = get_token2()",
            "token: expired",
            "JIRA_ISSUE_KEY=PLATFORM-12 AUTH_STRATEGY=disabled SHOP_KEY=${OTHER_KEY} MAX_TOKENS=100000000",
            "Authorization: Bearer YOUR_ACCESS_TOKEN_HERE",
            "postgres://shop:${PASSWORD}@db.example.com:5432/shop and http://localhost:8080/@me",
            "the task-management-overview-page in Asia",
            "550e8400-e29b-41d4-a716-446655440000 req_41ba4ea5ee8744aea768",
            "EAA6D081884C7D659A2FEAA0C55AD015",
            "src/components/UserProfile2/SettingsPanel/index.tsx",
            "feature/POL-358-add-the-new-checkout-page-V2",
            "testParsesUtf8HeadersWithTrailingSpaces",
            "https://docs.google.com/document/d/1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74OgvE2upms/edit",
            "sheet id: 1BxiMVs0XRA5nFMdKvBdBZjgmUUqptlbs74OgvE2upms",
            &format!("merged {HEX}"),
            &format!("the auth fix is commit {HEX}"),
        ] {
            assert_eq!(find(text), None, "{text}");
        }
    }

    #[test]
    fn prose_identifiers_counts_and_variables_pass() {
        for text in [
            "Forgot password: emails are not sent",
            "Reset password: button does nothing",
            "Rotate API key: document the procedure",
            "Reset password: requirements aren't shown",
            "Set max_token=100000 in the config",
            "Move password = hashedPassword into the model",
            "Call with --token=$token",
            "Remove Bearer authentication/authorization middleware",
            "Install sk-learn-compatible-wrapper",
            "+  const password = bcrypt.hashSync(input, 10);\n-  login(password=new_password)",
            "password: z.string().min(8), token = tokens[0]; api_key: req.body.apiKey,",
            "postgres://app:$password@db and UPLOAD_KEY=customer-order-exports CACHE_KEY=9f86d081884c",
        ] {
            assert_eq!((find(text), find_in_work(text)), (None, None), "{text}");
        }
    }

    #[test]
    fn in_work_only_a_value_that_is_no_word_counts() {
        for text in [
            "Reset password: broken",
            "password: swordfish",
            "the password: swordfish for staging",
            "password: correct horse battery",
            "password: mySecretPassword",
            "+ fn check(password: &Credentials)",
            "INFO token: 150000",
            "postgres://postgres:postgres@localhost/test",
            &format!("Fixed the token refresh in {HEX}"),
        ] {
            assert!(find(text).is_some() && find_in_work(text).is_none(), "{text}");
        }
        for text in [
            "password: hunter2",
            "Log in with password: hunter2 and check",
            "password = 123456",
            "password: correct-horse-battery",
            "password: xKqPzLmWvB",
            "pwd = '$ecret!'",
            "password=Winter(77)",
            "token=Zk3pQ9vLx2Rt7YbN4mWc8HsD",
            "Use Bearer Zk3pQ9vLx2Rt7YbN4mWc8HsD",
            "Authorization: Bearer open-sesame-for-staging",
            "SHOP_CREDS=shop:hunter2",
            "postgres://shop:letmein@db",
            concat!("sk-", "proj-abcdefghijklmnop"),
            &format!("the signing key for staging is {HEX}"),
        ] {
            assert!(find(text).is_some() && find_in_work(text).is_some(), "{text}");
        }
    }

    #[test]
    fn json_is_scanned_decoded_and_with_its_keys() {
        assert_eq!(find_in_json(&json!({"a": [{"password": "swordfish"}]})), Some("password"));
        assert_eq!(find_in_json(&json!({"apiKey": [12345678]})), Some("API key"));
        assert_eq!(find_in_json(&json!(["x\npassword:\thunter2"])), Some("password"));
        assert_eq!(find_in_json(&json!({"commit": HEX, "password": null, "max_tokens": 100000})), None);
    }

    proptest! {
            #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

            #[test]
            fn no_text_around_a_key_hides_it(before in "\\PC{0,60}", key in "[A-Za-z0-9]{36}", after in "\\PC{0,9}") {
                let around = format!("{before}{key}{after}");
                find(&around);
    find_in_work(&format!("password: {before}{after}"));
                let text = format!("{before} ghp_{key}{after}");
                prop_assert!(find(&text).is_some());
            }
        }
}
