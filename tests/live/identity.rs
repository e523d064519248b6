//! A table is its OID, a column its attribute number, and a key the one in force: DDL is never missed in silence.

use crate::support::*;

/// DDL that changes rows without streaming them, and the words that tell of it.
const CHANGES_OF_VALUES: [(&str, &str); 10] = [
    (
        "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b",
        "taken the name of another",
    ),
    ("ALTER TABLE t DROP b; ALTER TABLE t ADD b text", "taken the name of another"),
    ("ALTER TYPE mood RENAME VALUE 'calm' TO 'still'", "enum"),
    ("ALTER TABLE t ALTER a TYPE text USING upper(a)", "other values in column a"),
    ("ALTER TABLE t ALTER b TYPE int USING length(b)", "column b whose type was changed"),
    ("ALTER TABLE t ADD c int DEFAULT (random() * 9)::int", "new column c"),
    ("ALTER TABLE t ADD c int DEFAULT 5\nVACUUM FULL t", "new column c"),
    (
        "ALTER TYPE mood ADD VALUE 'new'\nUPDATE t SET m = 'new' WHERE id = 1\nALTER TYPE mood RENAME VALUE 'new' TO 'newer'",
        "enum",
    ),
    (
        "ALTER TABLE t ADD c text; UPDATE t SET c = 'c' WHERE id = 1; ALTER TABLE t DROP c; ALTER TABLE t ADD c text",
        "column c",
    ),
    (
        "ALTER TABLE t ADD c text; UPDATE t SET c = 'c' WHERE id = 1; ALTER TABLE t RENAME c TO d; ALTER TABLE t ADD c text",
        "column c",
    ),
];

/// DDL that calls for no new read, each with and without the others.
const HARMLESS: [&str; 9] = [
    "ALTER TABLE t ADD c int NOT NULL DEFAULT 5",
    "ALTER TABLE t RENAME a TO renamed",
    "ALTER TABLE t ALTER w TYPE varchar(80)",
    "CREATE INDEX t_b ON t (b)",
    "VACUUM FULL t",
    "CLUSTER t USING t_b",
    "ALTER TYPE mood ADD VALUE 'glad'",
    "ALTER TABLE t DROP m",
    "ALTER TABLE t ADD n int; INSERT INTO t (id, n) VALUES (0, 0)",
];

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_copy_stops_until_its_table_is_read_again).since_opengauss(6),
        case!(other_sinks_are_warned_and_the_table_shows_as_stale).since_opengauss(6),
        case!(harmless_ddl_is_followed_without_a_read).since_opengauss(6).since_postgres(11),
        case!(a_column_that_comes_off_the_list_is_not_left_empty),
        case!(a_key_that_was_added_is_not_applied_to_earlier_changes),
        case!(a_deferrable_key_counts_as_none),
        case!(a_publication_that_left_changes_out_for_a_while_hides_no_gap),
        case!(a_table_that_was_unlogged_for_a_while_hides_no_gap).postgres_only().alone(),
        case!(only_a_partition_that_moves_rows_calls_for_a_read).postgres_only().since_postgres(13),
        case!(a_sink_keeps_its_checkpoint_wherever_it_stands_in_the_job),
        case!(a_new_destination_is_filled_and_a_full_one_refused),
        case!(a_partition_that_came_and_went_leaves_no_rows).opengauss_only().since_opengauss(5),
        case!(a_column_that_came_and_went_stops_no_copy),
        case!(a_renamed_table_takes_no_ones_place),
        case!(a_rebuilt_table_waits_for_its_replica_identity),
        case!(dropped_tables_leave_the_checkpoint),
    ];
    for plugin in ["pgoutput", "mppdb_decoding", "wal2json"] {
        let each = [
            case!(a_hidden_column_stays_hidden_under_any_name, plugin),
            case!(a_wider_key_is_given_out_with_the_next_change, plugin).since_opengauss(6),
            case!(tables_that_swap_names_end_right, plugin),
        ];
        cases.extend(each.map(|case| case.with_plugin(plugin)));
    }
    cases
}

