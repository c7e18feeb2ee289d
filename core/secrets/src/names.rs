//! What a setting's name says of its value.

use crate::values;

/// In rising order of suspicion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    /// An id, an address or a choice: `CLIENT_ID`, `AUTH_TYPE`, `PUBLIC_KEY`.
    Public,
    Neutral,
    /// It has to do with signing in: `SESSION`.
    Related,
    /// It has a credential's word, but may well name something else: `SECRET_ID`, `ROUTING_KEY`.
    Mentioned,
    /// Usually a credential: `SHOP_KEY`.
    Likely,
    /// A credential's name with more after it: `PASSWORD_PROD`.
    Qualified,
    /// A credential: `DB_PASSWORD`, `apiKey`.
    Certain,
}

const CERTAIN: &str =
    "authorization bearer cookie cookies creds jwt mnemonic pass passcode pat pin psk pw pwd";
/// These also count at the end of a word, as in `PGPASSWORD`.
const CERTAIN_ENDINGS: &str = "accesskey apikey authkey credential credentials dbpass passphrase passwd password \
    privatekey secret secretkey token";
const LIKELY: &str =
    "auth hmac key keys licence license otp passwords pepper salt secrets seed sig signature totp webhook";
const RELATED: &str = "login oauth session";
/// Words that make a `key` a credential.
const SECRET_KEYS: &str = "access admin api app application auth consumer encryption hmac licence license master \
    private role secret service signing subscription";
/// Words that make a `key` one that is meant to be shown.
const PUBLIC_KEYS: &str = "pub public publishable site";
/// Words that mostly make a `key` a name.
const NAMING_KEYS: &str = "board cache component dedup epic field file flag foreign host idempotency index issue \
    lookup object org organization partition primary project repo routing row sort space team ticket";
/// A last word that only says how the value is written.
const ENCODINGS: &str = "b base content data hex json pem raw str string value";
/// A last word that names something other than a secret, even after one: `TOKEN_TTL`.
const PUBLIC: &str = "account address alg algorithm arn audience backend branch bucket budget channel commit count \
    database dataset days db digest dir directory disable disabled doc document domain email enable enabled env \
    environment expiry field file fingerprint flow folder format group guid host hostname hours id ids image index \
    interval issuer length level limit location method minutes mode model ms name names namespace org organization \
    page path pattern policy port prefix profile project provider ref region required rev revision scheme scope scopes \
    seconds sha sheet sid size source space spreadsheet storage store strategy table team tenant thumbprint timeout \
    ttl type types user username uuid version workspace zone";
/// Those of them that describe a credential, and so never hold one: `TOKEN_FILE`.
const ABOUT: &str = "dir directory domain email enabled file fingerprint folder host hostname method mode name \
    path pattern prefix provider region scope scopes thumbprint type user username";
/// Those that say whose credential it is: `PASSWORD_DB`.
const OWNERS: &str = "account database db org organization project team tenant workspace";
const STAGES: &str = "dev development live prod production sandbox staging test";
const ADDRESSES: &str = "endpoint uri url urls";
/// A first word that makes a switch, or a limit.
const SWITCHES: &str = "allow disable enable ignore max min no require skip use";
/// A first word of a flag that takes no value.
const BARE_FLAGS: &str = "disable enable ignore require skip";

pub(crate) fn in_list(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known.eq_ignore_ascii_case(word))
}

