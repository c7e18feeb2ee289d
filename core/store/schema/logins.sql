-- Each remote connector's OAuth sign-in.
CREATE TABLE connector_logins (
    connector TEXT PRIMARY KEY,
    -- JSON: the tokens, the address that they are for, and how to renew them.
    tokens    TEXT NOT NULL
) STRICT;
