-- On openGauss: how the tables in $1 are partitioned ('r'), their partitions ('p') and subpartitions ('s').
SELECT p.oid, p.parentid, p.parttype, p.relname, p.partstrategy, p.partkey, p.boundaries, p."interval"[1], {has_expression}
FROM pg_partition p
WHERE p.parttype IN ('r', 'p') AND p.parentid = ANY ($1::oid[])
   OR p.parttype = 's' AND p.parentid IN (SELECT oid FROM pg_partition WHERE parentid = ANY ($1::oid[]))
ORDER BY p.oid
