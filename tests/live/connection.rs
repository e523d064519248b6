//! What an SQL connection promises, on both servers.

use gauss_cdc::internals::Connection;

use crate::startup::one_table;
use crate::support::*;

const PGBOUNCER: Peer = Peer::Program("pgbouncer");

pub fn cases() -> Vec<Case> {
    vec![
        case!(settings_are_pinned_whatever_the_database_says),
        case!(a_connection_outlives_an_error_in_a_copy),
        case!(a_lock_timeout_may_be_retried).alone(),
        case!(dropping_a_connection_cancels_its_query),
        case!(a_pooler_is_named, "refusing").postgres_only().needs(PGBOUNCER),
        case!(a_pooler_is_named, "ignoring").postgres_only().needs(PGBOUNCER),
    ]
}

async fn settings_are_pinned_whatever_the_database_says(server: Server) {
    let db = server.database().await;
    for setting in ["DateStyle = 'German'", "TimeZone = 'Asia/Shanghai'", "bytea_output = 'escape'"] {
        db.execute(&format!("ALTER DATABASE {} SET {setting}", db.name)).await;
    }
    let sql = r"SELECT timestamptz '2024-03-09 16:05+08' || ' ' || 'a'::bytea::text || '\'";
    assert_eq!(db.session().value::<String>(sql).await, r"2024-03-09 08:05:00+00 \x61\");
}

async fn a_connection_outlives_an_error_in_a_copy(server: Server) {
    let db = server.database().await;
    db.execute("CREATE TABLE t (id int PRIMARY KEY)").await;
    let mut connection = Connection::open(&db.endpoint()).await.unwrap();
    for (rows, outcome) in [("1\nx\n", Err("22P02")), ("1\n2\n3\n4\n", Ok(4))] {
        let mut copy = connection.copy_in("COPY t FROM STDIN").await.unwrap();
        copy.send(rows.as_bytes()).await.unwrap();
        assert_eq!(copy.finish().await.as_ref().copied().map_err(|error| error.sqlstate().unwrap()), outcome);
    }

    let mut copy = connection.copy_out("COPY (SELECT 1 % (id - 4) FROM t) TO STDOUT").await.unwrap();
    let error = loop {
        match copy.fill().await {
            Ok(more) => assert!(more && copy.next_buffered().unwrap().is_some()),
            Err(error) => break error,
        }
    };
    assert_eq!(error.sqlstate(), Some("22012"));
    let count = connection.query_one("SELECT count(*) FROM t WHERE id > $1", &["0"]).await.unwrap();
    assert_eq!(count.text(0).unwrap(), "4");
}

async fn a_lock_timeout_may_be_retried(server: Server) {
    let db = server.database().await;
    db.execute("CREATE TABLE t (id int)").await;
    db.execute("BEGIN; LOCK TABLE t").await;
    let timeout = server.pick("lock_timeout", "lockwait_timeout");
    let error = db.session().try_execute(&format!("SET {timeout} = 50; SELECT * FROM t")).await.unwrap_err();
    assert!(error.is_retryable(), "{error:?}");
}

async fn dropping_a_connection_cancels_its_query(server: Server) {
    let db = server.database().await;
    let sleeping = "SELECT 1 FROM pg_stat_activity
                    WHERE datname = current_database() AND state = 'active' AND query LIKE 'SELECT pg_sleep%'";
    let mut connection = Connection::open(&db.endpoint()).await.unwrap();
    tokio::select! {
        outcome = connection.execute("SELECT pg_sleep(3600)") => panic!("{outcome:?}"),
        () = db.wait_for_row(sleeping) => {}
    }
    drop(connection);
    eventually("the query to end", async || db.query(sleeping).await.is_empty()).await;
}

/// Before 1.23, PgBouncer refuses the parameter that asks for replication, or ignores it if told to.
async fn a_pooler_is_named(server: Server, habit: &str) {
    let ((_db, job), scratch, port) = (one_table(&server).await, Scratch::new(), free_port());
    let Server { host, user, password, .. } = &server;
    let ignored = if habit == "ignoring" { "replication, options" } else { "extra_float_digits" };
    scratch.write("users", format!("{user:?} {password:?}\n"));
    let settings = format!(
        "[databases]\n* = host={host} port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
         unix_socket_dir =\nauth_type = md5\nauth_file = users\npidfile = pooler.pid\nlogfile = pooler.log\n\
         ignore_startup_parameters = {ignored}\n",
        server.port,
    );
    let settings = scratch.write("pooler.ini", settings);
    let mut pooler = scratch.command(PGBOUNCER.path().unwrap()).arg("-q").arg(settings).spawn().unwrap();
    eventually("the pooler", async || tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok())
        .await;

    let mut pooled = server.clone();
    (pooled.host, pooled.port) = ("127.0.0.1".to_owned(), port);
    let through = job.clone().via(&pooled);
    let (report, run) = (through.command("check").run().await, through.try_catch_up().await);
    pooler.kill().and_then(|()| pooler.wait()).unwrap();
    assert!(report.stdout.contains("seems to go through a pooler"), "{report}");
    let version = Invocation::of(PGBOUNCER.path().unwrap()).args(&["--version"]).run().await.stdout;
    if version.split('.').nth(1).unwrap().parse::<u32>().unwrap() < 23 {
        assert!(report.exited(2).stdout.contains("does not pass replication on"));
        run.exited(2).logged(&["does not pass replication on"]);
    }
    assert!(!job.command("check").run().await.stdout.contains("pooler"));
}
