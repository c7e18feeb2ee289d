-- Times are Unix seconds.
CREATE TABLE task_boards (
    slug        TEXT PRIMARY KEY,
    name        TEXT,
    description TEXT,
    archived    INTEGER NOT NULL DEFAULT 0,
    created_at  INTEGER NOT NULL
) STRICT;

INSERT INTO task_boards (slug, name, created_at) VALUES ('default', 'Default', unixepoch());

-- The long texts come last, so that a query that needs none reads no overflow page.
CREATE TABLE tasks (
    -- Orders tasks that were created in the same second.
    number           INTEGER PRIMARY KEY,
    id               TEXT NOT NULL UNIQUE,
    board            TEXT NOT NULL REFERENCES task_boards,
    status           TEXT NOT NULL,
    assignee         TEXT,
    priority         INTEGER NOT NULL DEFAULT 0,
    created_by       TEXT,
    created_at       INTEGER NOT NULL,
    started_at       INTEGER,
    completed_at     INTEGER,
    claim_lock       TEXT,
    claim_expires    INTEGER,
    parked_until     INTEGER,
    -- A JSON list of everyone who has changed what it says, or whether and where it runs.
    editors          TEXT NOT NULL DEFAULT '[]',
    idempotency_key  TEXT,
    branch_name      TEXT,
    workspace_path   TEXT,
    block_kind       TEXT,
    title            TEXT NOT NULL,
    body             TEXT,
    result           TEXT,
    summary          TEXT,
    metadata         TEXT,
    block_reason     TEXT,
    scheduled_reason TEXT
) STRICT;

CREATE UNIQUE INDEX tasks_by_key ON tasks (board, idempotency_key) WHERE idempotency_key IS NOT NULL;
CREATE INDEX tasks_by_status ON tasks (status, priority DESC, created_at, number, board, assignee);
CREATE INDEX tasks_ready ON tasks (assignee, priority DESC, created_at, number, board) WHERE status = 'ready';
CREATE INDEX tasks_ready_by_board ON tasks (board, assignee, priority DESC, created_at) WHERE status = 'ready';
CREATE INDEX tasks_by_holder ON tasks (claim_lock) WHERE claim_lock IS NOT NULL;
CREATE INDEX tasks_by_expiry ON tasks (claim_expires) WHERE claim_expires IS NOT NULL;
CREATE INDEX tasks_by_waking ON tasks (parked_until) WHERE parked_until IS NOT NULL;

CREATE TABLE task_parents (
    task_id   TEXT NOT NULL,
    parent_id TEXT NOT NULL,
    PRIMARY KEY (task_id, parent_id)
) STRICT, WITHOUT ROWID;

CREATE INDEX task_parents_by_parent ON task_parents (parent_id);

CREATE TABLE task_comments (
    id         INTEGER PRIMARY KEY,
    task_id    TEXT NOT NULL,
    author     TEXT NOT NULL,
    created_at INTEGER NOT NULL,
    body       TEXT NOT NULL
) STRICT;

CREATE INDEX task_comments_by_task ON task_comments (task_id);

CREATE TABLE task_events (
    id      INTEGER PRIMARY KEY,
    task_id TEXT NOT NULL,
    kind    TEXT NOT NULL,
    agent   TEXT,
    ts      INTEGER NOT NULL,
    payload TEXT
) STRICT;

CREATE INDEX task_events_by_task ON task_events (task_id);

-- Which of its agent's windows holds a claim. Like reservations, it serves tasks in Hermes too,
-- so neither refers to `tasks`.
CREATE TABLE task_windows (
    task_id TEXT PRIMARY KEY,
    agent   TEXT NOT NULL,
    window  TEXT NOT NULL,
    token   TEXT NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE task_reservations (
    repo    TEXT NOT NULL,
    path    TEXT NOT NULL,
    agent   TEXT NOT NULL,
    window  TEXT NOT NULL,
    token   TEXT NOT NULL,
    task_id TEXT,
    -- NULL if it lasts as long as its task's claim.
    expires INTEGER,
    reason  TEXT,
    PRIMARY KEY (repo, path)
) STRICT;

CREATE INDEX task_reservations_by_task ON task_reservations (task_id) WHERE task_id IS NOT NULL;
CREATE INDEX task_reservations_by_expiry ON task_reservations (expires) WHERE expires IS NOT NULL;
