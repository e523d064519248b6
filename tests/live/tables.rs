//! Tables that join a job, leave it, are replaced or are read again.

use crate::support::*;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_table_that_left_the_job_is_read_again_when_it_returns),
        case!(a_table_taken_out_of_the_publication_is_read_again),
        case!(a_dropped_publication_hides_no_gap),
        case!(a_partition_without_full_identity_is_named).postgres_only().since_postgres(11),
        case!(a_table_whose_writes_would_fail_is_not_published),
    ];
    for plugin in ["pgoutput", "mppdb_decoding", "wal2json"] {
        let each = [
            case!(tables_join_and_are_read_again_in_mid_traffic, plugin),
            case!(a_replaced_table_is_read_again, plugin),
            case!(a_table_that_was_renamed_and_back_misses_nothing, plugin),
            case!(partitions_go_under_their_root, plugin).since_postgres(13),
        ];
        cases.extend(each.map(|case| case.with_plugin(plugin)));
    }
    cases
}

fn by_pattern(db: &Database, pattern: &str, plugin: &str) -> Job {
    let job = db.job(&[]).source("table-pattern", format!(r"{}\.public\.{pattern}", db.name));
    job.source("decoding.plugin.name", plugin).source("table-discovery.interval.ms", 100)
}

async fn tables_join_and_are_read_again_in_mid_traffic(server: Server, plugin: &str) {
    let db = server.database().await;
    let workload = Workload::create(&db, &[Shape::Integer, Shape::Text, Shape::Keyless], 100).await;
    let mut writers = workload.write(&db, 3, 4).await;
    let job = by_pattern(&db, "by_integer", plugin).printing("ogg_json");
    let first = job.catch_up().await;

    let job = job.source("table-pattern", format!(r"{}\.public\..*", db.name));
    let mut process = job.streaming().await;
    db.execute(
        "CREATE TABLE late (id int PRIMARY KEY); ALTER TABLE late REPLICA IDENTITY FULL; INSERT INTO late VALUES (1)",
    )
    .await;
    for table in ["by_text", "late"] {
        process.wait_until_read(table, 1).await;
    }
    job.command("resnapshot").args(&["public.by_text"]).run().await.succeeded();
    process.wait_until_read("by_text", 2).await;
    db.execute("UPDATE late SET id = 2").await;
    writers.advance(20).await;
    writers.stop().await;

    let output = first.stdout + &process.stop().await.stdout + &job.catch_up().await.stdout;
    let truncates: Vec<_> = output.lines().filter(|line| line.contains(r#""op_type":"T""#)).collect();
    assert!(matches!(truncates[..], [only] if only.contains("by_text")), "{truncates:?}");
    db.assert_replays(&[&workload.tables()[..], &["late"]].concat(), &output).await;
}

async fn a_table_that_left_the_job_is_read_again_when_it_returns(server: Server) {
    let db = server.database().await;
    db.create_numbered("a", 1).await;
    db.create_numbered("b", 1).await;
    let job = db.job(&["a", "b"]);
    job.catch_up().await;
    db.execute("UPDATE b SET v = 'missed'").await;
    assert_eq!(job.clone().tables(&["a"]).catch_up().await.stdout, "");
    assert_eq!(job.catch_up().await.changes(), ["T b", r#"+I b {"id":1,"v":"missed"}"#]);
}

async fn a_table_taken_out_of_the_publication_is_read_again(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 1).await;
    let job = by_pattern(&db, "t", "pgoutput");
    let mut process = job.streaming().await;
    db.execute(&format!("ALTER PUBLICATION {} DROP TABLE t", job.slot)).await;
    db.execute("INSERT INTO t VALUES (2, 'unpublished')").await;
    process.wait_for_output("unpublished").await;
    let first = process.stop().await.logged(&["missing from the publication"]);

    // No trace of this gap is left but the table's new entry in the publication.
    db.execute(&format!("ALTER PUBLICATION {} DROP TABLE t", job.slot)).await;
    db.execute("INSERT INTO t VALUES (3, 'unpublished')").await;
    db.execute(&format!("ALTER PUBLICATION {} ADD TABLE t", job.slot)).await;
    db.assert_replays(&["t"], &(first.stdout + &job.catch_up().await.stdout)).await;
}

async fn a_dropped_publication_hides_no_gap(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 1).await;
    let job = db.job(&["t"]);
    let first = job.catch_up().await;
    db.execute(&format!("DROP PUBLICATION {}", job.slot)).await;
    db.execute("INSERT INTO t VALUES (2, 'unpublished')").await;
    if server.is_opengauss() {
        // There the stream cannot skip to the cut, past the changes that no publication covers.
        job.try_catch_up().await.exited(1).logged(&["publication", "gauss-cdc drop"]);
        return;
    }
    let second = job.catch_up().await;
    db.execute("INSERT INTO t VALUES (3, 'published')").await;
    db.assert_replays(&["t"], &(first.stdout + &second.stdout + &job.catch_up().await.stdout)).await;
}

async fn a_replaced_table_is_read_again(server: Server, plugin: &str) {
    let db = server.database().await;
    db.create_numbered("t", 3).await;
    let job = by_pattern(&db, "t", plugin);
    let mut process = job.streaming().await;
    db.create_numbered("next", 1).await;
    db.execute(
        "UPDATE t SET v = 'last'; DROP TABLE t; ALTER TABLE next RENAME TO t; UPDATE t SET v = 'swapped'",
    )
    .await;
    process.wait_until_read("t", 1).await;
    db.execute("INSERT INTO t VALUES (9, 'streamed')").await;
    process.wait_for_output("streamed").await;
    // A plugin that sends only names may pass on changes of the new table before its truncate.
    let output = process.stop().await.logged(&["was replaced"]).stdout;
    Replica::converging(&db, &["t"]).await.apply(&output).assert_matches(&db).await;
}

async fn a_table_that_was_renamed_and_back_misses_nothing(server: Server, plugin: &str) {
    let db = server.database().await;
    db.create_numbered("t", 1).await;
    let (job, mut output) = (by_pattern(&db, "t.*", plugin), String::new());
    for statement in [
        "SELECT 1",
        "ALTER TABLE t RENAME TO t2",
        "INSERT INTO t2 VALUES (2, 'under another captured name')",
        "ALTER TABLE t2 RENAME TO t",
        "ALTER TABLE t RENAME TO away",
        "INSERT INTO away VALUES (3, 'under a name that is not captured')",
        "ALTER TABLE away RENAME TO t",
    ] {
        db.execute(statement).await;
        let stdout = job.catch_up().await.stdout;
        output.extend(stdout.split_inclusive('\n').filter(|line| !line.contains("public.t2")));
        if statement.ends_with("TO t") {
            db.assert_replays(&["t"], &output).await;
        }
    }
}

async fn partitions_go_under_their_root(server: Server, plugin: &str) {
    let db = server.database().await;
    let add = |name: &str, from: u32| match server.kind {
        Kind::OpenGauss => format!("ALTER TABLE t ADD PARTITION {name} VALUES LESS THAN ({})", from + 10),
        // Attached, with its columns in another order.
        Kind::Postgres => format!(
            "CREATE TABLE {name} (v text, id int NOT NULL); ALTER TABLE {name} REPLICA IDENTITY FULL;
             ALTER TABLE t ATTACH PARTITION {name} FOR VALUES FROM ({from}) TO ({from} + 10)"
        ),
    };
    let partitions = server.pick("", "(PARTITION t_none VALUES LESS THAN (0)) ENABLE ROW MOVEMENT");
    db.execute(&format!("CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id) {partitions}"))
        .await;
    db.execute(&format!("ALTER TABLE t REPLICA IDENTITY FULL; {}", add("t0", 0))).await;
    db.execute("INSERT INTO t VALUES (1, 'a'), (2, 'b')").await;
    let job = by_pattern(&db, "t.*", plugin);
    let mut output = job.catch_up().await.stdout;

    db.execute(&add("t1", 10)).await;
    db.execute("UPDATE t SET v = 'moved', id = 11 WHERE id = 1").await;
    let mut process = job.streaming().await;
    db.execute(&add("t2", 20)).await;
    db.execute("INSERT INTO t VALUES (21, 'new'); UPDATE t SET v = 'changed'").await;
    db.wait_until_confirmed(&job.slot).await;
    process.wait_for_output("changed").await;
    output += &process.stop().await.stdout;
    assert!(!output.contains(r#""kind":"T""#));
    db.assert_replays(&["t"], &output).await;

    let truncates = server.pick(&["TRUNCATE t1", "TRUNCATE t"][..], &[]);
    for truncate in truncates {
        db.execute(&format!("{truncate}; INSERT INTO t VALUES (12, 'after')")).await;
        output += &job.catch_up().await.stdout;
        db.assert_replays(&["t"], &output).await;
    }
}

/// `REPLICA IDENTITY FULL` on the root does not reach its partitions.
async fn a_partition_without_full_identity_is_named(server: Server) {
    let db = server.database().await;
    db.execute(
        "CREATE TABLE t (id int PRIMARY KEY) PARTITION BY RANGE (id); ALTER TABLE t REPLICA IDENTITY FULL;
         CREATE TABLE t0 PARTITION OF t DEFAULT",
    )
    .await;
    db.job(&["t"]).try_catch_up().await.exited(2).logged(&["t0 REPLICA IDENTITY FULL"]);
}

async fn a_table_whose_writes_would_fail_is_not_published(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 1).await;
    let mut process = by_pattern(&db, "t.*", "pgoutput").streaming().await;
    db.execute("CREATE TABLE t2 (id int); INSERT INTO t2 VALUES (1)").await;
    process.wait_for_log("t2 joins the job once this is fixed").await;
    db.execute("UPDATE t2 SET id = 2").await;
    db.execute("ALTER TABLE t2 REPLICA IDENTITY FULL").await;
    process.wait_for_output("t2").await;
    db.assert_replays(&["t", "t2"], &process.stop().await.stdout).await;
}
