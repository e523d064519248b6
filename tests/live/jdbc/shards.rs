//! Shards that are merged into one table.

use super::{obey, verify};
use crate::sources::inputs;
use crate::support::*;

const COLUMNS: &str = "id int PRIMARY KEY, v text";

pub fn cases() -> Vec<Case> {
    let mut cases = on_each_target![
        tables_of_one_source_start_over_alone,
        keyless_shards_keep_their_equal_rows,
        text_is_not_read_as_another_shards_number,
        check_finds_shards_that_differ,
        a_second_job_joins_one_that_is_running,
        a_new_source_spares_one_that_has_no_record,
        colliding_keys_stop_the_job_until_they_differ,
        shards_may_share_keys_if_the_label_is_part_of_them,
        rows_move_between_sources_across_crashes,
        each_shard_migrates_in_its_own_time,
        shards_that_migrate_at_once_leave_the_wider_type,
        rows_that_were_there_before_are_taken_over_or_left,
    ];
    cases.push(case!(a_table_is_not_misread_while_mariadb_alters_it).needs(MySql::PEER));
    cases
}

/// Two source tables, and a job that merges them into the target's `t`.
struct Shards {
    databases: Vec<Database>,
    tables: [&'static str; 2],
    target: Target,
    job: Job,
}

impl Shards {
    /// `a` and `b` of one source, merged by a transform.
    async fn of_one_source(server: &Server, to: To, columns: &str, sink: &str) -> Self {
        let (db, target) = tokio::join!(server.database(), Target::new(server, to));
        db.create_table("a", columns).await;
        db.create_table("b", columns).await;
        let job = target.job(&db, &["a", "b"], sink).transform("TableMerge { database = d, table = t }");
        Self { databases: vec![db], tables: ["a", "b"], target, job }
    }

    /// `t` of each of two sources.
    async fn of_two_sources(server: &Server, to: To, follows: bool, sink: &str) -> Self {
        let (one, other, target) =
            tokio::join!(server.database(), server.database(), Target::new(server, to));
        one.create_table("t", COLUMNS).await;
        other.create_table("t", COLUMNS).await;
        let jobs = [&one, &other].map(|db| db.job(&["t"]).source("schema-changes.enabled", follows));
        let job = jobs[0].clone().beside(&jobs[1]).sink(target.sink(&format!("{}, {sink}", inputs(&jobs))));
        Self { databases: vec![one, other], tables: ["t", "t"], target, job }
    }

    /// Runs SQL on a shard, which it calls `@`.
    async fn on(&self, shard: usize, sql: &str) {
        self.databases[shard % self.databases.len()].execute(&sql.replace('@', self.tables[shard])).await;
    }

    async fn reread(&self, shard: usize) {
        let table = self.databases[shard % self.databases.len()].qualify(self.tables[shard]);
        self.job.command("resnapshot").args(&[table]).run().await.succeeded();
    }

    async fn rows(&self, columns: &str) -> Vec<String> {
        self.target.rows(&format!("SELECT {columns} FROM t ORDER BY {columns}")).await
    }

