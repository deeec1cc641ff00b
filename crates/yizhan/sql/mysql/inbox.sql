-- Yizhan's inbox, for MySQL 8.0.13 and MariaDB 10.6 and later. It can be run again.

CREATE TABLE IF NOT EXISTS yizhan_inbox (
    group_name    VARBINARY(127) NOT NULL,
    topic         VARBINARY(127) NOT NULL,
    message_id    VARBINARY(64) NOT NULL,
    body_hash     BIGINT NOT NULL,
    handled_at_ms BIGINT NOT NULL,
    PRIMARY KEY (group_name, topic, message_id, body_hash),
    INDEX yizhan_inbox_by_time (group_name, topic, handled_at_ms)
) ENGINE = InnoDB;
