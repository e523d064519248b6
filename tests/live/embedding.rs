//! The library's API, and the examples that show it.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gauss_cdc::{
    Batch, ChangeStream, Checkpoint, CheckpointStore, DataType, Error, ErrorKind, Event, Phase, Pipeline,
    Result, Sink, SinkContext, Value, async_trait,
};

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_example_prints_changes),
        case!(the_example_keeps_a_view_and_starts_afresh_each_run),
        case!(the_example_sink_goes_on_from_its_own_checkpoint),
        case!(batches_come_again_until_they_are_acknowledged),
        case!(a_stopped_stream_ends_with_a_checkpoint),
        case!(check_and_drop_reach_a_custom_sink_and_store),
        case!(a_stream_gets_the_jobs_transforms_with_every_mark),
        case!(errors_say_whether_to_retry),
    ]
}

async fn shop(server: Server) -> (Database, Job) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, price numeric(6, 2)").await;
    db.execute("INSERT INTO t VALUES (1, 0.5), (2, NULL)").await;
    let job = db.job(&["t"]);
    (db, job)
}

pub fn example(name: &str, db: &Database, job: &Job) -> Invocation {
    // `cargo test` builds the examples unless it is given a target.
    let program = Path::new(env!("CARGO_BIN_EXE_gauss-cdc")).with_file_name("examples").join(name);
    if !program.exists() {
        assert!(
            Command::new(env!("CARGO"))
                .args(["build", "--quiet", "--example", name])
                .status()
                .unwrap()
                .success()
        );
    }
    Invocation::of(program).args(&[&db.url(), "public.t", &job.slot]).in_folder(&job.path(""))
}

fn pipeline(db: &Database, job: &Job) -> Pipeline {
    let built = gauss_cdc::Job::builder(db.url())
        .table("public.t")
        .slot(&job.slot)
        .option("job.retry.times", 0)
        .build();
    Pipeline::new(built.unwrap().with_state_dir(job.state()))
}

/// Cancels the wait for an event over and over, which must lose none.
async fn next_impatiently(events: &mut ChangeStream) -> Option<Result<Event>> {
    loop {
        if let Ok(event) = tokio::time::timeout(Duration::from_millis(1), events.next()).await {
            return event;
        }
    }
}

/// The ids of all rows to the stream's end.
async fn acknowledge_all(mut events: ChangeStream) -> Vec<String> {
    let mut ids = Vec::new();
    while let Some(event) = within("an event", next_impatiently(&mut events)).await {
        match event.unwrap() {
            Event::Batch(batch) => {
                ids.extend(batch.changes().map(|it| it.after().unwrap().get(0).unwrap().to_string()))
            }
            Event::Checkpoint(acknowledgement) => acknowledgement.send(),
            other => panic!("{other:?}"),
        }
    }
    ids
}

async fn the_example_prints_changes(server: Server) {
    let (db, job) = shop(server).await;
    let mut running = example("print_changes", &db, &job).start();
    running.wait_for_lines(2).await;
    db.execute("UPDATE t SET price = 3 WHERE id = 2").await;
    running
        .wait_for_output(&format!("Update {} (id=2, price=NULL) (id=2, price=3.00)", db.qualify("t")))
        .await;
    running.wait_until_confirmed(&db, &job.slot).await;
    running.signal(Signal::Terminate);
    assert!(running.finish().await.crashed(), "the library must leave signals to the program");
}

async fn the_example_keeps_a_view_and_starts_afresh_each_run(server: Server) {
    let (db, job) = shop(server).await;
    let mut running = example("table_view", &db, &job).start();
    running.wait_for_output("[id=1 price=0.50, id=2 ").await;
    db.execute("DELETE FROM t WHERE id = 2; UPDATE t SET id = 7").await;
    running.wait_for_output("[id=7 price=0.50]").await;
    running.kill().await;

    let mut running = example("table_view", &db, &job).start();
    running.wait_for_output("[id=7 price=0.50]").await;
    running.signal(Signal::Interrupt);
    running.finish().await.succeeded();
    assert!(db.confirmed(&job.slot).await.is_none() && !job.path(".gauss-cdc").exists());
    // The server drops the snapshot's temporary slot in its own time.
    eventually("every slot to go", async || db.slots().await.is_empty()).await;
}

