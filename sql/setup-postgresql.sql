-- Prepares a PostgreSQL database for gauss-cdc, with a user that can only read and replicate.
-- Run it as a superuser, in the database to capture:
--
--   psql -d shop -v ON_ERROR_STOP=1 -v user=cdc -v password='…' -v slot=orders \
--        -v schemas=sales -v tables='sales.orders, sales.items' -f setup-postgresql.sql
--
-- `slot` also names the publication, so give the job the same one, as --slot or slot.name.
-- The server needs `wal_level = logical` (ALTER SYSTEM SET wal_level = logical, then a restart),
-- and pg_hba.conf must let the user into this database.
-- It may be run again, also with more tables. A user that exists keeps its password.
START TRANSACTION;

-- The blocks below cannot see the variables.
SELECT set_config('gauss_cdc.role', :'user', true) || set_config('gauss_cdc.secret', :'password', true)
    || set_config('gauss_cdc.publication', :'slot', true) || set_config('gauss_cdc.tables', :'tables', true) <> ''
    AS started;

DO $$
DECLARE
    login text := current_setting('gauss_cdc.role');
BEGIN
    IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = login) THEN
        EXECUTE format('CREATE USER %I PASSWORD %L', login, current_setting('gauss_cdc.secret'));
    END IF;
    -- Amazon RDS and Aurora have a role in place of the attribute.
    IF EXISTS (SELECT FROM pg_roles WHERE rolname = 'rds_replication') THEN
        EXECUTE format('GRANT rds_replication TO %I', login);
    ELSE
        EXECUTE format('ALTER ROLE %I REPLICATION', login);
    END IF;
EXCEPTION WHEN OTHERS THEN
    -- The error's context would show the password.
    RAISE EXCEPTION '%', SQLERRM;
END $$;

GRANT USAGE ON SCHEMA :schemas TO :"user";
GRANT SELECT ON :tables TO :"user";

DO $$
DECLARE
    publication text := current_setting('gauss_cdc.publication');
    version int := current_setting('server_version_num');
    captured record;
    other text;
BEGIN
    IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = publication) THEN
        EXECUTE format('CREATE PUBLICATION %I %s', publication,
                       CASE WHEN version >= 180000 THEN 'WITH (publish_generated_columns = stored)' END);
    END IF;

    -- Each table, and then its partitions.
    FOR captured IN
        WITH RECURSIVE tree (member, depth) AS (
            SELECT trim(name)::regclass::oid, 0
            FROM unnest(string_to_array(current_setting('gauss_cdc.tables'), ',')) AS name
            UNION
            SELECT inhrelid, depth + 1
            FROM pg_inherits JOIN tree ON inhparent = member JOIN pg_class ON oid = inhrelid
            WHERE relispartition
        )
        SELECT member::regclass AS name, depth, relkind, relreplident, relname, nspname
        FROM tree JOIN pg_class c ON c.oid = member JOIN pg_namespace n ON n.oid = relnamespace
        ORDER BY depth
    LOOP
        -- Before PostgreSQL 13, only the partitions can be published.
        IF (CASE WHEN version >= 130000 THEN captured.depth = 0 ELSE captured.relkind = 'r' END) AND NOT EXISTS (
            SELECT FROM pg_publication p
            WHERE pubname = publication AND (puballtables
                OR EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = captured.name))
        ) THEN
            -- Publishing a table under an open write would mute it, so wait for its writers first.
            EXECUTE format('LOCK TABLE %s IN SHARE ROW EXCLUSIVE MODE', captured.name);
            EXECUTE format('ALTER PUBLICATION %I ADD TABLE ONLY %s', publication, captured.name);
        END IF;

        -- From PostgreSQL 18 on, updates and deletes fail unless each publication sends the whole old row.
        IF version >= 180000 THEN
            IF EXISTS (SELECT FROM pg_attribute WHERE attrelid = captured.name AND attgenerated = 'v' AND NOT attisdropped) THEN
                RAISE EXCEPTION '% has a virtual generated column, so publishing it would make its updates fail', captured.name
                    USING HINT = 'Drop the column, add it again as STORED, or leave the table out.';
            END IF;
            FOR other IN
                SELECT pubname FROM pg_publication JOIN pg_publication_tables USING (pubname)
                WHERE (schemaname, tablename) = (captured.nspname, captured.relname)
                  AND pubgencols <> 's' AND (pubupdate OR pubdelete)
                  AND EXISTS (SELECT FROM pg_attribute WHERE attrelid = captured.name AND attgenerated = 's' AND NOT attisdropped)
            LOOP
                IF other <> publication THEN
                    RAISE EXCEPTION 'updates of % would fail, since publication % does not send its generated columns', captured.name, other
                        USING HINT = format('First run ALTER PUBLICATION %I SET (publish_generated_columns = stored);', other);
                END IF;
                EXECUTE format('ALTER PUBLICATION %I SET (publish_generated_columns = stored)', publication);
            END LOOP;
        END IF;

        -- Updates and deletes then carry the whole old row. Partitions do not inherit the setting.
        IF captured.relreplident <> 'f' THEN
            EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', captured.name);
        END IF;
    END LOOP;
END $$;

COMMIT;
