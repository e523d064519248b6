//! Two jobs in opposite directions.

use super::{pair, resnapshot};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(two_jobs_go_quiet).alone(),
        case!(a_repair_is_marked_and_waits_for_both_jobs),
        case!(a_third_job_gets_the_marked_writes),
        case!(ddl_of_the_sink_has_nothing_read_back).alone(),
        case!(what_would_send_rows_back_is_refused),
        case!(ordinary_users_are_told_what_to_grant),
        case!(triggers_must_be_silenced_or_asked_for),
    ];
    for plugin in ["pgoutput", "mppdb_decoding", "wal2json", "decoderbufs"] {
        cases.push(case!(no_kind_of_write_comes_back, plugin).with_plugin(plugin));
    }
    cases
}

/// A job that copies every table of `from` to `to`, and is one of two.
fn one_way(from: &Database, to: &Database, options: &str) -> Job {
    let job = Target::from(to.on(&to.server)).job(from, &[], options);
    job.source("schema-names", vec!["public"]).source("skip-marked-writes", true)
}

fn way_back(from: &Database, to: &Database, options: &str) -> Job {
    one_way(from, to, options).source("startup.mode", "latest")
}

/// Two databases with an empty table `t`.
async fn twins(server: &Server, columns: &str) -> (Database, Database) {
    let (old, new) = (server.database().await, server.database().await);
    old.create_table("t", columns).await;
    new.create_table("t", columns).await;
    (old, new)
}

