-- What each client session has been told, so that it is not told again.
CREATE TABLE check_in_sessions (
    -- Grows with every write, so the lowest is the longest unused.
    revision INTEGER PRIMARY KEY AUTOINCREMENT,
    agent    TEXT NOT NULL,
    session  TEXT NOT NULL,
    told     TEXT NOT NULL,
    UNIQUE (agent, session)
) STRICT;
