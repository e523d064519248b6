-- The table of sql/demo.sql in Flink SQL, as `./dev demo flink` declares it.
SET 'execution.checkpointing.interval' = '1s';
SET 'parallelism.default' = '2';
SET 'sql-client.execution.result-mode' = 'tableau';

CREATE TABLE orders (
    id        BIGINT PRIMARY KEY NOT ENFORCED,
    customer  STRING,
    status    STRING,
    total     DECIMAL(12, 2),
    placed_at TIMESTAMP_LTZ(6)
) WITH (
    'connector' = 'gauss-cdc',
    'hostname' = '127.0.0.1',
    'port' = '5432',
    'username' = 'postgres',
    'password' = 'secret',
    'database-name' = 'postgres',
    'schema-name' = 'shop',
    'table-name' = 'orders',
    'slot.name' = 'flink_orders'
);
