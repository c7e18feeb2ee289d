-- One row, once the databases of the original Switchboard have been imported.
CREATE TABLE moved_in (
    at INTEGER NOT NULL, -- Unix seconds
    counts TEXT NOT NULL, -- JSON: rows by database and kind
    is_reported INTEGER NOT NULL DEFAULT 0
) STRICT;