async fn shop(server: &Server) -> Database {
    let db = server.database().await;
    db.execute("CREATE TYPE mood AS ENUM ('calm')").await;
    db.create_table("t", "id int PRIMARY KEY, a text, b text, m mood, w varchar(40)").await;
    db.execute("INSERT INTO t VALUES (1, 'a', 'b', 'calm'), (2, 'aa', 'bb', NULL)").await;
    db
}

async fn execute_each(db: &Database, statements: &str) {
    for statement in statements.lines() {
        db.execute(statement).await;
    }
}

async fn resnapshot(job: &Job, table: &str) {
    job.command("resnapshot").args(&[table]).run().await.succeeded();
}

async fn a_copy_stops_until_its_table_is_read_again(server: Server) {
    for (ddl, words) in [0, 2, 3, 6].map(|index| CHANGES_OF_VALUES[index]) {
        let (db, target) = (shop(&server).await, Target::new(&server, To::Same).await);
        let job = target.job(&db, &["t"], "");
        job.catch_up().await;
        execute_each(&db, ddl).await;
        for _ in 0..2 {
            job.try_catch_up().await.exited(1).logged(&[
                words,
                "gauss-cdc resnapshot",
                "schema-changes.enabled",
            ]);
        }
        resnapshot(&job, "public.t").await;
        job.catch_up().await;
        let query = "SELECT id, a, b, m FROM t ORDER BY id";
        assert_eq!(target.rows(query).await, db.rows(query).await, "{ddl}");
    }
}

async fn other_sinks_are_warned_and_the_table_shows_as_stale(server: Server) {
    for (ddl, words) in CHANGES_OF_VALUES {
        let db = shop(&server).await;
        let job = db.job(&["t"]);
        job.catch_up().await;
        execute_each(&db, ddl).await;
        db.execute("DELETE FROM t WHERE id = 2").await;
        assert!(
            job.catch_up().await.logged(&[words, "stale"]).changes().last().unwrap().starts_with("-D"),
            "{ddl}"
        );
        assert!(job.command("status").run().await.succeeded().stdout.contains(words), "{ddl}");

        let followed = job.clone().source("schema-changes.enabled", true).catch_up().await;
        assert_eq!(followed.changes()[0], "T t");
        db.assert_replays(&["t"], &followed.stdout).await;
        assert!(!job.command("status").run().await.succeeded().stdout.contains(words), "{ddl}");
        job.command("drop").run().await.succeeded();
    }
}

async fn harmless_ddl_is_followed_without_a_read(server: Server) {
    let (db, target) = (shop(&server).await, Target::new(&server, To::Same).await);
    let job = target.job(&db, &["t"], "").source("schema-changes.enabled", true);
    job.catch_up().await;
    let all_at_once = "ALTER TABLE t RENAME renamed TO a\nVACUUM FULL t\nALTER TABLE t ADD d text DEFAULT 'd'\nALTER TABLE t ADD e timestamp DEFAULT now()";
    for (ddl, id) in HARMLESS.into_iter().chain([all_at_once]).zip(10..) {
        db.execute(&format!("INSERT INTO t (id) VALUES ({id})")).await;
        execute_each(&db, ddl).await;
        let log = job.catch_up().await.stderr;
        assert!(!log.contains("reading the snapshot"), "{ddl}: {log}");
        target.assert_matches(&db, &["t"]).await;
    }
    assert_eq!(target.rows("SELECT a, d FROM t WHERE id = 1").await, ["a|d"]);
}

async fn a_hidden_column_stays_hidden_under_any_name(server: Server, plugin: &str) {
    let db = shop(&server).await;
    let job =
        db.job(&["t"]).source("decoding.plugin.name", plugin).source("column.exclude.list", "public.t.b");
    let mut process = job.streaming().await;
    db.execute("ALTER TABLE t RENAME b TO x; INSERT INTO t VALUES (3, 'seen', 'secret'); ALTER TABLE t RENAME x TO b").await;
    process.wait_for_output("seen").await;
    db.execute("ALTER TABLE t RENAME b TO y; INSERT INTO t VALUES (4, 'later', 'secret')").await;
    let mut output = process.finish().await.exited(1).logged(&["column b", "column y", "column list"]).stdout;
    output += &job.try_catch_up().await.exited(1).stdout;
    db.execute("ALTER TABLE t RENAME y TO z").await;
    let job = job.source("column.exclude.list", "public.t.z");
    output += &job.catch_up().await.stdout;
    db.execute("ALTER TABLE t RENAME z TO c; UPDATE t SET a = 'again'; ALTER TABLE t DROP c; ALTER TABLE t ADD c text").await;
    output += &job.catch_up().await.stdout;
    assert!(output.contains("later") && !output.contains("secret"), "{output}");
}

