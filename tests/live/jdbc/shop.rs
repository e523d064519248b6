//! A small schema with one of each thing that a migration carries, and what an application expects of it.

use crate::support::*;

pub const TABLES: [&str; 3] = ["customers", "orders", "events"];

/// What the source's release has.
#[derive(Clone, Copy)]
pub struct Shop {
    has_generated: bool,
    has_partitions: bool,
}

impl Shop {
    pub async fn create(db: &Database) -> Self {
        let (server, major) = (&db.server, db.server.major_version().await);
        let shop = Self {
            has_generated: server.is_opengauss() || major >= 12,
            has_partitions: server.is_opengauss() || major >= 12,
        };
        let identity = server.pick("bigint GENERATED ALWAYS AS IDENTITY", "bigserial");
        let doubled =
            if shop.has_generated { "doubled numeric GENERATED ALWAYS AS (total * 2) STORED," } else { "" };
        let partitions = match shop.has_partitions {
            true => server.pick(
                "PARTITION BY RANGE (day);
                 CREATE TABLE events_2025 PARTITION OF events FOR VALUES FROM ('2025-01-01') TO ('2026-01-01');
                 CREATE TABLE events_2024 PARTITION OF events FOR VALUES FROM (MINVALUE) TO ('2025-01-01');
                 ALTER TABLE events_2024 REPLICA IDENTITY FULL; ALTER TABLE events_2025 REPLICA IDENTITY FULL",
                "PARTITION BY RANGE (day) (PARTITION events_2024 VALUES LESS THAN ('2025-01-01'),
                                           PARTITION events_2025 VALUES LESS THAN ('2026-01-01'))",
            ),
            false => "",
        };
        db.execute(&format!(
            "CREATE TYPE state AS ENUM ('new', 'paid', 'it''s gone');
             CREATE DOMAIN percent AS int DEFAULT 7 CONSTRAINT percent_range CHECK (VALUE >= 0 AND VALUE <= 100);
             CREATE SEQUENCE invoices START 500 INCREMENT 10;
             CREATE TABLE customers (
                 id serial PRIMARY KEY, email text NOT NULL CONSTRAINT one_email UNIQUE, discount percent,
                 \"Since\" timestamptz NOT NULL DEFAULT CURRENT_TIMESTAMP, day date NOT NULL DEFAULT CURRENT_DATE);
             CREATE TABLE orders (
                 id {identity} PRIMARY KEY,
                 customer int NOT NULL CONSTRAINT buyer REFERENCES customers ON DELETE CASCADE,
                 total numeric(8, 2) NOT NULL DEFAULT 0.5 CONSTRAINT positive CHECK (total >= 0), {doubled}
                 state state NOT NULL DEFAULT 'new', note varchar(20) DEFAULT 'a ''b''' CHECK (note NOT IN ('x', 'y')));
             CREATE TABLE events (id int, day date, PRIMARY KEY (id, day)) {partitions};
             CREATE INDEX by_note ON orders (note DESC, customer);
             COMMENT ON TABLE orders IS 'What''s bought'; COMMENT ON COLUMN customers.email IS 'For receipts';
             CREATE VIEW paid_orders AS SELECT id FROM orders WHERE state = 'paid';
             INSERT INTO customers (email) SELECT 'c' || g FROM generate_series(1, 50) g;
             INSERT INTO orders (customer, total, note) SELECT g % 50 + 1, g, 'n' || g FROM generate_series(1, 2000) g;
             INSERT INTO events VALUES (1, '2024-03-09'), (2, '2025-03-09');
             SELECT nextval('invoices')"
        ))
        .await;
        if server.is_opengauss() || major < 18 {
            db.execute("ALTER TABLE orders REPLICA IDENTITY FULL").await;
        }
        db.execute("ALTER TABLE customers REPLICA IDENTITY FULL; ALTER TABLE events REPLICA IDENTITY FULL")
            .await;
        shop
    }

    /// PostgreSQL 18 would refuse updates of a published table whose whole old row has a generated column.
    pub fn job(db: &Database, sink: String) -> Job {
        db.job(&TABLES).source("require-replica-identity-full", false).sink(sink)
    }

    /// Adds a customer and an order, and expects all that the source would do.
    pub async fn assert_works(self, target: &Target, customer: u32, order: u32) {
        target.execute("INSERT INTO customers (email) VALUES ('next')").await;
        assert_eq!(
            target.rows("SELECT id, discount FROM customers WHERE email = 'next'").await,
            [format!("{customer}|7")]
        );
        target.execute(&format!("INSERT INTO orders (customer) VALUES ({customer})")).await;
        let sql = format!("SELECT id, total * 100, state, note FROM orders WHERE customer = {customer}");
        assert_eq!(target.rows(&sql).await, [format!("{order}|50.00|new|a 'b'")]);
        if self.has_generated {
            assert_eq!(target.rows("SELECT id FROM orders WHERE doubled = 14").await, ["7"]);
        }
        for refused in [
            "INSERT INTO customers (id, email) VALUES (9000, 'next')",
            "UPDATE customers SET discount = 101",
            "UPDATE orders SET customer = 9000 WHERE id = 1",
            "UPDATE orders SET total = -1",
            "UPDATE orders SET note = 'x'",
            "UPDATE orders SET state = 'lost'",
        ] {
            assert!(target.refuses(refused).await, "{refused}");
        }
        assert_eq!(target.refuses("INSERT INTO events VALUES (3, '2030-01-01')").await, self.has_partitions);
        let plan = target.rows("EXPLAIN SELECT total FROM orders WHERE note = 'n7'").await;
        assert!(plan.concat().contains("by_note"), "{plan:?}");
        target.execute(&format!("DELETE FROM customers WHERE id = {customer}")).await;
        assert_eq!(target.rows(&sql).await, [""; 0]);

        let comments = match target {
            Target::Postgres(_) => {
                assert_eq!(target.rows("SELECT nextval('invoices')").await, ["510"]);
                "SELECT obj_description('orders'::regclass, 'pg_class'), col_description('customers'::regclass, 2)"
            }
            Target::MySql(_) => {
                "SELECT max(TABLE_COMMENT), max(COLUMN_COMMENT) FROM information_schema.TABLES t, information_schema.COLUMNS c \
                 WHERE t.TABLE_SCHEMA = DATABASE() AND c.TABLE_SCHEMA = DATABASE()"
            }
        };
        assert_eq!(target.rows(comments).await, ["What's bought|For receipts"]);
    }
}
