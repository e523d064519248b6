-- The usable indexes on plain columns of the tables in $1, primary keys first.
SELECT i.indrelid, i.indkey, {key_columns}, i.indisunique AND i.indimmediate, i.indisprimary,
       COALESCE(i.indisreplident, false), i.indisunique AND NOT i.indimmediate,
       COALESCE((SELECT max(k.oid::text::bigint) FROM pg_catalog.pg_constraint k
                 WHERE k.conrelid = i.indrelid AND k.conindid = i.indexrelid AND k.contype IN ('p', 'u')),
                i.indexrelid::text::bigint)
FROM pg_catalog.pg_index i
WHERE i.indrelid = ANY ($1::oid[]) AND i.indisvalid AND i.indpred IS NULL AND i.indexprs IS NULL
ORDER BY i.indrelid, i.indisprimary DESC, i.indexrelid
