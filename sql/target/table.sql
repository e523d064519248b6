-- The table $1.$2 of a Jdbc target, and the foreign keys that lead to and from it.
SELECT c.oid,
       c.relkind IN ('r', 'p') AND has_table_privilege(c.oid, 'TRUNCATE'),
       EXISTS (SELECT 1 FROM pg_catalog.pg_constraint WHERE contype = 'f' AND confrelid = c.oid),
       EXISTS (SELECT 1 FROM pg_catalog.pg_constraint WHERE contype = 'f' AND conrelid = c.oid),
       EXISTS (SELECT 1 FROM pg_catalog.pg_constraint WHERE confrelid = c.oid AND confdeltype IN ('c', 'n', 'd')),
       c.relkind = 'r' AND (c.relhassubclass OR {may_get_heirs})
FROM pg_catalog.pg_class c
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = $1 AND c.relname = $2 AND c.relkind IN ('r', 'p', 'v', 'f')
