-- The columns of each index of a Jdbc target's table $1 that rows can collide on. The column is NULL
-- where the index cannot serve as a key. `indclass` leaves out the columns that are only included.
SELECT i.indexrelid, CASE WHEN i.is_key THEN a.attname END
FROM (
    SELECT indexrelid, indkey,
           indisunique AND indimmediate AND indisvalid AND indpred IS NULL AS is_key,
           generate_series(0, array_upper(indclass::oid[], 1)) AS part
    FROM pg_catalog.pg_index
    WHERE indrelid = $1 AND (indisunique OR indisexclusion)
) i
LEFT JOIN pg_catalog.pg_attribute a ON a.attrelid = $1 AND a.attnum = i.indkey[i.part]
ORDER BY 1
