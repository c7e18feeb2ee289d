-- A copy of the Markdown notes, without their credentials, as of the last refresh.
CREATE TABLE notes (
    id          INTEGER PRIMARY KEY,
    name        TEXT NOT NULL UNIQUE,
    host        TEXT NOT NULL,
    file        TEXT NOT NULL, -- its name in the host's folder; '' if unknown
    type        TEXT NOT NULL,
    mtime       INTEGER NOT NULL, -- milliseconds
    rank        INTEGER NOT NULL,
    digest      INTEGER NOT NULL,
    description TEXT NOT NULL,
    body        TEXT NOT NULL
) STRICT;

-- Its tokens and row ids are made by the search module.
CREATE VIRTUAL TABLE notes_fts USING fts5(tokens, tokenize = ascii, detail = none, content = '', contentless_delete = 1);