async fn a_column_that_comes_off_the_list_is_not_left_empty(server: Server) {
    let (db, target) = (shop(&server).await, Target::new(&server, To::Same).await);
    let job = target.job(&db, &["t"], "");
    job.clone().source("column.exclude.list", "public.t.m").catch_up().await;
    job.try_catch_up().await.exited(1).logged(&["column m that was left out"]);
    resnapshot(&job, "public.t").await;
    job.catch_up().await;
    target.assert_mirrors(&db, "t").await;
}

async fn a_wider_key_is_given_out_with_the_next_change(server: Server, plugin: &str) {
    let db = shop(&server).await;
    let job =
        db.job(&["t"]).source("decoding.plugin.name", plugin).source("table-discovery.interval.ms", 100);
    let mut process = job.printing("ogg_json").streaming().await;
    db.execute("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, a); INSERT INTO t VALUES (1, 'other', 'b')").await;
    process.wait_for_output("other").await;
    let ended = process.stop().await.logged(&["another key"]);
    assert_eq!(ended.messages().last().unwrap()["primary_keys"], serde_json::json!(["id", "a"]));
}

async fn a_key_that_was_added_is_not_applied_to_earlier_changes(server: Server) {
    let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
    db.create_table("t", "id int, v text").await;
    let job = target.job(&db, &["t"], "");
    job.catch_up().await;
    execute_each(&db, "INSERT INTO t VALUES (1, 'a'), (1, 'b')\nDELETE FROM t WHERE v = 'b'\nALTER TABLE t ADD PRIMARY KEY (id)").await;
    job.catch_up().await;
    assert_eq!(target.rows("SELECT * FROM t").await, ["1|a"]);
}

