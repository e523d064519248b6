//! Seeded migrations, writes, stops and kills against a `Jdbc` copy.
//!
//! With `schema-changes.enabled` the copy must end equal to the source with no one's help. Without it the
//! draws also change the destination and restore the source, and the job may stop: but then it must name a fix,
//! and the copy must be equal once that is applied.

mod schema;

use std::collections::BTreeMap;

use fastrand::Rng;
use schema::Schema;

use crate::support::*;

const DRAWS_IN_A_ROUND: usize = 25;
const MOST_FIXES: usize = 12;

pub fn cases() -> Vec<Case> {
    let mut cases = vec![case!(faults_and_restores_end_right).opengauss_only().own_cluster()];
    for to in [To::Same, To::MySql] {
        let each =
            [case!(are_followed, to).alone(), case!(faults_end_right_or_in_a_stop_with_a_fix, to).alone()];
        cases.extend(each.map(|case| if to == To::MySql { case.needs(MySql::PEER) } else { case }));
    }
    cases
}

async fn are_followed(server: Server, to: To) {
    run(&server, to, true, setting("MIGRATIONS")).await;
}

async fn faults_end_right_or_in_a_stop_with_a_fix(server: Server, to: To) {
    run(&server, to, false, setting("FAULTS")).await;
}

/// The case above draws restores only where it has a cluster of its own, as on PostgreSQL.
async fn faults_and_restores_end_right(server: Server) {
    run(&server, To::Same, false, setting("FAULTS")).await;
}

async fn run(server: &Server, to: To, follows: bool, draws: Option<usize>) {
    // A restore of the source must leave the target as it is.
    let targets = if follows || !server.has_own_cluster() || to == To::MySql {
        server.clone()
    } else {
        server.another()
    };
    let mut tally = BTreeMap::new();
    for seed in
        (setting("SEED").unwrap_or(0)..).take(draws.map_or(1, |draws| draws.div_ceil(DRAWS_IN_A_ROUND)))
    {
        let (db, mut rng) = (server.database().await, Rng::with_seed(seed));
        let (schema, target) = (Schema::create(&db, &mut rng).await, Target::new(&targets, to).await);
        let plugin = server.pick("pgoutput", ["pgoutput", "mppdb_decoding"][seed as usize % 2]);
        let job = (db.job(&[]).source("table-pattern", format!(r"{}\.public\.m_.*", db.name)))
            .source("decoding.plugin.name", plugin)
            .source("schema-changes.enabled", follows)
            .source("table-discovery.interval.ms", rng.choice([30, 2000]).unwrap())
            .env("checkpoint.interval", rng.choice([20, 1000]).unwrap())
            .env("job.retry.interval.seconds", 0);
        let (log, process, backup) = (format!("seed {seed}\n"), None, None);
        let mut round = Round {
            db,
            targets: &targets,
            to,
            target,
            job,
            follows,
            schema,
            rng,
            process,
            backup,
            log,
            tally: &mut tally,
        };
        round.play().await;
        round.job().command("drop").run().await.succeeded();
    }
    println!("\n{:?} {to}: {tally:?}", server.kind);
}

struct Round<'a> {
    db: Database,
    targets: &'a Server,
    to: To,
    target: Target,
    /// Without its sink.
    job: Job,
    follows: bool,
    schema: Schema,
    rng: Rng,
    process: Option<Running>,
    /// The schema of the source's cold backup.
    backup: Option<Schema>,
    log: String,
    tally: &'a mut BTreeMap<&'static str, usize>,
}