async fn no_kind_of_write_comes_back(server: Server, plugin: &str) {
    let (old, new) = twins(&server, "id int PRIMARY KEY, v text").await;
    for db in [&old, &new] {
        db.create_table("log", "n int").await;
    }
    // So many that they are merged on a connection of their own.
    old.execute("INSERT INTO t SELECT g, 'a' FROM generate_series(1, 10002) g; INSERT INTO log VALUES (1)")
        .await;
    new.execute("INSERT INTO log VALUES (-1)").await;
    let listener = new.job(&["t", "log"]).source("startup.mode", "latest");
    let listener = listener.source("skip-marked-writes", true).source("decoding.plugin.name", plugin);
    listener.catch_up().await;

    let forward = one_way(&old, &new, "data_save_mode = DROP_DATA");
    forward.catch_up().await;
    old.execute("UPDATE t SET v = 'b' WHERE id = 1; DELETE FROM t WHERE id = 2; INSERT INTO log VALUES (2)")
        .await;
    forward.catch_up().await;
    new.execute("UPDATE t SET v = 'own' WHERE id = 3").await;
    resnapshot(&forward).await;
    forward.catch_up().await.logged(&["merged the rows"]);
    old.execute(&server.emptying(&["log"]).await).await;
    forward.catch_up().await;
    new.execute("INSERT INTO log VALUES (7)").await;

    let own = [r#"-U t {"id":3,"v":"a"}"#, r#"+U t {"id":3,"v":"own"}"#, r#"+I log {"n":7}"#];
    assert_eq!(listener.catch_up().await.changes(), own);
    assert_eq!(
        new.rows("SELECT n FROM log UNION ALL SELECT id FROM t WHERE v <> 'a' ORDER BY 1").await,
        ["1", "7"]
    );
}

async fn two_jobs_go_quiet(server: Server) {
    let (old, new) = (server.database().await, server.database().await);
    let workload = Workload::create(&old, Shape::ALL, 30).await;
    Workload::create(&new, Shape::ALL, 0).await;
    let resting = |job: Job| job.source("heartbeat.interval.ms", 0);
    let (forward, back) = (resting(one_way(&old, &new, "")), resting(way_back(&new, &old, "")));
    let mut running = [forward.streaming().await, back.streaming().await];
    let copy = Target::from(new.on(&server));
    for (seed, db) in [(1, &old), (2, &new), (3, &old)] {
        workload.commit(db, 2, seed, 40).await;
        eventually("both sides to agree", async || copy.compare(&old, &workload.tables()).await.is_exact())
            .await;
    }
    // Without a rest each job commits ten times a second.
    let commits = async || {
        let sql = "SELECT commits FROM gauss_cdc_checkpoint";
        (old.rows(sql).await, new.rows(sql).await)
    };
    eventually("the checkpoints to rest", async || {
        let before = commits().await;
        old.execute("SELECT pg_sleep(1)").await;
        commits().await == before
    })
    .await;
    copy.assert_matches(&old, &workload.tables()).await;
    assert!(running.iter_mut().all(Running::is_running));
    let owners = "SELECT sink_id FROM gauss_cdc_checkpoint";
    assert_eq!(old.rows(owners).await, [format!("{}.jdbc", back.slot)]);
}

async fn a_repair_is_marked_and_waits_for_both_jobs(server: Server) {
    let (old, new) = twins(&server, "n int").await;
    let resting = |job: Job| job.source("heartbeat.interval.ms", 0);
    let (forward, back) = (resting(one_way(&old, &new, "")), resting(way_back(&new, &old, "")));
    old.execute("INSERT INTO t VALUES (1), (2)").await;
    let _forward = forward.streaming().await;
    new.execute("DELETE FROM t WHERE n = 1").await;
    back.catch_up().await;
    new.wait_until_released(&back.slot).await;
    new.execute("INSERT INTO t VALUES (3)").await;
    let repair = async || forward.command("verify").args(&["--repair"]).run().await;
    repair().await.exited(2).logged(&["goes the other way"]);

    let mut running = back.streaming().await;
    assert!(repair().await.succeeded().stdout.contains("repaired: 1"));
    new.execute("INSERT INTO t VALUES (4)").await;
    running
        .wait_until("the next row", async |_| !old.rows("SELECT 1 FROM t WHERE n = 4").await.is_empty())
        .await;
    for db in [&old, &new] {
        assert_eq!(db.rows("SELECT n FROM t ORDER BY n").await, ["1", "2", "3", "4"]);
    }
}

async fn a_third_job_gets_the_marked_writes(server: Server) {
    let (old, new) = twins(&server, "id int PRIMARY KEY").await;
    let (forward, third) = (one_way(&old, &new, ""), new.job(&[]).source("schema-names", vec!["public"]));
    forward.catch_up().await;
    third.catch_up().await;
    old.execute("INSERT INTO t VALUES (1)").await;
    forward.catch_up().await;
    assert_eq!(third.catch_up().await.changes(), [r#"+I t {"id":1}"#]);
}

async fn ddl_of_the_sink_has_nothing_read_back(server: Server) {
    let (old, new) = twins(&server, "id int PRIMARY KEY, n int").await;
    old.execute("INSERT INTO t VALUES (1, 1)").await;
    let forward = one_way(&old, &new, "").source("schema-changes.enabled", true);
    let back = way_back(&new, &old, "").source("require-replica-identity-full", false);
    forward.catch_up().await;
    back.catch_up().await;

    old.execute("ALTER TABLE t RENAME n TO m").await;
    old.create_numbered("u", 1).await;
    forward.catch_up().await;
    old.execute("UPDATE t SET m = 2; UPDATE u SET v = 'newer'").await;
    back.catch_up().await;
    assert_eq!(old.rows("SELECT m, v FROM t, u").await, ["2|newer"]);

    // Neither job reads a table of its own accord that the other writes to.
    old.execute("ALTER TABLE t ALTER m TYPE text").await;
    forward.try_catch_up().await.exited(1).logged(&["Another job writes to the table"]);
    resnapshot(&forward).await;
    forward.catch_up().await;
    old.execute("UPDATE t SET m = '3'").await;
    for _ in 0..2 {
        back.try_catch_up().await.exited(1).logged(&["whose type was changed", "startup.mode = latest"]);
    }
    back.command("drop").run().await.succeeded();
    back.catch_up().await;
    forward.catch_up().await;

    // The column comes back to the job that follows schemas, as a new one with a value for old rows.
    if server.is_opengauss() || server.major_version().await > 10 {
        new.execute("ALTER TABLE t ADD c int DEFAULT 5").await;
        new.execute("INSERT INTO t VALUES (2, '4', 6)").await;
        back.catch_up().await;
        forward.catch_up().await;
        for db in [&old, &new] {
            assert_eq!(db.rows("SELECT * FROM t ORDER BY id").await, ["1|3|5", "2|4|6"]);
        }
    }
}

async fn what_would_send_rows_back_is_refused(server: Server) {
    let (old, new) = twins(&server, "id int PRIMARY KEY").await;
    let unaware = one_way(&old, &new, "mark_writes = true").source("skip-marked-writes", ());
    let unaware = unaware.source("schema-changes.enabled", true);
    unaware.catch_up().await;
    one_way(&new, &old, "").try_catch_up().await.exited(2).logged(&["Set startup.mode = latest"]);
    let back = way_back(&new, &old, "");
    let following = back.clone().source("schema-changes.enabled", true);
    following.command("check").run().await.exited(2);
    following.try_catch_up().await.exited(2).logged(&["in only one of the two"]);

    back.catch_up().await;
    let too_late = unaware.clone().source("skip-marked-writes", true);
    too_late.try_catch_up().await.exited(2).logged(&["would be sent back"]);
    back.command("drop").run().await.succeeded();
    too_late.catch_up().await;
}

async fn ordinary_users_are_told_what_to_grant(server: Server) {
    let (db, target) = pair(&server, To::Same, "id int PRIMARY KEY").await;
    let Target::Postgres(new) = &target else { unreachable!() };
    let (writer, reader) = (server.create_user("").await.user, server.create_user("REPLICATION").await);
    new.create_table("t", "id int PRIMARY KEY").await;
    let listener = new.job(&["t"]).via(&reader).source("skip-marked-writes", true);
    let (user, slot) = (&reader.user, &listener.slot);
    new.execute(&format!(
        "REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT USAGE ON SCHEMA public TO {writer}, {user};
         GRANT SELECT ON t TO {user}; GRANT ALL ON t TO {writer}; CREATE PUBLICATION {slot} FOR TABLE t"
    ))
    .await;
    let sink = target.sink(&format!("user = {writer}, schema = public, mark_writes = true"));
    let forward = db.job(&["t"]).sink(sink);
    for (job, before) in [(&listener, "in any schema: "), (&forward, "gauss_cdc_marks. Run: ")] {
        let refused = job.try_catch_up().await.exited(2);
        let advice = refused.stderr.rsplit_once(before).and_then(|(_, rest)| rest.rsplit_once(';'));
        new.execute(advice.unwrap_or_else(|| panic!("{refused}")).0).await;
        job.catch_up().await;
    }
    db.execute("INSERT INTO t VALUES (1)").await;
    forward.catch_up().await;
    new.execute("INSERT INTO t SELECT id + 1 FROM t").await;
    assert_eq!(listener.catch_up().await.changes(), [r#"+I t {"id":2}"#]);
}

async fn triggers_must_be_silenced_or_asked_for(server: Server) {
    let (old, new) = twins(&server, "id int PRIMARY KEY, n int").await;
    let user = server.create_user("").await.user;
    new.execute(&format!(
        "CREATE FUNCTION bump() RETURNS trigger AS $$ BEGIN NEW.n := NEW.n + 1; RETURN NEW; END $$ LANGUAGE plpgsql;
         CREATE TRIGGER bump BEFORE INSERT ON t FOR EACH ROW EXECUTE PROCEDURE bump();
         GRANT ALL ON t TO {user}; GRANT ALL ON SCHEMA public TO {user}"
    ))
    .await;
    old.execute("INSERT INTO t VALUES (1, 1)").await;
    let powerless = one_way(&old, &new, &format!("user = {user}, schema = public"));
    powerless.try_catch_up().await.exited(2).logged(&["would never go back", "fire_triggers"]);
    one_way(&old, &new, "").catch_up().await;
    assert_eq!(new.rows("SELECT * FROM t").await, ["1|1"]);
}