async fn the_example_sink_goes_on_from_its_own_checkpoint(server: Server) {
    let (db, job) = shop(server).await;
    let count = || {
        let counts: serde_json::Value =
            serde_json::from_slice(&std::fs::read(job.path("row-counts.json")).unwrap()).unwrap();
        counts["rows"][db.qualify("t")].as_i64()
    };
    let first = example("custom_sink", &db, &job).run().await.succeeded();
    assert_eq!(count(), Some(2));
    assert_eq!(first.stdout + &first.stderr, "", "the library must print nothing");

    std::fs::remove_dir_all(job.path(".gauss-cdc")).unwrap();
    db.execute("INSERT INTO t VALUES (3, 1), (4, 1); DELETE FROM t WHERE id = 1").await;
    example("custom_sink", &db, &job).run().await.succeeded();
    assert_eq!(count(), Some(3));
}

async fn batches_come_again_until_they_are_acknowledged(server: Server) {
    let (db, job) = shop(server).await;
    let stream = || pipeline(&db, &job).until_caught_up(true).stream();
    assert_eq!(acknowledge_all(stream()).await, ["1", "2"]);
    db.execute("INSERT INTO t VALUES (3, 0.25)").await;

    let mut dropped = stream();
    let Some(Ok(Event::Batch(batch))) = dropped.next().await else { panic!("no batch") };
    let row = batch.changes().next().unwrap().after().unwrap();
    assert_eq!(row.get_by_name("price").unwrap(), Value::Decimal("0.25".into()));
    assert_eq!(row.table().columns()[1].data_type(), DataType::Decimal { precision: 6, scale: 2 });
    drop(dropped);
    db.wait_until_released(&job.slot).await;

    let mut refusing = stream();
    assert!(matches!(refusing.next().await, Some(Ok(Event::Batch(_)))));
    assert!(matches!(refusing.next().await, Some(Ok(Event::Checkpoint(_)))));
    assert_eq!(refusing.next().await.unwrap().unwrap_err().kind(), ErrorKind::Fatal);
    db.wait_until_released(&job.slot).await;

    assert_eq!(acknowledge_all(stream()).await, ["3"]);
    assert!(acknowledge_all(stream()).await.is_empty());
}

async fn a_stopped_stream_ends_with_a_checkpoint(server: Server) {
    let (db, job) = shop(server).await;
    let running = pipeline(&db, &job);
    let handle = running.handle();
    let stop = async {
        eventually("the stream", async || handle.report().phase == Phase::Streaming).await;
        db.execute("INSERT INTO t VALUES (3, 1)").await;
        eventually("the change", async || handle.report().changes == 3).await;
        handle.stop();
    };
    assert_eq!(tokio::join!(acknowledge_all(running.stream()), stop).0, ["1", "2", "3"]);
    assert_eq!(handle.report().phase, Phase::Stopped);
    assert!(acknowledge_all(pipeline(&db, &job).until_caught_up(true).stream()).await.is_empty());
}

/// A sink that notes its calls, and a store.
#[derive(Clone, Default)]
struct Probe {
    calls: Arc<Mutex<Vec<String>>>,
    stored: Arc<Mutex<Option<Checkpoint>>>,
}

impl Probe {
    fn note(&self, call: String) -> Result<()> {
        self.calls.lock().unwrap().push(call);
        Ok(())
    }
}

#[async_trait]
impl Sink for Probe {
    async fn open(&mut self, _: &SinkContext) -> Result<Option<Checkpoint>> {
        Ok(None)
    }

    async fn write(&mut self, batch: Arc<Batch>) -> Result<()> {
        self.note(format!("write {}", batch.len()))
    }

