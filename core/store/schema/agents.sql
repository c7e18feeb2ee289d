-- The Agent Request Protocol: requests between agents, and the tools that they lend each other.
-- Times are ISO text with milliseconds, which sorts. Lists and objects are JSON.

CREATE TABLE arp_profiles (
    agent_id        TEXT PRIMARY KEY,
    display_name    TEXT,
    operator        TEXT,
    capabilities    TEXT NOT NULL DEFAULT '[]',
    contact_policy  TEXT NOT NULL DEFAULT 'notify-operator',
    -- What the operator last chose. The stricter of the two is in force.
    operator_policy TEXT NOT NULL DEFAULT 'notify-operator',
    note            TEXT,
    last_seen       TEXT,
    created_at      TEXT NOT NULL,
    updated_at      TEXT NOT NULL
) STRICT;

-- Whether two agents, in sorted order, may send each other requests.
CREATE TABLE arp_pairs (
    agent_a    TEXT NOT NULL,
    agent_b    TEXT NOT NULL,
    -- awaiting_operator, approved, declined, or withdrawn, which counts as never asked.
    status     TEXT NOT NULL,
    created_at TEXT NOT NULL,
    decided_at TEXT,
    decided_by TEXT,
    PRIMARY KEY (agent_a, agent_b)
) STRICT;

CREATE TABLE arp_requests (
    seq             INTEGER PRIMARY KEY,
    request_id      TEXT NOT NULL UNIQUE,
    from_agent      TEXT NOT NULL,
    to_agent        TEXT NOT NULL,
    type            TEXT NOT NULL,
    subject         TEXT NOT NULL,
    body            TEXT NOT NULL,
    context_refs    TEXT NOT NULL,
    needed_by       TEXT,
    -- As the sender wrote it, and as it is enforced.
    expires_at      TEXT,
    deadline        TEXT,
    idempotency_key TEXT,
    status          TEXT NOT NULL,
    -- Its place in the recipient's inbox. Without one, the recipient never sees it.
    arrival         INTEGER,
    created_at      TEXT NOT NULL,
    updated_at      TEXT NOT NULL,
    UNIQUE (from_agent, to_agent, idempotency_key)
) STRICT;
CREATE INDEX arp_inbox ON arp_requests (to_agent, arrival);
CREATE INDEX arp_inbox_by_status ON arp_requests (to_agent, status, arrival);
CREATE INDEX arp_sent ON arp_requests (from_agent, created_at);
CREATE INDEX arp_sent_by_status ON arp_requests (from_agent, status);
CREATE INDEX arp_open ON arp_requests (deadline) WHERE status IN ('pending', 'awaiting_operator', 'needs_info');

CREATE TABLE arp_responses (
    id           INTEGER PRIMARY KEY,
    request_id   TEXT NOT NULL,
    -- fulfilled, declined, needs_info, or the sender's follow_up.
    status       TEXT NOT NULL,
    payload      TEXT,
    reason       TEXT,
    responded_by TEXT,
    created_at   TEXT NOT NULL
) STRICT;
CREATE INDEX arp_responses_by_request ON arp_responses (request_id);

CREATE TABLE arp_grants (
    grant_id          TEXT PRIMARY KEY,
    agent_id          TEXT NOT NULL,
    lender            TEXT NOT NULL,
    connector         TEXT NOT NULL,
    tool              TEXT NOT NULL,
    scope             TEXT,
    created_at        TEXT NOT NULL,
    expires_at        TEXT NOT NULL,
    created_by        TEXT,
    source_request_id TEXT,
    revoked_at        TEXT,
    revoked_by        TEXT,
    renew_notified_at TEXT
) STRICT;
CREATE INDEX arp_live_grants ON arp_grants (expires_at) WHERE revoked_at IS NULL;
CREATE INDEX arp_grants_by_request ON arp_grants (source_request_id);

-- What the operator is asked to decide.
CREATE TABLE arp_cards (
    id         INTEGER PRIMARY KEY AUTOINCREMENT,
    -- pair, request, tool_access or renewal; notify is only ever imported.
    kind       TEXT NOT NULL,
    ref_id     TEXT NOT NULL,
    agent_a    TEXT,
    agent_b    TEXT,
    summary    TEXT NOT NULL,
    detail     TEXT,
    created_at TEXT NOT NULL,
    decided_at TEXT,
    -- approved, denied, or closed when there was nothing left to decide.
    decision   TEXT
) STRICT;
CREATE INDEX arp_open_cards ON arp_cards (ref_id) WHERE decided_at IS NULL AND kind != 'notify';

CREATE TABLE arp_audit (
    id         INTEGER PRIMARY KEY,
    ts         TEXT NOT NULL,
    actor      TEXT,
    event      TEXT NOT NULL,
    from_agent TEXT,
    to_agent   TEXT,
    request_id TEXT,
    grant_id   TEXT,
    detail     TEXT
) STRICT;
CREATE INDEX arp_audit_by_actor ON arp_audit (actor);
CREATE INDEX arp_audit_by_sender ON arp_audit (from_agent);
CREATE INDEX arp_audit_by_recipient ON arp_audit (to_agent);
