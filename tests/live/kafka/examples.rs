//! The Kafka job files in `examples/`, and those of SeaTunnel's guide to Ogg JSON.

use std::path::Path;

use rdkafka::producer::BaseRecord;
use serde_json::json;

use super::broker::{Broker, JobFile};
use super::node::KAFKA;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let cases = [
        case!(the_three_routes_run_in_a_chain).needs(MySql::PEER),
        case!(jobs_that_split_the_tables_feed_one_cluster),
        case!(serverless the_guides_job_fills_mysql).needs(MySql::PEER),
        case!(serverless the_guides_filters_choose_tables),
    ];
    cases.into_iter().map(|case| case.needs(KAFKA)).collect()
}

/// A file of `examples/`, with its variables.
struct Example {
    file: JobFile,
    variables: Vec<String>,
}

impl Example {
    fn new(name: &str, broker: &Broker) -> Self {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("examples/{name}.conf"));
        let file = JobFile::new(&std::fs::read_to_string(path).unwrap());
        Self { file, variables: Vec::new() }.with("kafka", &broker.servers)
    }

    fn with(mut self, name: &str, value: impl std::fmt::Display) -> Self {
        self.variables.extend(["-i".to_owned(), format!("{name}={value}")]);
        self
    }

    fn reading(self, db: &Database) -> Self {
        let Server { host, port, user, password, .. } = &db.server;
        let example = self.with("source", format!("{host}:{port}")).with("database", &db.name);
        example.with("source_user", user).with("source_password", password).with("slot", unique_name())
    }

    async fn catch_up(&self) {
        self.file.command("check").args(&self.variables).run().await.succeeded();
        let run = self.file.command("run").args(&self.variables).args(&["--until-caught-up"]).run().await;
        assert!(!run.stderr.contains("job.conf:"), "{run}");
        run.succeeded();
    }
}

async fn the_three_routes_run_in_a_chain(server: Server) {
    let (db, broker, mysql) = (server.database().await, Broker::shared(), MySql::database().await);
    db.execute(include_str!("../../../sql/demo.sql")).await;
    let (topic, copy) = (unique_name(), unique_name());
    let chain = [
        Example::new("opengauss-to-kafka", broker).reading(&db).with("topic", &topic),
        Example::new("kafka-to-kafka", broker)
            .with("topic", &topic)
            .with("group", &topic)
            .with("copy", &copy),
        (Example::new("kafka-to-mysql", broker).with("topic", &copy).with("group", &copy))
            .with("target", format!("127.0.0.1:{}/{}", mysql.port, mysql.name))
            .with("target_user", mysql.user)
            .with("target_password", mysql.password),
    ];
    for sql in
        ["SELECT 1", "DELETE FROM shop.orders WHERE id = 3; UPDATE shop.orders SET id = 4 WHERE id = 1"]
    {
        db.execute(sql).await;
        for example in &chain {
            example.catch_up().await;
        }
    }
    assert_eq!(
        mysql.query("SELECT * FROM orders ORDER BY id").await,
        ["2|李雷|paid|129.90|2024-03-09 09:30:12.250000", "4|Ada|new|0.50|2024-03-09 08:05:00.000000"]
    );
}

async fn jobs_that_split_the_tables_feed_one_cluster(server: Server) {
    let (db, broker, prefix) = (server.database().await, Broker::shared(), unique_name());
    let tables = ["shop.carts", "shop.items", "shop.orders"];
    db.execute("CREATE SCHEMA shop").await;
    for table in tables {
        db.create_table(table, "id int PRIMARY KEY, n int").await;
        db.execute(&format!("INSERT INTO {table} SELECT id, 0 FROM generate_series(1, 100) id")).await;
    }
    let share = |tables| {
        Example::new("split-over-jobs", broker).reading(&db).with("tables", tables).with("prefix", &prefix)
    };
    let (first, second) = (share("[a-m].*"), share("[n-z].*"));
    for _ in 0..2 {
        db.execute(&tables.map(|table| format!("UPDATE {table} SET n = n + 1 WHERE id < 50")).join(";"))
            .await;
        tokio::join!(first.catch_up(), second.catch_up());
    }

    assert_eq!(db.slots().await.len(), 2);
    let mut replica = Replica::strict(&db, &tables).await;
    for table in tables {
        for message in broker.contents(&table.replace("shop", &prefix)) {
            replica.apply(&message.to_string());
        }
    }
    replica.assert_matches(&db).await;
}