    async fn commit(&mut self, _: &Checkpoint) -> Result<()> {
        Ok(())
    }

    async fn check(&mut self, context: &SinkContext) -> Result<()> {
        Err(Error::fatal(format!(
            "tables: {}, first run: {}",
            context.tables().len(),
            context.is_first_run()
        )))
    }

    async fn forget(&mut self, context: &SinkContext) -> Result<()> {
        self.note(format!("forget {}", context.id()))
    }
}

#[async_trait]
impl CheckpointStore for Probe {
    async fn load(&mut self) -> Result<Option<Checkpoint>> {
        Ok(self.stored.lock().unwrap().clone())
    }

    async fn store(&mut self, checkpoint: &Checkpoint) -> Result<()> {
        *self.stored.lock().unwrap() = Some(checkpoint.clone());
        Ok(())
    }
}

async fn check_and_drop_reach_a_custom_sink_and_store(server: Server) {
    let ((db, job), probe) = (shop(server).await, Probe::default());
    let custom = || {
        pipeline(&db, &job)
            .with_sink(probe.clone())
            .with_checkpoint_store(probe.clone())
            .until_caught_up(true)
    };
    let check_and_run = async |is_first_run: bool| {
        let mut pipeline = custom();
        let findings = format!("{:?}", pipeline.check().await);
        assert!(
            findings.contains(&format!("sink custom-1: tables: 1, first run: {is_first_run}")),
            "{findings}"
        );
        pipeline.run().await.unwrap();
        db.wait_until_released(&job.slot).await;
    };
    check_and_run(true).await;
    check_and_run(false).await;
    custom().drop_job().await.unwrap();
    assert!(db.confirmed(&job.slot).await.is_none());
    check_and_run(true).await;
    assert_eq!(
        *probe.calls.lock().unwrap(),
        ["write 2", &format!("forget {}.custom-1", job.slot), "write 2"]
    );
    assert!(!job.state().exists());
}

async fn a_stream_gets_the_jobs_transforms_with_every_mark(server: Server) {
    let (db, job) = shop(server).await;
    let job = job.transform("Metadata { metadata_fields { Table = origin } }");
    std::fs::write(job.path("job.conf"), job.text()).unwrap();
    let built = gauss_cdc::Job::from_file(job.path("job.conf"), &[]).unwrap().with_state_dir(job.state());
    let stream = || Pipeline::new(built.clone()).until_caught_up(true).stream();
    acknowledge_all(stream()).await;
    db.execute("UPDATE t SET id = 3 WHERE id = 1").await;

    let Some(Ok(Event::Batch(batch))) = stream().next().await else { panic!("no batch") };
    let changes = batch.changes().map(|it| {
        assert!(it.transaction_id().is_some() && it.table().id().is_some());
        let row = it.before().or(it.after()).unwrap();
        format!("{row:?} {:?} {} {}", it.key_change(), it.begins_transaction(), it.ends_transaction())
            .replace("=.", "=0.")
    });
    assert_eq!(
        changes.collect::<Vec<_>>(),
        [
            "(id=1, price=0.50, origin=t) Some(Old) true false",
            "(id=3, price=0.50, origin=t) Some(New) false true"
        ]
    );
}

async fn errors_say_whether_to_retry(server: Server) {
    let proxy = Proxy::start(&server).await;
    let db = server.database().await;
    let job = db.job(&["t"]);
    assert_eq!(pipeline(&db, &job).run().await.unwrap_err().kind(), ErrorKind::InvalidJob);

    proxy.refuse(true);
    let unreachable =
        gauss_cdc::Job::builder(proxy.server.url(&db.name)).table("public.t").option("job.retry.times", 0);
    let outage =
        Pipeline::new(unreachable.build().unwrap().with_state_dir(job.state())).run().await.unwrap_err();
    assert!(outage.is_retryable(), "{outage}");
    assert!(
        std::error::Error::source(&outage).is_some_and(|cause| cause.is::<std::io::Error>()),
        "{outage:?}"
    );
}
