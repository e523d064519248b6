//! DDL that commits on openGauss while an older transaction is open, which a decoder that starts then overlooks.

use gauss_cdc::internals::Lsn;

use crate::support::*;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(a_table_that_was_published_under_it_is_read_again),
        case!(later_ddl_does_not_hide_it),
        case!(it_is_found_after_the_old_transaction_has_ended),
        case!(ddl_that_the_decoder_reads_costs_nothing).since_opengauss(6),
    ];
    for plugin in ["pgoutput", "mppdb_decoding"] {
        let scenes = DDL.map(|(name, statement)| Scene { name, statement, plugin });
        cases.extend(scenes.map(|scene| case!(no_row_is_lost, scene)));
    }
    cases.into_iter().map(|case| case.opengauss_only().alone()).collect()
}

const DDL: [(&str, &str); 4] = [
    ("truncate", "TRUNCATE t"),
    ("vacuum", "VACUUM FULL t"),
    ("type", "ALTER TABLE t ALTER id TYPE bigint"),
    ("column", "TRUNCATE t; ALTER TABLE t ADD extra int DEFAULT 7"),
];

#[derive(Clone, Copy)]
struct Scene {
    name: &'static str,
    statement: &'static str,
    plugin: &'static str,
}

impl std::fmt::Display for Scene {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}::{}", self.name, self.plugin)
    }
}

/// A job on the tables `t` and `other`, with an old transaction open.
struct Stage {
    db: Database,
    job: Job,
    older: Session,
    output: String,
}

impl Stage {
    async fn new(server: &Server, plugin: &str) -> Self {
        let db = server.database().await;
        for table in ["t", "other", "later"] {
            db.create_table(table, "id int PRIMARY KEY, v text").await;
            db.execute(&format!("INSERT INTO {table} VALUES (1, 'first')")).await;
        }
        let job = db.job(&["t", "other"]).source("decoding.plugin.name", plugin);
        let job = job.source("schema-changes.enabled", true);
        let (output, older) = (job.catch_up().await.stdout, db.session());
        older.execute("START TRANSACTION; SELECT txid_current()").await;
        Self { db, job, older, output }
    }

    async fn move_slot(&mut self) {
        let mut process = self.job.streaming().await;
        self.wait_for_slot(&mut process).await;
        self.output += &process.stop().await.succeeded().stdout;
    }

    /// Waits until the slot restarts past all that has happened. A checkpoint logs such a place.
    async fn wait_for_slot(&self, process: &mut Running) {
        let end = self.db.wal_end().await;
        let restart =
            format!("SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = '{}'", self.job.slot);
        let has_moved = async |_: &Running| {
            self.db.execute("CHECKPOINT").await;
            self.db.value::<Lsn>(&restart).await >= end
        };
        process.wait_until("the slot to move", has_moved).await;
    }

    /// Has a decoder that starts at the slot go back to the old transaction's id, and then meet new rows.
    async fn write(&self, tables: &[&str], id: u32) {
        self.db.execute("CHECKPOINT").await;
        self.db.execute("CREATE TABLE unrelated (id int); DROP TABLE unrelated").await;
        for table in tables {
            self.db.execute(&format!("INSERT INTO {table} (id, v) VALUES ({id}, 'later')")).await;
        }
    }

    /// The other table goes on while the old transaction is open, and all is there once it has ended.
    async fn recover(self, tables: &[&str]) {
        let mut process = self.job.command("run").args(&["--until-caught-up"]).start();
        process.wait_for_log("overlooked is waiting for open write transactions").await;
        self.db.execute("INSERT INTO other VALUES (99, 'meanwhile')").await;
        process.wait_for_output("meanwhile").await;
        self.older.execute("COMMIT").await;
        let is_read = async |process: &Running| {
            self.db.execute("CHECKPOINT").await;
            process.stderr().contains("has been read")
        };
        process.wait_until("the new read", is_read).await;
        let last = process.finish().await.succeeded();
        assert!(!last.stderr.contains("public.other may have"), "{last}");
        self.db.assert_replays(tables, &(self.output + &last.stdout)).await;
    }
}

async fn no_row_is_lost(server: Server, Scene { statement, plugin, .. }: Scene) {
    let mut stage = Stage::new(&server, plugin).await;
    stage.db.execute(statement).await;
    stage.move_slot().await;
    stage.write(&["t", "other"], 2).await;
    stage.recover(&["t", "other"]).await;
}

async fn a_table_that_was_published_under_it_is_read_again(server: Server) {
    let mut stage = Stage::new(&server, "pgoutput").await;
    stage.db.execute(&format!("ALTER PUBLICATION {} ADD TABLE later", stage.job.slot)).await;
    stage.job = stage.job.tables(&["t", "other", "later"]);
    stage.move_slot().await;
    stage.write(&["later"], 2).await;
    stage.recover(&["t", "other", "later"]).await;
}

async fn later_ddl_does_not_hide_it(server: Server) {
    let stage = Stage::new(&server, "pgoutput").await;
    // The job never looks at the catalog, and gets no change that would make it.
    let mut process = stage.job.clone().source("table-discovery.interval.ms", 3_600_000).streaming().await;
    stage.db.execute("VACUUM FULL t").await;
    stage.wait_for_slot(&mut process).await;
    process.stop().await;
    stage.write(&["t"], 2).await;
    stage.db.execute("VACUUM FULL t").await;
    stage.recover(&["t", "other"]).await;
}

async fn it_is_found_after_the_old_transaction_has_ended(server: Server) {
    let mut stage = Stage::new(&server, "pgoutput").await;
    stage.db.execute("VACUUM FULL t").await;
    stage.move_slot().await;
    stage.write(&["t"], 2).await;
    stage.older.execute("COMMIT").await;
    let last = stage.job.catch_up().await.logged(&["whose DDL was overlooked"]);
    stage.db.assert_replays(&["t", "other"], &(stage.output + &last.stdout)).await;
}

async fn ddl_that_the_decoder_reads_costs_nothing(server: Server) {
    let mut stage = Stage::new(&server, "pgoutput").await;
    stage.older.execute("COMMIT").await;
    // One statement lies before the slot's restart point, and one after it under an older transaction.
    stage.db.execute("VACUUM FULL t").await;
    stage.move_slot().await;
    stage.older.execute("START TRANSACTION; SELECT txid_current()").await;
    stage.db.execute("VACUUM FULL t").await;
    stage.write(&["t"], 2).await;
    let output = stage.job.catch_up().await;
    assert_eq!(output.changes(), [r#"+I t {"id":2,"v":"later"}"#], "{output}");
}
