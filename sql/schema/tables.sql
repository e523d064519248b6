-- The tables in $1 and, on PostgreSQL, their partitions at any depth, each after its parent.
WITH RECURSIVE tree (member, parent, depth) AS (
    SELECT oid, NULL::oid, 0 FROM pg_class WHERE oid = ANY ($1::oid[])
  UNION ALL
    SELECT inhrelid, inhparent, depth + 1
    FROM tree JOIN pg_inherits ON inhparent = member JOIN pg_class c ON c.oid = inhrelid
    WHERE {is_partition}
)
SELECT c.oid, n.nspname, c.relname, obj_description(c.oid, 'pg_class'), parent, {partition_key}, {partition_bound}
FROM tree
JOIN pg_class c ON c.oid = member
JOIN pg_namespace n ON n.oid = c.relnamespace
ORDER BY depth, c.oid
