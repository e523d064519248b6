-- Prepares a PostgreSQL database for gauss-cdc, with a user that can only read and replicate.
-- Run it as a superuser, in the database to capture:
--
--   psql -d shop -v ON_ERROR_STOP=1 -v user=cdc -v password='…' -v slot=orders \
--        -v schemas=sales -v tables='sales.orders, sales.items' -f setup-postgresql.sql
--
-- `slot` also names the publication, so give the job the same one, as --slot or slot.name.
-- The server needs `wal_level = logical` (ALTER SYSTEM SET wal_level = logical, then a restart),
-- and pg_hba.conf must let the user into this database.
START TRANSACTION;

CREATE USER :"user" REPLICATION PASSWORD :'password';
GRANT USAGE ON SCHEMA :schemas TO :"user";
GRANT SELECT ON :tables TO :"user";

-- Updates and deletes then carry the whole old row. Partitions do not inherit the setting.
SELECT set_config('gauss_cdc.tables', :'tables', true);
DO $$
DECLARE
    captured regclass;
BEGIN
    FOR captured IN
        WITH RECURSIVE tree (member) AS (
            SELECT trim(name)::regclass::oid
            FROM unnest(string_to_array(current_setting('gauss_cdc.tables'), ',')) AS name
            UNION
            SELECT inhrelid FROM pg_inherits JOIN tree ON inhparent = member
        )
        SELECT member FROM tree
    LOOP
        EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', captured);
    END LOOP;
END $$;

CREATE PUBLICATION :"slot" FOR TABLE :tables;

COMMIT;
