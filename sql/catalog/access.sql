-- What the current user may do with the tables in $1.
SELECT c.oid,
       pg_catalog.has_schema_privilege(c.relnamespace, 'USAGE') AND pg_catalog.has_table_privilege(c.oid, 'SELECT'),
       pg_catalog.pg_has_role(c.relowner, 'USAGE') OR {administrator},
       {row_security},
       {partitioned}
FROM pg_catalog.pg_class c
WHERE c.oid = ANY ($1::oid[])
