-- What each connector offered when it last ran, so that a stopped one can still be listed.
CREATE TABLE connector_offers (
    connector   TEXT PRIMARY KEY,
    -- A hash of its definition: the offer of another command is not this one's.
    fingerprint TEXT NOT NULL,
    offer       BLOB NOT NULL
) STRICT;

-- Each tool's definition as first seen, or as the operator last accepted it.
CREATE TABLE accepted_tools (
    connector  TEXT NOT NULL,
    tool       TEXT NOT NULL,
    definition TEXT NOT NULL,
    PRIMARY KEY (connector, tool)
) STRICT;
