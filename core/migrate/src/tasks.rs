//! Moving in from the original Switchboard's `tasks.sqlite`.

use switchboard_store::rusqlite::{Connection, Result};

use crate::copy_rows;

/// For each kind of row: how it is read there, and written here.
const COPIES: [(&str, &str, &str); 5] = [
    (
        "boards",
        "SELECT slug, name, description, archived, created_at FROM boards ORDER BY rowid",
        "INSERT INTO task_boards (slug, name, description, archived, created_at) VALUES (?1, ?2, ?3, ?4, ?5)
         ON CONFLICT DO UPDATE SET name = ?2, description = ?3, archived = ?4, created_at = ?5",
    ),
    (
        "tasks",
        // The original never acted on a parked task's date, so one that has passed stays without effect.
        "SELECT id, board, title, body, status, assignee, CAST(priority AS INTEGER), created_by, created_at,
                started_at, completed_at, claim_lock, CAST(claim_expires AS INTEGER), branch_name, result, summary,
                metadata, block_kind, block_reason, scheduled_reason, workspace_path, idempotency_key,
                iif(status = 'scheduled' AND scheduled_reason LIKE 'until %' AND day > unixepoch(), day, NULL),
                (SELECT json_group_array(DISTINCT coalesce(agent, '(unknown)')) FROM events
                 WHERE task_id = t.id AND (
                     kind = 'unparked' OR kind = 'parked' AND payload LIKE '%\"until\"%'
                     OR kind = 'edited' AND payload IS NOT '{\"fields\":[\"priority\"]}'))
         FROM (SELECT rowid AS number, *, unixepoch(substr(scheduled_reason, 7, 10), 'utc') AS day FROM tasks) t
         ORDER BY number",
        "INSERT INTO tasks (
             id, board, title, body, status, assignee, priority, created_by, created_at,
             started_at, completed_at, claim_lock, claim_expires, branch_name, result, summary,
             metadata, block_kind, block_reason, scheduled_reason, workspace_path, idempotency_key,
             parked_until, editors)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    ),
    ("task parents", "SELECT task_id, parent_id FROM task_parents", "INSERT INTO task_parents VALUES (?, ?)"),
    (
        "task comments",
        "SELECT task_id, author, created_at, body FROM comments ORDER BY id",
        "INSERT INTO task_comments (task_id, author, created_at, body) VALUES (?, ?, ?, ?)",
    ),
    (
        "task events",
        "SELECT task_id, kind, agent, ts, payload FROM events ORDER BY id",
        "INSERT INTO task_events (task_id, kind, agent, ts, payload) VALUES (?, ?, ?, ?, ?)",
    ),
];

/// Copies every row of `original` inside the caller's transaction, and counts them by kind.
/// Each task's editors are found from its whole history.
pub fn import(db: &Connection, original: &Connection) -> Result<Vec<(&'static str, usize)>> {
    COPIES
        .into_iter()
        .map(|(kind, select, insert)| Ok((kind, copy_rows(original, select, db, insert)?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use switchboard_store::rusqlite::types::Value;

    use super::*;

    fn rows(db: &Connection, sql: &str) -> Vec<Vec<Value>> {
        let mut query = db.prepare(sql).unwrap();
        let columns = query.column_count();
        query
            .query_map([], |row| (0..columns).map(|column| row.get(column)).collect())
            .unwrap()
            .flatten()
            .collect()
    }

    #[test]
    fn every_row_of_the_original_arrives() {
        let dir = tempfile::tempdir().unwrap();
        let fixture =
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/fixtures/original-home/data/tasks.sqlite");
        std::fs::copy(fixture, dir.path().join("tasks.sqlite")).unwrap();
        let original = Connection::open(dir.path().join("tasks.sqlite")).unwrap();
        let park = "UPDATE tasks SET scheduled_reason = ?2 WHERE id = ?1";
        original.execute(park, ["t_043b026c", "until 2099-01-15: later"]).unwrap();
        original.execute(park, ["t_bbf33fef", "until 2020-01-15: forgotten"]).unwrap();
        let db = crate::empty_database(&dir);

        let counts = import(&db, &original).unwrap();

        let expected =
            [("boards", 4), ("tasks", 35), ("task parents", 5), ("task comments", 49), ("task events", 111)];
        assert_eq!(counts, expected);
        for (theirs, ours) in [
            ("boards", "task_boards"),
            ("tasks", "tasks"),
            ("task_parents", "task_parents"),
            ("comments", "task_comments"),
            ("events", "task_events"),
        ] {
            let columns = format!("SELECT group_concat(name) FROM pragma_table_info('{theirs}')");
            let columns: String = original.query_row(&columns, [], |row| row.get(0)).unwrap();
            let all = |table| format!("SELECT {columns} FROM {table} ORDER BY 1, 2");
            assert_eq!(rows(&db, &all(ours)), rows(&original, &all(theirs)), "{theirs}");
        }
        let text = |text: &str| [[Value::Text(text.into())]];
        assert_eq!(
            rows(&db, "SELECT editors FROM tasks WHERE id = 't_3c6f5da2'"),
            text(r#"["cloud-agent"]"#)
        );
        assert_eq!(rows(&db, "SELECT id FROM tasks WHERE parked_until NOT NULL"), text("t_043b026c"));
    }
}
