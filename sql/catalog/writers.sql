-- The transactions that last wrote the rows of the tables in $1, of their attributes, dropped ones too, and of
-- their entries in publications.
SELECT oid, xmin::text FROM pg_catalog.pg_class WHERE oid = ANY ($1::oid[])
UNION SELECT attrelid, xmin::text FROM pg_catalog.pg_attribute WHERE attrelid = ANY ($1::oid[])
UNION SELECT prrelid, xmin::text FROM pg_catalog.pg_publication_rel WHERE prrelid = ANY ($1::oid[])
