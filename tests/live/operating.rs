//! `status`, `drop`, the systemd unit, and a user with the least rights.

use serde_json::{Value, json};

use crate::startup::{inserts, one_table, published};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(status_follows_a_job_through_its_phases),
        case!(status_passes_over_the_slot_of_another_database),
        case!(drop_removes_everything_but_not_under_a_running_job),
        case!(the_systemd_units_command_runs_a_job).postgres_only(),
        case!(the_set_up_script_makes_a_user_that_can_do_the_job, "pgoutput"),
        case!(the_set_up_script_makes_a_user_that_can_do_the_job, "mppdb_decoding").opengauss_only(),
    ]
}

async fn status(job: &Job) -> Value {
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

async fn the_systemd_units_command_runs_a_job(server: Server) {
    let (_db, job) = one_table(&server).await;
    std::fs::write(job.path("orders.conf"), job.text()).unwrap();
    let unit = include_str!("../../deploy/gauss-cdc@.service");
    let command = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let command = command.replace("/etc/gauss-cdc", ".").replace("%S", "lib").replace("%i", "orders");
    let command = command.replace("$OPTIONS", "--until-caught-up");
    let arguments: Vec<_> = command.split(' ').skip(1).collect();
    assert_eq!(
        gauss_cdc(&arguments).in_folder(&job.path("")).run().await.succeeded().changes(),
        inserts([1])
    );
    assert!(job.path("lib/gauss-cdc/orders/checkpoint").exists());
}

async fn the_set_up_script_makes_a_user_that_can_do_the_job(server: Server, plugin: &str) {
    let (db, user) = (server.database().await, server.reserve_user());
    db.execute("CREATE SCHEMA s; CREATE TABLE s.t (id int PRIMARY KEY); INSERT INTO s.t VALUES (1)").await;
    db.execute("CREATE TABLE s.u (v int); CREATE TABLE s.later (v int)").await;
    let job = db.job(&["s.t", "s.u"]).via(&user).source("decoding.plugin.name", plugin);
    let script = server
        .pick(include_str!("../../sql/setup-postgresql.sql"), include_str!("../../sql/setup-opengauss.sql"));
    let variables = [
        ("user", &*user.user),
        ("password", &user.password),
        ("slot", &job.slot),
        ("schemas", "s"),
        ("tables", "s.t, s.u"),
    ];
    // The three ways in which psql and gsql fill in a variable.
    let filled = variables.iter().fold(script.to_owned(), |text, (name, value)| {
        let text = text.replace(&format!(":'{name}'"), &format!("'{value}'"));
        text.replace(&format!(":\"{name}\""), &json!(value).to_string()).replace(&format!(":{name}"), value)
    });
    db.execute(&filled).await;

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
