-- Yizhan's outbox, for PostgreSQL 13 and later. It can be run again.

CREATE TABLE IF NOT EXISTS yizhan_outbox (
    id            bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    message_id    text NOT NULL DEFAULT upper(replace(gen_random_uuid()::text, '-', '')),
    topic         text NOT NULL,
    -- Text goes in as it is, which it would not into a bytea. Bytes arrive here as \x and hex.
    body          text,
    body_bytes    bytea,
    tag           text,
    message_keys  text,
    properties    text,
    order_key     text,
    dedup_key     text,
    sender        text,
    deliver_at_ms bigint,
    cancels       text,
    -- The rest is the relay's.
    created_at_ms bigint NOT NULL DEFAULT (date_part('epoch', clock_timestamp()) * 1000)::bigint,
    hold          bigint NOT NULL DEFAULT 0,
    error         text,
    CONSTRAINT yizhan_outbox_has_one_body CHECK ((body IS NULL) <> (body_bytes IS NULL))
);

CREATE INDEX IF NOT EXISTS yizhan_outbox_by_hold ON yizhan_outbox (hold, id);

CREATE OR REPLACE FUNCTION yizhan_outbox_inserted() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- Otherwise the relay could send a row that a crash then takes back.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    -- Commits that notify go one at a time. The relay holds this lock only while it sleeps, so
    -- under load none does.
    IF NOT pg_try_advisory_xact_lock_shared(1500076648, TG_RELID::int) THEN
        PERFORM pg_notify('yizhan_outbox', '');
    END IF;
    RETURN NULL;
END
$$;

DROP TRIGGER IF EXISTS yizhan_outbox_inserted ON yizhan_outbox;
CREATE TRIGGER yizhan_outbox_inserted AFTER INSERT ON yizhan_outbox
    FOR EACH STATEMENT EXECUTE FUNCTION yizhan_outbox_inserted();

-- A transaction locks a key's row before it inserts, so that key's ids are in commit order.
CREATE TABLE IF NOT EXISTS yizhan_outbox_key (
    topic      text NOT NULL,
    order_key  text NOT NULL,
    used_at_ms bigint NOT NULL DEFAULT (date_part('epoch', clock_timestamp()) * 1000)::bigint,
    PRIMARY KEY (topic, order_key)
);

CREATE TABLE IF NOT EXISTS yizhan_outbox_lease (
    id            bigint PRIMARY KEY,
    holder        text NOT NULL,
    expires_at_ms bigint NOT NULL
);
