use super::*;

#[test]
fn every_error_is_reported_at_once_in_file_order() {
    let text = "env { parallelism = many }\n\
                source {\n  Postgres-CDC {\n    ulr = \"x\"\n    startup.mode = first\n    table-names = a.b\n  }\n}\n\
                sink { Elasticsearch { hosts = [] } }";
    let expected = "job.conf:1:21: `parallelism` must be a number from 1 to 1024\n\
        job.conf:3:3: Postgres-CDC: `url` is required\n\
        job.conf:4:5: unknown option `ulr` is ignored; did you mean `url`?\n\
        job.conf:5:20: `startup.mode` must be one of: initial, earliest, latest, snapshot-only, committed-offset\n\
        job.conf:9:8: Elasticsearch: there is no such sink; use Console, LocalFile, Jdbc or Kafka";
    assert_eq!(Job::from_text("job.conf", text, &[]).unwrap_err().to_string(), expected);
}

#[test]
fn options_that_do_nothing_are_never_silent() {
    for (options, expected) in [
        (
            "snapshot.splt.size = 5",
            "job.conf:2:32: unknown option `snapshot.splt.size` is ignored; did you mean",
        ),
        ("debezium { tombstone.on.delete = false }", "did you mean `debezium.tombstones.on.delete`?"),
        ("table-names-config = [{table = public.t, primarykeys = id}]", "did you mean `primaryKeys`?"),
        ("table-names-config = [{table = public.other}]", "does not capture shop.public.other"),
        ("spark.executor.cores = 1", "unknown option `spark.executor.cores` is ignored"),
        ("schema-names = [other]", "public.t, of another schema"),
        ("base-url = \"jdbc:postgresql://other/db\"", "`base-url` has no effect: `url` is given too"),
        ("incremental.parallelism = 2", "a slot has one reader"),
        (
            "slot.name = a, slot { name = b }",
            "job.conf:2:54: `slot.name` has no effect: `slot.name` is given too",
        ),
        ("debezium { decimal.handling.mode = string }", "nothing is written as compatible_debezium_json"),
        ("decoding.plugin.name = wal2json, publication.name = p", "only pgoutput has publications"),
    ] {
        assert_warned(&one_table(options, CONSOLE), expected);
    }
    assert_warned(&one_table("", "env { checkpoint.timeout = 1 }, sink { Console {} }"), "has no effect");
    assert_warned(&one_table("", "transforms {}, sink { Console {} }"), "`transforms` is ignored");
}

#[test]
fn a_quoted_variable_that_is_not_set_is_pointed_out() {
    let expected = "holds a ${…} that is used as written";
    assert_warned(&one_table(r#"password = "${s3cret}""#, CONSOLE), &format!("`password` {expected}"));
    assert_warned(&one_table(r#"schema-name = [public, "${other}"]"#, CONSOLE), expected);
    assert_refused(&one_table(r#"parallelism = "${readers}""#, CONSOLE), expected);
    let job = Job::builder("postgres://u@h/d").password("${a}").table("a.${b:c}").build().unwrap();
    assert_eq!((job.warnings(), database(&job).tables.named()[0].table()), (&[][..], "${b:c}"));
}

#[test]
fn a_job_needs_a_source_and_a_sink() {
    assert_refused("", "the job has no source");
    assert_refused(&one_table("", ""), "the job has no sink");
    assert_refused(&one_table("", "sink { path = x }"), "expected a plugin's block");
    assert_refused(&one_table("", "sink = [{ path = x }]"), "needs a `plugin_name`");
}

#[test]
fn files_that_are_not_jobs_are_refused() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("job.conf");
    let error = |path| Job::from_file(path, &[]).unwrap_err().to_string();
    assert!(error(path.clone()).starts_with("cannot read the job file"));
    std::fs::write(&path, b"env {}\n# \xb1\xed\n").unwrap();
    assert!(error(path.clone()).ends_with("line 2 is not UTF-8; save the file in that encoding"));
    std::fs::write(&path, "\u{feff}").unwrap();
    assert!(error(path.clone()).ends_with("the job has no source; add source { Opengauss-CDC { … } }"));
    std::fs::write(&path, vec![b' '; (4 << 20) + 1]).unwrap();
    assert!(error(path).ends_with("it is larger than 4 MiB"));
    assert_eq!(error("postgres://u:s3cret@h/d".into()), "a URL is not a job file; pass it with --url");
}

#[test]
fn debug_output_hides_the_password() {
    let builder = Job::builder("postgres://u:s3cret@h/d").password("s3cret").table("a.b");
    let shown = format!("{builder:?} {:?}", builder.clone().build().unwrap());
    assert!(!shown.contains("s3cret"), "{shown}");
}

#[test]
fn an_example_names_the_line_of_a_missing_password() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/postgres-to-postgres.conf");
    let error = Job::from_file(path, &[]).unwrap_err().to_string();
    assert!(error.contains("this variable is not set"), "{error}");
}
