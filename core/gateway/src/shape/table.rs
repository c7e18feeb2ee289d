//! Tab-separated text.

use std::borrow::Cow;

/// `text` as one cell of one line.
pub(super) fn cell(text: &str) -> Cow<'_, str> {
    match text.contains(['\t', '\n', '\r']) {
        true => text.replace('\t', " ").replace("\r\n", "\n").replace(['\n', '\r'], " ⏎ ").into(),
        false => text.into(),
    }
}

pub(super) fn line(cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut line = String::new();
    for (index, text) in cells.into_iter().enumerate() {
        line.extend([if index == 0 { "" } else { "\t" }, &cell(text.as_ref())]);
    }
    line
}
