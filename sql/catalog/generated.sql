-- The tables with generated columns: the worst kind among them ('v' for virtual, else 's' for stored),
-- and the worst among those in the replica identity.
SELECT c.oid, max(a.attgenerated::text) AS kind,
       max(a.attgenerated::text) FILTER (WHERE c.relreplident = 'f' OR EXISTS (
           SELECT FROM pg_catalog.pg_index i
           WHERE i.indrelid = c.oid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
             AND CASE c.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END
       )) AS in_identity
FROM pg_catalog.pg_attribute a
JOIN pg_catalog.pg_class c ON c.oid = a.attrelid
WHERE a.attgenerated <> '' AND NOT a.attisdropped AND c.relkind = 'r' AND c.relpersistence = 'p'
GROUP BY c.oid
