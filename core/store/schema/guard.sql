-- Who has read untrusted content. `window` is '' for the agent itself, and `holder` is JSON.
CREATE TABLE session_marks (
    agent  TEXT NOT NULL,
    window TEXT NOT NULL,
    holder TEXT NOT NULL,
    PRIMARY KEY (agent, window)
) STRICT, WITHOUT ROWID;

-- What a marked session has written, by its id in lower case. `mark` is JSON.
CREATE TABLE item_marks (
    item      TEXT PRIMARY KEY,
    mark      TEXT NOT NULL,
    marked_at INTEGER NOT NULL -- Unix seconds
) STRICT, WITHOUT ROWID;

CREATE TRIGGER unmark_message AFTER DELETE ON talk_messages BEGIN
    DELETE FROM item_marks WHERE item = lower(old.id);
END;

CREATE TRIGGER unmark_reservations AFTER DELETE ON task_reservations BEGIN
    DELETE FROM item_marks WHERE item = 'reservations:' || lower(old.agent)
        AND NOT EXISTS (SELECT 1 FROM task_reservations WHERE agent = old.agent);
END;

-- `approval` is JSON.
CREATE TABLE standing_approvals (
    id       TEXT PRIMARY KEY,
    approval TEXT NOT NULL
) STRICT;

-- House rules, and changes to them, that wait for the operator. `proposal` is JSON. A new proposal
-- gets a new id, so that no approval lands on words that were not read.
CREATE TABLE rule_proposals (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    agent    TEXT NOT NULL,
    -- The rule's id, or a new rule's project and title.
    subject  TEXT NOT NULL,
    proposal TEXT NOT NULL,
    UNIQUE (agent, subject)
) STRICT;
