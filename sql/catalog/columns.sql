-- The columns of the tables in $1. A collation is named only where it is not the database's.
SELECT a.attrelid, a.attnum, a.attname, a.atttypid, a.atttypmod, pg_catalog.format_type(a.atttypid, a.atttypmod),
       (SELECT pg_catalog.quote_ident(n.nspname) || '.' || pg_catalog.quote_ident(l.collname)
        FROM pg_catalog.pg_collation l JOIN pg_catalog.pg_namespace n ON n.oid = l.collnamespace
        WHERE l.oid = a.attcollation AND l.collname <> 'default'),
       a.attnotnull, {generated}, {backfill},
       EXISTS (SELECT 1 FROM pg_catalog.pg_collation l
               WHERE l.oid = a.attcollation AND l.collname <> 'binary' AND l.collencoding <> -1
                 AND l.collencoding <> pg_catalog.pg_char_to_encoding(pg_catalog.getdatabaseencoding()))
FROM pg_catalog.pg_attribute a
WHERE a.attrelid = ANY ($1::oid[]) AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attrelid, a.attnum
