//! What a value looks like.

use crate::names::in_list;

/// A run of letters and digits this long, with both, is taken for a token.
const RANDOM_RUN: usize = 16;
/// Longer words are rare, and are told from passwords by their endings.
const SHORT_WORD: usize = 10;
const LONG_WORD: usize = 16;
const WORD_ENDINGS: &str = "able al ance ator ed ence ent er ing ion ity ive ly ons search ture";
/// What people write to turn something on or off, or to choose among ways of signing in.
const SWITCHES: &str =
    "true false yes no on off null none nil auto default enabled disabled required optional";
const METHODS: &str = "basic bearer oauth oauth2 oidc token apikey jwt ntlm kerberos anonymous";
const SCHEMES: &str = "bearer basic token bot apikey";
const ROOT_FOLDERS: &str = "app config data dev etc home mnt opt private proc root run secret secrets srv tmp users usr var vault volumes";
/// Words with digits in them.
const TERMS: &str = "argon2 argon2id auth0 base32 base64 base64url ed25519 md5 oauth2 pbkdf2 sha1 sha256 sha512 \
    u8 uint32 uint64 utf8 v1 v2 v3 v4";
const COMMIT_ID_CHARS: usize = 40;
const FILE_ENDINGS: &str = "json pem key txt yaml yml p8 p12 pfx crt env db";

pub(crate) fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || "_.-".contains(c)
}

pub(crate) fn is_number(value: &str) -> bool {
    value.bytes().all(|byte| byte.is_ascii_digit())
}

pub(crate) fn is_switch(value: &str) -> bool {
    in_list(SWITCHES, value)
}

pub(crate) fn is_method(value: &str) -> bool {
    in_list(METHODS, value)
}

pub(crate) fn is_scheme(word: &str) -> bool {
    in_list(SCHEMES, word)
}

/// Whether it could be a word in ordinary text, as `postgres` and `PLATFORM` could.
pub(crate) fn is_word(value: &str) -> bool {
    if value.len() > LONG_WORD || !value.bytes().all(|byte| byte.is_ascii_alphabetic()) {
        return false;
    }
    let lower = value.to_ascii_lowercase();
    let has_one_case = value.get(1..) == lower.get(1..) || value == value.to_ascii_uppercase();
    let is_speakable = lower.split(['a', 'e', 'i', 'o', 'u', 'y']).all(|consonants| consonants.len() <= 4);
    let has_ending = || WORD_ENDINGS.split(' ').any(|ending| lower.ends_with(ending));
    // Words such as `topsecret` and `mytoken` are only ever credentials.
    let is_made_up = ["secret", "token", "password"]
        .iter()
        .any(|word| lower.contains(word) && lower.trim_end_matches('s') != *word);
    has_one_case && is_speakable && !is_made_up && (value.len() <= SHORT_WORD || has_ending())
}

/// A phrase that results may well hold, such as `customer_id`, `PLATFORM-12` or `Best regards`,
/// and not one that somebody made up as a key, such as `open-sesame`.
pub(crate) fn is_everyday(value: &str) -> bool {
    let words = |separator| value.split(separator).filter(|piece| !is_number(piece)).count();
    is_phrase(value) && (value.len() < 8 || words('-') < 2 && words('_') < 3)
}

/// Words with small numbers among them.
pub(crate) fn is_phrase(value: &str) -> bool {
    value.split([' ', '_', '-', '.', ',', '/']).all(|piece| {
        let letters = piece.trim_matches(|c: char| c.is_ascii_digit());
        is_word(letters) && piece.len() - letters.len() <= if letters.len() > 2 { 2 } else { 4 }
    })
}

/// Whether it is one word or several, joined as in prose or code: `hashedPassword`, `user.api_key`, `read/write`.
pub(crate) fn is_words(value: &str) -> bool {
    let mut pieces = Vec::new();
    for joined in value.split(['_', '-', '.', '/', ':', '>', '?']).filter(|it| !it.is_empty()) {
        let (bytes, mut start) = (joined.as_bytes(), 0);
        let is_hump = |at: &usize| bytes[at - 1].is_ascii_lowercase() && bytes[*at].is_ascii_uppercase();
        for end in (1..bytes.len()).filter(is_hump).chain([bytes.len()]) {
            pieces.push(&joined[start..end]);
            start = end;
        }
    }
    let is_one = |piece: &&str| {
        // The head of a longer word is enough, if the rest is like it.
        let is_long_word = piece.len() <= LONG_WORD - 2
            && piece.bytes().skip(1).all(|byte| byte.is_ascii_lowercase())
            && piece.get(..SHORT_WORD).is_some_and(is_word);
        is_word(piece) || is_long_word || in_list(TERMS, piece)
    };
    // Random letters fall into many short pieces.
    !pieces.is_empty() && value.len() >= pieces.len() * 3 && pieces.iter().all(is_one)
}

