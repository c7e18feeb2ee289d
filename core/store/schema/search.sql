-- All of this is derived, and is made again for another model.
CREATE TABLE search_model (id TEXT NOT NULL) STRICT;

-- The rows that have no vector yet. A row that changes gets a new `seq`.
CREATE TABLE search_waiting (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    collection TEXT NOT NULL,
    row        INTEGER NOT NULL,
    UNIQUE (collection, row)
) STRICT;

-- `tags` are what a search filters by. `vector` has a signed byte for each dimension.
CREATE TABLE search_vectors (
    seq        INTEGER PRIMARY KEY AUTOINCREMENT,
    collection TEXT NOT NULL,
    row        INTEGER NOT NULL,
    tags       TEXT NOT NULL,
    vector     BLOB NOT NULL,
    UNIQUE (collection, row)
) STRICT;
CREATE INDEX search_vectors_in_order ON search_vectors (collection, seq);

-- For texts that are in no table, such as tools' descriptions.
CREATE TABLE search_texts (sha256 BLOB NOT NULL UNIQUE, vector BLOB NOT NULL) STRICT;

-- The text indexes whose tokens are of an earlier format, from the row after this one on.
CREATE TABLE search_outdated (collection TEXT PRIMARY KEY, after INTEGER NOT NULL) STRICT;
INSERT INTO search_outdated SELECT 'memory', 0 WHERE EXISTS (SELECT 1 FROM memory_entries);
INSERT INTO search_outdated SELECT 'notes', 0 WHERE EXISTS (SELECT 1 FROM notes);
INSERT INTO search_outdated SELECT 'directory', 0 WHERE EXISTS (SELECT 1 FROM directory_entries);

-- These tables' rows are replaced, and never updated, but for tasks.
CREATE TRIGGER search_memory_added AFTER INSERT ON memory_entries WHEN NOT new.retired AND EXISTS (SELECT 1 FROM search_model) BEGIN
    REPLACE INTO search_waiting (collection, row) VALUES ('memory', new.id);
END;
CREATE TRIGGER search_memory_removed AFTER DELETE ON memory_entries BEGIN
    DELETE FROM search_waiting WHERE collection = 'memory' AND row = old.id;
    DELETE FROM search_vectors WHERE collection = 'memory' AND row = old.id;
END;

CREATE TRIGGER search_notes_added AFTER INSERT ON notes WHEN EXISTS (SELECT 1 FROM search_model) BEGIN
    REPLACE INTO search_waiting (collection, row) VALUES ('notes', new.id);
END;
CREATE TRIGGER search_notes_removed AFTER DELETE ON notes BEGIN
    DELETE FROM search_waiting WHERE collection = 'notes' AND row = old.id;
    DELETE FROM search_vectors WHERE collection = 'notes' AND row = old.id;
END;

CREATE TRIGGER search_directory_added AFTER INSERT ON directory_entries WHEN EXISTS (SELECT 1 FROM search_model) BEGIN
    REPLACE INTO search_waiting (collection, row) VALUES ('directory', new.id);
END;
CREATE TRIGGER search_directory_removed AFTER DELETE ON directory_entries BEGIN
    DELETE FROM search_waiting WHERE collection = 'directory' AND row = old.id;
    DELETE FROM search_vectors WHERE collection = 'directory' AND row = old.id;
END;

CREATE TRIGGER search_tasks_added AFTER INSERT ON tasks WHEN EXISTS (SELECT 1 FROM search_model) BEGIN
    REPLACE INTO search_waiting (collection, row) VALUES ('tasks', new.number);
END;
CREATE TRIGGER search_tasks_removed AFTER DELETE ON tasks BEGIN
    DELETE FROM search_waiting WHERE collection = 'tasks' AND row = old.number;
    DELETE FROM search_vectors WHERE collection = 'tasks' AND row = old.number;
END;
CREATE TRIGGER search_tasks_changed AFTER UPDATE OF title, body ON tasks
WHEN (old.title, old.body) IS NOT (new.title, new.body) AND EXISTS (SELECT 1 FROM search_model) BEGIN
    DELETE FROM search_vectors WHERE collection = 'tasks' AND row = new.number;
    REPLACE INTO search_waiting (collection, row) VALUES ('tasks', new.number);
END;
