-- The snapshot workload: :rows rows of about 200 bytes.
CREATE TABLE orders (
    id bigint PRIMARY KEY,
    customer_id int NOT NULL,
    status varchar(16),
    total numeric(12, 2),
    weight float8,
    paid boolean,
    placed_at timestamp,
    shipped_at timestamptz,
    note text
);
ALTER TABLE orders REPLICA IDENTITY FULL;
INSERT INTO orders
SELECT n, n % 50000, (ARRAY['new', 'paid', 'shipped'])[n % 3 + 1], n % 100000 / 100.0, n % 977 / 7.0::float8,
       n % 2 = 0, timestamp '2024-01-01' + n * interval '1.001 second',
       timestamptz '2024-01-02 00:00+00' + n * interval '1 second',
       md5(n::text) || ' "quoted" 订单 ' || md5((n + 1)::text)
FROM generate_series(1, :rows) AS n;
VACUUM ANALYZE orders;
