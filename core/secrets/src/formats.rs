//! Credentials that can be recognised by their issuer's prefix.

use std::{ops::Range, sync::LazyLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};

use crate::values::{is_made_of_words, is_words};

/// What follows `sb_` in an agent's key.
const AGENT_KEY_CHARS: usize = 32;
/// What follows the prefix of an OAuth token or a client's secret.
const TOKEN_CHARS: usize = 43;

struct Format {
    class: &'static str,
    prefixes: &'static [&'static str],
    /// The characters of the rest, and how many it has at least.
    is_in_rest: fn(&u8) -> bool,
    min_rest: usize,
}

const fn format(
    class: &'static str,
    prefixes: &'static [&'static str],
    is_in_rest: fn(&u8) -> bool,
    min_rest: usize,
) -> Format {
    Format { class, prefixes, is_in_rest, min_rest }
}

fn is_url_safe(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"_-".contains(byte)
}

const FORMATS: [Format; 17] = [
    format("private key", &["AGE-SECRET-KEY-1"], u8::is_ascii_alphanumeric, 20),
    format("API key", &["sk-"], is_url_safe, 16),
    format("API key", &["sk_live_", "sk_test_", "rk_live_", "rk_test_"], is_url_safe, 10),
    format("API key", &["whsec_", "sb_secret_", "GOCSPX-"], is_url_safe, 20),
    format("API key", &["AIza"], is_url_safe, 35),
    format("Slack token", &["xoxa-", "xoxb-", "xoxe-", "xoxp-", "xoxr-", "xoxs-", "xapp-"], is_url_safe, 10),
    format("Slack token", &["hooks.slack.com/services/"], |byte| is_url_safe(byte) || *byte == b'/', 24),
    format("webhook", &["discord.com/api/webhooks/"], |byte| is_url_safe(byte) || *byte == b'/', 40),
    format("AWS key", &["AKIA", "ASIA"], |byte| byte.is_ascii_uppercase() || byte.is_ascii_digit(), 12),
    format("GitHub token", &["gho_", "ghp_", "ghs_", "ghu_", "ghr_"], u8::is_ascii_alphanumeric, 20),
    format("GitHub token", &["github_pat_"], is_url_safe, 20),
    format("access token", &["glpat-", "pypi-AgE"], is_url_safe, 20),
    format("access token", &["npm_", "hf_", "ntn_", "sbp_", "lin_api_"], u8::is_ascii_alphanumeric, 30),
    format("Meta token", &["EAA"], u8::is_ascii_alphanumeric, 20),
    format("Telegram token", &[":AA"], is_url_safe, 33),
    format("JWT", &["eyJ"], |byte| is_url_safe(byte) || *byte == b'.', 12),
    format("Switchboard key", &["sb_", "sbo_", "sbr_", "sbs_"], is_url_safe, 25),
];

fn prefixes() -> impl Iterator<Item = (&'static str, &'static Format)> {
    FORMATS.iter().flat_map(|format| format.prefixes.iter().map(move |prefix| (*prefix, format)))
}

static PREFIXES: LazyLock<AhoCorasick> = LazyLock::new(|| {
    let mut builder = AhoCorasick::builder();
    builder.match_kind(MatchKind::LeftmostLongest).kind(Some(AhoCorasickKind::ContiguousNFA));
    builder.build(prefixes().map(|(prefix, _)| prefix)).expect("a few short prefixes")
});

/// Each credential's place and class.
pub(crate) fn find(text: &str) -> impl Iterator<Item = (Range<usize>, &'static str)> {
    let (bytes, mut scanned) = (text.as_bytes(), 0);
    let tokens = PREFIXES.find_iter(text).filter_map(move |found| {
        let (prefix, format) = prefixes().nth(found.pattern().as_usize())?;
        let before = bytes[..found.start()].iter().rev();
        // A Telegram token begins with its bot's number.
        let start = match prefix {
            ":AA" => {
                found.start() - Some(before.take_while(|b| b.is_ascii_digit()).count()).filter(|n| *n >= 8)?
            }
            _ if before.take(1).any(|byte| byte.is_ascii_alphanumeric() || *byte == b'_') => return None,
            _ => found.start(),
        };
        // Each long run is read once, however many prefixes it holds.
        if found.start() < scanned {
            return None;
        }
        let rest = &text[found.end()..];
        let rest = &rest[..rest.bytes().take_while(format.is_in_rest).count()];
        if rest.len() < format.min_rest {
            return None;
        }
        let end = found.end() + rest.len();
        let fits = match prefix {
            // A digest in capitals may happen to begin so.
            "EAA" => !rest.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'A'..=b'F')),
            // A package's name, unless it begins as an issuer's keys do.
            "sk-" => rest.split_once('-').is_none_or(|(first, _)| {
                ["ant", "live", "or", "proj", "test"].contains(&first) || !is_words(rest)
            }),
            "eyJ" => rest.split('.').count() >= 3 && rest.split('.').take(2).all(|part| part.len() >= 5),
            "sb_" | "sbo_" | "sbr_" | "sbs_" => {
                rest[16..].contains(|c: char| c.is_ascii_uppercase() || c.is_ascii_digit())
                    && !rest.starts_with("publishable_")
            }
            _ => true,
        };
        if fits || rest.len() > 1024 {
            scanned = end;
        }
        fits.then_some((start..end, format.class))
    });
    private_keys(text).map(|range| (range, "private key")).chain(tokens)
}

/// Each PEM block of a private key. One that is not closed runs to the end.
pub(crate) fn private_keys(text: &str) -> impl Iterator<Item = Range<usize>> {
    const BEGIN: &str = "-----BEGIN ";
    const END: &str = "-----END ";
    let mut done = 0;
    text.match_indices(BEGIN).filter_map(move |(start, _)| {
        let label = text[start + BEGIN.len()..].split(['-', '\n']).next()?;
        if start < done || !label.contains("PRIVATE KEY") {
            return None;
        }
        let closed = || {
            let label = start + text[start..].find(END)? + END.len();
            Some(label + text[label..].find("-----")? + "-----".len())
        };
        done = closed().unwrap_or(text.len());
        Some(start..done)
    })
}

/// Agents' keys and OAuth tokens, of which the core keeps only hashes. No escaping changes one.
pub(crate) fn agent_keys(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    static PREFIX: LazyLock<memchr::memmem::Finder> = LazyLock::new(|| memchr::memmem::Finder::new("sb"));
    PREFIX.find_iter(text).filter_map(move |start| {
        let (rest, expected) = match &text[start + 2..] {
            [b'_', rest @ ..] => (rest, AGENT_KEY_CHARS),
            [b'o' | b'r' | b's', b'_', rest @ ..] => (rest, TOKEN_CHARS),
            _ => return None,
        };
        let length = rest.iter().take(expected + 1).take_while(|byte| is_url_safe(byte)).count();
        let key = str::from_utf8(&rest[..length]).ok().filter(|_| length == expected)?;
        let count = |class: fn(&u8) -> bool| key.bytes().filter(class).count();
        let (upper, lower) = (count(u8::is_ascii_uppercase), count(u8::is_ascii_lowercase));
        let is_name = lower == 0 || upper == 0 || upper < 8 && is_made_of_words(key);
        (!is_name).then_some(start..text.len() - rest.len() + length)
    })
}
