-- Every attribute that relation $1 ever had, with the number of its namesake in table $2, the
-- transactions that wrote and replaced its row, and the oldest transaction that slot $3 may not see.
SELECT a.attname, a.attisdropped, {generated},
       (SELECT r.attnum FROM pg_catalog.pg_attribute r WHERE r.attrelid = $2::oid AND r.attname = a.attname),
       a.xmin, a.xmax,
       (SELECT s.catalog_xmin FROM pg_catalog.pg_replication_slots s WHERE s.slot_name::text = $3::text)
FROM pg_catalog.pg_attribute a
WHERE a.attrelid = $1::oid AND a.attnum > 0
ORDER BY a.attnum
