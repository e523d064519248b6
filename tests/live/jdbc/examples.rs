//! The job files in `examples/`, and the manual's.

use std::path::Path;

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(the_example_runs, "postgres-to-postgres").postgres_only(),
        case!(the_example_runs, "postgres-to-opengauss").opengauss_only(),
        case!(the_example_runs, "opengauss-to-postgres").opengauss_only(),
        case!(the_example_runs, "opengauss-to-mysql").needs(MySql::PEER),
        case!(the_migration_of_the_example_is_made_and_undone),
        case!(the_manuals_job_runs),
        case!(the_shards_of_the_example_are_merged),
    ]
}

async fn the_example_runs(server: Server, name: &str) {
    let (from, target) = match name {
        "postgres-to-opengauss" => (Server::own_postgres(), Target::new(&server, To::Same).await),
        "opengauss-to-postgres" => (server, Target::new(&Server::own_postgres(), To::Same).await),
        "opengauss-to-mysql" => (server.clone(), Target::new(&server, To::MySql).await),
        _ => (server.clone(), Target::new(&server, To::Same).await),
    };
    let db = from.database().await;
    db.execute(include_str!("../../../sql/demo.sql")).await;
    let (folder, (url, user, password)) = (tempfile::tempdir().unwrap(), target.login());
    let variables = [
        format!("source={}:{}", from.host, from.port),
        format!("database={}", db.name),
        format!("source_user={}", from.user),
        format!("source_password={}", from.password),
        format!("slot={}", db.name),
        format!("target={}", url.split_once("://").unwrap().1),
        format!("target_user={user}"),
        format!("target_password={password}"),
    ];
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("examples/{name}.conf"));
    let command =
        |words| gauss_cdc(words).args(&[&file]).args(&["-i", &variables.join(",")]).in_folder(folder.path());
    command(&["check"]).run().await.succeeded();
    for sql in ["SELECT 1", "DELETE FROM shop.orders WHERE id = 1"] {
        db.execute(sql).await;
        let finished = command(&["run", "--until-caught-up"]).run().await.succeeded();
        assert!(!finished.stderr.contains(".conf:"), "{finished}");
        command(&["verify"]).run().await.succeeded();
    }
    let table = if let Target::MySql(_) = target { "orders" } else { "shop.orders" };
    assert_eq!(target.rows(&format!("SELECT count(*) FROM {table}")).await, ["2"]);
}

/// The steps of docs/migration.md.
async fn the_migration_of_the_example_is_made_and_undone(server: Server) {
    let from = if server.is_opengauss() { Server::own_postgres() } else { server.clone() };
    let (old, new, folder) = (from.database().await, server.database().await, tempfile::tempdir().unwrap());
    old.execute("CREATE SCHEMA shop; CREATE TABLE shop.t (id serial PRIMARY KEY, v text DEFAULT 'a')").await;
    let place = |side: &str, db: &Database| {
        let Server { host, port, user, password, .. } = &db.server;
        format!("{side}={host}:{port}/{},{side}_user={user},{side}_password={password}", db.name)
    };
    let variables = format!("{},{},slot={}", place("old", &old), place("new", &new), old.name);
    let command = |words, name: &str| {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("examples/{name}.conf"));
        gauss_cdc(words).args(&[&file]).args(&["-i", &variables]).in_folder(folder.path())
    };
    let (insert, cutover) =
        ("INSERT INTO shop.t DEFAULT VALUES RETURNING id, v", &["cutover", "--quiet-for", "0"]);
    command(&["check"], "migration").run().await.succeeded();
    let mut forth = command(&["run"], "migration").start();
    forth.wait_for_log("streaming from").await;
    assert_eq!(old.rows(insert).await, ["1|a"]);
    command(cutover, "migration").run().await.succeeded();
    let mut back = command(&["run"], "migration-back").start();
    back.wait_for_log("streaming from").await;
    assert_eq!(new.rows(insert).await, ["2|a"]);
    command(cutover, "migration-back").run().await.succeeded();
    assert_eq!(old.rows(insert).await, ["3|a"]);
    for (running, name) in [(forth, "migration"), (back, "migration-back")] {
        let finished = running.stop().await.succeeded();
        assert!(!finished.stderr.contains(".conf:"), "{finished}");
        command(&["drop"], name).run().await.succeeded();
    }
}

