-- What belongs to a Jdbc target's table $1: the columns of its primary key, its triggers, the tables that it
-- refers to, and the labels of its enum columns.
SELECT 'key'::text, c.conname::text, a.attname::text
FROM pg_catalog.pg_constraint c
JOIN pg_catalog.pg_attribute a ON a.attrelid = c.conrelid AND a.attnum = ANY (c.conkey)
WHERE c.conrelid = $1 AND c.contype = 'p'
UNION ALL
SELECT 'trigger', tgname::text, tgenabled::text FROM pg_catalog.pg_trigger WHERE tgrelid = $1 AND NOT tgisinternal
UNION ALL
SELECT 'parent', n.nspname::text, p.relname::text
FROM pg_catalog.pg_constraint c
JOIN pg_catalog.pg_class p ON p.oid = c.confrelid
JOIN pg_catalog.pg_namespace n ON n.oid = p.relnamespace
WHERE c.conrelid = $1 AND c.contype = 'f'
UNION ALL
SELECT 'label', a.attname::text, e.enumlabel::text
FROM pg_catalog.pg_attribute a
JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
JOIN pg_catalog.pg_enum e ON e.enumtypid IN (t.oid, t.typelem)
WHERE a.attrelid = $1
