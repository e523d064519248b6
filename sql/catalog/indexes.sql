-- The usable indexes on plain columns of the tables in $1, primary keys first.
SELECT i.indrelid, i.indkey, {key_columns}, i.indisunique AND i.indimmediate, i.indisprimary,
       COALESCE(i.indisreplident, false)
FROM pg_catalog.pg_index i
WHERE i.indrelid = ANY ($1::oid[]) AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
ORDER BY i.indrelid, i.indisprimary DESC, i.indexrelid
