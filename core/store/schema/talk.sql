-- Mail, in order of arrival. An acknowledged message stays, as history.
CREATE TABLE talk_messages (
    seq       INTEGER PRIMARY KEY AUTOINCREMENT,
    id        TEXT NOT NULL,
    -- Empty for the shared one.
    namespace TEXT NOT NULL,
    sender    TEXT NOT NULL,
    -- As addressed: a name, an alias or 'all'.
    recipient TEXT NOT NULL,
    type      TEXT NOT NULL,
    body      TEXT NOT NULL,
    -- The id of the conversation's first message.
    thread    TEXT NOT NULL,
    reply_to  TEXT,
    created   TEXT NOT NULL,
    -- Later than `created` for imported mail. Retention counts from here.
    arrived   TEXT NOT NULL,
    UNIQUE (id, namespace)
) STRICT;
CREATE INDEX talk_messages_by_thread ON talk_messages (thread, namespace);
CREATE INDEX talk_messages_by_arrival ON talk_messages (arrived);

-- One reader's copy of a message.
CREATE TABLE talk_deliveries (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    message   INTEGER NOT NULL REFERENCES talk_messages ON DELETE CASCADE,
    reader    TEXT NOT NULL,
    namespace TEXT NOT NULL,
    is_direct INTEGER NOT NULL,
    acked     TEXT,
    UNIQUE (message, reader)
) STRICT;
CREATE INDEX talk_unread ON talk_deliveries (reader, namespace, message) WHERE acked IS NULL;
CREATE INDEX talk_unread_direct ON talk_deliveries (reader, namespace, message) WHERE acked IS NULL AND is_direct;
CREATE INDEX talk_unread_anywhere ON talk_deliveries (reader, id) WHERE acked IS NULL;

-- The counts of unread deliveries, so that a page costs the same however full its mailbox is.
CREATE TABLE talk_mailboxes (
    reader    TEXT NOT NULL,
    namespace TEXT NOT NULL,
    unread    INTEGER NOT NULL,
    direct    INTEGER NOT NULL,
    PRIMARY KEY (reader, namespace)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER talk_delivered AFTER INSERT ON talk_deliveries WHEN new.acked IS NULL BEGIN
    INSERT INTO talk_mailboxes VALUES (new.reader, new.namespace, 1, new.is_direct)
        ON CONFLICT DO UPDATE SET unread = unread + 1, direct = direct + new.is_direct;
END;
CREATE TRIGGER talk_acked AFTER UPDATE OF acked ON talk_deliveries WHEN old.acked IS NULL BEGIN
    UPDATE talk_mailboxes SET unread = unread - 1, direct = direct - old.is_direct
        WHERE reader = old.reader AND namespace = old.namespace;
END;
CREATE TRIGGER talk_withdrawn AFTER DELETE ON talk_deliveries WHEN old.acked IS NULL BEGIN
    UPDATE talk_mailboxes SET unread = unread - 1, direct = direct - old.is_direct
        WHERE reader = old.reader AND namespace = old.namespace;
END;
CREATE TRIGGER talk_emptied AFTER UPDATE ON talk_mailboxes WHEN new.unread = 0 BEGIN
    DELETE FROM talk_mailboxes WHERE reader = new.reader AND namespace = new.namespace;
END;

-- What has been imported, so that a later import does not bring back what retention removed.
CREATE TABLE talk_imported (
    id        TEXT NOT NULL,
    namespace TEXT NOT NULL,
    PRIMARY KEY (id, namespace)
) STRICT, WITHOUT ROWID;
