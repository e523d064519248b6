-- For each relation in $1, and under 0 for all types, publications and origins, sums that change with any DDL.
SELECT c.oid, c.xmin::text::bigint,
       (SELECT sum(a.xmin::text::bigint) FROM pg_catalog.pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0),
       (SELECT sum(i.xmin::text::bigint) FROM pg_catalog.pg_index i WHERE i.indrelid = c.oid),
       {partitions}
FROM pg_catalog.pg_class c
WHERE c.oid = ANY ($1::oid[])
UNION ALL
SELECT 0::oid, (SELECT sum(e.xmin::text::bigint) FROM pg_catalog.pg_enum e),
       (SELECT sum(a.xmin::text::bigint) FROM pg_catalog.pg_class c JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
        WHERE c.relkind = 'c'),
       (SELECT sum(p.xmin::text::bigint) FROM pg_catalog.pg_publication p),
       {others}
