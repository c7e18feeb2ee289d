-- A copy of the sources of directory.yaml, as of the last refresh.
CREATE TABLE directory_entries (
    id         INTEGER PRIMARY KEY,
    source     TEXT NOT NULL,
    kind       TEXT NOT NULL,
    ref        TEXT NOT NULL,
    folded_ref TEXT NOT NULL,
    title      TEXT NOT NULL,
    keys       TEXT NOT NULL,
    line       TEXT NOT NULL,
    weight     REAL NOT NULL,
    rank       INTEGER NOT NULL,
    digest     INTEGER NOT NULL
) STRICT;
CREATE INDEX directory_by_source ON directory_entries (source);
CREATE INDEX directory_by_ref ON directory_entries (folded_ref, weight DESC);
CREATE INDEX directory_by_kind ON directory_entries (kind, weight DESC, title);

-- Its tokens and row ids are made by the search module.
CREATE VIRTUAL TABLE directory_fts USING fts5(tokens, tokenize = ascii, detail = none, content = '', contentless_delete = 1);

-- The report of the last refresh of the directory and of the notes, as JSON.
CREATE TABLE refreshes (
    name   TEXT PRIMARY KEY,
    report TEXT NOT NULL
) STRICT;
