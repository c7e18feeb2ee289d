-- A lane, or 'operator'.
ALTER TABLE tasks ADD COLUMN reviewer TEXT;
ALTER TABLE tasks ADD COLUMN submitted_by TEXT;
-- A cron expression. Such a task stays parked, and files a copy of itself each time.
ALTER TABLE tasks ADD COLUMN repeat TEXT;
ALTER TABLE tasks ADD COLUMN copy_of TEXT;
-- Both are JSON.
ALTER TABLE tasks ADD COLUMN question TEXT;
ALTER TABLE tasks ADD COLUMN sent_back TEXT;
CREATE INDEX tasks_by_original ON tasks (copy_of, status) WHERE copy_of IS NOT NULL;
CREATE INDEX tasks_in_review ON tasks (reviewer, board) WHERE status = 'review';

-- The session that holds it and the folder in which that started; '' for a caller without one.
ALTER TABLE task_windows ADD COLUMN session TEXT NOT NULL DEFAULT '';
ALTER TABLE task_windows ADD COLUMN folder TEXT NOT NULL DEFAULT '';
-- How long the claim outlasts its session's latest activity, in seconds.
ALTER TABLE task_windows ADD COLUMN ttl INTEGER NOT NULL DEFAULT 0;
ALTER TABLE task_reservations ADD COLUMN session TEXT NOT NULL DEFAULT '';
ALTER TABLE task_reservations ADD COLUMN folder TEXT NOT NULL DEFAULT '';

-- Who hears of a task, and where they were: its 'creator', its latest 'holder' and a lane's 'run'.
CREATE TABLE task_watchers (
    task_id TEXT NOT NULL,
    role    TEXT NOT NULL,
    agent   TEXT NOT NULL,
    project TEXT NOT NULL,
    session TEXT NOT NULL,
    PRIMARY KEY (task_id, role)
) STRICT, WITHOUT ROWID;

INSERT INTO task_watchers
    SELECT id, 'creator', created_by, coalesce(project, ''), '' FROM tasks JOIN task_boards ON slug = board
    WHERE created_by IS NOT NULL AND status NOT IN ('done', 'archived');
INSERT INTO task_watchers
    SELECT task_id, 'holder', agent, coalesce(project, ''), ''
    FROM task_windows JOIN tasks ON id = task_id JOIN task_boards ON slug = board;

-- What a watcher has yet to be told.
CREATE TABLE task_news (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    agent   TEXT NOT NULL,
    project TEXT NOT NULL,
    session TEXT NOT NULL,
    task_id TEXT NOT NULL,
    kind    TEXT NOT NULL,
    actor   TEXT NOT NULL,
    -- Whose act it was, while it may still wake a session: 1 a remote agent's, 2 a local one's,
    -- 3 the operator's. Otherwise 0.
    wakes   INTEGER NOT NULL,
    words   TEXT NOT NULL
) STRICT;
CREATE INDEX task_news_by_agent ON task_news (agent, id);

-- As in task_news. It is 0 once a session has been told of the message, or woken for it.
ALTER TABLE talk_deliveries ADD COLUMN wakes INTEGER NOT NULL DEFAULT 0;
CREATE INDEX talk_waking ON talk_deliveries (reader, project, session, wakes) WHERE wakes > 0 AND acked IS NULL;

-- What the lane runner reports. `run` and `worktree` are JSON.
CREATE TABLE task_runs (
    task_id TEXT NOT NULL,
    id      TEXT NOT NULL,
    run     TEXT NOT NULL,
    UNIQUE (task_id, id)
) STRICT;

CREATE TABLE task_worktrees (
    task_id  TEXT PRIMARY KEY,
    worktree TEXT NOT NULL,
    diff     TEXT
) STRICT;
CREATE INDEX task_worktrees_open ON task_worktrees (task_id) WHERE worktree ->> 'state' = 'open';
