-- The types in $1, each with the type that it is a domain over or an array of.
SELECT t.oid, t.typname, n.nspname, t.typtype, t.typbasetype, t.typtypmod,
       CASE WHEN t.typoutput::oid = 'pg_catalog.array_out'::regproc::oid THEN t.typelem ELSE 0::oid END, t.typdelim
FROM pg_catalog.pg_type t
JOIN pg_catalog.pg_namespace n ON n.oid = t.typnamespace
WHERE t.oid = ANY ($1::oid[])
