-- The enums, domains and composite types that users have made, oldest first.
SELECT t.oid, t.typarray, n.nspname, t.typname, t.typtype, obj_description(t.oid, 'pg_type'), t.typrelid,
       t.typbasetype, t.typtypmod, format_type(t.typbasetype, t.typtypmod), t.typnotnull, pg_get_expr(t.typdefaultbin, 0),
       (SELECT collname FROM pg_collation l, pg_type b
        WHERE l.oid = t.typcollation AND b.oid = t.typbasetype AND b.typcollation NOT IN (0, t.typcollation))
FROM pg_type t
JOIN pg_namespace n ON n.oid = t.typnamespace
LEFT JOIN pg_class c ON c.oid = t.typrelid
WHERE t.oid >= 16384 AND (t.typtype IN ('e', 'd') OR c.relkind = 'c') AND n.nspname !~ '^pg_'
  AND NOT EXISTS (SELECT 1 FROM pg_depend d WHERE d.classid = 'pg_type'::regclass AND d.objid = t.oid AND d.deptype = 'e')
ORDER BY t.oid
