//! Saving what can still be read of a damaged database.

use std::path::Path;

use rusqlite::{Connection, params_from_iter, types::Value};
use tempfile::NamedTempFile;

use crate::backup::{self, Error, read_only};

/// Tables that are of use only together: entries, their counts and their search index.
const TABLE_GROUPS: [&[&str]; 3] =
    [&["memory_entries", "memory_tally", "memory_fts"], &["notes"], &["directory_entries", "directory_fts"]];
const VECTOR_TABLES: [&str; 4] = ["search_model", "search_waiting", "search_vectors", "search_texts"];
/// Rebuilds derived rows. A recreated board shows only in the project of its name.
const REBUILD_DERIVED: &str = "
    INSERT OR IGNORE INTO task_boards (slug, project, created_at)
    SELECT board, nullif(board, 'default'), unixepoch() FROM (SELECT board FROM tasks UNION SELECT 'default');
    DELETE FROM talk_mailboxes;
    INSERT INTO talk_mailboxes SELECT reader, namespace, project, session, count(*), sum(is_direct)
    FROM talk_deliveries WHERE acked IS NULL GROUP BY 1, 2, 3, 4";

pub struct Salvage {
    /// A valid database, deleted unless it is passed to [`backup::keep`].
    pub copy: NamedTempFile,
    /// The tables that may lack rows, or have older ones.
    pub damaged_tables: Vec<String>,
}

struct Table {
    name: String,
    /// The `ORDER BY` that reads it from its end without an index.
    backwards: String,
}

/// Copies the readable rows into a new file in `dir`. Rows that a damaged table lacks are taken
/// from `backup`, if that has the same format. Blocks.
pub fn salvage(database: &Path, backup: Option<&Path>, dir: &Path) -> Result<Salvage, Error> {
    let (source, format) = (read_only(database)?, |db: &Connection| {
        db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))
    });
    // Otherwise SQLite reads nothing of a file that has lost its end.
    source.pragma_update(None, "writable_schema", true)?;
    let backup = backup.map(read_only).transpose()?.filter(|backup| format(backup) == format(&source));
    let file = tempfile::Builder::new().prefix(backup::UNFINISHED).tempfile_in(dir)?;
    backup::require_room(database.metadata()?.len(), file.path())?;
    let copy = Connection::open(file.path())?;
    copy.execute_batch("PRAGMA foreign_keys = OFF; PRAGMA secure_delete = ON; BEGIN")?;
    copy.pragma_update(None, "user_version", format(&source)?)?;
    create(
        &source,
        &copy,
        "type = 'table' AND name NOT IN (SELECT name FROM pragma_table_list WHERE type = 'shadow')",
    )?;
    create(&source, &copy, "type = 'index'")?;

    let (tables, mut damaged_tables) = (tables(&copy)?, Vec::new());
    for Table { name, backwards } in &tables {
        copy.execute(&format!("DELETE FROM {name}"), [])?;
        if !copy_rows(&source, &copy, name, "")? {
            copy_rows(&source, &copy, name, backwards)?;
            backup.as_ref().map(|backup| copy_rows(backup, &copy, name, "")).transpose()?;
            damaged_tables.push(name.clone());
        }
    }
    for prefixes in TABLE_GROUPS {
        let is_member = |name: &String| prefixes.iter().any(|prefix| name.starts_with(prefix));
        let Some(damaged) = damaged_tables.iter().find(|name| is_member(name)) else { continue };
        let backup = backup.as_ref().ok_or_else(|| Error::Damaged(format!("in {damaged}")))?;
        for Table { name, .. } in tables.iter().filter(|table| is_member(&table.name)) {
            copy.execute(&format!("DELETE FROM {name}"), [])?;
            copy_rows(backup, &copy, name, "")?;
        }
        damaged_tables.retain(|name| !is_member(name));
        damaged_tables.push(prefixes[0].to_owned());
    }
    copy.execute_batch(REBUILD_DERIVED)?;
    // The vectors may be of rows that were lost. They are made again.
    for Table { name, .. } in tables.iter().filter(|table| VECTOR_TABLES.contains(&table.name.as_str())) {
        copy.execute(&format!("DELETE FROM {name}"), [])?;
        damaged_tables.retain(|damaged| damaged != name);
    }
    create(&source, &copy, "type IN ('trigger', 'view')")?;
    delete_orphans(&copy)?;
    copy.execute_batch("COMMIT")?;
    backup::check(&read_only(file.path())?)?;
    Ok(Salvage { copy: file, damaged_tables })
}

