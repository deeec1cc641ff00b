-- Yizhan's inbox, for PostgreSQL 13 and later. It can be run again.

CREATE TABLE IF NOT EXISTS yizhan_inbox (
    group_name    text COLLATE "C" NOT NULL,
    topic         text COLLATE "C" NOT NULL,
    message_id    text COLLATE "C" NOT NULL,
    body_hash     bigint NOT NULL,
    handled_at_ms bigint NOT NULL,
    PRIMARY KEY (group_name, topic, message_id, body_hash)
);

CREATE INDEX IF NOT EXISTS yizhan_inbox_by_time ON yizhan_inbox (group_name, topic, handled_at_ms);
