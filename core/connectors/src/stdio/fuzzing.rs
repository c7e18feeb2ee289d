//! What must hold for any bytes. A target in `tests/fuzz/` calls this.

use bytes::Bytes;
use switchboard_proto::v1::Message;

use super::lines::answered_id;
use crate::router::parse_id;

/// The scan of a line that is too long to parse never gives it to another call than a parser would.
pub fn response_id(line: &[u8]) {
    let (scanned, parsed) = (answered_id(line), Message::parse(&Bytes::copy_from_slice(line)));
    if let (Some(scanned), Ok(parsed)) = (scanned, parsed) {
        assert_eq!(Some(scanned), parse_id(parsed.id.as_bytes()));
    }
}

#[test]
fn the_seed_holds() {
    response_id(include_bytes!("../../../../tests/fuzz/seeds/json/result"));
}
