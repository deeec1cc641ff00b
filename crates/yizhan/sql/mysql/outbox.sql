-- Yizhan's outbox, for MySQL 8.0.13 and MariaDB 10.6 and later. It can be run again.
-- Its text is as wide as it can be: a server that is not strict would cut a value short in silence.

CREATE TABLE IF NOT EXISTS yizhan_outbox (
    id            BIGINT NOT NULL AUTO_INCREMENT PRIMARY KEY,
    message_id    VARCHAR(255) NOT NULL DEFAULT (UPPER(REPLACE(UUID(), '-', ''))),
    topic         TEXT NOT NULL,
    body          LONGBLOB NOT NULL,
    tag           MEDIUMTEXT,
    message_keys  MEDIUMTEXT,
    properties    MEDIUMTEXT,
    order_key     TEXT,
    dedup_key     TEXT,
    sender        TEXT,
    deliver_at_ms BIGINT,
    cancels       TEXT,
    -- The rest is the relay's.
    created_at_ms BIGINT NOT NULL
        DEFAULT (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000),
    hold          BIGINT NOT NULL DEFAULT 0,
    error         TEXT,
    INDEX yizhan_outbox_by_hold (hold, id)
) ENGINE = InnoDB, CHARACTER SET = utf8mb4, COLLATE = utf8mb4_bin;

-- A transaction locks a key's row before it inserts, so that key's ids are in commit order.
CREATE TABLE IF NOT EXISTS yizhan_outbox_key (
    topic      VARBINARY(127) NOT NULL,
    order_key  VARBINARY(1024) NOT NULL,
    used_at_ms BIGINT NOT NULL
        DEFAULT (TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) DIV 1000),
    PRIMARY KEY (topic, order_key)
) ENGINE = InnoDB;

CREATE TABLE IF NOT EXISTS yizhan_outbox_lease (
    id            BIGINT NOT NULL PRIMARY KEY,
    holder        VARCHAR(255) NOT NULL,
    expires_at_ms BIGINT NOT NULL
) ENGINE = InnoDB, CHARACTER SET = utf8mb4, COLLATE = utf8mb4_bin;
