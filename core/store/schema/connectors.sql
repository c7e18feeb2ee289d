-- What each connector offered when it last ran, so that a stopped one can still be listed.
CREATE TABLE connector_offers (
    connector   TEXT PRIMARY KEY,
    -- A hash of its definition: the offer of another command is not this one's.
    fingerprint TEXT NOT NULL,
    offer       BLOB NOT NULL
) STRICT;
