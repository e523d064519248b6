-- The sequences that users have made: a row for each column that owns one ('a'), is an identity with it ('i'),
-- or has it in its default ('n'), or else one row with no column.
SELECT c.oid, n.nspname, c.relname, obj_description(c.oid, 'pg_class'),
       has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'), u.deptype, u.relation, u.attribute
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN (
    SELECT objid AS counter, deptype, refobjid AS relation, refobjsubid AS attribute FROM pg_depend
    WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND refobjsubid > 0
  UNION ALL
    SELECT refobjid, deptype, adrelid, adnum::int4 FROM pg_depend JOIN pg_attrdef a ON a.oid = objid
    WHERE classid = 'pg_attrdef'::regclass AND refclassid = 'pg_class'::regclass AND deptype = 'n'
) u ON u.counter = c.oid
WHERE c.relkind IN ('S', 'L') AND c.oid >= 16384 AND n.nspname !~ '^pg_'
  AND NOT EXISTS (SELECT 1 FROM pg_depend d WHERE d.classid = 'pg_class'::regclass AND d.objid = c.oid AND d.deptype = 'e')
ORDER BY c.oid
