use std::time::Duration;

use super::*;
use crate::decode::Plugin;
use crate::job::{PublicationMode, StartupMode, TruncateMode};
use crate::model::TableName;

fn name(schema: &str, table: &str) -> TableName {
    TableName::new("shop", schema, table)
}

#[test]
fn a_file_has_seatunnels_defaults() {
    let job = without_warnings(&one_table("", CONSOLE));
    let source = database(&job);
    assert_eq!(job.lanes[0].id(), "seatunnel");
    assert_eq!(
        (job.lanes[0].env.until_caught_up, job.lanes[0].env.parallelism, job.lanes[0].env.retries),
        (true, 1, 3)
    );
    assert_eq!((source.startup, source.plugin), (StartupMode::Initial, Plugin::Pgoutput));
    assert_eq!((source.split.chunk_rows, source.fetch_size, source.pool_size), (8096, 1024, 20));
    assert_eq!(
        (source.publication_mode, source.truncates),
        (PublicationMode::Filtered, TruncateMode::Include)
    );
    assert_eq!(source.heartbeat_interval, Some(Duration::from_secs(30)));
}

#[test]
fn the_builder_streams_and_takes_any_option() {
    let job = Job::builder("opengauss://cdc@db/shop")
        .table("public.a,b")
        .table("\"x.y\".\"q\"\"\"")
        .table("shop.public.a,b")
        .password("[s3cret]")
        .parallelism(4)
        .startup(StartupMode::SnapshotOnly)
        .option("table-names-config", r#"[{table = "public.a,b", primaryKeys = [id]}]"#)
        .option("debezium.publication.name", "feed")
        .option("checkpoint.interval", 250)
        .build()
        .unwrap();
    let source = database(&job);
    assert_eq!(job.warnings(), [""; 0]);
    assert_eq!(source.tables.named(), [name("public", "a,b"), name("x.y", "q\"")]);
    assert_eq!(
        (job.lanes[0].id(), job.lanes[0].env.until_caught_up, job.lanes[0].env.parallelism),
        ("gauss_cdc", false, 4)
    );
    assert_eq!((source.startup, source.publication.as_deref()), (StartupMode::SnapshotOnly, Some("feed")));
    assert_eq!(source.endpoint.password.as_ref().unwrap().expose(), "[s3cret]");
    assert_eq!(source.table_configs[0].primary_keys, ["id"]);
    assert_eq!(job.lanes[0].env.checkpoint_interval, Duration::from_millis(250));
}

#[test]
fn options_are_coerced_and_found_under_every_spelling() {
    let job = without_warnings(&text(
        r#"table-names = "shop.public.a, shop.public.b"
           startup { mode = SNAPSHOT_ONLY }
           snapshot.split.size = "100", split.allow-sampling = FALSE
           parallelism = 3, connect.max-retries = 9
           decoding.plugin.name = mppdb_decoding, parallel-decode-num = 4
           debezium { slot.drop.on.stop = true, "heartbeat.interval.ms" = 0 }
           debezium { truncate.handling.mode = skip }"#,
        "env { job { mode = streaming, retry.times = 5 }, execution.parallelism = 2 }\nsink { console {} }",
    ));
    let source = database(&job);
    assert_eq!(source.tables.named(), [name("public", "a"), name("public", "b")]);
    assert_eq!((source.startup, source.truncates), (StartupMode::SnapshotOnly, TruncateMode::Skip));
    assert_eq!((source.split.chunk_rows, source.split.allow_sampling), (100, false));
    assert_eq!((source.drop_slot_on_stop, source.heartbeat_interval), (true, None));
    assert_eq!(source.plugin, Plugin::MppdbParallel { workers: 4 });
    assert_eq!(
        (job.lanes[0].env.parallelism, job.lanes[0].env.retries, job.lanes[0].env.until_caught_up),
        (3, 9, false)
    );
}

#[test]
fn a_json_job_reads_like_any_other() {
    let json = r#"{"env": {"job.mode": "STREAMING"},
        "source": [{"plugin_name": "Postgres-CDC", "base-url": "jdbc:postgresql://db:5432/other",
                    "username": "cdc", "password": "x", "table-names": "${tables}", "slot.name": null}],
        "transform": [], "sink": [{"plugin_name": "Console"}]}"#;
    let job = Job::from_text("job.json", json, &[("tables", "[shop.a.b, shop.c.d]")]).unwrap();
    assert_eq!(job.warnings(), [""; 0]);
    assert_eq!(database(&job).tables.named(), [name("a", "b"), name("c", "d")]);
    assert_eq!((job.lanes[0].id(), database(&job).endpoint.database.as_str()), ("seatunnel", "shop"));
}

