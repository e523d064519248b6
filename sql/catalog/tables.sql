-- Every table that a job could capture. Names in braces stand for each server's own expression.
SELECT c.oid, n.nspname, c.relname, c.relkind, c.relpersistence, c.relreplident, {parent}, {column_store}
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind IN ('r', 'p', 'f') AND c.relpersistence IN ('p', 'u') AND c.oid >= 16384 AND {not_internal}
ORDER BY n.nspname, c.relname
