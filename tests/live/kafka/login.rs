//! Reaching a cluster, and what `check` says when that fails.

use futures_util::future::join_all;
use gauss_cdc::internals::kafka::TestClient;
use rdkafka::producer::BaseRecord;

use super::broker::{Broker, JobFile, ogg_block};
use super::node::KAFKA;
use crate::support::*;

/// That of `cdc` in `server.properties`.
const PASSWORD: &str = "open-sesame";

pub fn cases() -> Vec<Case> {
    vec![
        case!(serverless each_login_writes_and_reads).needs(KAFKA),
        case!(serverless a_refused_login_says_why_at_once).needs(KAFKA),
        case!(serverless a_wrong_protocol_is_named).needs(KAFKA),
        case!(serverless check_names_a_cluster_that_does_not_answer),
    ]
}

/// The listener of a protocol, and `kafka.config` for it, in which `@` stands for the node's folder.
fn through(broker: &Broker, protocol: &str, settings: &str) -> (TestClient, String) {
    let node = broker.node();
    let settings = settings.replace('@', node.file("").to_str().unwrap());
    let client = TestClient { servers: node.address(protocol).to_owned() };
    (client, format!("kafka.config {{ security.protocol = {protocol}, {settings} }}"))
}

const TRUST: &str = r#"ssl.truststore.location = "@broker.crt""#;

fn sasl(mechanism: &str, password: &str) -> String {
    format!("sasl {{ mechanism = {mechanism}, username = cdc, password = {password} }}")
}

async fn each_login_writes_and_reads() {
    let broker = Broker::shared();
    {
        let mut node = broker.node();
        node.tell(&format!("user cdc {PASSWORD}"));
        node.tool("openssl", &format!("pkcs12 -export -in cdc.pem -out cdc.p12 -passout pass:{PASSWORD}"));
        node.tool("openssl", &format!("pkcs8 -topk8 -in cdc.key -out cdc.locked -passout pass:{PASSWORD}"));
    }
    let text = |name: &str| std::fs::read_to_string(broker.node().file(name)).unwrap();
    let jaas = format!("PlainLoginModule required username='cdc' password='{PASSWORD}';");
    let logins = [
        ("SASL_SSL", format!(r#"{TRUST}, sasl.mechanism = PLAIN, sasl.jaas.config = "{jaas}""#)),
        ("SASL_SSL", format!("{TRUST}, {}", sasl("SCRAM-SHA-512", PASSWORD))),
        ("SASL_PLAINTEXT", sasl("SCRAM-SHA-256", PASSWORD)),
        ("SSL", format!(r#"{TRUST}, ssl.keystore.location = "@cdc.pem""#)),
        ("SSL", format!(r#"{TRUST}, ssl.keystore {{ location = "@cdc.p12", password = {PASSWORD} }}"#)),
        (
            "SSL",
            format!(
                "ssl {{ truststore.certificates = {:?}, keystore.certificate.chain = {:?}, keystore.key = {:?}, \
                 key.password = {PASSWORD} }}",
                text("broker.crt"),
                text("cdc.crt"),
                text("cdc.locked"),
            ),
        ),
    ];
    let from = broker.topic(1).await;
    broker.send([BaseRecord::to(&from).payload(&br#"{"id":1}"#[..])]);
    for (protocol, settings) in logins {
        let ((client, config), name) = (through(broker, protocol, &settings), unique_name());
        let block = |options: &str| format!("Kafka {{ {}, {config}, {options} }}", client.option());
        let source = block(&format!("topic = {from}, consumer.group = {name}"));
        // This mode starts every kind of client.
        let sink = block(&format!("topic = {name}, semantics = EXACTLY_ONCE, checkpoint_topic = {name}-c"));
        let log = JobFile::of(&source, &sink).catch_up().await.stderr;
        assert!(!log.contains(PASSWORD) && !log.contains("job.conf:"), "{log}");
        broker.wait_for_transaction(&name, false).await;
        assert_eq!(broker.lines(&name), "{\"id\":1}\n", "{settings}");
    }
}

async fn a_refused_login_says_why_at_once() {
    let broker = Broker::shared();
    let plain = sasl("PLAIN", PASSWORD);
    for (protocol, host, settings, why) in [
        (
            "SASL_SSL",
            "127.0.0.1",
            format!("{TRUST}, {}", sasl("PLAIN", "open-barley")),
            "username or password",
        ),
        ("SASL_PLAINTEXT", "127.0.0.1", sasl("SCRAM-SHA-256", "open-barley"), "invalid credentials"),
        ("SASL_PLAINTEXT", "127.0.0.1", plain.clone(), "SCRAM-SHA-256"),
        ("SASL_SSL", "127.0.0.1", plain.clone(), "certificate verify failed"),
        (
            "SASL_SSL",
            "localhost",
            format!("{TRUST}, {plain}, broker.address.family = v4"),
            "certificate verify failed",
        ),
        ("SSL", "127.0.0.1", TRUST.to_owned(), "certificate"),
        ("SSL", "127.0.0.1", format!(r#"{TRUST}, ssl.keystore.location = "@stranger.pem""#), "certificate"),
    ] {
        let (client, config) = through(broker, protocol, &settings);
        let client = TestClient { servers: client.servers.replace("127.0.0.1", host) };
        let job = JobFile::of(&ogg_block(&client, "from", &config), &ogg_block(&client, "to", &config));
        let refused = job.try_catch_up().await.exited(2).logged(&[why, "`kafka.config`"]);
        let checked = job.command("check").run().await.exited(2);
        assert_eq!(checked.stdout.matches("Check the login").count(), 2, "{checked}");
        let said = format!("{refused}{checked}");
        assert!(!said.contains("open-") && !said.contains("retry"), "{said}");
    }
}

async fn a_wrong_protocol_is_named() {
    let broker = Broker::shared();
    let mismatches = [("SASL_SSL", "PLAINTEXT"), ("SASL_PLAINTEXT", "PLAINTEXT"), ("PLAINTEXT", "SSL")];
    let checks = mismatches.map(async |(listener, protocol)| {
        let client = through(broker, listener, "").0;
        let config = format!("kafka.config {{ security.protocol = {protocol}, request.timeout.ms = 3000 }}");
        let checked =
            JobFile::of(&ogg_block(&client, "t", &config), "Console {}").command("check").run().await;
        assert!(checked.stdout.contains("security.protocol"), "{protocol} to {listener}: {checked}");
        checked.exited(2);
    });
    join_all(checks).await;
}

async fn check_names_a_cluster_that_does_not_answer() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let cluster = TestClient { servers: silent.local_addr().unwrap().to_string() };
    let block = |topic| ogg_block(&cluster, topic, "kafka.config { request.timeout.ms = 500 }");
    let checked = JobFile::of(&block("from"), &block("to")).command("check").run().await.exited(2);
    assert_eq!(checked.stdout.matches(&format!("on Kafka at {}", cluster.servers)).count(), 2, "{checked}");
}