    /// Lets the job catch up, and expects these rows and that `verify` agrees.
    async fn expect(&self, columns: &str, rows: &[&str]) {
        self.job.catch_up().await;
        assert_eq!(self.rows(columns).await, rows);
        verify(&self.job).await.succeeded();
    }
}

async fn tables_of_one_source_start_over_alone(server: Server, to: To) {
    let shards = Shards::of_one_source(&server, to, COLUMNS, "").await;
    shards.on(0, "INSERT INTO @ VALUES (1, 'a'), (2, 'a')").await;
    shards.on(1, "INSERT INTO @ VALUES (3, 'b'), (4, 'b')").await;
    shards.expect("id, v", &["1|a", "2|a", "3|b", "4|b"]).await;
    let label = format!("{}:{}", shards.job.slot, shards.databases[0].qualify("b"));
    assert_eq!(shards.rows("id, gauss_cdc_shard").await[3], format!("4|{label}"));

    shards.on(0, &format!("{}; INSERT INTO @ VALUES (5, 'a')", server.emptying(&["a"]).await)).await;
    shards.on(1, "UPDATE @ SET id = 1 WHERE id = 3").await;
    shards.expect("id, v", &["1|b", "4|b", "5|a"]).await;

    let damage = format!(
        "UPDATE t SET v = 'wrong'; DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (9, 'x', '{label}')"
    );
    shards.target.execute(&damage).await;
    assert!(verify(&shards.job).await.exited(1).stdout.contains("missing (id=1)"));
    shards.reread(1).await;
    let crashing = shards.job.command("run").env("GAUSS_CDC_FAIL_POINT", "jdbc-before-commit:2");
    assert!(crashing.run().await.crashed());
    shards.job.catch_up().await;
    assert_eq!(shards.rows("id, v").await, ["1|b", "4|b", "5|wrong"]);
}

async fn keyless_shards_keep_their_equal_rows(server: Server, to: To) {
    let shards = Shards::of_one_source(&server, to, "id int, v text", "").await;
    shards.on(0, "INSERT INTO a VALUES (1, 'x'), (2, 'x'); INSERT INTO b VALUES (1, 'x'), (2, 'x')").await;
    shards.expect("id", &["1", "1", "2", "2"]).await;
    shards.on(1, "DELETE FROM @ WHERE id = 1").await;
    shards.expect("id", &["1", "2", "2"]).await;
    shards.reread(1).await;
    shards.expect("id", &["1", "2", "2"]).await;
    shards.on(0, &server.emptying(&["a"]).await).await;
    shards.expect("id", &["2"]).await;
}

async fn text_is_not_read_as_another_shards_number(server: Server, to: To) {
    let shards = Shards::of_one_source(&server, to, COLUMNS, "").await;
    shards.on(0, "ALTER TABLE @ ALTER v TYPE int USING 0; INSERT INTO @ VALUES (1, 7)").await;
    shards.on(1, "INSERT INTO @ VALUES (2, '007')").await;
    obey(&shards.target, &shards.job).await;
    shards.expect("id, v", &["1|7", "2|007"]).await;
}

async fn check_finds_shards_that_differ(server: Server, to: To) {
    let of_one = Shards::of_one_source(&server, to, COLUMNS, "").await;
    for shards in [of_one, Shards::of_two_sources(&server, to, false, "").await] {
        let expect = async |columns: &str, problem: &str| {
            let table = format!("CREATE TABLE @ ({columns}); ALTER TABLE @ REPLICA IDENTITY FULL");
            shards.on(1, &format!("DROP TABLE @; {table}")).await;
            let checked = shards.job.command("check").run().await;
            assert!(checked.stdout.contains(problem), "{columns}: {checked}");
            checked.exited(if problem.is_empty() { 0 } else { 2 });
        };
        shards.on(0, "ALTER TABLE @ ADD n int").await;
        // Against the other shard, and then against the table that they have made.
        for _ in 0..2 {
            expect("id int, n int, PRIMARY KEY (id, n)", "the key (id, n)").await;
            expect("id int, n int", "no key").await;
            expect("code int PRIMARY KEY", "code").await;
            expect("id int PRIMARY KEY, n date", "column n needs").await;
            expect("id bigint PRIMARY KEY, n smallint, more date", "").await;
            shards.job.catch_up().await;
        }
    }
}

async fn a_second_job_joins_one_that_is_running(server: Server, to: To) {
    let Shards { databases, target, .. } = Shards::of_two_sources(&server, to, false, "").await;
    let jobs = [0, 1].map(|shard| target.job(&databases[shard], &["t"], "data_save_mode = DROP_DATA"));
    let jobs = jobs.map(|job| job.env("job.retry.interval.seconds", 0));
    databases[0].execute("INSERT INTO t VALUES (1, 'a')").await;
    databases[1].execute("INSERT INTO t VALUES (2, 'b')").await;
    let mut running = jobs[0].streaming().await;
    running.wait_until_confirmed(&databases[0], &jobs[0].slot).await;
    jobs[1].catch_up().await;

    // The running job has yet to learn of the other.
    databases[0].execute("INSERT INTO t VALUES (2, 'a')").await;
    running.wait_for_log("waits for").await;
    databases[0].execute("DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 'a')").await;
    running.wait_until_confirmed(&databases[0], &jobs[0].slot).await;
    running.stop().await;
    assert_eq!(target.rows("SELECT id, v FROM t ORDER BY id").await, ["1|a", "2|b", "3|a"]);
    verify(&jobs[1]).await.succeeded();

    databases[0].execute(&server.emptying(&["t"]).await).await;
    jobs[0].catch_up().await;
    assert_eq!(target.rows("SELECT id, v FROM t").await, ["2|b"]);
}

/// The first source has run under a release that kept no records.
async fn a_new_source_spares_one_that_has_no_record(server: Server, to: To) {
    let Shards { databases, target, .. } = Shards::of_two_sources(&server, to, false, "").await;
    let jobs = [0, 1].map(|shard| databases[shard].job(&["t"]));
    jobs[0].catch_up().await;
    target.execute("CREATE TABLE t (id int PRIMARY KEY, v text)").await;
    target.execute("INSERT INTO t VALUES (1, 'a')").await;
    let sink = target.sink(&format!("{}, data_save_mode = DROP_DATA", inputs(&jobs)));
    let job = jobs[0].clone().beside(&jobs[1]).sink(sink).env("job.retry.times", 0);
    let run = job.command("run").args(&["--until-caught-up", "--source", &jobs[1].slot]);
    run.run().await.exited(1).logged(&["has not recorded its tables"]);
    assert_eq!(target.rows("SELECT id, v FROM t").await, ["1|a"]);
}

async fn colliding_keys_stop_the_job_until_they_differ(server: Server, to: To) {
    let shards = Shards::of_one_source(&server, to, COLUMNS, "shard_move_timeout_sec = ${wait:30}").await;
    shards.on(0, "INSERT INTO @ VALUES (1, 'a')").await;
    shards.expect("id, v", &["1|a"]).await;
    shards.on(1, "INSERT INTO @ VALUES (1, 'b'), (2, 'b'); UPDATE @ SET v = 'c'").await;
    let named = ["keys collide", "public.b has a row (id=1)", "public.a, whose row was left"];
    shards.job.try_catch_up().await.exited(1).logged(&named);
    // A job that has nothing to deliver stops too.
    let impatient = || shards.job.command("run").args(&["-i", "wait=1"]);
    impatient().run().await.exited(1).logged(&named);
    shards.reread(1).await;
    impatient().args(&["--until-caught-up"]).run().await.exited(1).logged(&named);
    assert_eq!(shards.rows("id, v").await, ["1|a", "2|c"]);
    verify(&shards.job).await.exited(1);

    shards.on(1, "UPDATE @ SET id = 3 WHERE id = 1").await;
    shards.expect("id, v", &["1|a", "2|c", "3|c"]).await;

    // Too many to wait.
    shards.on(0, "INSERT INTO @ SELECT g, 'a' FROM generate_series(10, 300) g").await;
    shards.on(1, "INSERT INTO @ SELECT g, repeat('b', 4000) FROM generate_series(10, 300) g").await;
    shards.job.try_catch_up().await.exited(1).logged(&["keys collide", "too many to wait"]);
}

async fn shards_may_share_keys_if_the_label_is_part_of_them(server: Server, to: To) {
    let shards = Shards::of_one_source(&server, to, COLUMNS, "").await;
    let definition = "id int, v text, gauss_cdc_shard varchar(128), PRIMARY KEY (id, gauss_cdc_shard)";
    shards.target.execute(&format!("CREATE TABLE t ({definition})")).await;
    shards.on(0, "INSERT INTO a VALUES (1, 'a'), (2, 'a'); INSERT INTO b VALUES (1, 'b'), (2, 'b')").await;
    shards.job.catch_up().await;
    shards.on(0, "UPDATE a SET v = 'c'; DELETE FROM b WHERE id = 2").await;
    shards.expect("id, v", &["1|b", "1|c", "2|c"]).await;
    shards.reread(1).await;
    shards.expect("id, v", &["1|b", "1|c", "2|c"]).await;
}

async fn rows_move_between_sources_across_crashes(server: Server, to: To) {
    let shards = Shards::of_two_sources(&server, to, false, "schema_save_mode = RECREATE_SCHEMA").await;
    shards.on(0, "INSERT INTO @ VALUES (1, 'a')").await;
    shards.on(1, "INSERT INTO @ VALUES (2, 'b')").await;
    shards.expect("id, v", &["1|a", "2|b"]).await;

    // They trade their rows, and each inserts before the other deletes.
    let mut running = shards.job.start();
    shards.on(0, "INSERT INTO @ VALUES (2, 'to a')").await;
    shards.on(1, "INSERT INTO @ VALUES (1, 'to b')").await;
    running.wait_until("both to wait", async |it| it.stderr().matches("waits for").count() >= 2).await;
    running.wait_until_confirmed(&shards.databases[0], &shards.job.slot).await;
    running.kill().await;
    assert_eq!(shards.rows("id, v").await, ["1|a", "2|b"]);
    shards.on(0, "UPDATE @ SET v = 'in a' WHERE id = 2; DELETE FROM @ WHERE id = 1").await;
    shards.on(1, "DELETE FROM @ WHERE id = 2").await;
    let crashing = shards.job.command("run").env("GAUSS_CDC_FAIL_POINT", "jdbc-after-commit:2");
    assert!(crashing.run().await.crashed());
    shards.expect("id, v", &["1|to b", "2|in a"]).await;

    // Now the labels have moved too.
    shards.on(0, &server.emptying(&["t"]).await).await;
    shards.reread(1).await;
    shards.expect("id, v", &["1|to b"]).await;
}

async fn each_shard_migrates_in_its_own_time(server: Server, to: To) {
    let mut shards = Shards::of_two_sources(&server, to, true, "").await;
    shards.job = shards.job.env("job.retry.interval.seconds", 0);
    shards.on(0, "INSERT INTO @ VALUES (1, 'a')").await;
    shards.on(1, "INSERT INTO @ VALUES (2, 'b')").await;
    shards.job.catch_up().await;
    shards.on(0, "ALTER TABLE @ ADD n int DEFAULT 7; ALTER TABLE @ RENAME v TO w; INSERT INTO @ VALUES (3, 'c', 8)").await;
    shards.on(1, "INSERT INTO @ VALUES (4, 'd')").await;
    shards.expect("id, v, w, n", &["1|NULL|a|7", "2|b|NULL|NULL", "3|NULL|c|8", "4|d|NULL|NULL"]).await;

    shards.on(0, "ALTER TABLE @ DROP w; UPDATE @ SET n = 9 WHERE id = 3").await;
    shards
        .on(1, "ALTER TABLE @ ADD n int DEFAULT 5; ALTER TABLE @ RENAME v TO w; DELETE FROM @ WHERE id = 4")
        .await;
    shards.expect("id, v, w, n", &["1|NULL|NULL|7", "2|NULL|b|5", "3|NULL|NULL|9"]).await;
    shards.on(1, "ALTER TABLE @ ALTER n TYPE bigint USING n * 1000000000::bigint").await;
    shards.expect("id, n", &["1|7", "2|5000000000", "3|9"]).await;

    shards.on(0, "ALTER TABLE @ ALTER n TYPE text USING 'n' || n").await;
    obey(&shards.target, &shards.job).await;
    shards.expect("id, n", &["1|n7", "2|5000000000", "3|n9"]).await;
}

async fn shards_that_migrate_at_once_leave_the_wider_type(server: Server, to: To) {
    let mut shards = Shards::of_two_sources(&server, to, true, "").await;
    shards.job = shards.job.env("job.retry.interval.seconds", 0);
    for shard in [0, 1] {
        shards
            .on(shard, &format!("ALTER TABLE @ ADD n varchar(4); INSERT INTO @ VALUES ({shard}, 'v', 'n')"))
            .await;
    }
    shards.job.catch_up().await;
    let mut running = shards.job.start();
    running.wait_until("both to stream", async |it| it.stderr().matches("streaming from").count() >= 2).await;
    let migrations = async {
        for (shard, ty) in [(0, "varchar(30)"), (1, "varchar(20)")] {
            shards.on(shard, &format!("ALTER TABLE @ ALTER n TYPE {ty}")).await;
            let waits = async |it: &Running| {
                shards.target.blocked().await > shard || it.stderr().contains("waiting for another sink")
            };
            running.wait_until("the shard's DDL to wait", waits).await;
        }
    };
    shards.target.while_reading("t", migrations).await;
    for shard in [1, 0] {
        let (db, value) = (&shards.databases[shard], "x".repeat(30 - 10 * shard));
        shards.on(shard, &format!("UPDATE @ SET n = '{value}'")).await;
        running.wait_until_confirmed(db, &db.slots().await[0]).await;
    }
    running.stop().await;
    assert_eq!(shards.rows("id, length(n)").await, ["0|30", "1|20"]);
}

async fn a_table_is_not_misread_while_mariadb_alters_it(server: Server) {
    let shards = Shards::of_one_source(&server, To::MySql, COLUMNS, "").await;
    let Target::MySql(mysql) = &shards.target else { unreachable!() };
    shards.on(0, "INSERT INTO a VALUES (1, 'a'); INSERT INTO b VALUES (2, 'b')").await;
    shards.job.catch_up().await;
    shards.target.execute("CREATE TABLE u (id int)").await;
    let start = async {
        // It takes its locks in the order of the names, so it holds that of `t` while it waits.
        let ddl = mysql.client("RENAME TABLE t TO t2, t2 TO t, u TO u2").start();
        eventually("the DDL to wait", async || shards.target.blocked().await == 1).await;
        let mut running = shards.job.command("run").args(&["--until-caught-up"]).start();
        running.wait_for_log("waiting for the target's catalog").await;
        [ddl, running]
    };
    for process in shards.target.while_reading("u", start).await {
        process.finish().await.succeeded();
    }
    shards.expect("id, v", &["1|a", "2|b"]).await;
}

async fn rows_that_were_there_before_are_taken_over_or_left(server: Server, to: To) {
    let shards = Shards::of_one_source(&server, to, COLUMNS, "").await;
    shards
        .target
        .execute(&format!("CREATE TABLE t ({COLUMNS}); INSERT INTO t VALUES (1, 'old'), (9, 'own')"))
        .await;
    shards.on(0, "INSERT INTO a VALUES (1, 'a'); INSERT INTO b VALUES (2, 'b'), (3, 'b')").await;
    shards.job.catch_up().await;
    shards.on(0, &server.emptying(&["a"]).await).await;
    shards.job.catch_up().await;
    assert_eq!(shards.rows("id, v").await, ["2|b", "3|b", "9|own"]);

    // As a release left it that did not tell shards apart.
    let forget = r#"ALTER TABLE t DROP COLUMN gauss_cdc_shard;
        UPDATE gauss_cdc_tables SET body = replace(body, '"shards"', '"unknown"')"#;
    shards.target.execute(forget).await;
    shards.on(1, "DELETE FROM @ WHERE id = 2").await;
    shards.job.catch_up().await;
    shards.reread(1).await;
    shards.job.try_catch_up().await.exited(1).logged(&["WHERE gauss_cdc_shard = '?'"]);
    assert_eq!(shards.rows("id, v").await, ["3|b", "9|own"]);
    shards.target.execute("DELETE FROM t WHERE gauss_cdc_shard = '?'").await;
    shards.expect("id, v", &["3|b"]).await;
}
