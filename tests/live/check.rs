//! `check` reports every problem at once, each with its fix, and changes nothing.

use crate::operating::set_up_script;
use crate::startup::{one_table, published};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_good_job_passes_and_nothing_is_created),
        case!(every_problem_of_the_user_tables_and_sinks_is_told_at_once),
        case!(every_problem_of_the_server_is_told_at_once)
            .postgres_only()
            .alone_with("wal_level = replica\nmax_replication_slots = 0\nmax_wal_senders = 0"),
        case!(a_resumed_snapshot_needs_a_spare_slot_and_sender)
            .postgres_only()
            .alone_with("max_replication_slots = 1\nmax_wal_senders = 1"),
        case!(a_new_table_that_is_not_ready_fails_only_if_named),
        case!(tables_that_inherit_and_are_left_out_are_named).postgres_only(),
        case!(amazon_rds_gets_its_own_advice).postgres_only().alone_with("max_wal_senders = 8"),
        case!(a_refused_login_is_told_without_its_password),
        case!(a_server_that_is_not_there_does_not_hide_a_bad_sink),
        case!(a_long_transaction_is_named_by_check_and_by_a_waiting_job).alone(),
    ]
}

/// Expects this exit code and each of these texts in the report.
async fn assert_finds(job: &Job, code: i32, texts: &[&str]) {
    let output = job.command("check").run().await.exited(code);
    for text in texts {
        assert!(output.stdout.contains(text), "expected {text:?}, but {output}");
    }
}

async fn a_good_job_passes_and_nothing_is_created(server: Server) {
    let (db, job) = one_table(&server).await;
    let job = job.writing_files("rows").source("snapshot.splt.size", 1);
    assert_finds(&job, 0, &["`snapshot.split.size`?", "The job is ready to run"]).await;
    assert_eq!((db.slots().await, published(&db).await), (vec![], vec![]));
    assert!(!job.state().exists() && !job.path("files").exists());

    let process = job.streaming().await;
    assert_finds(&job, 0, &["is in use"]).await;
    process.stop().await;
    assert_finds(&job, 0, &["0 errors"]).await;
}

async fn every_problem_of_the_user_tables_and_sinks_is_told_at_once(server: Server) {
    let (db, user) = (server.database().await, server.create_user("").await);
    db.execute("CREATE TABLE plain (id int PRIMARY KEY)").await;
    db.create_table("guarded", "id int").await;
    db.execute("ALTER TABLE guarded ENABLE ROW LEVEL SECURITY").await;
    let job = db.job(&["plain", "guarded", "gone"]).via(&user).writing_files("rows");
    std::fs::write(job.path("files"), "").unwrap();
    let fixes = [
        "public.gone does not exist",
        "GRANT SELECT ON public.plain",
        "ALTER TABLE public.plain REPLICA IDENTITY FULL;",
        "ALTER TABLE public.guarded DISABLE ROW LEVEL SECURITY;",
        "CREATE PUBLICATION",
        &format!("ALTER ROLE {:?} REPLICATION;", user.user),
        "files is not a directory",
        "The job cannot run: 8 errors",
    ];
    assert_finds(&job, 2, &fixes).await;
    job.command("plan").run().await.exited(2).logged(&["GRANT SELECT ON public.plain"]);
    assert_eq!((db.slots().await, published(&db).await, job.state().exists()), (vec![], vec![], false));
}

async fn every_problem_of_the_server_is_told_at_once(server: Server) {
    let (_db, job) = one_table(&server).await;
    let fixes = [
        "SET wal_level",
        "raise max_replication_slots",
        "Raise max_wal_senders",
        "cannot load mppdb_decoding",
    ];
    assert_finds(&job.source("decoding.plugin.name", "mppdb_decoding"), 2, &fixes).await;
}

async fn a_refused_login_is_told_without_its_password(server: Server) {
    let ((_db, job), user) = (one_table(&server).await, server.create_user("REPLICATION").await);
    let report = job.via(&user).source("password", "Wrong@1357").command("check").run().await.exited(2);
    assert!(report.stdout.contains("password") && report.stdout.contains(&user.user), "{report}");
    assert!(!(report.stdout + &report.stderr).contains("1357"));
}

