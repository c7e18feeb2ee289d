//! Databases for tests.

use std::path::Path;

use switchboard_store::{Store, rusqlite::Connection};
use tempfile::TempDir;

/// An empty database, and a copy of one of the original's.
pub fn databases(original: &str) -> (Connection, Connection, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/original-home/data");
    std::fs::write(dir.path().join(original), std::fs::read(fixtures.join(original)).unwrap()).unwrap();
    drop(Store::open(&dir.path().join("db")).unwrap());
    let [db, original] = ["db", original].map(|name| Connection::open(dir.path().join(name)).unwrap());
    db.execute_batch("BEGIN").unwrap();
    (db, original, dir)
}
