-- On openGauss, the tables that subscriptions fill, and the origins that may write to any table: all but those
-- of subscriptions, unless a trigger fires for what one applies.
SELECT srrelid, NULL::text FROM pg_catalog.pg_subscription_rel
UNION ALL
SELECT NULL::oid, roname
FROM pg_catalog.pg_replication_origin
WHERE roname !~ '^pg_[0-9]+(_[0-9]+)?$'
   OR roname IN (SELECT pg_catalog.concat('pg_', s.srsubid::text)
                 FROM pg_catalog.pg_subscription_rel s JOIN pg_catalog.pg_trigger t ON t.tgrelid = s.srrelid
                 WHERE t.tgenabled IN ('A', 'R'))
ORDER BY 2