#[test]
fn a_pattern_matches_whole_names_in_the_allowed_schemas() {
    let options = r#"table-pattern = "shop\\..*\\.(?!tmp)\\w+s|nothing", schema-name = [a]"#;
    let job = without_warnings(&text(options, CONSOLE));
    let matches = |schema, table| database(&job).tables.matches(&name(schema, table)).unwrap();
    assert!(matches("a", "orders"));
    assert!(!matches("a", "orders_old") && !matches("a", "tmp_orders") && !matches("b", "orders"));
}

#[test]
fn schemas_alone_select_their_tables() {
    for option in ["schema-names", "schema-name"] {
        let job = without_warnings(&text(&format!("{option} = [a, b]"), CONSOLE));
        let matches = |schema| database(&job).tables.matches(&name(schema, "t")).unwrap();
        assert_eq!(["a", "b", "c"].map(matches), [true, true, false]);
    }
}

#[test]
fn column_lists_match_whole_names_in_any_case() {
    let kept = |options: &str| {
        let job = without_warnings(&one_table(options, CONSOLE));
        let columns = &database(&job).columns;
        ["id", "SSN", "ssn_kind", "aa"].map(|column| columns.matches(&name("public", "t"), column).unwrap())
    };
    assert_eq!(kept(""), [true; 4]);
    assert_eq!(
        kept(r#"debezium.column.exclude.list = "public.t.ssn,.*\\.a{1,2}""#),
        [true, false, true, false]
    );
    assert_eq!(kept(r#"column.exclude.list = "[a-z]+.t.ss[n]""#), [true, false, true, true]);
    assert_eq!(kept("column.include.list = [shop.public.t.id]"), [true, false, false, false]);
}

#[test]
fn contradictions_are_refused() {
    for (options, expected) in [
        ("", "no table is chosen"),
        ("table-names = []", "must list at least one table"),
        ("table-names = [orders]", "write it as public.orders"),
        ("table-names = [a.b.c.d]", "is not schema.table"),
        ("table-names = [a.s.t, b.s.t]", "several databases (a, b)"),
        ("table-pattern = \".*\", database-names = [a, b]", "several databases (a, b)"),
        ("table-pattern = \"a)|(b\"", "is not a valid regular expression"),
    ] {
        assert_refused(&text(options, CONSOLE), expected);
    }
    for (options, expected) in [
        ("table-pattern = x", "are both given"),
        ("database-names = [other]", "does not list shop"),
        ("schema-name = [other]", "leaves out shop.public.t"),
        ("slot.name = Mixed", "lower-case letters"),
        ("exactly_once = true, startup.mode = latest", "must be initial"),
        ("startup.mode = committed-offset", "needs `slot.name`"),
        ("stop.mode = latest", "can only be never"),
        ("parallel-decode-num = 4", "needs `decoding.plugin.name = mppdb_decoding`"),
        ("snapshot.split.size = 0", "must be a number from 1"),
        ("chunk-key.even-distribution.factor.upper-bound = NaN", "must be a number"),
        ("column.exclude.list = ssn", "must match all of schema.table.column"),
        ("column.exclude.list = t.ssn", "must match all of schema.table.column"),
        (r#"column.exclude.list = """t\.ssn""""#, "must match all of schema.table.column"),
        (r#"column.exclude.list = """[public\.t\.c[0-9]]""""#, "is not a valid list"),
        ("column.include.list = []", "must list at least one column"),
        ("debezium { table.blacklist = public.t }", "is not supported"),
        ("debezium { schema.include.list = other }", "is not supported"),
        ("debezium { skipped.operations = d }", "can only be none"),
        ("column.truncate.to.4.chars = public.t.ssn", "is not supported"),
        ("debezium { column.mask.with.4.chars = public.t.ssn }", "is not supported"),
        ("table-names-config = [{table = public.t}, {table = shop.public.t}]", "a second time"),
        ("table-names-config = [{table = public.t, primaryKeys = [a, a]}]", "lists a twice"),
    ] {
        assert_refused(&one_table(options, CONSOLE), expected);
    }
}

#[test]
fn required_standbys_must_be_in_the_url() {
    let build = |hosts: &str| {
        Job::builder(format!("opengauss://cdc@{hosts}/shop"))
            .table("public.a")
            .option("require-standbys", 1)
            .build()
    };
    assert_eq!(database(&build("a,b").unwrap()).required_standbys, 1);
    for hosts in ["a", "a,a"] {
        let error = build(hosts).unwrap_err().to_string();
        assert!(error.contains("must list at least 2 hosts"), "{error}");
    }
}
