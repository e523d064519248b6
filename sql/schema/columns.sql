-- The columns of the tables in $1, and the attributes of the composite types there.
SELECT a.attrelid, a.attnum, a.attname, a.atttypid, a.atttypmod, format_type(a.atttypid, a.atttypmod),
       -- openGauss gives a collation to an enum's column too.
       (SELECT collname FROM pg_collation WHERE oid = a.attcollation AND t.typcollation NOT IN (0, a.attcollation)),
       a.attnotnull, col_description(a.attrelid, a.attnum), d.oid, pg_get_expr(d.adbin, d.adrelid), {generated}, {identity}
FROM pg_attribute a
JOIN pg_type t ON t.oid = a.atttypid
LEFT JOIN pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
WHERE a.attrelid = ANY ($1::oid[]) AND a.attnum > 0 AND NOT a.attisdropped
ORDER BY a.attrelid, a.attnum
