-- The files of the relations in $1, and the transactions that last wrote their row, their link to a parent
-- and their name. The last column is the entry of their schema in publication $2.
SELECT c.oid, c.oid, c.relfilenode, c.reltoastrelid, c.xmin,
       (SELECT max(i.xmin::text::bigint) FROM pg_catalog.pg_inherits i WHERE i.inhrelid = c.oid),
       (SELECT t.xmin FROM pg_catalog.pg_type t WHERE t.oid = c.reltype),
       (SELECT p.xmin FROM pg_catalog.pg_publication p WHERE p.pubname::text = $2::text),
       {schema_entry}
FROM pg_catalog.pg_class c
WHERE c.oid = ANY ($1::oid[])
