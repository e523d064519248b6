//! Messages that leave columns out, on their way to a `Jdbc` sink.

use gauss_cdc::internals::kafka::Mock;
use rdkafka::producer::BaseRecord;
use serde_json::{Value, json};

use super::broker::{JobFile, ogg_block};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_partial_change_of_a_keyless_table_finds_its_row_or_stops, To::Same),
        case!(a_partial_change_of_a_keyless_table_finds_its_row_or_stops, To::MySql).needs(MySql::PEER),
        case!(a_partial_change_of_key_keeps_the_other_columns, To::Same),
        case!(a_partial_change_of_key_keeps_the_other_columns, To::MySql).needs(MySql::PEER),
        case!(a_key_of_every_column_may_be_none_or_real, To::Same),
        case!(a_key_of_every_column_may_be_none_or_real, To::MySql).needs(MySql::PEER),
        case!(a_local_time_is_in_the_servers_zone),
    ]
}

const SCHEMAS: [&str; 2] = ["", "schema { fields { id = int, status = string, name = string } }"];

/// A topic, and a job that copies it to a table `t`.
struct Route<'a> {
    broker: &'a Mock,
    topic: String,
    target: Target,
    job: JobFile,
}

impl<'a> Route<'a> {
    async fn new(broker: &'a Mock, target: Target, id: &str, schema: &str, sink: &str) -> Self {
        let topic = unique_name();
        broker.cluster.create_topic(&topic, 1, 1).unwrap();
        target.execute(&format!("CREATE TABLE t (id {id}, status varchar(9), name varchar(9))")).await;
        let job = JobFile::of(&ogg_block(broker, &topic, schema), &target.sink(sink));
        Self { broker, topic, target, job }
    }

    /// Sends each kind of operation with its old and its new image.
    fn send(&self, key: &[&str], operations: Value) {
        let message = |it: &Value| json!({"table": "t", "primary_keys": key, "op_type": it[0], "before": it[1], "after": it[2]});
        let values: Vec<_> =
            operations.as_array().unwrap().iter().map(|it| message(it).to_string()).collect();
        self.broker.send(values.iter().map(|value| BaseRecord::to(&self.topic).payload(value.as_bytes())));
    }

    async fn rows(&self) -> Vec<String> {
        self.target.rows("SELECT * FROM t ORDER BY id, status").await
    }

    async fn expect(&self, key: &[&str], operations: Value, rows: &[&str]) {
        self.send(key, operations);
        self.job.catch_up().await;
        assert_eq!(self.rows().await, rows);
    }
}

async fn a_partial_change_of_a_keyless_table_finds_its_row_or_stops(server: Server, to: To) {
    let broker = Mock::with(&[]);
    for schema in SCHEMAS {
        let route = Route::new(&broker, Target::new(&server, to).await, "int", schema, "").await;
        let twin = json!({"id": 1, "status": "new", "name": "Ann"});
        let operations = json!([
            ["I", null, twin],
            ["I", null, twin],
            ["I", null, {"id": 2, "status": "new", "name": "Bo"}],
            ["D", {"id": 2}],
            ["I", null, {"id": 3}],
            ["D", {"id": 3, "status": null, "name": null}],
        ]);
        route.expect(&[], operations, &["1|new|Ann", "1|new|Ann"]).await;
        // No message of this run names the last column.
        let update = json!([["U", {"id": 1, "status": "new"}, {"id": 1, "status": "paid"}]]);
        route.expect(&[], update, &["1|new|Ann", "1|paid|Ann"]).await;

        route.send(&[], json!([["D", {"id": 1}]]));
        let stopped = route.job.command("run").args(&["--until-caught-up"]).run().await;
        stopped.exited(1).logged(&["(id=1) of table t", "primary_keys"]);
        assert_eq!(route.rows().await, ["1|new|Ann", "1|paid|Ann"]);
    }
}