async fn a_deferrable_key_counts_as_none(server: Server) {
    let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
    db.create_table("t", "id int PRIMARY KEY DEFERRABLE, v text").await;
    db.execute("INSERT INTO t SELECT n, 'v' || n FROM generate_series(1, 100) n").await;
    let config = serde_json::json!([{ "table": db.qualify("t"), "primaryKeys": ["id"] }]);
    let job = target.job(&db, &["t"], "").printing("ogg_json").source("table-names-config", config);
    assert!(!job.catch_up().await.logged(&["deferrable"]).stdout.contains(r#""primary_keys":["id"]"#));
    db.execute("UPDATE t SET id = id + 1").await;
    job.catch_up().await;
    target.assert_matches(&db, &["t"]).await;
}

async fn tables_that_swap_names_end_right(server: Server, plugin: &str) {
    let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
    db.create_numbered("a", 3).await;
    db.create_numbered("b", 1).await;
    let job = target.job(&db, &["a", "b"], "").source("decoding.plugin.name", plugin);
    job.catch_up().await;
    let swap = "ALTER TABLE a RENAME TO c; ALTER TABLE b RENAME TO a; ALTER TABLE c RENAME TO b";
    for (swaps, id) in [(2, 10), (1, 20)] {
        for turn in 0..swaps {
            db.execute(&format!("{swap}; INSERT INTO a VALUES ({id} + {turn}, 'new')")).await;
        }
        job.catch_up().await;
        target.assert_matches(&db, &["a", "b"]).await;
    }
    if !server.is_opengauss() {
        db.execute("ALTER SCHEMA public RENAME TO z; DELETE FROM z.a; ALTER SCHEMA z RENAME TO public").await;
        job.catch_up().await;
        target.assert_matches(&db, &["a", "b"]).await;
    }
}

async fn a_publication_that_left_changes_out_for_a_while_hides_no_gap(server: Server) {
    let db = shop(&server).await;
    let job = db.job(&["t"]);
    let first = job.catch_up().await.stdout;
    let all = if server.streams_truncates().await {
        "insert, update, delete, truncate"
    } else {
        "insert, update, delete"
    };
    let publish = |kinds| format!("ALTER PUBLICATION {} SET (publish = '{kinds}')", job.slot);
    execute_each(&db, &format!("{}\nDELETE FROM t WHERE id = 1\n{}", publish("insert"), publish(all))).await;
    db.assert_replays(
        &["t"],
        &(first + &job.catch_up().await.logged(&["publication that was altered"]).stdout),
    )
    .await;
}

async fn a_table_that_was_unlogged_for_a_while_hides_no_gap(server: Server) {
    let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
    db.create_numbered("toasted", 2).await;
    db.create_table("plain", "id int PRIMARY KEY").await;
    let job = target.job(&db, &["toasted", "plain"], "").source("publication.autocreate.mode", "all_tables");
    job.catch_up().await;
    for table in ["toasted", "plain"] {
        let statements =
            "TRUNCATE @\nALTER TABLE @ SET UNLOGGED\nINSERT INTO @ VALUES (7)\nALTER TABLE @ SET LOGGED";
        execute_each(&db, &statements.replace('@', table)).await;
    }
    job.catch_up().await;
    target.assert_matches(&db, &["toasted", "plain"]).await;
    if server.streams_truncates().await {
        db.execute("TRUNCATE toasted, plain").await;
        assert!(!job.catch_up().await.stderr.contains("read again"));
    }
}

async fn only_a_partition_that_moves_rows_calls_for_a_read(server: Server) {
    let db = server.database().await;
    db.execute(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id); ALTER TABLE t REPLICA IDENTITY FULL",
    )
    .await;
    let job = db.job(&["t"]).source("schema-changes.enabled", true);
    let mut output = job.catch_up().await.stdout;
    let create = "CREATE TABLE p@ (LIKE t); ALTER TABLE p@ REPLICA IDENTITY FULL";
    let (attach, insert) =
        ("ALTER TABLE t ATTACH PARTITION p@ FOR VALUES IN (@)", "INSERT INTO p@ VALUES (@)");
    for (id, statements, is_read) in [
        ("1", format!("{create}; {attach}; {insert}"), false),
        ("2", format!("{create}\n{attach}\n{insert}"), false),
        ("3", format!("{create}; {insert}; {attach}"), true),
        ("4", format!("{create}\n{insert}\n{attach}"), true),
        ("4", format!("ALTER TABLE t DETACH PARTITION p@\nDELETE FROM p@\n{attach}"), true),
        ("5", format!("{create}\n{insert}\n{attach}\nUPDATE p@ SET id = id"), true),
        ("6", "CREATE TABLE p@ PARTITION OF t FOR VALUES IN (@); ALTER TABLE p@ REPLICA IDENTITY FULL\nINSERT INTO p@ VALUES (@)\nUPDATE p@ SET id = id".to_owned(), false),
        ("6", "ALTER TABLE p@ REPLICA IDENTITY DEFAULT\nUPDATE p@ SET id = id\nALTER TABLE p@ REPLICA IDENTITY FULL".to_owned(), true),
        ("1", "DROP TABLE p@".to_owned(), true),
    ] {
        execute_each(&db, &statements.replace('@', id)).await;
        let run = job.catch_up().await;
        assert_eq!(run.changes().contains(&"T t".to_owned()), is_read, "{statements}");
        output += &run.stdout;
        db.assert_replays(&["t"], &output).await;
    }
}

async fn a_sink_keeps_its_checkpoint_wherever_it_stands_in_the_job(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int").await;
    db.execute("INSERT INTO t VALUES (1), (2)").await;
    let (old, new) = (Target::new(&server, To::Same).await, Target::new(&server, To::Same).await);
    let job = db.job(&["t"]);
    for sinks in [&[&old][..], &[&new, &old], &[&old, &new], &[&new]] {
        db.execute("UPDATE t SET id = id + 1").await;
        sinks.iter().fold(job.clone(), |job, target| job.sink(target.sink(""))).catch_up().await;
        for target in sinks {
            target.assert_matches(&db, &["t"]).await;
        }
    }
}

async fn a_new_destination_is_filled_and_a_full_one_refused(server: Server) {
    let db = shop(&server).await;
    let (old, new) = (Target::new(&server, To::Same).await, Target::new(&server, To::Same).await);
    let job = db.job(&["t"]);
    let to = |target: &Target| job.clone().sink(target.sink(""));
    to(&old).catch_up().await;
    to(&new).catch_up().await.logged(&["new destination"]);
    new.execute("DROP TABLE t").await;
    db.execute("DELETE FROM t WHERE id = 1").await;
    to(&new).catch_up().await;
    new.assert_matches(&db, &["t"]).await;

    to(&old).try_catch_up().await.exited(1).logged(&["holds rows already", "gauss-cdc resnapshot"]);
    resnapshot(&to(&old), "public.t").await;
    to(&old).catch_up().await;
    old.assert_matches(&db, &["t"]).await;
}

async fn a_column_that_came_and_went_stops_no_copy(server: Server) {
    let (db, target) = (shop(&server).await, Target::new(&server, To::Same).await);
    let job = target.job(&db, &["t"], "");
    job.catch_up().await;
    execute_each(&db, "ALTER TABLE t ADD c int\nUPDATE t SET c = 1, a = 'new'\nALTER TABLE t DROP c").await;
    job.catch_up().await;
    target.assert_mirrors(&db, "t").await;
}

async fn a_partition_that_came_and_went_leaves_no_rows(server: Server) {
    let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
    db.execute("CREATE TABLE t (id int) PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (1))").await;
    db.execute("ALTER TABLE t REPLICA IDENTITY FULL").await;
    let job = following(&db, &target);
    job.catch_up().await;
    execute_each(&db, "ALTER TABLE t ADD PARTITION b VALUES LESS THAN (9)\nINSERT INTO t VALUES (0), (5)\nALTER TABLE t DROP PARTITION b").await;
    job.catch_up().await;
    assert_eq!(target.rows("SELECT id FROM t").await, ["0"]);
}

fn following(db: &Database, target: &Target) -> Job {
    let job = target.job(db, &[], "").source("table-pattern", format!(r"{}\.public\..", db.name));
    job.source("schema-changes.enabled", true)
}

async fn a_renamed_table_takes_no_ones_place(server: Server) {
    let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
    db.create_numbered("t", 2).await;
    let job = following(&db, &target);
    job.catch_up().await;
    target.execute("CREATE TABLE u (id int PRIMARY KEY, v text); INSERT INTO u VALUES (99, 'theirs')").await;
    db.execute("ALTER TABLE t RENAME TO u").await;
    job.try_catch_up().await.exited(1).logged(&["of its own, with rows"]);
    target.execute("ALTER TABLE u RENAME TO theirs").await;
    assert!(!job.catch_up().await.stderr.contains("reading the snapshot"));
    target.assert_matches(&db, &["u"]).await;
    assert_eq!(target.rows("SELECT v FROM theirs").await, ["theirs"]);
}

async fn a_rebuilt_table_waits_for_its_replica_identity(server: Server) {
    let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
    db.create_numbered("t", 2).await;
    let job = following(&db, &target);
    job.catch_up().await;
    db.execute("CREATE TABLE new AS SELECT id + 1 AS id FROM t; DROP TABLE t; ALTER TABLE new RENAME TO t")
        .await;
    job.catch_up().await.logged(&["joins the job once this is fixed"]);
    db.execute("ALTER TABLE t REPLICA IDENTITY FULL").await;
    job.catch_up().await;
    target.assert_matches(&db, &["t"]).await;
}

async fn dropped_tables_leave_the_checkpoint(server: Server) {
    let db = server.database().await;
    db.create_numbered("kept", 1).await;
    let job = db.job(&[]).source("table-pattern", format!(r"{}\.public\..*", db.name));
    job.catch_up().await;
    let size = || std::fs::metadata(job.state().join("checkpoint")).unwrap().len();
    let before = size();
    for number in 0..20 {
        db.create_numbered(&format!("t{number}"), 1).await;
    }
    job.catch_up().await;
    db.execute(&format!(
        "DROP TABLE {}",
        Vec::from_iter((0..20).map(|number| format!("t{number}"))).join(", ")
    ))
    .await;
    job.catch_up().await;
    assert!(size() < before + 900, "{before} {}", size());
    db.create_numbered("t7", 0).await;
    assert_eq!(job.catch_up().await.changes(), ["T t7"]);
}
