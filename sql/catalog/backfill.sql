-- The value that attribute `a` was added with. A partitioned table leaves that to its partitions.
(CASE WHEN EXISTS (SELECT 1 FROM pg_catalog.pg_partitioned_table p WHERE p.partrelid = a.attrelid) THEN (
    WITH RECURSIVE tree(relation) AS (
        SELECT a.attrelid
        UNION ALL
        SELECT i.inhrelid FROM pg_catalog.pg_inherits i JOIN tree ON i.inhparent = tree.relation
    )
    SELECT pg_catalog.array_to_string(leaf.attmissingval, '')
    FROM tree JOIN pg_catalog.pg_attribute leaf ON leaf.attrelid = tree.relation AND leaf.attname = a.attname
    WHERE leaf.atthasmissing
    LIMIT 1
) ELSE pg_catalog.array_to_string(a.attmissingval, '') END)
