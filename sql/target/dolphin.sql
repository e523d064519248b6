-- The columns of a Jdbc target's table $1 that dolphin counts up ('a') or keeps in another character set than
-- the database's ('c'), and the labels of its enums ('e') and of its sets ('s'), in order.
SELECT a.attname, 'a'::text, NULL::text, 0
FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
WHERE a.attrelid = $1::oid AND d.adsrc = 'AUTO_INCREMENT'
UNION ALL
SELECT a.attname, 'e', e.enumlabel::text, 0
FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_enum e ON e.enumtypid = a.atttypid
WHERE a.attrelid = $1::oid
UNION ALL
SELECT a.attname, 's', s.setlabel::text, s.setsortorder::int4
FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_set s ON s.settypid = a.atttypid
WHERE a.attrelid = $1::oid
UNION ALL
SELECT a.attname, 'c', NULL, 0
FROM pg_catalog.pg_attribute a JOIN pg_catalog.pg_collation l ON l.oid = a.attcollation
JOIN pg_catalog.pg_type t ON t.oid = a.atttypid AND t.typtype = 'b'
WHERE a.attrelid = $1::oid AND l.collname <> 'binary' AND l.collencoding <> -1
  AND l.collencoding <> pg_catalog.pg_char_to_encoding(pg_catalog.getdatabaseencoding())
ORDER BY 4
