-- The columns of a Jdbc target's table $1, with each domain followed down to its base type.
WITH RECURSIVE typed (attnum, typid, typmod) AS (
    SELECT attnum, atttypid, atttypmod
    FROM pg_catalog.pg_attribute
    WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped
  UNION ALL
    SELECT typed.attnum, t.typbasetype, t.typtypmod
    FROM typed JOIN pg_catalog.pg_type t ON t.oid = typed.typid AND t.typtype = 'd'
)
SELECT a.attname,
       pg_catalog.format_type(a.atttypid, a.atttypmod),
       pg_catalog.format_type(t.oid, -1),
       coalesce(e.typname, t.typname),
       typed.typmod,
       e.typdelim,
       coalesce({generated}, false),
       a.atthasdef OR {identity} IN ('a', 'd'),
       a.attnotnull,
       {identity} = 'a',
       coalesce({folds}, false)
FROM typed
JOIN pg_catalog.pg_type t ON t.oid = typed.typid AND t.typtype <> 'd'
JOIN pg_catalog.pg_attribute a ON a.attrelid = $1 AND a.attnum = typed.attnum
LEFT JOIN pg_catalog.pg_type e ON e.oid = t.typelem AND e.typarray = t.oid
LEFT JOIN pg_catalog.pg_attrdef d ON d.adrelid = a.attrelid AND d.adnum = a.attnum
LEFT JOIN pg_catalog.pg_collation c ON c.oid = a.attcollation
ORDER BY a.attnum
