//! The language of the `Sql` transform, on the text that real servers send.

mod generated;

use generated::expressions_give_what_postgres_computes;

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(expressions_give_what_postgres_computes).postgres_only(),
        case!(snapshot_and_stream_compute_alike),
        case!(mistakes_are_found_before_anything_runs),
        case!(a_failure_shows_no_value),
    ]
}

fn sql(db: &Database, query: &str) -> Job {
    db.job(&["t"]).transform(format!("Sql {{ query = \"\"\"{query}\"\"\" }}"))
}

async fn snapshot_and_stream_compute_alike(server: Server) {
    let db = server.database().await;
    let columns = "id int PRIMARY KEY, status char(8), price numeric(6, 2), ratio float4, seen timestamptz, \
                   raw bytea, tags int[], paid bool";
    db.create_table("t", columns).await;
    let insert = |id: u32, status: &str| {
        format!(
            "INSERT INTO t VALUES ({id}, '{status}', -0.5, 0.1, '2024-03-09 20:05:00+00', 'abc', '{{3,11}}', true)"
        )
    };
    let query =
        "SELECT id, status || '!' AS s, price * 3 AS p, CAST(ratio AS STRING) AS r, CAST(seen AS DATE) AS d,
                        LEFT(MD5(raw), 6) AS m, SPLIT(ARRAY_MAX(tags) || ',b', ',') AS a
                 FROM dual WHERE status = 'paid' AND paid AND price < 0";
    let job = sql(&db, query).source("server-time-zone", "Asia/Shanghai");
    let row = |kind: &str, id: u32| {
        format!(
            r#"{kind} t {{"id":{id},"s":"paid!","p":-1.50,"r":"0.1","d":"2024-03-10","m":"900150","a":["11","b"]}}"#
        )
    };

    db.execute(&[insert(1, "paid"), insert(2, "open")].join(";")).await;
    assert_eq!(job.catch_up().await.changes(), [row("+I", 1)]);
    db.execute(&[insert(3, "paid"), insert(4, "open")].join(";")).await;
    db.execute("UPDATE t SET price = NULL WHERE id = 1").await;
    assert_eq!(job.catch_up().await.changes(), [row("+I", 3), row("-D", 1)]);
}

async fn mistakes_are_found_before_anything_runs(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, email text").await;
    let offline =
        sql(&db, "SELECT uper(email) FROM t").command("check").args(&["--offline"]).run().await.exited(2);
    assert!((offline.stdout + &offline.stderr).contains("Did you mean UPPER?"));

    let job = sql(&db, "SELECT id FROM t WHERE emial = 'a'");
    job.command("check").args(&["--offline"]).run().await.succeeded();
    let online = job.command("check").run().await.exited(2);
    assert!((online.stdout + &online.stderr).contains("no column emial (did you mean email?)"));
}

async fn a_failure_shows_no_value(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, card text").await;
    db.execute("INSERT INTO t VALUES (1, 'secret')").await;
    let failed = sql(&db, "SELECT id, CAST(card AS INT) AS number FROM t").try_catch_up().await.exited(1);
    let failed = failed.logged(&["public.t", "column number", "CAST fails: the text is not an integer"]);
    assert!(!failed.stderr.contains("secret"), "{}", failed.stderr);
}