/// Writes GoldenGate's messages about one table, whose name has a schema and no database.
fn send_products(broker: &Broker, topic: &str, table: &str) {
    let row = |id: u32, weight: f64| json!({"id": id, "name": "kite", "description": null, "weight": weight});
    let operations = [
        ("I", None, Some(row(1, 0.5))),
        ("I", None, Some(row(2, 5.18))),
        ("U", Some(row(2, 5.18)), Some(row(2, 5.15))),
        ("D", Some(row(1, 0.5)), None),
    ];
    let message = |(pos, (op_type, before, after))| {
        let (op_ts, pos) = ("2020-05-13 15:40:06.000000", format!("{pos:023}"));
        json!({"table": table, "op_type": op_type, "op_ts": op_ts, "pos": pos, "primary_keys": ["id"], "before": before, "after": after})
    };
    let values: Vec<_> = (143..).zip(operations).map(message).map(|message| message.to_string()).collect();
    broker.send(values.iter().map(|value| BaseRecord::to(topic).payload(value.as_bytes())));
}

const SCHEMA: &str = r#"schema = { fields { id = "int"
                                            name = "string"
                                            description = "string"
                                            weight = "double" } }"#;

async fn the_guides_job_fills_mysql() {
    let (broker, mysql) = (Broker::shared(), MySql::database().await);
    let (servers, topic, MySql { port, name, user, password }) =
        (&broker.servers, broker.topic(1).await, &mysql);
    send_products(broker, &topic, "PRODUCTS");
    let job = JobFile::new(&format!(
        r#"env {{
          parallelism = 1
          job.mode = "STREAMING"
        }}
        source {{
          Kafka {{
            bootstrap.servers = "{servers}"
            topic = "{topic}"
            result_table_name = "kafka_name"
            start_mode = earliest
            {SCHEMA},
            format = ogg_json
          }}
        }}
        sink {{
          jdbc {{
            url = "jdbc:mysql://127.0.0.1:{port}/{name}"
            driver = "com.mysql.cj.jdbc.Driver"
            user = "{user}"
            password = "{password}"
            table = "ogg"
            primary_keys = ["id"]
          }}
        }}"#
    ));
    let log = job.catch_up().await.stderr;
    let warnings: Vec<_> = log.lines().filter(|line| line.contains("job.conf:")).collect();
    assert!(matches!(warnings[..], [only] if only.contains("`consumer.group` is not given")), "{log}");
    assert_eq!(mysql.query("SELECT * FROM ogg").await, ["2|kite|NULL|5.15"]);
}

async fn the_guides_filters_choose_tables() {
    let broker = Broker::shared();
    let topic = broker.topic(1).await;
    for table in ["PROD1.PRODUCTS", "PROD1.STOCK", "TEST.ORDERS", "PROD.ORDERS"] {
        send_products(broker, &topic, table);
    }
    let source = format!(
        r#"Kafka {{
          {}
          topic = "{topic}"
          format = ogg_json
          ogg_json.database.include = "^PROD"
          ogg_json.table.include = "^(PRODUCTS|ORDERS)$"
          {SCHEMA}
        }}"#,
        broker.option()
    );
    let mut tables: Vec<_> = JobFile::of(&source, "Console {}").catch_up().await.messages();
    tables.dedup_by_key(|message| message["table"].clone());
    assert_eq!(
        Vec::from_iter(tables.iter().map(|message| &message["table"])),
        ["PROD1.PRODUCTS", "PROD.ORDERS"]
    );
}
