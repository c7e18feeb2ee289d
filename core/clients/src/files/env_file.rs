//! Env files, as clients read them.

use std::{path::Path, sync::LazyLock};

use regex::Regex;

use super::read_text;

/// The `KEY=value` lines of a client's env file. `$` means itself, as it does to those clients.
pub fn parse(text: &str) -> Vec<(String, String)> {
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

/// A file that cannot be read counts as empty.
pub fn read(file: &Path) -> Vec<(String, String)> {
    parse(&read_text(file).ok().flatten().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_env_file_is_read_as_clients_read_it() {
        let read = parse("\u{feff}A=p$x#1 # why\r\n# B=no\r\nexport C = 'q #r'\r\nD=\r\nE=\"one\ntwo\"\n");
        let expected = [("A", "p$x#1"), ("C", "q #r"), ("D", ""), ("E", "one\ntwo")];
        assert_eq!(read, expected.map(|(name, value)| (name.to_owned(), value.to_owned())));
    }
}
