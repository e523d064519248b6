//! `/health`, `status` and the retries tell the truth about a job in trouble.

use crate::operating::status;
use crate::startup::one_table;
use crate::support::*;
use crate::watching::Monitor;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_target_that_is_down_is_blamed_until_it_is_back),
        case!(a_sound_sink_does_not_renew_the_retries_of_a_failing_one).postgres_only(),
        case!(an_open_transaction_that_holds_up_the_slot_is_named).alone(),
        case!(an_open_transaction_that_holds_up_a_new_table_is_named).alone(),
        case!(status_shows_the_last_error_with_the_server_down),
        case!(a_stale_table_and_a_refusal_are_shown).postgres_only(),
    ]
}

async fn watched(job: &Job) -> (Running, Monitor) {
    let mut process = job.command("run").args(&["--metrics", "0", "--health-timeout", "2"]).start();
    let monitor = Monitor::serving(&mut process).await;
    (process, monitor)
}

async fn wait_for_lag(monitor: &Monitor) {
    eventually("the lag to grow", async || {
        let metrics = monitor.get("/metrics").await;
        let lag =
            metrics.lines().find_map(|line| line.strip_prefix("gauss_cdc_lag_seconds ")?.parse::<f64>().ok());
        lag > Some(2.0)
    })
    .await;
}

fn jdbc(server: &Server, database: &str) -> String {
    let Server { host, port, user, password, .. } = server;
    format!(
        "Jdbc {{ url = \"jdbc:postgresql://{host}:{port}/{database}\", user = {user:?}, password = {password:?}, \
         generate_sink_sql = true }}"
    )
}

async fn a_target_that_is_down_is_blamed_until_it_is_back(server: Server) {
    let ((db, job), target, proxy) =
        (one_table(&server).await, server.database().await, Proxy::start(&server).await);
    let (mut process, monitor) = watched(&job.sink(jdbc(&proxy.server, &target.name))).await;
    process.wait_for_log("streaming from").await;
    proxy.refuse(true);
    proxy.cut();
    db.execute("INSERT INTO t VALUES (2)").await;
    monitor.wait_for("/health", "a sink is failing").await;
    process.wait_for_log("retry 2 of 15").await;
    wait_for_lag(&monitor).await;
    let health = monitor.get("/health").await;
    assert!(health.starts_with("HTTP/1.1 503") && !health.contains("source"), "{health}");
    proxy.refuse(false);
    target.wait_for_row("SELECT 1 FROM t WHERE id = 2").await;
    monitor.wait_for("/health", "ok: streaming").await;
}

async fn a_sound_sink_does_not_renew_the_retries_of_a_failing_one(server: Server) {
    let ((db, job), target) = (one_table(&server).await, server.database().await);
    let job = job.printing("rows").sink(jdbc(&server, &target.name)).env("job.retry.times", 3);
    job.catch_up().await;
    target
        .execute(
            "CREATE FUNCTION busy(int) RETURNS bool LANGUAGE plpgsql AS
               $$ BEGIN RAISE 'busy' USING ERRCODE = '40001'; END $$;
             ALTER TABLE t ADD CHECK (busy(id)) NOT VALID",
        )
        .await;
    let mut process = job.streaming().await;
    eventually("the job to give up", async || {
        db.execute("INSERT INTO t SELECT max(id) + 1 FROM t").await;
        !process.is_running()
    })
    .await;
    process.finish().await.exited(1).logged(&["retry 3 of 3", "giving up after 4 tries"]);
}

