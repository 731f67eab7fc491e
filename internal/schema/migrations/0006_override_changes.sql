-- The second release polls overrides_version, so every change still adds a version. But a transaction
-- that keeps one snapshot no longer deletes the old ones: it would fail if another had deleted them first.
CREATE OR REPLACE FUNCTION cnpj_ratelimit.mark_changed_overrides() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF current_setting('transaction_isolation') NOT IN ('repeatable read', 'serializable') THEN
        DELETE FROM cnpj_ratelimit.overrides_version
        WHERE version IN (SELECT version FROM cnpj_ratelimit.overrides_version FOR UPDATE SKIP LOCKED);
    END IF;
    INSERT INTO cnpj_ratelimit.overrides_version DEFAULT VALUES;
    RETURN NULL;
END $$;

-- The ids of the overrides that each statement changed, so that instances need read only those.
-- Transactions commit in any order, so an instance asks for those that its last snapshot did not see.
CREATE TABLE cnpj_ratelimit.override_changes (
    transaction_id xid8        NOT NULL DEFAULT pg_current_xact_id(),
    changed_at     timestamptz NOT NULL DEFAULT now(),
    limiter        text        NOT NULL,
    ids            bigint[]    NOT NULL
);
CREATE INDEX override_changes_in_order ON cnpj_ratelimit.override_changes (transaction_id);
-- A database that is published for replication refuses to delete without this.
ALTER TABLE cnpj_ratelimit.override_changes REPLICA IDENTITY FULL;

-- As its owner, so that a role which may change overrides needs no further grant. Its plans are
-- cached, and one that was made while the log was short must not scan a log that has grown.
CREATE FUNCTION cnpj_ratelimit.log_override_changes() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET enable_seqscan = off AS $$
DECLARE
    pruning_lock CONSTANT bigint := x'636e706a5f6f76'::bigint; -- "cnpj_ov" in ASCII
    oldest_running xid8;
    first_recent   xid8;
BEGIN
    INSERT INTO cnpj_ratelimit.override_changes (limiter, ids) SELECT limiter, array_agg(id) FROM changed GROUP BY limiter;

    -- The log prunes itself, so it stays short after a rollback too. One transaction at a time
    -- does that, and never one that keeps a snapshot, so that none waits or fails.
    IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') OR NOT pg_try_advisory_xact_lock(pruning_lock) THEN
        RETURN NULL;
    END IF;
    oldest_running := pg_snapshot_xmin(pg_current_snapshot());
    SELECT transaction_id INTO first_recent FROM cnpj_ratelimit.override_changes
    WHERE changed_at > now() - interval '5 minutes' OR transaction_id >= oldest_running ORDER BY 1 LIMIT 1;
    -- The last of the old changes stays. From it, an instance can tell whether it has missed any that were deleted.
    DELETE FROM cnpj_ratelimit.override_changes WHERE transaction_id < (
        SELECT transaction_id FROM cnpj_ratelimit.override_changes
        WHERE transaction_id < coalesce(first_recent, oldest_running) ORDER BY 1 DESC LIMIT 1);
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION cnpj_ratelimit.log_override_changes() FROM PUBLIC;

-- TRUNCATE needs no trigger: it gives the table a new file, which instances notice.
CREATE TRIGGER inserted AFTER INSERT ON cnpj_ratelimit.overrides
    REFERENCING NEW TABLE AS changed EXECUTE FUNCTION cnpj_ratelimit.log_override_changes();
CREATE TRIGGER updated_from AFTER UPDATE ON cnpj_ratelimit.overrides
    REFERENCING OLD TABLE AS changed EXECUTE FUNCTION cnpj_ratelimit.log_override_changes();
CREATE TRIGGER updated_to AFTER UPDATE ON cnpj_ratelimit.overrides
    REFERENCING NEW TABLE AS changed EXECUTE FUNCTION cnpj_ratelimit.log_override_changes();
CREATE TRIGGER deleted AFTER DELETE ON cnpj_ratelimit.overrides
    REFERENCING OLD TABLE AS changed EXECUTE FUNCTION cnpj_ratelimit.log_override_changes();

-- Where dropped triggers have come back, this has every instance read all the overrides again.
TRUNCATE cnpj_ratelimit.override_changes;
-- This row says that nothing has been pruned yet.
INSERT INTO cnpj_ratelimit.override_changes (transaction_id, limiter, ids) VALUES ('0', '', '{}');