fn texts(db: &Connection, select: &str) -> rusqlite::Result<Vec<String>> {
    db.prepare(select)?.query_map([], |row| row.get(0))?.collect()
}

fn create(source: &Connection, copy: &Connection, condition: &str) -> rusqlite::Result<()> {
    let select = format!(
        "SELECT sql FROM sqlite_schema WHERE sql NOT NULL AND name NOT GLOB 'sqlite_*' AND {condition}"
    );
    texts(source, &select)?.iter().try_for_each(|statement| copy.execute_batch(statement))
}

/// The counters of `AUTOINCREMENT` come last, since filling the other tables sets them.
fn tables(db: &Connection) -> rusqlite::Result<Vec<Table>> {
    let mut select = db.prepare(
        "SELECT name, 'ORDER BY ' || iif(wr,
             (SELECT group_concat(name || ' DESC' ORDER BY pk) FROM pragma_table_info(t.name) WHERE pk), 'rowid DESC')
         FROM pragma_table_list t WHERE schema = 'main' AND type IN ('table', 'shadow') AND name != 'sqlite_schema'
         ORDER BY name = 'sqlite_sequence', name",
    )?;
    let rows = select.query_map([], |row| {
        let (name, backwards) = row.try_into()?;
        Ok(Table { name, backwards })
    })?;
    rows.collect()
}

/// Copies until the first row that cannot be read. Returns whether every row was copied.
fn copy_rows(source: &Connection, copy: &Connection, table: &str, order: &str) -> rusqlite::Result<bool> {
    let mut select = source.prepare(&format!("SELECT * FROM {table} NOT INDEXED {order}"))?;
    let columns = select.column_count();
    let mut insert =
        copy.prepare(&format!("INSERT OR IGNORE INTO {table} VALUES ({})", vec!["?"; columns].join(", ")))?;
    let values = |row: &rusqlite::Row| (0..columns).map(|column| row.get(column)).collect();
    for row in select.query_map::<Vec<Value>, _, _>([], values)? {
        let Ok(row) = row else { return Ok(false) };
        insert.execute(params_from_iter(row))?;
    }
    Ok(true)
}

