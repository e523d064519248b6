-- Prepares an openGauss database for gauss-cdc, with a user that can only read and replicate.
-- Run it as an administrator, in the database to capture:
--
--   gsql -d shop -v ON_ERROR_STOP=1 -v user=cdc -v password='…' -v slot=orders \
--        -v schemas=sales -v tables='sales.orders, sales.items' -f setup-opengauss.sql
--
-- `slot` also names the publication, so give the job the same one, as --slot or slot.name.
-- The server needs these settings too, and a restart after the first:
--
--   gs_guc set -D "$PGDATA" -c "wal_level = logical"
--   gs_guc reload -D "$PGDATA" -h "host all cdc 10.0.0.0/8 sha256"
--   gs_guc reload -D "$PGDATA" -h "host replication cdc 10.0.0.0/8 sha256"
-- It may be run again, also with more tables. A user that exists keeps its password.
START TRANSACTION;

-- The blocks below cannot see the variables.
SELECT set_config('gauss_cdc.role', :'user', true) || set_config('gauss_cdc.secret', :'password', true)
    || set_config('gauss_cdc.publication', :'slot', true) || set_config('gauss_cdc.tables', :'tables', true) <> ''
    AS started;

DO $$
DECLARE
    account text := current_setting('gauss_cdc.role');
BEGIN
    IF EXISTS (SELECT 1 FROM pg_roles WHERE rolname = account) THEN
        EXECUTE 'ALTER ROLE ' || quote_ident(account) || ' REPLICATION';
    ELSE
        EXECUTE 'CREATE USER ' || quote_ident(account) || ' REPLICATION PASSWORD '
            || quote_literal(current_setting('gauss_cdc.secret'));
    END IF;
EXCEPTION WHEN OTHERS THEN
    -- The error's context would show the password.
    RAISE EXCEPTION '%', SQLERRM;
END $$;

GRANT USAGE ON SCHEMA :schemas TO :"user";
GRANT SELECT ON :tables TO :"user";

DO $$
DECLARE
    wanted text := current_setting('gauss_cdc.publication');
    listed text;
    captured regclass;
BEGIN
    IF NOT EXISTS (SELECT 1 FROM pg_publication WHERE pubname = wanted) THEN
        EXECUTE 'CREATE PUBLICATION ' || quote_ident(wanted);
    END IF;
    FOREACH listed IN ARRAY string_to_array(current_setting('gauss_cdc.tables'), ',') LOOP
        captured := trim(listed)::regclass;
        -- Updates and deletes then carry the whole old row.
        IF EXISTS (SELECT 1 FROM pg_class WHERE oid = captured AND relreplident <> 'f') THEN
            EXECUTE 'ALTER TABLE ' || captured::text || ' REPLICA IDENTITY FULL';
        END IF;
        IF NOT EXISTS (
            SELECT 1 FROM pg_publication p
            WHERE pubname = wanted AND (puballtables
                OR EXISTS (SELECT 1 FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = captured))
        ) THEN
            -- Publishing a table under an open write would mute it, so wait for its writers first.
            EXECUTE 'LOCK TABLE ' || captured::text || ' IN SHARE ROW EXCLUSIVE MODE';
            EXECUTE 'ALTER PUBLICATION ' || quote_ident(wanted) || ' ADD TABLE ' || captured::text;
        END IF;
    END LOOP;
END $$;

COMMIT;
