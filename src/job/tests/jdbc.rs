use super::*;
use crate::job::{JdbcAddress, JdbcSink, SinkKind};
use crate::model::{Table, TableName};

const POSTGRES: &str = r#"url = "jdbc:postgresql://copy:5432/first", user = u, password = p"#;

fn job(options: &str) -> String {
    one_table("", &format!("sink {{ Jdbc {{ {options} }} }}"))
}

fn sink(options: &str) -> JdbcSink {
    match without_warnings(&job(options)).lanes.remove(0).sinks.remove(0).kind {
        SinkKind::Jdbc(sink) => *sink,
        other => panic!("not a Jdbc sink: {other:?}"),
    }
}

#[test]
fn the_target_is_named_as_in_seatunnel() {
    let table = Table::new(TableName::new("d", "a", "t.1"), Vec::new(), Vec::new());
    for (options, schema, name) in [
        ("", None, "t.1"),
        ("schema = b, tablePrefix = x_, tableSuffix = \"\"", Some("b"), "x_t.1"),
        ("table = \"d.c.orders\", tableSuffix = _v2", Some("c"), "orders_v2"),
        ("table = \"c.orders\", schema = b", Some("b"), "orders"),
        ("table = \"${schema_name}.${table_name:a.b}\"", Some("a"), "t.1"),
        ("table = \"${schema_full_name}.${table_name}\"", Some("a"), "t.1"),
        ("table = \"${table_full_name}\"", Some("a"), "t.1"),
    ] {
        let sink = sink(&format!("{POSTGRES}, {options}"));
        let found = sink.schema.map(|schema| schema.fill(&table));
        assert_eq!((found.as_deref(), sink.table.fill(&table).as_str()), (schema, name), "{options}");
    }
}

#[test]
fn database_overrides_the_urls() {
    for (option, expected) in
        [("", "first"), ("database = b", "b"), ("database = \"${database_name}_2\"", "shop_2")]
    {
        let JdbcAddress::Postgres(endpoint) = sink(&format!("{POSTGRES}, {option}")).address else {
            panic!()
        };
        assert_eq!(endpoint.database, expected);
    }
}

#[cfg(feature = "mysql")]
#[test]
fn a_mysql_url_gives_host_database_and_tls() {
    use crate::job::SslMode;

    for (parameters, mode) in [
        ("", SslMode::Prefer),
        ("useSSL=false&rewriteBatchedStatements=true", SslMode::Disable),
        ("useSSL=true", SslMode::Require),
        ("useSSL=yes", SslMode::Require),
        ("sslMode=require", SslMode::Require),
        ("sslrootcert=system", SslMode::VerifyFull),
        ("useSSL=true&verifyServerCertificate=true", SslMode::VerifyCa),
        ("sslMode=VERIFY_IDENTITY", SslMode::VerifyFull),
    ] {
        let sink =
            sink(&format!("url = \"jdbc:mysql://my/test?{parameters}\", user = root, database = other"));
        let JdbcAddress::MySql(endpoint) = &sink.address else { panic!() };
        assert_eq!((endpoint.hosts[0].port, &*endpoint.database, endpoint.tls.mode), (3306, "test", mode));
        assert_eq!(sink.fixed_schema(), Some("other"));
    }
    assert_refused(&job("url = \"jdbc:mysql://my/d?useSSL=ture\", user = root"), "`useSSL` must be one of");
    let ignored = job("url = \"jdbc:mysql://my/test\", user = root, schema = a, table = b.t");
    assert_warned(&ignored, "MySQL has no schemas");
    assert!(
        matches!(&accepted(&ignored).lanes[0].sinks[0].kind, SinkKind::Jdbc(sink) if sink.fixed_schema() == Some("b"))
    );
    assert_refused(&job("url = \"jdbc:mysql://my\", user = root"), "must name a database");
    assert_refused(&job("url = \"jdbc:mysql://a,b/test\", user = root"), "must name one MySQL host");
}

#[test]
fn exactly_once_on_the_source_overrides_the_sinks_with_a_warning() {
    assert!(!sink(&format!("{POSTGRES}, is_exactly_once = false")).keeps_checkpoint());
    assert!(sink(&format!("{POSTGRES}, query = \"SELECT 1\"")).keeps_checkpoint());
    let text = one_table(
        "exactly_once = true",
        &format!("sink {{ Jdbc {{ {POSTGRES}, is_exactly_once = false }} }}"),
    );
    assert_warned(&text, "`is_exactly_once` has no effect");
    assert!(matches!(&accepted(&text).lanes[0].sinks[0].kind, SinkKind::Jdbc(sink) if sink.exactly_once));
}

#[test]
fn what_cannot_be_honoured_is_refused_or_warned_of() {
    assert_refused(&job("url = \"jdbc:oracle://h/d\""), "must start with jdbc:postgresql://");
    assert_refused(&job("user = u"), "`url` is required");
    for (options, expected) in [
        ("generate_sink_sql = false", "`query` is required"),
        ("data_save_mode = CUSTOM_PROCESSING", "`custom_sql` is required"),
        ("database = \"${schema_name}\"", "must be the same for every table"),
        ("table = \"orders.\"", "after its last dot"),
        ("connection_check_timeout_sec = 1, connect.timeout.ms = 1", "are both given"),
        ("properties { currentSchema = a }", "name the schema"),
        ("properties { verifyServerCertificate = true }", "give TLS settings in `url`"),
        ("copy_schema = true, schema_save_mode = ignore", "`schema_save_mode = IGNORE` forbids"),
        ("batch_size = -1", "must be a number from 0"),
        ("properties { sslmode = verify-full }", "give TLS settings in `url`"),
    ] {
        assert_refused(&job(&format!("{POSTGRES}, {options}")), expected);
    }
    for (options, expected) in [
        ("query = \"SELECT 1\", table = t", "`table` has no effect: `query` is given"),
        ("query = \"SELECT 1\", generate_sink_sql = true", "`query` has no effect"),
        ("query = \"SELECT 1\", copy_schema = true", "`copy_schema` has no effect"),
        ("query = \"SELECT 1\", copy_schema_exclude = [i]", "`copy_schema_exclude` has no effect"),
        ("max_retries = 3", "job.retry.times"),
        ("is_primary_key_updated = false", "always followed"),
    ] {
        assert_warned(&job(&format!("{POSTGRES}, {options}")), expected);
    }
}

#[test]
fn a_schema_in_the_url_is_never_swapped_for_another() {
    for parameter in ["currentSchema=inventory", "options=-c%20search_path=inventory"] {
        let login = POSTGRES.replace("first", &format!("first?{parameter}"));
        assert_refused(&job(&login), "sets the default schema");
        assert_refused(&job(&format!("{login}, query = \"SELECT 1\"")), "sets the default schema");
        assert_warned(&job(&format!("{login}, schema = inventory")), "parameter number 1 has no effect");
    }
}

#[test]
fn a_refused_source_is_not_blamed_on_the_sink() {
    let sink = format!("sink {{ Jdbc {{ {POSTGRES}, database = \"${{database_name}}\" }} }}");
    let error = Job::from_text("job.conf", &text("", &sink), &[]).unwrap_err().to_string();
    assert!(error.contains("no table is chosen") && error.lines().count() == 1, "{error}");
}