/// A deletion may leave further rows without their parent.
fn delete_orphans(db: &Connection) -> rusqlite::Result<()> {
    let deletions = "SELECT format('DELETE FROM %s WHERE rowid = %d', \"table\", c.rowid)
                     FROM pragma_foreign_key_check c WHERE c.rowid NOT NULL";
    loop {
        match texts(db, deletions)? {
            none if none.is_empty() => return Ok(()),
            statements => db.execute_batch(&statements.join(";"))?,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        fs::{File, OpenOptions},
        os::unix::fs::FileExt,
    };

    use super::*;
    use crate::format;

    fn add_mail(db: &Connection, from: u32, to: u32) {
        db.execute_batch(&format!(
            "WITH RECURSIVE n(i) AS (SELECT {from} UNION SELECT i + 1 FROM n WHERE i < {to})
             INSERT INTO talk_messages (id, namespace, sender, recipient, type, body, thread, created, arrived)
             SELECT i, '', 'a', 'b', '', hex(zeroblob(200)), i, '', '' FROM n;
             INSERT INTO talk_deliveries (message, reader, namespace, is_direct)
             SELECT seq, 'b', '', 1 FROM talk_messages WHERE seq >= {from};
             INSERT INTO memory_fts (rowid, tokens) VALUES ({to}, 'word');
             PRAGMA wal_checkpoint(TRUNCATE)"
        ))
        .unwrap();
    }

    /// A database with 40 messages, and a backup of it.
    struct Home {
        db: Connection,
        backup: NamedTempFile,
        dir: tempfile::TempDir,
    }

    impl Home {
        fn new() -> Self {
            let dir = tempfile::tempdir().unwrap();
            let db = format::open(&dir.path().join("whole"), format::MIGRATIONS, true).unwrap();
            add_mail(&db, 1, 40);
            Self { backup: backup::snapshot_of(&db, dir.path()).unwrap(), db, dir }
        }

        fn salvage_after(&self, damage: impl FnOnce(File)) -> Salvage {
            let (dir, damaged) = (self.dir.path(), self.dir.path().join("damaged"));
            std::fs::copy(dir.join("whole"), &damaged).unwrap();
            damage(OpenOptions::new().write(true).open(&damaged).unwrap());
            salvage(&damaged, Some(self.backup.path()), dir).unwrap()
        }

        fn salvage_without_page(&self, page: u64) -> Salvage {
            self.salvage_after(|file| file.write_all_at(&[0; 4096], (page - 1) * 4096).unwrap())
        }
    }

    #[test]
    fn whichever_page_is_zeroed_only_its_own_new_rows_are_lost() {
        let home = Home::new();
        let db = &home.db;
        add_mail(db, 41, 80);
        let pages =
            "SELECT name, pageno, ncell FROM dbstat WHERE name GLOB 'talk_mess*' AND pagetype = 'leaf'";
        let pages: Vec<(String, u64, u32)> =
            db.prepare(pages).unwrap().query_map([], |row| row.try_into()).unwrap().flatten().collect();
        assert!(pages.len() > 10);

        for (name, page, rows_on_page) in pages {
            let saved = home.salvage_without_page(page);
            let counts = "SELECT count(*), sum(seq <= 40), (SELECT count(*) FROM talk_deliveries),
                                 (SELECT unread FROM talk_mailboxes), (SELECT count(*) FROM memory_fts('word')),
                                 (SELECT seq FROM sqlite_sequence WHERE name = 'talk_messages') FROM talk_messages";
            let (all, old, deliveries, unread, found, last): (u32, u32, u32, u32, u32, u32) =
                read_only(saved.copy.path()).unwrap().query_one(counts, [], |row| row.try_into()).unwrap();
            assert_eq!((old, deliveries, unread, found, last), (40, all, all, 2, 80), "page {page}");
            match name.as_str() {
                "talk_messages" => assert!(saved.damaged_tables == [name] && all >= 80 - rows_on_page - 1),
                _ => assert!(saved.damaged_tables.is_empty() && all == 80),
            }
        }
    }

    #[test]
    fn what_follows_from_a_damaged_table_agrees_with_the_rest() {
        let home = Home::new();
        let db = &home.db;
        db.execute_batch(
            "INSERT INTO task_boards (slug, project, created_at) VALUES ('shop', 'shop', 0);
             INSERT INTO tasks (id, board, status, created_at, title) VALUES ('t', 'shop', 'ready', 0, 't')",
        )
        .unwrap();
        add_mail(db, 41, 80);

        for (table, named, indexed) in [
            ("task_boards", "task_boards", 2),
            ("talk_mailboxes", "talk_mailboxes", 2),
            ("memory_entries", "memory_entries", 1),
            ("memory_fts_data", "memory_entries", 1),
            ("notes_fts_idx", "notes", 2),
        ] {
            let root = "SELECT rootpage FROM sqlite_schema WHERE name = ?";
            let page: u64 = db.query_one(root, [table], |row| row.get(0)).unwrap();
            let saved = home.salvage_without_page(page);
            let counts = "SELECT count(*), (SELECT unread FROM talk_mailboxes), (SELECT count(*) FROM memory_fts('word'))
                          FROM tasks JOIN task_boards b ON slug = board WHERE b.project = 'shop'";
            let found: (u32, u32, u32) =
                read_only(saved.copy.path()).unwrap().query_one(counts, [], |row| row.try_into()).unwrap();
            assert_eq!((found, saved.damaged_tables), ((1, 80, indexed), vec![named.to_owned()]), "{table}");
        }

        let saved = home.salvage_after(|file| file.set_len(file.metadata().unwrap().len() - 4096).unwrap());
        assert_eq!(
            texts(&read_only(saved.copy.path()).unwrap(), "SELECT board FROM tasks").unwrap(),
            ["shop"]
        );
    }
}
