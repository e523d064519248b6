-- The constraints of the tables and domains in $1, without those that a partition has from its parent.
SELECT CASE WHEN c.conrelid = 0 THEN c.contypid ELSE c.conrelid END, c.oid, c.conname, c.contype,
       pg_get_constraintdef(c.oid), c.convalidated, c.confrelid, obj_description(c.oid, 'pg_constraint')
FROM pg_constraint c
WHERE (c.conrelid = ANY ($1::oid[]) OR c.contypid = ANY ($1::oid[])) AND c.contype IN ('p', 'u', 'x', 'c', 'f')
  AND (c.conislocal OR c.conrelid = ANY ($2::oid[])) AND {is_own}
ORDER BY c.conname, c.oid
