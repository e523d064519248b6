-- The enum labels and composite types that the columns of the tables in $1 print with, at any depth.
WITH RECURSIVE parts(whole, part) AS (
    SELECT t.oid, CASE WHEN t.typbasetype <> 0 THEN t.typbasetype ELSE t.typelem END
    FROM pg_catalog.pg_type t WHERE t.oid >= 16384 AND (t.typbasetype >= 16384 OR t.typelem >= 16384)
    UNION ALL
    SELECT r.rngtypid, r.rngsubtype FROM pg_catalog.pg_range r WHERE r.rngsubtype >= 16384
    UNION ALL
    SELECT c.reltype, a.atttypid FROM pg_catalog.pg_class c JOIN pg_catalog.pg_attribute a ON a.attrelid = c.oid
    WHERE c.relkind = 'c' AND a.atttypid >= 16384
), used(relation, attribute, kind) AS (
    SELECT a.attrelid, a.attnum, a.atttypid FROM pg_catalog.pg_attribute a
    WHERE a.attrelid = ANY ($1::oid[]) AND a.attnum > 0 AND a.atttypid >= 16384
    UNION
    SELECT u.relation, u.attribute, p.part FROM used u JOIN parts p ON p.whole = u.kind
)
SELECT u.relation, u.attribute, e.oid, e.enumlabel::text, e.xmin::text, u.kind
FROM used u JOIN pg_catalog.pg_enum e ON e.enumtypid = u.kind
UNION ALL
SELECT u.relation, u.attribute, u.kind, string_agg(a.attnum::text || ':' || a.atttypid::text, ' ' ORDER BY a.attnum), '0',
       0::oid
FROM used u JOIN pg_catalog.pg_type t ON t.oid = u.kind
JOIN pg_catalog.pg_attribute a ON a.attrelid = t.typrelid AND a.attnum > 0
GROUP BY u.relation, u.attribute, u.kind
