-- Every attribute that the tables in $1 ever had, with the transaction that last wrote its row.
SELECT a.attrelid, a.attnum, a.atttypid, a.xmin,
       (SELECT d.oid FROM pg_catalog.pg_attrdef d WHERE d.adrelid = a.attrelid AND d.adnum = a.attnum),
       {backfill} IS NOT NULL
FROM pg_catalog.pg_attribute a
WHERE a.attrelid = ANY ($1::oid[]) AND a.attnum > 0
