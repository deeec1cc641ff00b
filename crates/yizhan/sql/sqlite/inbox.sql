-- Yizhan's inbox, for SQLite. It can be run again.

CREATE TABLE IF NOT EXISTS yizhan_inbox (
    group_name    TEXT NOT NULL,
    topic         TEXT NOT NULL,
    message_id    TEXT NOT NULL,
    body_hash     INTEGER NOT NULL,
    handled_at_ms INTEGER NOT NULL,
    PRIMARY KEY (group_name, topic, message_id, body_hash)
) WITHOUT ROWID;

CREATE INDEX IF NOT EXISTS yizhan_inbox_by_time ON yizhan_inbox (group_name, topic, handled_at_ms);
