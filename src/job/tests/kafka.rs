use super::*;
use crate::job::{KafkaSink, SinkKind};

const CLUSTER: &str = r#"bootstrap.servers = "kafka:9092""#;

fn writing(options: &str) -> String {
    one_table("", &format!("sink {{ Kafka {{ {CLUSTER}, format = ogg_json, {options} }} }}"))
}

fn configured(settings: &str) -> String {
    writing(&format!("topic = t, kafka.config {{ {settings} }}"))
}

fn reading(options: &str) -> String {
    format!("source {{ Kafka {{ {CLUSTER}, format = ogg_json, {options} }} }}\n{CONSOLE}")
}

fn sink(job: &Job) -> &KafkaSink {
    match &job.lanes[0].sinks[0].kind {
        SinkKind::Kafka(sink) => sink,
        other => panic!("not Kafka: {other:?}"),
    }
}

#[test]
fn the_java_clients_settings_are_translated_and_their_passwords_hidden() {
    let job = without_warnings(&configured(
        r#"acks = all, max.request.size = 2000000, buffer.memory = 33554432, linger.ms = 20
           security.protocol = SASL_SSL, sasl.mechanism = SCRAM-SHA-512
           ssl.truststore.location = "/etc/ca.pem", ssl.endpoint.identification.algorithm = ""
           sasl.jaas.config = "a.ScramLoginModule required username=cdc password=\"hu\\\"nter=2;\";""#,
    ));
    let expected = [
        ("linger.ms", "20"),
        ("message.max.bytes", "2000000"),
        ("queue.buffering.max.kbytes", "32768"),
        ("sasl.mechanism", "SCRAM-SHA-512"),
        ("sasl.password", "hu\"nter=2;"),
        ("sasl.username", "cdc"),
        ("security.protocol", "SASL_SSL"),
        ("ssl.ca.location", "/etc/ca.pem"),
        ("ssl.endpoint.identification.algorithm", "none"),
    ];
    assert_eq!(sink(&job).client.settings().collect::<Vec<_>>(), expected);
    assert!(!format!("{job:?}").contains("nter=2"));
}

#[test]
fn settings_that_would_lose_or_reorder_messages_have_no_effect() {
    for setting in
        ["acks = 1", "enable.idempotence = false", "retries = 0", "partitioner = random", "no.such = 1"]
    {
        assert_warned(&configured(setting), "has no effect");
        assert_eq!(sink(&accepted(&configured(setting))).client.settings().count(), 0);
    }
}

#[test]
fn exactly_once_on_the_source_turns_transactions_on() {
    let has_transactions = |text: &str| without_warnings(text).lanes[0].sinks[0].kind.keeps_checkpoint();
    assert!(!has_transactions(&writing("topic = t, semantics = AT_LEAST_ONCE")));
    assert!(has_transactions(&writing("topic = t, semantics = EXACTLY_ONCE")));
    assert!(has_transactions(
        &writing("topic = t").replace("table-names", "exactly_once = true, table-names")
    ));
}

#[test]
fn bad_options_are_refused() {
    for (text, expected) in [
        (writing(""), "`topic` is required"),
        (writing(r#"topic = "a b""#), "ASCII letters"),
        (writing("topic = t, partition = 1, partition_key_fields = [id]"), "`partition` is given too"),
        (writing("topic = t, partition = -1"), "must be a number"),
        (writing("topic = gauss-cdc-checkpoints, semantics = EXACTLY_ONCE"), "holds the checkpoints"),
        (configured("linger.ms = soon"), "is not accepted"),
        (configured("security.protocol = SASL_PLAINTEXT"), "needs `sasl.mechanism`"),
        (configured("sasl.mechanism = GSSAPI"), "Kerberos"),
        (configured("sasl.jaas.config = \"Module required password=\\\"open\""), "must be like"),
        (configured("ssl.truststore.location = trust.jks"), "keytool"),
        (reading(r#"topic = "a.*""#), "unless `pattern = true`"),
        (reading(r#"topic = "(", pattern = true"#), "not a valid regular expression"),
        (reading("topic = t, start_mode = timestamp"), "`start_mode.timestamp` is required"),
        (
            reading("topic = t, start_mode = timestamp, start_mode.timestamp = 99999999999999"),
            "must be a number",
        ),
        (reading("topic = t, start_mode = specific_offsets"), "`start_mode.offsets` is required"),
    ] {
        assert_refused(&text, expected);
    }
}

#[test]
fn a_schema_keeps_its_order_however_it_is_written() {
    for schema in [
        r#"schema = { fields { z = int, "a.b" = "decimal(9, 2)", nested { x = int } } }"#,
        r#"schema.fields.z = int, schema.fields { "a.b" = string, nested = "map<string, int>" }"#,
        r#"schema.columns = [{ name = z, type = int }, { name = "a.b", type = date }, { name = nested, type { x = int } }]"#,
    ] {
        let job = without_warnings(&reading(&format!(
            "topic = t, consumer.group = g, {schema}, schema.primaryKey.columnNames = [z]"
        )));
        let SourceSpec::Kafka(source) = job.lanes[0].source.clone() else { panic!("not Kafka") };
        assert!(source.read.fields.iter().map(|field| field.name()).eq(["z", "a.b", "nested"]), "{schema}");
    }
    assert_refused(
        &reading("topic = t, schema { fields { a = int }, primaryKey.columnNames = [b] }"),
        "names b",
    );
    assert_refused(
        &reading("topic = t, schema.columns = [{ name = a, type = int }, { name = a, type = int }]"),
        "earlier",
    );
    assert_refused(&reading("topic = t, schema.fields.a = int, schema.fields { a = date }"), "earlier");
}

#[test]
fn the_state_is_named_after_the_group_or_else_the_topics() {
    for (options, id) in [
        ("topic = ogg, consumer.group = billing", "kafka-group-billing"),
        ("topic = ogg", "kafka-topic-ogg"),
        (r#"topic = "a, b""#, "kafka-topic-ab-2cd913df"),
        (r#"topic = ogg, consumer.group = "../x""#, "kafka-group-..x-1fb8ad98"),
    ] {
        assert_eq!(accepted(&reading(options)).lanes[0].id(), id);
    }
}

#[test]
fn a_source_without_a_group_is_warned_of() {
    assert_warned(&reading("topic = t"), "`consumer.group` is not given");
    without_warnings(&reading("topic = t, consumer.group = g"));
}

#[test]
fn a_relay_does_not_write_what_it_reads() {
    let relay = |source: &str, cluster: &str| {
        let sink = format!("sink {{ Kafka {{ {cluster}, format = ogg_json, topic = orders-copy }} }}");
        reading(&format!("consumer.group = g, {source}")).replace(CONSOLE, &sink)
    };
    assert_refused(&relay("topic = orders-copy", CLUSTER), "is read by the job's source");
    assert_refused(&relay(r#"topic = "orders.*", pattern = true"#, CLUSTER), "is read by the job's source");
    without_warnings(&relay("topic = orders", CLUSTER));
    without_warnings(&relay("topic = orders-copy", r#"bootstrap.servers = "other:9092""#));
}

#[test]
fn a_column_in_a_topic_is_no_unset_variable() {
    without_warnings(&writing(r#"topic = "${region}", semantics = EXACTLY_ONCE"#));
}
