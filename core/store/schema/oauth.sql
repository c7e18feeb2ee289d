-- Times are Unix seconds. No secret is stored, only its SHA-256.

-- Registered clients, and the last copy of each metadata document.
CREATE TABLE oauth_clients (
    id            TEXT PRIMARY KEY,
    name          TEXT,
    secret_sha256 BLOB,
    redirect_uris TEXT NOT NULL,
    stored_at     INTEGER NOT NULL,
    was_approved  INTEGER NOT NULL DEFAULT 0
) STRICT;

-- From /oauth/authorize to the exchange of the code.
CREATE TABLE oauth_requests (
    id             TEXT PRIMARY KEY,
    status         TEXT NOT NULL CHECK (status IN ('pending', 'denied', 'approved', 'issued', 'spent')),
    client_id      TEXT NOT NULL REFERENCES oauth_clients,
    agent          TEXT NOT NULL,
    connector      TEXT,
    redirect_uri   TEXT NOT NULL,
    state          TEXT,
    scope          TEXT,
    challenge      TEXT NOT NULL,
    issuer         TEXT NOT NULL,
    address        TEXT,
    source         TEXT NOT NULL,
    browser_sha256 BLOB NOT NULL UNIQUE,
    link_sha256    BLOB NOT NULL UNIQUE,
    code_sha256    BLOB UNIQUE,
    sign_in        INTEGER,
    created_at     INTEGER NOT NULL,
    expires_at     INTEGER NOT NULL
) STRICT;
CREATE INDEX oauth_requests_by_client ON oauth_requests (client_id);

-- One approval, and all the tokens that descend from it.
CREATE TABLE oauth_sign_ins (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    client_id     TEXT NOT NULL REFERENCES oauth_clients,
    agent         TEXT NOT NULL,
    connector     TEXT,
    scope         TEXT,
    -- Of the prefix that its refresh tokens share, by which a replay is known without a row for each.
    family_sha256 BLOB,
    generation    INTEGER NOT NULL DEFAULT 0,
    created_at    INTEGER NOT NULL,
    refreshed_at  INTEGER NOT NULL
) STRICT;
CREATE INDEX oauth_sign_ins_by_client ON oauth_sign_ins (client_id);
CREATE INDEX oauth_sign_ins_by_family ON oauth_sign_ins (family_sha256);

CREATE TABLE oauth_tokens (
    sha256     BLOB PRIMARY KEY,
    sign_in    INTEGER NOT NULL REFERENCES oauth_sign_ins,
    kind       TEXT NOT NULL CHECK (kind IN ('access', 'refresh')),
    -- Negative for an imported refresh token that was already replaced.
    generation INTEGER NOT NULL,
    connector  TEXT,
    expires_at INTEGER NOT NULL
) STRICT;
CREATE INDEX oauth_tokens_by_sign_in ON oauth_tokens (sign_in, kind);
