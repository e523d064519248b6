-- The schema that `./dev demo` captures. It loads on openGauss and on PostgreSQL.
CREATE SCHEMA shop;

CREATE TABLE shop.orders (
    id        bigint PRIMARY KEY,
    customer  text NOT NULL,
    status    varchar(16) NOT NULL,
    total     numeric(12, 2) NOT NULL,
    placed_at timestamptz NOT NULL
);
ALTER TABLE shop.orders REPLICA IDENTITY FULL;

INSERT INTO shop.orders VALUES
    (1, 'Ada', 'new', 0.50, '2024-03-09 08:05:00+00'),
    (2, '李雷', 'paid', 129.90, '2024-03-09 09:30:12.25+00'),
    (3, 'Grace', 'shipped', 42.00, '2024-03-10 17:45:00+00');
