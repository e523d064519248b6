//! `status`, `drop`, the systemd unit, and a user with the least rights.

use serde_json::{Value, json};

use crate::startup::{inserts, one_table, published};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(status_follows_a_job_through_its_phases),
        case!(a_table_that_someone_else_publishes_meanwhile_joins).alone(),
        case!(a_slot_that_was_idle_too_long_is_told_as_such)
            .postgres_only()
            .since_postgres(18)
            .alone_with("idle_replication_slot_timeout = 1s"),
        case!(status_passes_over_the_slot_of_another_database),
        case!(drop_removes_everything_but_not_under_a_running_job),
        case!(the_systemd_units_command_runs_a_job).postgres_only(),
        case!(the_systemd_unit_does_not_restart_a_refusal).postgres_only(),
        case!(the_set_up_script_makes_a_user_that_can_do_the_job, "pgoutput"),
        case!(the_set_up_script_makes_a_user_that_can_do_the_job, "mppdb_decoding").opengauss_only(),
    ]
}

pub async fn status(job: &Job) -> Value {
    serde_json::from_str(&job.command("status").args(&["--json"]).run().await.succeeded().stdout).unwrap()
}

async fn status_follows_a_job_through_its_phases(server: Server) {
    let (db, job) = one_table(&server).await;
    let unborn = status(&job).await;
    assert!(unborn["phase"] == "stopped" && unborn["slot"].is_null() && !job.state().exists(), "{unborn}");

    db.execute("INSERT INTO t SELECT generate_series(2, 100000)").await;
    let mut process = job.command("run").stall_after(100).discard_output().start();
    process
        .wait_until("rows in the status", async |_| {
            status(&job).await["tables"][0]["rows"].as_u64() > Some(0)
        })
        .await;
    let reading = status(&job).await;
    let table = &reading["tables"][0];
    assert!(
        reading["phase"] == "snapshot" && table["estimated_rows"] == 100_000 && table["done"] == false,
        "{reading}"
    );

    process.resume_output();
    let is_streaming =
        |it: Value| it["phase"] == "streaming" && it["slot_active"] == true && it["lag_seconds"].is_f64();
    process.wait_until("the stream in the status", async |_| is_streaming(status(&job).await)).await;
    process.stop().await;

    db.execute("DELETE FROM t WHERE id <= 1000").await;
    let behind = status(&job).await;
    assert!(behind["phase"] == "stopped" && behind["position"].is_string(), "{behind}");
    let [lag, retained] = ["lag_bytes", "retained_wal_bytes"].map(|name| behind[name].as_u64().unwrap());
    assert!(20_000 < lag && lag <= retained, "{behind}");
    let text = job.command("status").run().await.succeeded().stdout;
    assert!(
        text.contains("retained WAL") && text.ends_with(&format!("{}  done\n", db.qualify("t"))),
        "{text}"
    );
}

async fn drop_removes_everything_but_not_under_a_running_job(server: Server) {
    let (db, job) = one_table(&server).await;
    let job = job.writing_files("rows");
    let process = job.streaming().await;
    job.command("drop").run().await.failed().logged(&["Stop it"]);
    job.clone().with_fresh_state().command("drop").run().await.failed().logged(&["Stop it"]);
    process.stop().await;
    assert_eq!((db.slots().await.len(), published(&db).await.len()), (1, 1));

    db.job(&["t"]).source("slot.name", &*job.slot).catch_up().await.logged(&["the job has no checkpoint"]);

    for told in ["dropped slot", "has no slot"] {
        job.command("drop").run().await.succeeded().logged(&[told]);
        assert_eq!((db.slots().await, published(&db).await, job.state().exists()), (vec![], vec![], false));
    }
    job.catch_up().await;
    assert_eq!(job.files().lines().count(), 2, "the old file stays, and the new run starts from nothing");
}

fn unit_setting(name: &str) -> &'static str {
    let unit = include_str!("../../deploy/gauss-cdc@.service");
    unit.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).unwrap()
}

async fn run_as_unit(job: &Job) -> Finished {
    std::fs::write(job.path("orders.conf"), job.text()).unwrap();
    let command = unit_setting("ExecStart").replace("/etc/gauss-cdc", ".").replace("%S", "lib");
    let command = command.replace("%i", "orders").replace("$OPTIONS", "--until-caught-up");
    let arguments: Vec<_> = command.split(' ').skip(1).collect();
    gauss_cdc(&arguments).in_folder(&job.path("")).run().await
}

async fn the_systemd_units_command_runs_a_job(server: Server) {
    let (_db, job) = one_table(&server).await;
    assert_eq!(run_as_unit(&job).await.succeeded().changes(), inserts([1]));
    assert!(job.path("lib/gauss-cdc/orders/checkpoint").exists());
}