async fn a_server_that_is_not_there_does_not_hide_a_bad_sink(server: Server) {
    let (_db, job) = one_table(&server).await;
    let proxy = Proxy::start(&server).await;
    proxy.refuse(true);
    let job = job.via(&proxy.server).writing_files("rows");
    std::fs::write(job.path("files"), "").unwrap();
    assert_finds(&job, 2, &[&proxy.server.port.to_string(), "files is not a directory", "2 errors"]).await;
    std::fs::write(job.state(), "").unwrap();
    assert_finds(&job, 2, &["state is not a directory", "3 errors"]).await;
    job.command("check").args(&["--offline"]).run().await.succeeded();
}

async fn a_long_transaction_is_named_by_check_and_by_a_waiting_job(server: Server) {
    let (db, job) = one_table(&server).await;
    db.execute("CREATE TABLE other (id int)").await;
    let writer = db.session();
    writer.execute("START TRANSACTION; INSERT INTO other VALUES (1)").await;
    let pid = format!("pid {}", writer.value::<u64>("SELECT pg_backend_pid()").await);
    assert_finds(&job, 0, &[&pid]).await;
    let mut process = job.start();
    process.wait_for_log(&pid).await;
    writer.execute("COMMIT").await;
    process.wait_for_lines(1).await;
}

async fn a_resumed_snapshot_needs_a_spare_slot_and_sender(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 5000).await;
    let (done, halted) = (db.job(&["t"]), db.job(&["t"]));
    done.catch_up().await;
    db.wait_until_released(&done.slot).await;
    eventually("the sender to go", async || db.query("SELECT 1 FROM pg_stat_replication").await.is_empty())
        .await;
    assert_finds(&done, 0, &["0 errors"]).await;
    assert_finds(&halted, 2, &["no free replication slot"]).await;
    done.command("drop").run().await.succeeded();

    halted.crawling(10).await.kill().await;
    assert_finds(&halted, 2, &["needs a temporary one", "Raise max_wal_senders"]).await;
}

async fn a_new_table_that_is_not_ready_fails_only_if_named(server: Server) {
    let (db, named) = one_table(&server).await;
    let job = named.clone().tables(&[]).source("schema-names", vec!["public"]);
    db.execute("CREATE SCHEMA other; CREATE TABLE other.plain (id int)").await;
    assert_eq!(job.catch_up().await.changes(), [r#"+I t {"id":1}"#]);
    db.execute("CREATE TABLE u (id int PRIMARY KEY)").await;
    assert_finds(&job, 0, &["public.u joins the job once this is fixed"]).await;
    assert_finds(&named.clone().tables(&["t", "u"]), 2, &["public.u REPLICA IDENTITY FULL"]).await;
    assert_finds(&named.tables(&["t", "gone"]), 2, &["public.gone does not exist"]).await;
    db.execute("ALTER TABLE t REPLICA IDENTITY DEFAULT").await;
    assert_finds(&job, 2, &["error: public.t does not log old rows whole"]).await;
}

async fn tables_that_inherit_and_are_left_out_are_named(server: Server) {
    let (db, job) = one_table(&server).await;
    db.execute("CREATE TABLE child () INHERITS (t); CREATE TABLE grandchild () INHERITS (child)").await;
    db.execute("CREATE TABLE taken () INHERITS (t); ALTER TABLE taken REPLICA IDENTITY FULL").await;
    let job = job.tables(&["t", "taken"]).source("table-discovery.interval.ms", 50);
    let warning = "inherit from it: public.child, public.grandchild. ";
    assert_finds(&job, 0, &[warning]).await;
    let mut process = job.streaming().await;
    process.wait_for_log(warning).await;
    db.execute("CREATE TABLE later () INHERITS (taken)").await;
    process.wait_for_log("inherit from it: public.later. ").await;
}

/// The role's name is all that tells RDS from any other PostgreSQL.
async fn amazon_rds_gets_its_own_advice(server: Server) {
    let ((db, job), user) = (one_table(&server).await, server.create_user("").await);
    db.execute("CREATE ROLE rds_replication").await;
    let job = job.via(&user);
    let fix = format!("GRANT rds_replication TO {:?};", user.user);
    assert_finds(&job, 2, &[&fix]).await;
    job.try_catch_up().await.exited(2).logged(&[&fix]);
    db.execute(&set_up_script(&user, &job.slot, "public", "t")).await;
    assert!(!job.command("check").run().await.stdout.contains(&fix));
}