impl Round<'_> {
    fn job(&self) -> Job {
        self.job.clone().sink(self.target.sink(""))
    }

    fn note(&mut self, kind: &'static str) {
        self.log += &format!("-- {kind}\n");
        *self.tally.entry(kind).or_default() += 1;
    }

    async fn play(&mut self) {
        self.catch_up().await;
        for _ in 0..DRAWS_IN_A_ROUND {
            if self.process.is_none() && self.rng.bool() {
                self.log += "-- start\n";
                self.process = Some(self.job().start());
            }
            self.write().await;
            match self.rng.u8(..if self.follows { 1 } else { 24 }) {
                20 => self.change_destination().await,
                21 | 22 if self.db.server.has_own_cluster() => self.back_up_or_restore().await,
                _ => {
                    self.note("migrations");
                    for statement in self.schema.migrate(&mut self.rng) {
                        self.execute(&statement).await;
                    }
                }
            }
            self.write().await;
            match self.rng.u8(..10) {
                0 | 1 => self.end(Signal::Kill).await,
                2 => self.end(Signal::Terminate).await,
                3 | 4 => self.catch_up().await,
                _ => {}
            }
        }
        self.catch_up().await;
    }

    async fn execute(&mut self, sql: &str) {
        self.log += &format!("{sql};\n");
        // The job's brief lock to publish a table may deadlock with a migration of several.
        while let Err(error) = self.db.try_execute(sql).await {
            assert!(error.to_string().contains("deadlock"), "{}\n{error}", self.log);
        }
    }

    async fn write(&mut self) {
        for _ in 0..self.rng.u8(..3) {
            let sql = self.schema.write(&mut self.rng);
            self.execute(&sql).await;
        }
        if self.process.is_some() {
            tokio::time::sleep(std::time::Duration::from_millis(self.rng.u64(..150))).await;
        }
    }

    async fn end(&mut self, signal: Signal) {
        let Some(mut process) = self.process.take() else { return };
        if process.is_running() {
            self.note(if matches!(signal, Signal::Kill) { "kills" } else { "stops" });
            process.signal(signal);
        }
        let ended = process.finish().await;
        self.keep(&ended);
        assert!(!self.follows || ended.crashed() || ended.status.success(), "{}", self.log);
    }

    fn keep(&mut self, ended: &Finished) {
        self.log += &ended.stderr;
        *self.tally.entry("re-reads").or_default() += ended.stderr.matches("is read again").count();
        assert!(!ended.stderr.contains("panicked"), "{}", self.log);
    }

    async fn change_destination(&mut self) {
        self.end(Signal::Terminate).await;
        self.note("destinations");
        if self.rng.bool() {
            self.target = Target::new(self.targets, self.to).await;
        } else {
            self.target.execute(&format!("DROP TABLE IF EXISTS {}", self.schema.tables[0].name)).await;
        }
    }

    async fn back_up_or_restore(&mut self) {
        self.end(Signal::Terminate).await;
        self.db.disconnect().await;
        if let Some(schema) = self.backup.take() {
            self.note("restores");
            self.db.server.cluster().restore();
            self.schema = schema;
            // Takes the WAL past the checkpoint.
            self.execute("CREATE TABLE filler AS SELECT generate_series(1, 40000); DROP TABLE filler").await;
        } else {
            self.log += "-- backup\n";
            self.db.server.cluster().back_up();
            self.backup = Some(self.schema.clone());
        }
    }

    async fn catch_up(&mut self) {
        self.end(Signal::Terminate).await;
        for fixes in 0.. {
            self.log += "-- catch up\n";
            let ended = self.job().try_catch_up().await;
            self.keep(&ended);
            if ended.status.success() {
                break;
            }
            assert!(!self.follows && fixes < MOST_FIXES && !ended.crashed(), "{}", self.log);
            self.apply_fix(&ended.stderr[ended.stderr.to_lowercase().rfind("error").unwrap_or(0)..]).await;
        }
        self.note("comparisons");
        for table in &self.schema.tables {
            let query = format!("SELECT {} FROM {}", table.column_names().join(", "), table.name);
            let [expected, found] =
                [self.db.rows(&query).await, self.target.rows(&query).await].map(comparable);
            assert!(expected == found, "{}\n{query}\nsource: {expected:#?}\ncopy: {found:#?}", self.log);
            let width = self
                .target
                .rows(&format!("SELECT * FROM {} LIMIT 1", table.name))
                .await
                .pop()
                .map(|row| row.split('|').count());
            assert!(
                !self.follows || width.is_none_or(|width| width == table.column_names().len()),
                "{}\n{query}",
                self.log
            );
        }
    }

    /// Does what the message says: its SQL on the target, or else a `resnapshot` of the tables that it names.
    async fn apply_fix(&mut self, message: &str) {
        self.note("fixes");
        let starts = [
            "ALTER TABLE ",
            "DROP TABLE ",
            "DROP INDEX ",
            "CREATE UNIQUE INDEX ",
            "DELETE FROM ",
            "TRUNCATE ",
        ];
        let statement = |part: &str| {
            starts.iter().filter_map(|start| part.find(start)).min().map(|at| part[at..].to_owned())
        };
        let statements: Vec<_> =
            message.split_inclusive(';').filter(|part| part.ends_with(';')).filter_map(statement).collect();
        for sql in &statements {
            self.log += &format!("-- on the target: {sql}\n");
            self.target.execute(sql).await;
        }
        if statements.is_empty() {
            let named = self
                .schema
                .tables
                .iter()
                .map(|table| self.db.qualify(&table.name))
                .filter(|name| message.contains(name));
            let tables = if message.contains("'*'") { vec!["*".to_owned()] } else { named.collect() };
            assert!(
                message.contains("gauss-cdc resnapshot") && !tables.is_empty(),
                "{}\nno fix is named",
                self.log
            );
            for table in tables {
                self.job().command("resnapshot").args(&[table]).run().await.succeeded();
            }
        }
    }
}

/// In order, and without the zeros that only some servers print around a fraction.
fn comparable(rows: Vec<String>) -> Vec<String> {
    let trim = |value: &str| {
        if value.contains('.') { value.trim_matches('0').trim_end_matches('.') } else { value }.to_owned()
    };
    let mut rows: Vec<_> =
        rows.iter().map(|row| Vec::from_iter(row.split('|').map(trim)).join("|")).collect();
    rows.sort();
    rows
}
