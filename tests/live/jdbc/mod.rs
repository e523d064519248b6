//! The `Jdbc` sink and `verify`.

/// A case for each kind of target: the source's own kind, and MySQL.
macro_rules! on_each_target {
    ($($function:ident),+ $(,)?) => {
        vec![$(case!($function, To::Same), case!($function, To::MySql).needs(MySql::PEER)),+]
    };
}

mod changes;
mod delivery;
mod destinations;
mod examples;
mod keys;
mod migrations;
mod reloads;
mod repair;
mod schema;
mod shards;
mod shop;
mod switching;
mod tables;
mod values;
mod verify;
mod way_back;

use crate::support::*;

pub fn cases() -> Vec<Case> {
    let files = [
        changes::cases,
        delivery::cases,
        destinations::cases,
        examples::cases,
        keys::cases,
        migrations::cases,
        reloads::cases,
        repair::cases,
        schema::cases,
        shards::cases,
        switching::cases,
        tables::cases,
        values::cases,
        verify::cases,
        way_back::cases,
    ];
    files.into_iter().flat_map(|cases| cases()).collect()
}

/// A source database with a table `t`, and an empty target.
async fn pair(server: &Server, to: To, columns: &str) -> (Database, Target) {
    let db = server.database().await;
    db.create_table("t", columns).await;
    (db, Target::new(server, to).await)
}

/// Runs SQL at the source, lets the job catch up, and expects the target's `t` to be the same.
async fn follow(db: &Database, target: &Target, job: &Job, sql: &str) {
    db.execute(sql).await;
    job.catch_up().await;
    target.assert_matches(db, &["t"]).await;
}

async fn resnapshot(job: &Job) {
    job.command("resnapshot").args(&["public.t"]).run().await.succeeded();
}

/// Expects the job to stop, and runs the statements that it asks for.
async fn obey(target: &Target, job: &Job) -> String {
    let stopped = job.try_catch_up().await.exited(1);
    let sql = stopped.stderr.rsplit_once("run the job again: ").and_then(|(_, rest)| rest.rsplit_once(';'));
    let (sql, _) = sql.unwrap_or_else(|| panic!("{stopped}"));
    target.execute(sql).await;
    sql.to_owned()
}

async fn verify(job: &Job) -> Finished {
    job.command("verify").run().await
}

async fn cutover(job: &Job) -> Finished {
    job.command("cutover").args(&["--quiet-for", "0"]).run().await
}
