-- Every table that a job could capture. Names in braces stand for each server's own expression.
SELECT c.oid, n.nspname, c.relname, c.relkind, c.relpersistence, c.relreplident, {parent}, {column_store},
       CASE WHEN c.relhassubclass AND c.relkind <> 'p' THEN pg_catalog.array_to_string(
           ARRAY(SELECT inhrelid FROM pg_catalog.pg_inherits WHERE inhparent = c.oid ORDER BY 1), ' ') END,
       g.kind, g.in_identity
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN ({generated}) g ON g.oid = c.oid
WHERE c.relkind IN ('r', 'p', 'f') AND c.relpersistence IN ('p', 'u') AND c.oid >= 16384 AND {not_internal}
ORDER BY n.nspname, c.relname
