-- Facts that wait for the operator. `fact` is JSON. A new proposal gets a new id, so that no
-- approval lands on words that were not read.
CREATE TABLE memory_proposals (
    id    INTEGER PRIMARY KEY AUTOINCREMENT,
    agent TEXT NOT NULL,
    key   TEXT NOT NULL,
    fact  TEXT NOT NULL,
    UNIQUE (agent, key)
) STRICT;
