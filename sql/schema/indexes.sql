-- The usable indexes of the tables in $1, without those behind a constraint or of a partition's parent.
SELECT i.indrelid, i.indexrelid, c.relname, i.indisunique, pg_get_indexdef(i.indexrelid),
       pg_get_expr(i.indpred, i.indrelid), obj_description(c.oid, 'pg_class')
FROM pg_index i
JOIN pg_class c ON c.oid = i.indexrelid
WHERE i.indrelid = ANY ($1::oid[]) AND i.indisvalid AND NOT {is_partition}
  AND NOT EXISTS (SELECT 1 FROM pg_depend d WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid
                  AND d.refclassid = 'pg_constraint'::regclass AND d.deptype = 'i')
ORDER BY c.relname
