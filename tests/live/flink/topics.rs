//! Flink's Kafka connector reads what a job has written across crashes.

use super::{CONNECTOR, assert_materialises, blocks, change, orders, sinks};
use crate::kafka::broker::Broker;
use crate::kafka::node::KAFKA;
use crate::support::*;

const HEADING: &str = "Through Kafka";

pub fn case() -> Case {
    case!(the_kafka_connector_ends_at_the_sources_rows).needs(KAFKA).needs(CONNECTOR)
}

async fn the_kafka_connector_ends_at_the_sources_rows(server: Server) {
    let (db, broker) = (server.database().await, Broker::shared());
    let (exact, plain) = (broker.topic(4).await, broker.topic(4).await);
    let here = |text: &str| {
        text.replace("kafka:9092", &broker.servers)
            .replace("cdc.orders", &exact)
            .replace("plain.orders", &plain)
    };
    let job = orders(&db).await;
    let sink = here(sinks(HEADING));
    let exactly =
        job.sink(sink.replace("EXACTLY_ONCE", &format!("EXACTLY_ONCE, checkpoint_topic = {exact}-c")));
    let plainly = db.job(&["orders"]).sink(sink.replace("EXACTLY_ONCE", "NON").replace(&exact, &plain));

    // Each step is stored twice: the first time with no checkpoint, and in one topic aborted.
    let mut has_started = false;
    change(&db, async || {
        for (job, point) in [(&exactly, "kafka-transaction-open:1"), (&plainly, "after-sink-commit:1")] {
            if has_started {
                let run = job.clone().env("checkpoint.interval", 3_600_000).command("run");
                let ended = run.args(&["--until-caught-up"]).env("GAUSS_CDC_FAIL_POINT", point).run().await;
                assert!(ended.crashed(), "{ended}");
            }
            job.catch_up().await;
        }
        has_started = true;
    })
    .await;
    let once = broker.ordered_lines(&exact).await.lines().count();
    assert!(broker.messages(&plain).len() > once, "nothing was repeated");

    let script = here(&blocks(HEADING, "sql").collect::<String>());
    let bounded = script.replace("'connector'", "'scan.bounded.mode' = 'latest-offset', 'connector'");
    assert_materialises(&db, &exactly, &bounded, &["orders_kafka", "orders_plain"]).await;
}
