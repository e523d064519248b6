-- As stores.sql, for the partitions of openGauss's tables in $1, and last how many each table has had.
SELECT COALESCE(above.parentid, p.parentid), p.oid, p.relfilenode, p.reltoastrelid, p.xmin, 0,
       (SELECT {made} FROM pg_catalog.pg_partition r WHERE r.parttype = 'r' AND r.parentid = COALESCE(above.parentid, p.parentid))
FROM pg_catalog.pg_partition p
LEFT JOIN pg_catalog.pg_partition above ON p.parttype = 's' AND above.oid = p.parentid
WHERE p.parttype IN ('p', 's') AND p.relfilenode <> 0 AND COALESCE(above.parentid, p.parentid) = ANY ($1::oid[])
