-- What a database has beside the tables in $1, and on them, that no job carries: kind, table, schema, name.
-- Things of the whole database have no schema.
SELECT kind, owner, n.nspname, title
FROM (
    SELECT CASE relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' ELSE 'table' END::text AS kind,
           0::oid AS owner, relnamespace AS space, relname::text AS title, 'pg_class'::regclass AS catalog, oid AS id
    FROM pg_class c
    WHERE relkind IN ('v', 'm', 'r', 'p', 'f') AND oid >= 16384 AND oid <> ALL ($1::oid[]) AND NOT {is_partition}
      AND relname !~ '^(gauss_cdc_|BIN[$]|matviewmap_|mlog_)'
  UNION ALL
    SELECT 'materialized rows', 0, relnamespace, relname::text, 'pg_class'::regclass, oid FROM pg_class c
    WHERE relkind = 'm' AND {is_populated}
  UNION ALL
    SELECT 'function', 0, pronamespace, proname || '(' || oidvectortypes(proargtypes) || ')', 'pg_proc'::regclass, oid
    FROM pg_proc WHERE oid >= 16384
  UNION ALL
    SELECT 'synonym', 0, synnamespace, synname::text, 'pg_class'::regclass, 0 FROM {synonyms}
  UNION ALL
    SELECT kind, 0, 0, title, 'pg_class'::regclass, 0
    FROM (
        SELECT 'extension'::text AS kind, extname::text AS title FROM pg_extension WHERE oid >= 16384 AND extname <> 'dolphin'
      UNION ALL
        SELECT 'large objects', count(*) || ' in all' FROM pg_largeobject_metadata HAVING count(*) > 0
      UNION ALL
        -- A value may be a secret.
        SELECT 'setting', split_part(unnest(setconfig), '=', 1)
        FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase WHERE datname = current_database() AND setrole = 0
      UNION ALL
        -- Without its encoding.
        SELECT 'collation', replace(split_part({locale}, '.', 1), 'POSIX', 'C')
        FROM pg_database d WHERE datname = current_database()
    ) whole
  UNION ALL
    SELECT 'grant', 0, space, title || ' to ' || CASE grantee WHEN 0 THEN 'PUBLIC' ELSE pg_get_userbyid(grantee)::text END,
           catalog, id
    FROM (
        SELECT relnamespace AS space, relname::text AS title, relowner AS holder, (aclexplode(relacl)).grantee,
               'pg_class'::regclass AS catalog, oid AS id
        FROM pg_class WHERE relkind IN ('S', 'L') AND oid >= 16384
      UNION ALL
        SELECT oid, '*', nspowner, (aclexplode(nspacl)).grantee, 'pg_namespace'::regclass, oid FROM pg_namespace WHERE oid >= 16384
    ) g
    WHERE grantee <> holder AND pg_get_userbyid(grantee) <> current_user
  UNION ALL
    SELECT o.kind, c.oid, c.relnamespace, o.title, 'pg_class'::regclass, c.oid
    FROM pg_class c JOIN (
        SELECT 'trigger'::text AS kind, tgrelid AS relation, tgname::text AS title FROM pg_trigger WHERE NOT tgisinternal
      UNION ALL
        SELECT 'rule', ev_class, rulename::text FROM pg_rewrite
      UNION ALL
        SELECT 'policy', polrelid, polname::text FROM {policies}
      UNION ALL
        SELECT 'policy', oid, 'row-level security' FROM pg_class WHERE {has_row_security}
      UNION ALL
        SELECT 'inheritance', inhrelid, 'from ' || c.relname FROM pg_inherits JOIN pg_class c ON c.oid = inhparent
        WHERE c.relkind = 'r'
      UNION ALL
        SELECT 'grant', oid, 'to ' || CASE grantee WHEN 0 THEN 'PUBLIC' ELSE pg_get_userbyid(grantee)::text END
        FROM (
            SELECT oid, relowner, (aclexplode(relacl)).grantee FROM pg_class WHERE oid = ANY ($1::oid[])
          UNION ALL
            SELECT c.oid, relowner, (aclexplode(attacl)).grantee
            FROM pg_class c JOIN pg_attribute ON attrelid = c.oid WHERE c.oid = ANY ($1::oid[])
        ) g
        WHERE grantee <> relowner AND pg_get_userbyid(grantee) <> current_user
    ) o ON o.relation = c.oid
    WHERE c.oid = ANY ($1::oid[])
) o
LEFT JOIN pg_namespace n ON n.oid = space
WHERE (space = 0 OR n.nspname !~ '^pg_' AND n.nspname NOT IN ('cstore', 'snapshot', 'blockchain'))
  AND NOT EXISTS (SELECT 1 FROM pg_depend d WHERE d.classid = catalog AND d.objid = id AND d.deptype IN ('e', 'i'))
GROUP BY 1, 2, 3, 4
ORDER BY 1, 3, 2, 4
