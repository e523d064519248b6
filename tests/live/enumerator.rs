//! A first snapshot whose splits the caller reads.

use std::sync::{Arc, Mutex};

use gauss_cdc::internals::{Encoder, FormatOptions, Messages};
use gauss_cdc::{
    Assignment, Batch, Checkpoint, ErrorKind, Format, Pipeline, Result, Sink, SinkContext, SplitReader,
    async_trait,
};

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_example_reads_splits_in_other_processes),
        case!(a_transactional_host_gets_each_row_once_though_it_abandons_splits),
        case!(an_enumerator_needs_one_sink_of_the_callers),
    ]
}

fn job_of(db: &Database, job: &Job, tables: &[&str]) -> gauss_cdc::Job {
    let builder = tables
        .iter()
        .fold(gauss_cdc::Job::builder(db.url()), |job, table| job.table(format!("public.{table}")));
    let options = [
        ("snapshot.split.size", 40),
        ("checkpoint.interval", 10),
        ("job.retry.times", 100),
        ("job.retry.interval.seconds", 0),
    ];
    let builder = options.iter().fold(builder, |job, &(name, value)| job.option(name, value));
    builder.slot(&job.slot).build().unwrap().with_state_dir(job.state())
}

async fn the_example_reads_splits_in_other_processes(server: Server) {
    let db = server.database().await;
    db.create_numbered("t", 350).await;
    let job = db.job(&["t"]);
    let run = async || crate::embedding::example("split_readers", &db, &job).run().await.succeeded().stdout;
    let ids: Vec<_> = run()
        .await
        .lines()
        .map(|line| line.split(['=', ',']).nth(1).unwrap().parse::<u32>().unwrap())
        .collect();
    assert_eq!(ids, Vec::from_iter(1..=350));
    db.execute("INSERT INTO t VALUES (0, 'streamed')").await;
    assert_eq!(run().await, format!("Insert {} (id=0, v=streamed)\n", db.qualify("t")));
}

/// Batches that count once they are committed.
#[derive(Clone, Default)]
struct Destination(Arc<Mutex<Content>>);

/// The batches, how many of them are committed, and with which checkpoint.
type Content = (Vec<Arc<Batch>>, usize, Option<Checkpoint>);

#[async_trait]
impl Sink for Destination {
    async fn open(&mut self, _context: &SinkContext) -> Result<Option<Checkpoint>> {
        let (batches, committed, checkpoint) = &mut *self.0.lock().unwrap();
        batches.truncate(*committed);
        Ok(checkpoint.clone())
    }

    fn is_transactional(&self) -> bool {
        true
    }

    async fn write(&mut self, batch: Arc<Batch>) -> Result<()> {
        self.0.lock().unwrap().0.push(batch);
        Ok(())
    }

    async fn commit(&mut self, new: &Checkpoint) -> Result<()> {
        let (batches, committed, checkpoint) = &mut *self.0.lock().unwrap();
        (*committed, *checkpoint) = (batches.len(), Some(new.clone()));
        Ok(())
    }
}

impl Destination {
    /// What is committed, in the format `rows`.
    fn output(&self) -> String {
        let (batches, committed, _) = &*self.0.lock().unwrap();
        let (mut encoder, mut lines) =
            (Encoder::new(&FormatOptions::new(Format::Rows)), Messages::lines("\n"));
        for change in batches[..*committed].iter().flat_map(|batch| batch.changes()) {
            encoder.encode(change, &mut lines).unwrap();
        }
        String::from_utf8(lines.as_bytes().to_vec()).unwrap()
    }

    async fn read(&self, reader: &mut SplitReader, assignment: &Assignment) -> Result<()> {
        let split = serde_json::from_str(&serde_json::to_string(assignment.split()).unwrap()).unwrap();
        reader.read(&split, |batch| async { self.clone().write(batch).await }).await
    }
}

async fn a_transactional_host_gets_each_row_once_though_it_abandons_splits(server: Server) {
    let db = server.database().await;
    let workload = Workload::create(&db, Shape::ALL, 300).await;
    let mut writers = workload.write(&db, 2, 5).await;
    let (files, destination) = (db.job(&[]), Destination::default());
    let job = job_of(&db, &files, &workload.tables());
    let pipeline = || Pipeline::new(job.clone()).until_caught_up(true).with_sink(destination.clone());

    let (mut first, mut reader, mut count) = (pipeline(), SplitReader::new(&job).unwrap(), 0);
    let mut enumerator = first.enumerate();
    let running = tokio::spawn(first.run());
    while let Some(assignment) = within("a split", enumerator.next()).await {
        count += 1;
        let outcome = destination.read(&mut reader, &assignment).await;
        writers.advance(2).await;
        if outcome.is_ok() && ![4, 12, 20].contains(&count) {
            assignment.finish();
        }
    }
    running.await.unwrap().unwrap();
    writers.stop().await;
    pipeline().run().await.unwrap();
    assert!(count > 25);
    db.assert_replays(&workload.tables(), &destination.output()).await;
}

async fn an_enumerator_needs_one_sink_of_the_callers(server: Server) {
    let db = server.database().await;
    let mut pipeline = Pipeline::new(job_of(&db, &db.job(&[]), &["t"]));
    let mut enumerator = pipeline.enumerate();
    assert_eq!(pipeline.run().await.unwrap_err().kind(), ErrorKind::InvalidJob);
    assert!(enumerator.next().await.is_none());
}
