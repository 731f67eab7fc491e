-- A limit in place of the configured one, for one user or one network. The app may write here too.
-- There are no checks, so that one wrong row cannot fail the rest of a statement: the module skips and reports it.
CREATE TABLE cnpj_ratelimit.overrides (
    id         bigint      GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    limiter    text        NOT NULL DEFAULT 'default',
    user_id    text,
    ip         inet,
    -- NULL stands for all layers.
    layer      text,
    -- -1 stands for unlimited.
    max_count  bigint,
    expires_at timestamptz,
    note       text,
    created_at timestamptz NOT NULL DEFAULT now(),
    created_by text        DEFAULT current_user
);

-- Every change of the overrides puts a new row in place of the old. Instances poll this, and not the whole table.
CREATE TABLE cnpj_ratelimit.overrides_version (
    version uuid PRIMARY KEY DEFAULT gen_random_uuid()
);

-- As its owner, so that a role which may change overrides needs no further grant.
CREATE FUNCTION cnpj_ratelimit.mark_changed_overrides() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- A row that an open transaction has locked is left to it, so that no writer waits for another.
    DELETE FROM cnpj_ratelimit.overrides_version
    WHERE version IN (SELECT version FROM cnpj_ratelimit.overrides_version FOR UPDATE SKIP LOCKED);
    INSERT INTO cnpj_ratelimit.overrides_version DEFAULT VALUES;
    RETURN NULL;
END $$;
REVOKE ALL ON FUNCTION cnpj_ratelimit.mark_changed_overrides() FROM PUBLIC;

CREATE TRIGGER changed AFTER INSERT OR UPDATE OR DELETE OR TRUNCATE ON cnpj_ratelimit.overrides
    EXECUTE FUNCTION cnpj_ratelimit.mark_changed_overrides();

-- This writes the first version, or a new one where a dropped table has come back.
DELETE FROM cnpj_ratelimit.overrides WHERE false;
