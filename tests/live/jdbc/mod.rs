//! The `Jdbc` sink and `verify`.

/// A case for each kind of target: the source's own kind, and MySQL.
macro_rules! on_each_target {
    ($($function:ident),+ $(,)?) => {
        vec![$(case!($function, To::Same), case!($function, To::MySql).needs(MySql::PEER)),+]
    };
}

mod changes;
mod delivery;
mod examples;
mod reloads;
mod tables;
mod values;
mod verify;

use crate::support::*;

pub fn cases() -> Vec<Case> {
    let files = [
        changes::cases,
        delivery::cases,
        examples::cases,
        reloads::cases,
        tables::cases,
        values::cases,
        verify::cases,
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

async fn verify(job: &Job) -> Finished {
    job.command("verify").run().await
}
