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
START TRANSACTION;

CREATE USER :"user" REPLICATION PASSWORD :'password';
GRANT USAGE ON SCHEMA :schemas TO :"user";
GRANT SELECT ON :tables TO :"user";

-- Publishing a table under an open write would mute it, so wait for its writers first.
LOCK TABLE :tables IN SHARE ROW EXCLUSIVE MODE;

-- Updates and deletes then carry the whole old row.
SELECT set_config('gauss_cdc.tables', :'tables', true);
DO $$
DECLARE
    captured text;
BEGIN
    FOREACH captured IN ARRAY string_to_array(current_setting('gauss_cdc.tables'), ',') LOOP
        EXECUTE 'ALTER TABLE ' || trim(captured)::regclass::text || ' REPLICA IDENTITY FULL';
    END LOOP;
END $$;

CREATE PUBLICATION :"slot" FOR TABLE :tables;

COMMIT;
