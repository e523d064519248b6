//! Reaching a cluster, and what `check` says when that fails.

use gauss_cdc::internals::kafka::TestClient;

use super::broker::{JobFile, Tansu, ogg_block};
use super::gate::{self, PASSWORD, USER};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(tls_and_sasl_work_and_a_refusal_says_why).postgres_only().needs(Peer::Program("tansu")),
        case!(serverless check_names_a_cluster_that_does_not_answer),
    ]
}

async fn tls_and_sasl_work_and_a_refusal_says_why(server: Server) {
    let (db, folder, port, behind) = (server.database().await, Scratch::new(), free_port(), free_port());
    let tansu = Tansu::start(behind, port).await;
    gate::open(port, behind, folder.path()).await;
    let block = |password: &str, trust: &str| {
        let jaas = format!("PlainLoginModule required username='{USER}' password='{password}';");
        let config =
            format!(r#"security.protocol = SASL_SSL, sasl.mechanism = PLAIN, sasl.jaas.config = "{jaas}""#);
        ogg_block(&tansu.client, "t", &format!("kafka.config {{ {config}, {trust} }}"))
    };
    let trust = format!("ssl.truststore.location = {:?}", folder.path().join("ca.pem"));
    db.create_table("t", "id int PRIMARY KEY").await;
    db.execute("INSERT INTO t VALUES (1)").await;

    db.job(&["t"]).sink(block(PASSWORD, &trust)).catch_up().await;
    let read = JobFile::of(&block(PASSWORD, &trust), "Console {}").catch_up().await;
    assert_eq!(read.changes(), [r#"+I t {"id":1}"#]);

    for (block, why) in
        [(block("open-barley", &trust), "wrong password"), (block(PASSWORD, ""), "certificate")]
    {
        let reader = JobFile::of(&block, "Console {}");
        let refused = reader.command("run").run().await.exited(2).logged(&[why]);
        let checked = db.job(&["t"]).sink(block).command("check").run().await.exited(2);
        assert!(checked.stdout.contains(why), "{checked}");
        assert!(!format!("{refused}{checked}").contains("open-"), "{refused}{checked}");
    }
}

async fn check_names_a_cluster_that_does_not_answer() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = TestClient { servers: silent.local_addr().unwrap().to_string() };
    let block = |topic| ogg_block(&cluster, topic, "kafka.config { request.timeout.ms = 500 }");
    let checked = JobFile::of(&block("from"), &block("to")).command("check").run().await.exited(2);
    assert_eq!(checked.stdout.matches(&format!("on Kafka at {}", cluster.servers)).count(), 2, "{checked}");
}