async fn an_open_transaction_that_holds_up_the_slot_is_named(server: Server) {
    let ((_db, job), elsewhere) = (one_table(&server).await, server.database().await);
    let pid = elsewhere.value::<u64>("SELECT pg_backend_pid()").await;
    elsewhere.execute("START TRANSACTION; CREATE TABLE other (id int)").await;
    let (mut process, monitor) = watched(&job).await;
    monitor.wait_for("/health", &format!("open write transactions to end: pid {pid}")).await;
    wait_for_lag(&monitor).await;
    let names_it = |status: serde_json::Value| status["waiting"].to_string().contains(&format!("pid {pid}"));
    process.wait_until("the wait in the status", async |_| names_it(status(&job).await)).await;
    elsewhere.execute("COMMIT").await;
    monitor.wait_for("/health", "ok: streaming").await;
}

/// The stream goes on meanwhile, so the source is far from silent.
async fn an_open_transaction_that_holds_up_a_new_table_is_named(server: Server) {
    let (db, job) = one_table(&server).await;
    db.create_table("u", "id int PRIMARY KEY").await;
    job.catch_up().await;
    let writer = db.session();
    for (id, waiter) in [(1, "publishing public.u".to_owned()), (2, format!("reading {}", db.qualify("u")))] {
        writer.execute(&format!("START TRANSACTION; INSERT INTO u VALUES ({id})")).await;
        let job = job.clone().tables(&["t", "u"]);
        if id == 2 {
            job.command("resnapshot").args(&["public.u"]).run().await.succeeded();
        }
        let (mut process, monitor) = watched(&job).await;
        monitor.wait_for("/health", &format!("s: {waiter} is waiting")).await;
        writer.execute("COMMIT").await;
        process.wait_for_output(&format!(r#"{{"id":{id}}}"#)).await;
        monitor.wait_for("/health", "ok: streaming").await;
        process.stop().await;
    }
}

async fn status_shows_the_last_error_with_the_server_down(server: Server) {
    let ((db, job), proxy) = (one_table(&server).await, Proxy::start(&server).await);
    let job = job.via(&proxy.server).env("job.retry.times", 1);
    let process = job.streaming().await;
    proxy.refuse(true);
    proxy.cut();
    process.finish().await.exited(1);
    let down = status(&job).await;
    assert!(
        down["phase"] == "stopped" && down["position"].is_string() && down["server_error"].is_string(),
        "{down}"
    );
    assert!(down["last_error"]["message"].to_string().contains("giving up after 2 tries"), "{down}");
    let text = job.command("status").run().await.succeeded().stdout;
    for told in ["slot          unknown", "cannot connect", "giving up", &db.qualify("t")] {
        assert!(text.contains(told), "{told}: {text}");
    }
    proxy.refuse(false);
    job.catch_up().await;
    let up = status(&job).await;
    assert!(up["last_error"].is_null() && up["server_error"].is_null(), "{up}");
}

async fn a_stale_table_and_a_refusal_are_shown(server: Server) {
    let (db, job) = one_table(&server).await;
    job.catch_up().await;
    let path = job.state().join("checkpoint");
    let line = std::fs::read_to_string(&path).unwrap();
    let [kind, version, _, json] = line.trim_end().splitn(4, ' ').collect::<Vec<_>>()[..] else {
        panic!("{line}")
    };
    let mut ledger: serde_json::Value = serde_json::from_str(json).unwrap();
    let progress = &mut ledger["sinks"]["console"]["progress"];
    progress["refusal"] = "history was lost".into();
    progress["tables"]["public"]["t"]["doubt"] = "values were converted".into();
    std::fs::write(&path, gauss_cdc::internals::seal(kind, version.parse().unwrap(), &ledger.to_string()))
        .unwrap();

    let json = status(&job).await;
    assert!(
        json["refusal"] == "history was lost" && json["tables"][0]["stale"] == "values were converted",
        "{json}"
    );
    for (command, code) in [("status", 0), ("check", 2)] {
        let text = job.command(command).run().await.exited(code).stdout;
        let stale = text.lines().find(|line| line.contains(&db.qualify("t")) && line.contains("stale"));
        assert!(stale.is_some_and(|line| line.contains("values were converted")), "{text}");
        assert!(text.contains("history was lost"), "{text}");
    }
}
