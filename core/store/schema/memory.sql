-- Facts and notes share a table, since they share their access check, history and search.
CREATE TABLE memory_entries (
    id          INTEGER PRIMARY KEY,
    ref         TEXT NOT NULL UNIQUE, -- a fact's key, or a note's id
    kind        TEXT NOT NULL,        -- 'fact', or the kind of note
    level       INTEGER NOT NULL CHECK (level BETWEEN 0 AND 3), -- public, internal, restricted, secret
    audience    TEXT NOT NULL,        -- '' for all agents, else ' name name '
    entity      TEXT NOT NULL,        -- '' for a note
    title       TEXT NOT NULL,        -- a fact's label
    norm_title  TEXT NOT NULL,
    body        TEXT NOT NULL,        -- a fact's value
    topics      TEXT NOT NULL,
    applies_to  TEXT NOT NULL,        -- the audience as it was written
    note        TEXT,
    source      TEXT,
    verified    INTEGER NOT NULL,
    retired     INTEGER NOT NULL,
    flag        TEXT,
    flagged_by  TEXT,
    created_by  TEXT NOT NULL,
    created_at  TEXT NOT NULL,
    updated_by  TEXT NOT NULL,
    updated_at  TEXT NOT NULL,
    version     INTEGER NOT NULL
) STRICT;
CREATE INDEX memory_by_entity ON memory_entries (entity, ref, level) WHERE kind = 'fact';
CREATE INDEX memory_by_title ON memory_entries (norm_title) WHERE kind != 'fact';
CREATE INDEX memory_rules ON memory_entries (verified, id, level, audience) WHERE kind = 'rule' AND retired = 0;

-- How many unretired entries there are of each kind, entity and topic, so that no read counts rows.
CREATE TABLE memory_tally (
    facet    TEXT NOT NULL, -- 'kind', 'entity' or 'topic'
    name     TEXT NOT NULL,
    level    INTEGER NOT NULL,
    audience TEXT NOT NULL,
    entries  INTEGER NOT NULL,
    PRIMARY KEY (facet, name, level, audience)
) STRICT, WITHOUT ROWID;
CREATE INDEX memory_top_topics ON memory_tally (entries) WHERE facet = 'topic';

CREATE TABLE memory_history (
    id       INTEGER PRIMARY KEY,
    ts       TEXT NOT NULL,
    ref      TEXT NOT NULL,
    action   TEXT NOT NULL,
    author   TEXT NOT NULL,
    why      TEXT NOT NULL,
    snapshot TEXT -- the entry before the change, as JSON
) STRICT;
CREATE INDEX memory_history_by_ref ON memory_history (ref, id);

-- Each time that a restricted or secret value was shown to an agent.
CREATE TABLE memory_access (
    id     INTEGER PRIMARY KEY,
    ts     TEXT NOT NULL,
    agent  TEXT NOT NULL,
    ref    TEXT NOT NULL,
    reason TEXT NOT NULL
) STRICT;
CREATE INDEX memory_access_by_time ON memory_access (ts);

-- Its tokens and row ids are made by the search module.
CREATE VIRTUAL TABLE memory_fts USING fts5(tokens, tokenize = ascii, detail = none, content = '', contentless_delete = 1);
