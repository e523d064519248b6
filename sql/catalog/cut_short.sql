-- On openGauss, the tables that the transactions in the list $3 changed between the WAL positions $1 and $2.
-- Before 6.0 the server cannot tell that of a table in a segment.
SELECT c.oid
FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE c.relkind = 'r' AND (
    pg_catalog.concat(pg_catalog.quote_ident(n.nspname), '.', pg_catalog.quote_ident(c.relname)) IN (
        SELECT pg_catalog.json_object_field_text(pg_catalog.concat(head, '"}')::json, 'table_name')
        FROM (SELECT DISTINCT pg_catalog.split_part(data, '","op_type":', 1) AS head
              FROM pg_catalog.pg_logical_get_area_changes($1::text, $2::text, NULL, 'mppdb_decoding', NULL, 'only-local', 'off')
              WHERE data LIKE '{%' AND xid::text = ANY (pg_catalog.string_to_array($3::text, ','))) changes)
    OR 'segment=on' = ANY (c.reloptions) AND pg_catalog.opengauss_version() < '6')
