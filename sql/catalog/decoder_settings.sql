-- The settings in $1 as openGauss's parallel decoding threads have them. The threads run as the initial user (10).
-- Each value follows a `=`. There is none if the current user has a setting of their own, which hides the server's.
SELECT p.name, COALESCE((
           SELECT CASE WHEN s.setrole IN (0, 10) THEN s.entry ELSE '?' END
           FROM (SELECT setdatabase, setrole, pg_catalog.unnest(setconfig) AS entry FROM pg_catalog.pg_db_role_setting) s
           WHERE lower(split_part(s.entry, '=', 1)) = lower(p.name)
             AND s.setdatabase IN (0, (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database()))
             AND s.setrole IN (0, 10, (SELECT oid FROM pg_catalog.pg_roles WHERE rolname = session_user))
           ORDER BY s.setrole = 10 DESC, s.setrole = 0 DESC, s.setdatabase DESC
           LIMIT 1
       ), '=' || p.reset_val)
FROM pg_catalog.pg_settings p
WHERE p.name = ANY ($1::text[])
