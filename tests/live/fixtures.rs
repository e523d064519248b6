//! The checks that the other cases rely on can fail.

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_strict_replay_notices_each_kind_of_fault).postgres_only(),
        case!(writers_change_every_table),
        case!(the_proxy_cuts_connections_and_takes_new_ones),
    ]
}

async fn a_strict_replay_notices_each_kind_of_fault(server: Server) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, v text").await;
    db.execute("INSERT INTO t VALUES (1, 'b')").await;
    let line = |kind: &str, value: &str| {
        format!(r#"{{"kind":"{kind}","table":"{}","row":{{"id":1,"v":"{value}"}}}}"#, db.qualify("t")) + "\n"
    };
    // Each output, its lost and repeated rows, and whether it converges by key.
    for (output, faults, converges) in [
        (line("+I", "a") + &line("-U", "a") + &line("+U", "b"), (0, 0), true),
        (line("+I", "b") + &line("+I", "b"), (0, 1), true),
        (line("+I", "x") + &line("-U", "a") + &line("+U", "b"), (1, 0), true),
        (line("+I", "a"), (1, 1), false),
        (String::new(), (1, 0), false),
    ] {
        let verdict = Replica::strict(&db, &["t"]).await.apply(&output).compare(&db).await;
        assert_eq!((verdict.lost, verdict.repeated), faults, "{output}");
        let verdict = Replica::converging(&db, &["t"]).await.apply(&output).compare(&db).await;
        assert_eq!(verdict.is_exact(), converges, "{output}");
    }
}

async fn writers_change_every_table(server: Server) {
    let db = server.database().await;
    let workload = Workload::create(&db, Shape::ALL, 100).await;
    workload.commit(&db, 4, 1, 200).await;
    for table in workload.tables() {
        assert!(db.value::<u32>(&format!("SELECT count(*) FROM {table} WHERE n > 0")).await > 0, "{table}");
    }
}

async fn the_proxy_cuts_connections_and_takes_new_ones(server: Server) {
    let proxy = Proxy::start(&server).await;
    let session = proxy.server.session();
    session.execute("SELECT 1").await;
    proxy.cut();
    eventually("the cut", async || session.try_execute("SELECT 1").await.is_err()).await;
    assert_eq!(session.value::<u8>("SELECT 7").await, 7);
}