async fn a_partial_change_of_key_keeps_the_other_columns(server: Server, to: To) {
    let broker = Mock::with(&[]);
    // The messages' key, and the sink's: the same, only the sink's, and one that does not change.
    let keys: [(&[&str], &str); 3] =
        [(&["id"], ""), (&[], "primary_keys = [id]"), (&["id"], "primary_keys = [status]")];
    for (schema, (key, sink)) in SCHEMAS.into_iter().flat_map(|schema| keys.map(|key| (schema, key))) {
        let route =
            Route::new(&broker, Target::new(&server, to).await, "int PRIMARY KEY", schema, sink).await;
        let row = |id: u32| json!({"id": id, "status": "new"});
        let operations =
            json!([["I", null, {"id": 1, "status": "new", "name": "Ann"}], ["U", row(1), row(2)]]);
        route.expect(key, operations, &["2|new|Ann"]).await;
        route.expect(key, json!([["U", row(2), row(3)]]), &["3|new|Ann"]).await;
        assert_eq!(route.target.rows("SELECT count(*) FROM gauss_cdc_checkpoint").await, ["1"]);
        // A delete and an insert of their own make a new row.
        route
            .expect(key, json!([["D", row(3)], ["I", null, {"id": 4, "status": "old"}]]), &["4|old|NULL"])
            .await;
    }
}

async fn a_key_of_every_column_may_be_none_or_real(server: Server, to: To) {
    let (broker, all) = (Mock::with(&[]), ["id", "status", "name"]);
    for schema in SCHEMAS {
        let route = Route::new(&broker, Target::new(&server, to).await, "int", schema, "").await;
        let row = |status: &str| json!({"id": 1, "status": status, "name": null});
        let insert = json!(["I", null, row("new")]);
        route.expect(&all, json!([insert, insert, insert]), &["1|new|NULL"; 3]).await;
        let changes = json!([["D", row("new")], ["U", row("new"), row("paid")]]);
        route.expect(&all, changes, &["1|new|NULL", "1|paid|NULL"]).await;

        // A real key, of which a run at first sees nothing else. Only an index can tell a repeat.
        for id in ["int PRIMARY KEY", "int"] {
            let route = Route::new(&broker, Target::new(&server, to).await, id, schema, "").await;
            let insert = |id: u32| json!(["I", null, {"id": id, "status": "new", "name": "Ann"}]);
            route.expect(&["id"], json!([insert(1), insert(2)]), &["1|new|Ann", "2|new|Ann"]).await;
            let changes = json!([["D", {"id": 1}], ["U", {"id": 2}, {"id": 3}], insert(4), ["U", null, {"id": 4, "name": "Bo"}]]);
            route.expect(&["id"], changes, &["3|new|Ann", "4|new|Bo"]).await;
            if id != "int" {
                let twice = json!([["I", null, {"id": 5}], ["I", null, {"id": 5}]]);
                route.expect(&["id"], twice, &["3|new|Ann", "4|new|Bo", "5|NULL|NULL"]).await;
            }
        }
    }
}

async fn a_local_time_is_in_the_servers_zone(server: Server) {
    let (broker, target) = (Mock::with(&[]), Target::new(&server, To::Same).await);
    let route = Route::new(&broker, target, "int", "server-time-zone = Asia/Shanghai", "").await;
    route.target.execute("ALTER TABLE t ADD seen timestamptz, ADD wall timestamp").await;
    let row =
        |id: u32, seen: &str| json!(["I", null, {"id": id, "seen": seen, "wall": "2024-03-09 08:05:00"}]);
    route.send(&["id"], json!([row(1, "2024-03-09 08:05:00"), row(2, "2024-03-09 00:05:00Z")]));
    route.job.catch_up().await;
    let right =
        "SELECT count(*) FROM t WHERE seen = '2024-03-09 00:05:00+00' AND wall = '2024-03-09 08:05:00'";
    assert_eq!(route.target.rows(right).await, ["2"]);
}