/// In lower case, split at punctuation, digits and capitals.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut before) = (String::new(), ' ');
    for c in name.chars() {
        spaced.extend((before.is_ascii_lowercase() && c.is_ascii_uppercase()).then_some(' '));
        spaced.push(if c.is_ascii_alphabetic() { c.to_ascii_lowercase() } else { ' ' });
        before = c;
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

/// The class of the last of `words`.
fn of_last(words: &[&str]) -> Class {
    match *words {
        [.., kind, "key" | "keys"] if in_list(PUBLIC_KEYS, kind) => Class::Public,
        [.., kind, "key" | "keys"] if in_list(NAMING_KEYS, kind) => Class::Mentioned,
        [.., kind, "key" | "keys"] if in_list(SECRET_KEYS, kind) => Class::Certain,
        // Any other `token` means a count of language-model tokens.
        [.., "access" | "api" | "auth" | "bearer", "tokens"] => Class::Certain,
        [.., "seed" | "recovery", "phrase"] => Class::Certain,
        [.., "api", "hash"] | [.., "ntfy", "topic"] => Class::Likely,
        [.., last] if in_list(CERTAIN, last) => Class::Certain,
        [.., last] if CERTAIN_ENDINGS.split(' ').any(|ending| last.ends_with(ending)) => Class::Certain,
        [.., last] if in_list(LIKELY, last) => Class::Likely,
        [.., last] if in_list(RELATED, last) => Class::Related,
        [.., last] if in_list(PUBLIC, last) => Class::Public,
        _ => Class::Neutral,
    }
}

pub(crate) fn classify(name: &str) -> Class {
    let words = words(name);
    let mut words: Vec<&str> = words.iter().map(String::as_str).collect();
    while words.len() > 1 && words.last().is_some_and(|last| in_list(ENCODINGS, last)) {
        words.pop();
    }
    match words[..] {
        ["no", _, ..] if name.starts_with('-') => return Class::Public,
        [first, _]
            if name.starts_with('-') && in_list(BARE_FLAGS, first) && of_last(&words) >= Class::Likely =>
        {
            return Class::Mentioned;
        }
        [.., thing, last]
            if in_list(ADDRESSES, last) && in_list("doc folder page sheet spreadsheet", thing) =>
        {
            return Class::Public;
        }
        [.., last] if in_list(ADDRESSES, last) => return Class::Neutral,
        // A session's id is a credential only if it looks like one.
        [.., "session", "id"] => return Class::Related,
        _ => {}
    }
    let earlier = (1..words.len()).map(|end| of_last(&words[..end])).max().unwrap_or(Class::Neutral);
    let last = words.last().copied().unwrap_or_default();
    match (of_last(&words), earlier) {
        (Class::Public, _) if in_list(ABOUT, last) || in_list("key keys", last) => Class::Public,
        // A key's id is sent in the clear beside what the key signs.
        (Class::Public, _) if matches!(words[..], [.., "key", "id" | "sid"]) => Class::Public,
        (Class::Public, Class::Certain) if in_list(OWNERS, last) => Class::Qualified,
        (Class::Public, Class::Certain) => Class::Mentioned,
        (Class::Public, Class::Likely) if in_list(OWNERS, last) => Class::Mentioned,
        (Class::Neutral | Class::Related | Class::Likely, Class::Certain) => Class::Qualified,
        (Class::Neutral, Class::Likely) if in_list(STAGES, last) => Class::Likely,
        (Class::Neutral | Class::Related, Class::Likely | Class::Mentioned) => Class::Mentioned,
        (Class::Neutral, Class::Related) => Class::Related,
        (class, _) => class,
    }
}

/// Whether `value` is the number of a switch or a limit: `USE_TOKEN=1`, but not `MIN_IO_PASSWORD=12345678`.
pub(crate) fn is_limit(name: &str, value: &str) -> bool {
    values::is_number(value)
        && matches!(&words(name)[..], [first, rest @ ..] if in_list(SWITCHES, first) && (rest.len() == 1 || value.len() < 6))
}

/// Whether it names a password, which unlike a key is seldom given as a file. `PWD` alone is a folder.
pub(crate) fn is_password(name: &str) -> bool {
    let is_one =
        |word: &String| in_list("pass passcode passphrase passwd pw pwd", word) || word.ends_with("password");
    name != "PWD" && words(name).iter().any(is_one)
}

/// Whether its last word has an everyday meaning too, as in `UPLOAD_KEY`.
pub(crate) fn is_ambiguous(name: &str) -> bool {
    words(name).last().is_some_and(|last| in_list("key keys licence license seed", last))
}

pub(crate) fn ends_in_id(name: &str) -> bool {
    words(name).last().is_some_and(|last| last == "id")
}

/// Whether whoever knows an address of this name can use it.
pub(crate) fn is_secret_address(name: &str) -> bool {
    let words = words(name);
    words.iter().any(|word| in_list("webhook webhooks hook ntfy secret", word))
        && !words.iter().any(|word| in_list("base callback public manager", word))
}

/// Whether a setting of this name is usually a credential, whatever its value.
pub fn is_secret_name(name: &str) -> bool {
    classify(name) >= Class::Likely
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_words_decide_and_the_last_counts_most() {
        for (class, names) in [
            (Class::Certain, "GITHUB_TOKEN PGPASSWORD apiKey X-API-KEY DB_PASS GH_PAT TS_AUTHKEY API_TOKENS"),
            (Class::Certain, "SHOP_CREDS PRIVATE_KEY_BASE64 TOKEN_2"),
            (Class::Certain, "MIN_IO_SECRET_KEY NO_REPLY_PASSWORD"),
            (Class::Qualified, "DB_PASSWORD_PROD PASSWORD_DB API_TOKEN_TEAM"),
            (Class::Likely, "KEY2 --auth SHOP_SIGNATURE AUTH_PROD"),
            (Class::Mentioned, "AUTH_REALM VAULT_SECRET_ID JIRA_ISSUE_KEY --skip-auth"),
            (Class::Related, "TELEGRAM_SESSION_STRING"),
            (Class::Neutral, "AUTHOR MAX_TOKENS KEYBOARD COMPASS TOKEN_URL "),
            (Class::Public, "PATH AUTH_TYPE AUTH_STRATEGY --no-auth CLIENT_ID TOKEN_FILE API_KEY_SID"),
        ] {
            names.split(' ').for_each(|name| assert_eq!(classify(name), class, "{name}"));
        }
    }
}