async fn the_systemd_unit_does_not_restart_a_refusal(server: Server) {
    let ((db, job), proxy) = (one_table(&server).await, Proxy::start(&server).await);
    let restarts = |run: Finished| {
        assert!(!run.status.success(), "{run}");
        let code = run.status.code().unwrap().to_string();
        !unit_setting("RestartPreventExitStatus").split(' ').any(|kept_down| kept_down == code)
    };
    run_as_unit(&job).await.succeeded();
    proxy.refuse(true);
    assert!(restarts(run_as_unit(&job.clone().via(&proxy.server).env("job.retry.times", 0)).await));
    db.wait_until_released(&job.slot).await;
    db.execute(&format!("SELECT pg_drop_replication_slot('{}')", job.slot)).await;
    assert!(!restarts(run_as_unit(&job).await.logged(&["does not exist"])));
}

/// The script for the user's kind of server, with its variables filled in.
pub fn set_up_script(user: &Server, slot: &str, schemas: &str, tables: &str) -> String {
    let script = user
        .pick(include_str!("../../sql/setup-postgresql.sql"), include_str!("../../sql/setup-opengauss.sql"));
    let variables = [
        ("user", &*user.user),
        ("password", &user.password),
        ("slot", slot),
        ("schemas", schemas),
        ("tables", tables),
    ];
    // The three ways in which psql and gsql fill in a variable.
    variables.iter().fold(script.to_owned(), |text, (name, value)| {
        let text = text.replace(&format!(":'{name}'"), &format!("'{value}'"));
        text.replace(&format!(":\"{name}\""), &json!(value).to_string()).replace(&format!(":{name}"), value)
    })
}

async fn the_set_up_script_makes_a_user_that_can_do_the_job(server: Server, plugin: &str) {
    let (db, user) = (server.database().await, server.reserve_user());
    db.execute("CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY); INSERT INTO s.t VALUES (1)").await;
    db.execute("CREATE TABLE s.u (v int); CREATE TABLE s.later (v int)").await;
    let job = db.job(&["s.t", "s.u"]).via(&user).source("decoding.plugin.name", plugin);
    for tables in ["s.t", "s.t, s.u", "s.t, s.u"] {
        db.execute(&set_up_script(&user, &job.slot, "s", tables)).await;
    }

    job.command("check").run().await.succeeded();
    assert_eq!(job.catch_up().await.changes(), inserts([1]));
    db.execute("INSERT INTO s.t VALUES (2)").await;
    assert_eq!(job.catch_up().await.changes(), inserts([2]));
    job.command("resnapshot").args(&["s.u"]).run().await.succeeded();
    assert_eq!(job.catch_up().await.changes(), ["T u"]);
    assert_eq!(status(&job).await["slot"], job.slot);
    job.clone().tables(&["s.later"]).try_catch_up().await.exited(2).logged(&["GRANT SELECT ON s.later"]);
    job.command("drop").run().await.succeeded().logged(&["stays until its owner drops it"]);
    assert!(db.slots().await.is_empty());
}

async fn status_passes_over_the_slot_of_another_database(server: Server) {
    let ((db, job), (_other, namesake)) = (one_table(&server).await, one_table(&server).await);
    job.catch_up().await;
    let slot = db.slots().await.remove(0);
    assert_eq!(status(&job).await["slot"], *slot);
    assert!(status(&namesake.source("slot.name", slot)).await["slot"].is_null());
}

async fn a_table_that_someone_else_publishes_meanwhile_joins(server: Server) {
    let (db, job) = one_table(&server).await;
    db.create_table("u", "id int PRIMARY KEY").await;
    job.catch_up().await;
    let other = db.session();
    other.execute("START TRANSACTION; INSERT INTO u VALUES (77)").await;
    other.execute(&format!("ALTER PUBLICATION {} ADD TABLE u", job.slot)).await;
    let mut process = job.tables(&["t", "u"]).env("job.retry.times", 0).start();
    process.wait_for_log("publishing public.u is waiting").await;
    other.execute("COMMIT").await;
    process.wait_for_output("77").await;
    process.stop().await.succeeded();
}

async fn a_slot_that_was_idle_too_long_is_told_as_such(server: Server) {
    let (db, job) = one_table(&server).await;
    job.catch_up().await;
    eventually("the slot to be invalidated", async || {
        db.execute("CHECKPOINT").await;
        db.value::<String>("SELECT invalidation_reason FROM pg_replication_slots").await == "idle_timeout"
    })
    .await;
    job.try_catch_up().await.exited(1).logged(&["idle_replication_slot_timeout"]);
}