pub(crate) fn is_commit_id(text: &str) -> bool {
    text.len() == COMMIT_ID_CHARS && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Whether it begins with a slash, but neither with a usual folder nor ends as a file does.
pub(crate) fn is_unusual_path(value: &str) -> bool {
    let top = value.strip_prefix('/').and_then(|rest| rest.split('/').next());
    top.is_some_and(|top| !in_list(ROOT_FOLDERS, top))
        && !value.rsplit_once('.').is_some_and(|(_, ending)| in_list(FILE_ENDINGS, ending))
}

/// Whether most of `run` is what could be lower-case words, as in a path or an identifier.
pub(crate) fn is_made_of_words(run: &str) -> bool {
    let words = run.split(|c: char| !c.is_ascii_lowercase());
    let words =
        words.filter(|word| (3..=14).contains(&word.len()) && word.contains(['a', 'e', 'i', 'o', 'u']));
    words.map(str::len).sum::<usize>() * 2 > run.len()
}

/// Whether it has a run of `length` or more characters that change between letters and digits, or
/// between cases, more often than a name does.
pub(crate) fn has_random_run(value: &str, length: usize) -> bool {
    let is_change = |pair: &&[u8]| {
        pair[0].is_ascii_digit() != pair[1].is_ascii_digit()
            || pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase()
    };
    value.split(|c: char| !c.is_ascii_alphanumeric()).any(|run| {
        let changes = run.as_bytes().windows(2).filter(is_change).count();
        let is_hex = run.bytes().all(|byte| byte.is_ascii_hexdigit());
        run.len() >= length && (is_hex && changes > 0 || changes >= 3 && !is_camel_case(run))
    })
}

fn is_camel_case(run: &str) -> bool {
    let digits = run.bytes().filter(u8::is_ascii_digit).count();
    run.contains(|c: char| c.is_ascii_uppercase()) && digits <= 4 && is_made_of_words(run)
}

/// Whether the whole of it could be a generated token.
pub(crate) fn looks_random(value: &str) -> bool {
    let is_wallet = value.len() == 42 && value.starts_with("0x");
    value.chars().all(|c| c.is_ascii_alphanumeric() || "_-+/=.~".contains(c))
        && has_random_run(value, RANDOM_RUN)
        && !is_wallet
        && !is_host(value)
}

fn is_host(value: &str) -> bool {
    value.rsplit_once('.').is_some_and(|(_, last)| (2..=6).contains(&last.len()) && is_word(last))
}

pub(crate) fn is_uuid(value: &str) -> bool {
    value.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && value.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
}

pub(crate) fn is_url(value: &str) -> bool {
    value
        .split_once("://")
        .is_some_and(|(scheme, _)| scheme.chars().all(|c| is_in_name(c) || "+:".contains(c)))
}

pub(crate) fn is_email(value: &str) -> bool {
    value.split_once('@').is_some_and(|(user, domain)| {
        !user.is_empty()
            && user.chars().all(|c| is_in_name(c) || c == '+')
            && domain.chars().all(is_in_name)
            && is_host(domain)
    })
}

pub(crate) fn is_path(value: &str) -> bool {
    // One base64 key in 64 begins with a slash, but hardly any with a folder's name.
    let top = value.strip_prefix('/').and_then(|rest| rest.split('/').next());
    let is_file = value.chars().all(|c| is_in_name(c) || c == '/')
        && value.rsplit_once('.').is_some_and(|(_, ending)| in_list(FILE_ENDINGS, ending));
    top.is_some_and(|top| top.len() >= 3 && is_phrase(top) || is_phrase(value) || is_made_of_words(value))
        || is_file
        || ["~/", "./", "../", "$HOME/"].iter().any(|start| value.starts_with(start))
        || value.get(1..3) == Some(":\\")
}
