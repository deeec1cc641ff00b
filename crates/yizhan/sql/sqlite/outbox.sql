-- Yizhan's outbox, for SQLite. It can be run again.
-- SQLite has one writer at a time, so ids are in commit order with no lock of ours.

CREATE TABLE IF NOT EXISTS yizhan_outbox (
    id            INTEGER PRIMARY KEY AUTOINCREMENT,
    message_id    TEXT NOT NULL DEFAULT (hex(randomblob(16))),
    topic         TEXT NOT NULL,
    body          BLOB NOT NULL,
    tag           TEXT,
    message_keys  TEXT,
    properties    TEXT,
    order_key     TEXT,
    dedup_key     TEXT,
    sender        TEXT,
    deliver_at_ms INTEGER CHECK (typeof(deliver_at_ms) IN ('integer', 'real', 'null')),
    cancels       TEXT,
    -- The rest is the relay's.
    created_at_ms INTEGER NOT NULL CHECK (typeof(created_at_ms) = 'integer')
        DEFAULT (CAST(round((julianday('now') - 2440587.5) * 86400000) AS INTEGER)),
    hold          INTEGER NOT NULL DEFAULT 0,
    error         TEXT
);

CREATE INDEX IF NOT EXISTS yizhan_outbox_by_hold ON yizhan_outbox (hold, id);

CREATE TABLE IF NOT EXISTS yizhan_outbox_lease (
    id            INTEGER PRIMARY KEY,
    holder        TEXT NOT NULL,
    expires_at_ms INTEGER NOT NULL
);
