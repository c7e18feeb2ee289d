//! The team's data as JSON Lines: `{"table":…,"row":{…}}` for each row.

use std::{error::Error, io::Write};

use serde_json::{Map, Value, json};
use switchboard_store::rusqlite::{Connection, types::ValueRef};

/// What people and agents wrote. Search indexes, credentials and bookkeeping stay out.
const TABLES: &[&str] = &[
    "task_boards",
    "tasks",
    "task_parents",
    "task_comments",
    "task_events",
    "task_reservations",
    "task_runs",
    "task_worktrees",
    "talk_messages",
    "talk_deliveries",
    "memory_entries",
    "memory_history",
    "memory_access",
    "memory_proposals",
    "rule_proposals",
    "directory_entries",
    "notes",
    "arp_profiles",
    "arp_pairs",
    "arp_requests",
    "arp_responses",
    "arp_grants",
    "arp_cards",
    "arp_audit",
];

pub fn write(db: &Connection, out: &mut impl Write) -> Result<(), Box<dyn Error + Send + Sync>> {
    for table in TABLES {
        let mut query = db.prepare(&format!("SELECT * FROM {table}"))?;
        let columns: Vec<String> = query.column_names().map(str::to_owned).collect();
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            let mut members = Map::new();
            for (index, column) in columns.iter().enumerate() {
                members.insert(column.clone(), to_json(row.get_ref(index)?));
            }
            writeln!(out, "{}", json!({ "table": table, "row": members }))?;
        }
    }
    Ok(())
}

fn to_json(value: ValueRef) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => hex::encode(bytes).into(),
    }
}
