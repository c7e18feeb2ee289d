//! Reading the files that an index is built from.

use std::{borrow::Cow, fs, io::Read, path::Path};

use jsonc_parser::{Scanner, tokens::Token};
use serde::de::IgnoredAny;

/// The text of a file of up to `most_mib` MiB. The error does not name the file.
pub fn read_text(path: &Path, most_mib: u64) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = fs::metadata(path).and_then(|metadata| match metadata.is_file() {
        true => fs::File::open(path)?.take((most_mib << 20) + 1).read_to_end(&mut bytes),
        // A pipe would keep the refresh waiting for ever.
        false => Err(std::io::Error::other("it is not a file")),
    });
    read.map_err(|error| format!("cannot read it: {error}"))?;
    decode(bytes, most_mib)
}

/// `bytes` as text without a byte order mark, and with every line ending in `\n`.
pub fn decode(bytes: Vec<u8>, most_mib: u64) -> Result<String, String> {
    if bytes.len() as u64 > most_mib << 20 {
        return Err(format!("it is over the limit of {most_mib} MiB"));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or("it is not UTF-8 text. Save it as UTF-8.")?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

/// JSON with spaces in place of its comments and trailing commas, so that an error names the right line.
pub fn without_comments(json: &str) -> Cow<'_, str> {
    if serde_json::from_str::<IgnoredAny>(json).is_ok() {
        return json.into();
    }
    let (mut scanner, mut bytes) = (Scanner::new(json, &Default::default()), json.as_bytes().to_vec());
    let mut comma = None;
    while let Ok(Some(token)) = scanner.scan() {
        let place = scanner.token_start()..scanner.token_end();
        let unwanted = match token {
            Token::CommentLine(_) | Token::CommentBlock(_) => Some(place),
            Token::CloseBrace | Token::CloseBracket => comma.take(),
            token => {
                comma = (token == Token::Comma).then_some(place);
                None
            }
        };
        let unwanted = unwanted.and_then(|place| bytes.get_mut(place)).unwrap_or_default();
        unwanted.iter_mut().filter(|byte| **byte != b'\n').for_each(|byte| *byte = b' ');
    }
    String::from_utf8(bytes).map_or(json.into(), Cow::from)
}

/// Whether a line of Markdown opens or closes a block of code.
pub fn is_fence(line: &str) -> bool {
    let line = line.trim_start();
    line.starts_with("~~~") || line.starts_with("```") && !line.trim_start_matches('`').contains('`')
}
