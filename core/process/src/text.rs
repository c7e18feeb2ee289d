//! Other people's text, made safe to show.

/// `text` on one line, with whatever could steer a terminal written as an escape.
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if c.is_control() || reorders {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// As [`printable`], but line ends and tabs stay.
pub fn printable_lines(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    text.lines().map(line).collect::<Vec<_>>().join("\n")
}

/// The first `chars` characters of `text`.
pub fn clip(text: &str, chars: usize) -> &str {
    if text.len() <= chars {
        return text;
    }
    text.char_indices().nth(chars).map_or(text, |(end, _)| &text[..end])
}

/// The credential in an `Authorization` value, whose scheme may be in any case or left out.
pub fn bearer(authorization: &str) -> &str {
    let value = authorization.trim();
    match value.split_once(' ').unwrap_or((value, "")) {
        (scheme, credential) if scheme.eq_ignore_ascii_case("bearer") => credential.trim_start(),
        _ => value,
    }
}

/// The one of `known` that `key` is all but equal to.
pub fn misspelt<'a>(key: &str, known: &[&'a str]) -> Option<&'a str> {
    let plain = key.trim().to_lowercase();
    let is_close = |known: &&str| strsim::damerau_levenshtein(&plain, known) <= known.len() / 5;
    known.iter().copied().find(is_close).filter(|_| !known.contains(&key))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_cannot_reach_a_terminal() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é"), "a\\u{1b}[2J\\nb\\u{202e}é");
        assert_eq!(printable_lines("a\tb\r\nc\x07"), "a\tb\nc\\u{7}");
    }

    #[test]
    fn clipping_counts_characters() {
        assert_eq!(clip("héllo", 2), "hé");
        assert_eq!(clip("hé", 5), "hé");
    }
}