async fn the_shards_of_the_example_are_merged(server: Server) {
    let (east, west) = tokio::join!(server.database(), server.database());
    for (db, table, id) in [(&east, 0, 1), (&east, 1, 2), (&west, 0, 3), (&west, 1, 4)] {
        db.execute(if table == 0 { "CREATE SCHEMA shop" } else { "SELECT 1" }).await;
        db.create_table(&format!("shop.orders_{table}"), "id int PRIMARY KEY").await;
        db.execute(&format!("INSERT INTO shop.orders_{table} VALUES ({id})")).await;
    }
    let (folder, target) = (tempfile::tempdir().unwrap(), Target::new(&server, To::Same).await);
    let Server { host, port, user, password, .. } = &server;
    let variables = format!(
        "east={host}:{port}/{0},east_slot={0},west={host}:{port}/{1},west_slot={1},source_user={user},\
         source_password={password},target={2},target_user={user},target_password={password}",
        east.name,
        west.name,
        target.login().0.split_once("://").unwrap().1,
    );
    let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/merge-shards.conf");
    let command = |words| gauss_cdc(words).args(&[&file]).args(&["-i", &variables]).in_folder(folder.path());
    command(&["check"]).run().await.succeeded();
    for sql in ["SELECT 1", &server.emptying(&["shop.orders_1"]).await] {
        east.execute(sql).await;
        let finished = command(&["run", "--until-caught-up"]).run().await.succeeded();
        assert!(!finished.stderr.contains(".conf:"), "{finished}");
        command(&["verify"]).run().await.succeeded();
    }
    assert_eq!(target.rows("SELECT id FROM orders ORDER BY id").await, ["1", "3", "4"]);
}

/// The options of the example in SeaTunnel's manual for `Opengauss-CDC`, which writes beside its source.
async fn the_manuals_job_runs(server: Server) {
    let db = server.database_with("A", "UTF8").await;
    db.execute("CREATE SCHEMA inventory").await;
    let tables = ["opengauss_cdc_table_1", "opengauss_cdc_table_2"];
    for table in tables {
        db.create_table(&format!("inventory.{table}"), "id int PRIMARY KEY, f_date date, f_text varchar(9)")
            .await;
        db.execute(&format!("INSERT INTO inventory.{table} VALUES (1, '2024-03-09', 'a'), (2, NULL, 'b')"))
            .await;
    }
    let (Server { host, port, user, password, .. }, name) = (&server, &db.name);
    let text = format!(
        r#"env {{
          execution.parallelism = 1
          job.mode = "STREAMING"
          checkpoint.interval = 5000
          read_limit.bytes_per_second=7000000
          read_limit.rows_per_second=400
        }}
        source {{
          Opengauss-CDC {{
            plugin_output = "customers_opengauss_cdc"
            username = "{user}"
            password = "{password}"
            database-names = ["{name}"]
            table-names = ["{name}.inventory.opengauss_cdc_table_1","{name}.inventory.opengauss_cdc_table_2"]
            url = "jdbc:postgresql://{host}:{port}/{name}"
            decoding.plugin.name = "pgoutput"
            slot.name = "{name}"
          }}
        }}
        transform {{
        }}
        sink {{
          jdbc {{
            plugin_input = "customers_opengauss_cdc"
            url = "jdbc:postgresql://{host}:{port}/{name}"
            driver = "org.postgresql.Driver"
            user = "{user}"
            password = "{password}"
            compatible_mode="postgresLow"
            generate_sink_sql = true
            database = "{name}"
            schema = "inventory"
            tablePrefix = "sink_"
            primary_keys = ["id"]
          }}
        }}"#
    );
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("job.conf"), text).unwrap();
    for sql in ["SELECT 1", "UPDATE inventory.opengauss_cdc_table_2 SET id = id + 10"] {
        db.execute(sql).await;
        let run = gauss_cdc(&["run", "job.conf", "--until-caught-up"]).in_folder(folder.path()).run().await;
        assert!(!run.succeeded().stderr.contains("job.conf:"));
        for table in tables {
            let rows = |prefix| format!("SELECT t::text FROM inventory.{prefix}{table} t ORDER BY id");
            assert_eq!(db.column(&rows("sink_")).await, db.column(&rows("")).await);
        }
    }
}
