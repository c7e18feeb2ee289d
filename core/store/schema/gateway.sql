-- Keys that the core makes for itself, such as the one that seals round-trip state.
CREATE TABLE gateway_keys (
    purpose TEXT PRIMARY KEY,
    key     BLOB NOT NULL
) STRICT;

-- What a client older than 2026-07-28 has set, and will not set again after a restart.
CREATE TABLE windows (
    agent    TEXT NOT NULL,
    window   TEXT NOT NULL,
    settings TEXT NOT NULL,
    PRIMARY KEY (agent, window)
) STRICT;
