//! The tables, changes and jobs of the fixtures. To change them is to invalidate the fixtures.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use gauss_cdc::internals::kafka::Mock;
use rdkafka::producer::BaseRecord;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::kafka::broker::{CHECKPOINTS, ogg_block};
use crate::kafka::committed;
use crate::support::*;

/// They are read in this order, so a stop within `orders` leaves one done and one unread.
pub const TABLES: [&str; 3] = ["accounts", "orders", "visits"];
pub const COLUMNS: [&str; 3] = ["id int PRIMARY KEY, v text", "id int PRIMARY KEY, v text", "id int, v text"];

/// A job with one sink of each kind.
pub struct Scene {
    pub db: Database,
    pub target: Target,
    pub kafka: Mock,
    pub job: Job,
}

/// A point of a server's history.
#[derive(Serialize, Deserialize)]
pub struct Mark {
    pub lsn: u64,
    /// The next commit sequence number; 0 on PostgreSQL.
    pub csn: u64,
}

/// All that a checkpoint takes from the server that it was written on.
#[derive(Serialize, Deserialize)]
pub struct Origin {
    pub database: String,
    pub slot: String,
    pub system_id: u64,
    pub timeline: u64,
    /// Of the tables, and of their entries in the publication.
    pub oids: Vec<u64>,
    /// One before each [`Scene::write`], and one at the end.
    pub marks: Vec<Mark>,
}

impl Scene {
    pub async fn new(server: &Server) -> Self {
        let (db, target) = (server.database().await, Target::new(server, To::Same).await);
        for ((table, columns), rows) in TABLES.into_iter().zip(COLUMNS).zip([3, 30, 3]) {
            db.create_table(table, columns).await;
            db.execute(&format!(
                "INSERT INTO {table} SELECT 10 * g, 'first' FROM generate_series(1, {rows}) g"
            ))
            .await;
        }
        let kafka = Mock::with(&[("out", 1), (CHECKPOINTS, 1)]);
        let job = db.job(&TABLES).source("snapshot.split.size", 5).printing("rows").writing_files("rows");
        let job = job.sink(target.sink("is_exactly_once = true")).sink(format!(
            "Kafka {{ {}, topic = out, format = rows, semantics = EXACTLY_ONCE }}",
            kafka.option()
        ));
        Self { db, target, kafka, job }
    }

    /// Where the fixture of this history is, for this kind of server.
    pub fn folder(&self, root: &Path, history: &str) -> PathBuf {
        root.join(self.db.server.pick("postgres", "opengauss")).join(history)
    }

    /// Changes `orders` throughout, moves a row from each end to the other, and touches the other
    /// tables. `round` is a digit from 1.
    pub async fn write(&self, round: usize) {
        let (low, high) = (round, 300 + round);
        self.db
            .execute(&format!(
                "UPDATE accounts SET v = 'round {round}' WHERE id = 10;
                 UPDATE orders SET v = 'round {round}' WHERE id IN (10, 100, 300);
                 INSERT INTO orders VALUES ({low}, 'low'), ({high}, 'high');
                 UPDATE orders SET id = 1000 + id WHERE id = 20 + 10 * {round};
                 UPDATE orders SET id = -id WHERE id = 290 - 10 * {round};
                 DELETE FROM orders WHERE id IN ({low} - 1, {high} - 1);
                 INSERT INTO visits VALUES ({round}, 'visit')"
            ))
            .await;
    }

    pub async fn mark(&self) -> Mark {
        let csn = match self.db.server.is_opengauss() {
            true => {
                self.db.query("SELECT * FROM pg_export_snapshot_and_csn()").await[0].text(1).unwrap().into()
            }
            false => "0".to_owned(),
        };
        Mark { lsn: self.db.wal_end().await.0, csn: u64::from_str_radix(&csn, 16).unwrap() }
    }

    pub async fn origin(&self, marks: Vec<Mark>) -> Origin {
        let members = "SELECT prrelid, oid FROM pg_publication_rel ORDER BY prrelid::regclass::text";
        let members = self.db.query(members).await;
        Origin {
            database: self.db.name.clone(),
            slot: self.job.slot.clone(),
            system_id: self.db.value::<i64>("SELECT system_identifier FROM pg_control_system()").await as u64,
            timeline: self.db.value("SELECT timeline_id FROM pg_control_checkpoint()").await,
            oids: members.iter().flat_map(|member| [0, 1].map(|at| member.parse(at).unwrap())).collect(),
            marks,
        }
    }

    pub fn manifest(&self) -> PathBuf {
        self.job.path(&format!("files/.gauss-cdc-{}.localfile/.manifest", self.job.slot))
    }

    pub fn transactional_id(&self) -> String {
        format!("gauss-cdc-{}.kafka", self.job.slot)
    }

    /// The committed messages of the Kafka sink, one a line.
    pub fn messages(&self) -> String {
        committed::read(&self.kafka.servers, "out", 0).into_iter().map(|line| line + "\n").collect()
    }

    /// Each row of the Jdbc sink, with the transaction that wrote it.
    pub async fn target_versions(&self) -> HashMap<String, String> {
        let selects = TABLES.map(|table| format!("SELECT '{table}', id, v, xmin::text FROM {table}"));
        let rows = self.target.rows(&selects.join(" UNION ALL ")).await;
        rows.iter()
            .map(|row| row.rsplit_once('|').unwrap())
            .map(|(row, by)| (row.into(), by.into()))
            .collect()
    }
}

/// A job that prints a topic of two partitions.
pub struct Relay {
    kafka: Mock,
    folder: TempDir,
}

impl Relay {
    /// How many messages had been read when the fixture was recorded.
    pub const RECORDED: i32 = 7;

    pub fn new() -> Self {
        let (kafka, folder) = (Mock::with(&[("in", 2)]), tempfile::tempdir().unwrap());
        let source = ogg_block(&kafka, "in", "consumer.group = relay");
        let job = format!("env {{ job.mode = STREAMING }}\nsource {{ {source} }}\nsink {{ Console {{}} }}");
        fs::write(folder.path().join("job.conf"), job).unwrap();
        Self { kafka, folder }
    }

    pub fn state(&self) -> PathBuf {
        self.folder.path().join("state")
    }

    pub fn send(&self, ids: Range<i32>) {
        let insert = |id| (id, format!(r#"{{"table":"d.s.t","op_type":"I","after":{{"id":{id}}}}}"#));
        let values: Vec<_> = ids.map(insert).collect();
        let records =
            values.iter().map(|(id, value)| BaseRecord::to("in").partition(id % 2).payload(value.as_bytes()));
        self.kafka.send(records);
    }

    pub async fn catch_up(&self, program: impl AsRef<OsStr>) -> Finished {
        let run = Invocation::of(program).args(&["run", "job.conf", "--state", "state", "--until-caught-up"]);
        run.in_folder(self.folder.path()).run().await.succeeded()
    }
}
