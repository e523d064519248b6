//! Where each `startup.mode` begins, and what a job does with slots and publications.

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(each_mode_begins_at_its_own_point).alone(),
        case!(without_a_slot_earliest_and_latest_begin_now),
        case!(snapshot_only_needs_no_slot_and_ends_by_itself),
        case!(batch_mode_ends_by_itself_and_a_url_stands_for_a_file),
        case!(a_publication_holds_what_its_mode_says),
        case!(a_seatunnel_slot_is_taken_over_with_its_publication),
        case!(a_slot_is_dropped_on_stop_if_asked),
    ]
}

/// The table `t`, with row 1, and a job for it.
pub async fn one_table(server: &Server) -> (Database, Job) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY").await;
    db.execute("INSERT INTO t VALUES (1)").await;
    let job = db.job(&["t"]);
    (db, job)
}

/// The inserts of these rows into `t`.
pub fn inserts(ids: impl IntoIterator<Item = u32>) -> Vec<String> {
    ids.into_iter().map(|id| format!(r#"+I t {{"id":{id}}}"#)).collect()
}

/// Each publication and one of its tables, as `publication table`.
pub async fn published(db: &Database) -> Vec<String> {
    db.column("SELECT pubname || ' ' || tablename FROM pg_publication_tables ORDER BY 1").await
}

async fn create_slot(db: &Database, name: &str) {
    db.execute(&format!("SELECT pg_create_logical_replication_slot('{name}', 'pgoutput')")).await;
}

async fn each_mode_begins_at_its_own_point(server: Server) {
    let (db, _) = one_table(&server).await;
    db.execute("CREATE PUBLICATION shared FOR TABLE t").await;
    let modes = [("initial", 1..3), ("earliest", 2..3), ("committed-offset", 2..3), ("latest", 3..3)];
    let jobs = modes.map(|(mode, first_run)| {
        (db.job(&["t"]).source("startup.mode", mode).source("publication.name", "shared"), mode, first_run)
    });
    for (job, ..) in &jobs {
        create_slot(&db, &job.slot).await;
    }
    db.execute("INSERT INTO t VALUES (2)").await;
    for (job, mode, first_run) in &jobs {
        assert_eq!(job.catch_up().await.changes(), inserts(first_run.clone()), "{mode}");
    }
    db.execute("INSERT INTO t VALUES (3)").await;
    for (job, mode, _) in &jobs {
        assert_eq!(job.catch_up().await.changes(), inserts([3]), "{mode}");
    }
}

async fn without_a_slot_earliest_and_latest_begin_now(server: Server) {
    let (db, job) = one_table(&server).await;
    job.source("startup.mode", "committed-offset").try_catch_up().await.exited(2).logged(&["does not exist"]);
    for (mode, id) in [("earliest", 2), ("latest", 3)] {
        let job = db.job(&["t"]).source("startup.mode", mode);
        assert_eq!(job.catch_up().await.stdout, "");
        db.execute(&format!("INSERT INTO t VALUES ({id})")).await;
        assert_eq!(job.catch_up().await.changes(), inserts([id]));
    }
}

async fn snapshot_only_needs_no_slot_and_ends_by_itself(server: Server) {
    let reader = server.create_user("").await;
    let (db, job) = one_table(&server).await;
    db.execute(&format!("ALTER TABLE t REPLICA IDENTITY NOTHING; GRANT SELECT ON t TO {}", reader.user))
        .await;
    let job = job.via(&reader).source("startup.mode", "snapshot-only");
    assert_eq!(job.command("run").run().await.succeeded().changes(), inserts([1]));
    assert_eq!(job.command("run").run().await.succeeded().logged(&["resnapshot"]).stdout, "");
    assert_eq!((db.slots().await, published(&db).await), (vec![], vec![]));
}

async fn batch_mode_ends_by_itself_and_a_url_stands_for_a_file(server: Server) {
    let (db, job) = one_table(&server).await;
    let job = job.source("url", ()).source("base-url", "jdbc:postgresql://${address}/postgres");
    let job = job.source("result_table_name", "changes").env("job.mode", "${mode}");
    let variables = format!("address={}:{},mode=BATCH", server.host, server.port);
    let output = job.command("run").args(&["-i", &variables]).run().await.succeeded();
    assert_eq!(output.logged(&["keeps WAL", "gauss-cdc drop"]).changes(), inserts([1]));

    db.execute("INSERT INTO t VALUES (2)").await;
    let by_url = async |command: &[&str]| {
        let options = ["--url", &db.url(), "--table", "public.t", "--slot", &job.slot, "--state", "state"];
        gauss_cdc(command).args(&options).in_folder(&job.path("")).run().await.succeeded()
    };
    let run = ["run", "--until-caught-up", "--format", "ogg_json", "-o", "ogg_json.style=seatunnel"];
    assert_eq!(by_url(&run).await.stdout, "{\"data\":{\"id\":2},\"type\":\"INSERT\"}\n");
    by_url(&["resnapshot", "public.t"]).await;
    assert_eq!(by_url(&run[..2]).await.changes(), [vec!["T t".into()], inserts([1, 2])].concat());
}

async fn a_publication_holds_what_its_mode_says(server: Server) {
    let (db, job) = one_table(&server).await;
    db.execute("CREATE TABLE other (id int)").await;
    let with = |mode: &str| {
        let options = serde_json::json!({ "publication.name": "P 1", "publication.autocreate.mode": mode });
        db.job(&["t"]).source("debezium", options)
    };
    let create = r#"CREATE PUBLICATION "P 1" FOR TABLE public.t"#;
    with("disabled").try_catch_up().await.exited(2).logged(&[create]);
    with("all_tables").try_catch_up().await.exited(2).logged(&["public.other REPLICA IDENTITY FULL"]);
    job.catch_up().await;
    assert_eq!(published(&db).await, [format!("{} t", job.slot)]);
    job.command("drop").run().await.succeeded();

    db.execute("ALTER TABLE other REPLICA IDENTITY FULL").await;
    let jobs = [with("all_tables"), with("disabled")];
    for job in &jobs {
        job.catch_up().await;
    }
    assert_eq!(published(&db).await, ["P 1 other", "P 1 t"]);
    db.execute("INSERT INTO other VALUES (1); INSERT INTO t VALUES (2)").await;
    for job in &jobs {
        assert_eq!(job.catch_up().await.changes(), inserts([2]));
    }
}

async fn a_seatunnel_slot_is_taken_over_with_its_publication(server: Server) {
    let (db, job) = one_table(&server).await;
    db.execute("CREATE PUBLICATION dbz_publication FOR ALL TABLES").await;
    create_slot(&db, &job.slot).await;
    let job = job.source("startup.mode", "earliest");
    for id in [2, 3] {
        db.execute(&format!("INSERT INTO t VALUES ({id})")).await;
        assert_eq!(job.catch_up().await.changes(), inserts([id]));
    }
    job.command("drop").run().await.succeeded();
    assert_eq!((db.slots().await, published(&db).await), (vec![], vec!["dbz_publication t".into()]));
}

async fn a_slot_is_dropped_on_stop_if_asked(server: Server) {
    let (db, job) = one_table(&server).await;
    let job = job.source("slot.drop.on.stop", true);
    let process = job.streaming().await;
    assert_eq!(process.stop().await.changes(), inserts([1]));
    assert!(db.slots().await.is_empty());

    db.execute("UPDATE t SET id = 2").await;
    assert_eq!(job.catch_up().await.changes(), ["T t", r#"+I t {"id":2}"#]);
    assert!(db.slots().await.is_empty());
}
