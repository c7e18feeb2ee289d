//! Reads lines of bounded length. A line that is too long or invalid is scanned for the id that it answers,
//! so that the call fails now and not at its timeout.

use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::router::parse_id;

const READ_BYTES: usize = 64 << 10;
/// Longer than any key or id that the scan looks for.
const TOKEN_BYTES: usize = 32;

#[derive(Debug, PartialEq)]
pub(super) enum Line {
    Whole(Bytes),
    TooLong { answers: Option<u64> },
}

pub(super) struct Lines<R> {
    source: R,
    limit: usize,
    buffer: BytesMut,
    /// How much of the buffer is known to hold no line end.
    searched: usize,
    skipping: Option<Scan>,
}

impl<R: AsyncRead + Unpin> Lines<R> {
    pub(super) fn new(source: R, limit: usize) -> Self {
        Self { source, limit, buffer: BytesMut::new(), searched: 0, skipping: None }
    }

    pub(super) fn source(&self) -> &R {
        &self.source
    }

    pub(super) async fn next(&mut self) -> Option<Line> {
        loop {
            let end = memchr::memchr(b'\n', &self.buffer[self.searched..]).map(|at| self.searched + at);
            if self.skipping.is_some() || end.unwrap_or(self.buffer.len()) > self.limit {
                let mut scan = self.skipping.take().unwrap_or_default();
                let part = self.take(end.map_or(self.buffer.len(), |end| end + 1));
                let scan = switchboard_proto::json::off_thread_if_heavy(part.len(), move || {
                    scan.feed(&part);
                    scan
                });
                match (scan.await, end) {
                    (scan, Some(_)) => return Some(Line::TooLong { answers: scan.answers() }),
                    (scan, None) => self.skipping = Some(scan),
                }
            } else if let Some(end) = end {
                return Some(Line::Whole(self.take(end + 1)));
            }
            self.searched = self.buffer.len();
            if self.buffer.capacity() - self.buffer.len() < READ_BYTES / 8 {
                self.buffer.reserve(READ_BYTES.max(self.buffer.len()));
            }
            if !self.source.read_buf(&mut self.buffer).await.is_ok_and(|read| read > 0) {
                return (!self.buffer.is_empty()).then(|| Line::Whole(self.take(self.buffer.len())));
            }
        }
    }

    fn take(&mut self, length: usize) -> Bytes {
        let line = self.buffer.split_to(length).freeze();
        self.searched = 0;
        // The rest would otherwise keep a long line's memory for good.
        if length > 2 * READ_BYTES {
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        line
    }
}

/// The id of the response that this line was meant to be, even with something printed before it.
pub(super) fn answered_id(line: &[u8]) -> Option<u64> {
    let mut scan = Scan::default();
    scan.feed(&line[memchr::memchr(b'{', line)?..]);
    scan.answers()
}

/// Follows the top level of a JSON object, keeping nothing of what is inside.
#[derive(Default)]
struct Scan {
    depth: usize,
    in_string: bool,
    escaped: bool,
    token: Vec<u8>,
    key: Vec<u8>,
    id: Option<u64>,
    has_version: bool,
    has_outcome: bool,
}

impl Scan {
    fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            if self.in_string {
                self.in_string = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
            } else {
                match (byte, self.depth) {
                    (b'"', _) => self.in_string = true,
                    (b'{' | b'[', _) => {
                        self.depth += 1;
                        continue;
                    }
                    (b':', 1) => {
                        self.key = std::mem::take(&mut self.token);
                        continue;
                    }
                    (b',' | b'}', 1) => {
                        self.end_member();
                        self.depth -= usize::from(byte == b'}');
                        continue;
                    }
                    (b'}' | b']', _) => self.depth = self.depth.saturating_sub(1),
                    _ => {}
                }
            }
            if self.depth == 1 && self.token.len() < TOKEN_BYTES && !byte.is_ascii_whitespace() {
                self.token.push(byte);
            }
        }
    }

    fn end_member(&mut self) {
        let (key, value) = (std::mem::take(&mut self.key), std::mem::take(&mut self.token));
        match &key[..] {
            br#""id""# => self.id = parse_id(&value),
            br#""jsonrpc""# => self.has_version = true,
            br#""result""# | br#""error""# => self.has_outcome = true,
            _ => {}
        }
    }

    fn answers(&self) -> Option<u64> {
        self.id.filter(|_| self.has_version && self.has_outcome)
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_debug_line_with_an_id_answers_nothing() {
        assert_eq!(answered_id(br#"{"id": 3, "result": "cached"}"#), None);
        assert_eq!(answered_id(br#"working...{"jsonrpc": "2.0", "id": 3, "result": {"x": NaN}}"#), Some(3));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_long_line_costs_only_its_own_call(text in r#"["\\{}\[\]:,id1 ]{40,80}"#, id_first: bool, cut in 0..60usize) {
            let result = json!({"id": 1, "text": text, "list": [{"id": 2}]});
            let long = match id_first {
                true => json!({"jsonrpc": "2.0", "id": 77, "result": result}),
                false => json!({"result": result, "jsonrpc": "2.0", "id": 77}),
            };
            let input = format!("short\n{long}\nlast");
            let (first, second) = input.as_bytes().split_at(cut);
            let mut lines = Lines::new(AsyncReadExt::chain(first, second), 30);
            let read: Vec<_> = std::iter::from_fn(|| lines.next().now_or_never().unwrap()).collect();
            let expected = [Line::Whole("short\n".into()), Line::TooLong { answers: Some(77) }, Line::Whole("last".into())];
            prop_assert_eq!(read, expected);
        }
    }
}
