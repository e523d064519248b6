//! openGauss in mode B with the dolphin extension, as a source and as a target.

use std::fmt::Write;
use std::time::Duration;

use gauss_cdc::internals::{
    Charset, Connection, DecoderSetup, Endpoint, Event, Frame, Plugin, Replication, SlotKind,
};

use crate::support::*;

/// `parallel` is `mppdb_decoding` with several workers.
const PLUGINS: [&str; 3] = ["pgoutput", "mppdb_decoding", "parallel"];

pub fn cases() -> Vec<Case> {
    let mut cases = vec![
        case!(debezium_takes_long_times_and_refuses_the_zero_date),
        case!(columns_that_do_not_print_as_stored_are_named),
        case!(postgres_refuses_what_only_mysql_can_hold),
        case!(a_target_alters_no_value),
        case!(a_target_that_ignores_case_loses_no_row),
        case!(a_target_keeps_the_numbers_and_times_that_it_would_fill_in),
        case!(every_type_is_copied, "to_dolphin"),
        case!(every_type_is_copied, "through_mppdb"),
        case!(every_type_is_copied, "to_same_tables"),
        case!(every_type_is_copied, "to_postgres"),
        case!(every_type_is_copied, "to_mode_pg"),
        case!(every_type_is_copied, "to_mysql").needs(MySql::PEER),
        case!(every_kind_of_key_resumes, "pgoutput"),
        case!(every_kind_of_key_resumes, "mppdb_decoding"),
    ];
    for plugin in PLUGINS {
        cases.push(case!(every_type_arrives_as_in_a_snapshot, plugin));
        cases.push(case!(record, plugin).on_request("RECORD_DOLPHIN"));
    }
    cases.into_iter().map(Case::needs_dolphin).collect()
}

/// Some lines of `dolphin-values.txt`, as the columns `c0`, `c1` and so on.
struct Kinds(Vec<Vec<&'static str>>);

impl Kinds {
    fn all() -> Self {
        let lines = include_str!("../fixtures/opengauss/dolphin-values.txt").lines();
        Self(lines.filter(|line| !line.starts_with('#')).map(|line| line.split(" | ").collect()).collect())
    }

    /// Without the values that only MySQL and dolphin can hold.
    fn portable() -> Self {
        Self(Self::all().0.into_iter().filter(|kind| kind.len() == 4).collect())
    }

    fn list(&self, item: impl Fn(usize, &[&str]) -> String) -> String {
        self.0.iter().enumerate().map(|(index, kind)| item(index, kind)).collect()
    }

    async fn create(&self, db: &Database, table: &str, key: &str) {
        let columns = self.list(|index, kind| format!(", c{index} {}", kind[0]));
        db.create_table(table, &format!("Id int {key}, n int{columns}")).await;
    }

    fn insert(&self, table: &str, id: u32) -> String {
        format!("INSERT INTO {table} VALUES ({id}, 0{});", self.list(|_, kind| format!(", {}", kind[2])))
    }

    fn json(&self, id: u32, n: u32) -> String {
        format!(r#"{{"Id":{id},"n":{n}{}}}"#, self.list(|index, kind| format!(r#","c{index}":{}"#, kind[3])))
    }
}

async fn database(server: &Server) -> Database {
    server.database_with("B", "UTF8").await
}

/// Sets the database against the job. The case's own session, which is open by then, keeps its settings.
async fn scramble(db: &Database) {
    for setting in [
        "dolphin.sql_mode = 'no_zero_date,treat_bxconst_as_binary,escape_quotes'",
        "dolphin.b_compatibility_mode = off",
        "dolphin.lower_case_table_names = 0",
        "dolphin.bit_output = hex",
        "b_format_behavior_compat_options = 'default_collation,enable_multi_charset,enable_set_variables'",
        "behavior_compat_options = 'hide_tailing_zero'",
        "bytea_output = escape",
        "TimeZone = 'NPT-5:45'",
        "standard_conforming_strings = off",
    ] {
        db.execute(&format!("ALTER DATABASE {} SET {setting}", db.name)).await;
    }
}

fn through(plugin: &str, job: Job) -> Job {
    match plugin {
        "parallel" => through("mppdb_decoding", job).source("parallel-decode-num", 2),
        _ => job.source("decoding.plugin.name", plugin),
    }
}

async fn verify(job: &Job) -> Finished {
    job.command("verify").run().await
}

async fn every_type_arrives_as_in_a_snapshot(server: Server, plugin: &str) {
    let (db, kinds) = (database(&server).await, Kinds::all());
    kinds.create(&db, r#""Kinds""#, "PRIMARY KEY").await;
    db.execute(&kinds.insert(r#""Kinds""#, 1)).await;
    if plugin != "parallel" {
        scramble(&db).await;
    }
    let job = through(plugin, db.job(&["Kinds"])).printing("rows").writing_files("csv");
    let change = |kind, id, n| format!("{kind} Kinds {}", kinds.json(id, n));
    assert_eq!(job.catch_up().await.changes(), [change("+I", 1, 0)]);

    db.execute(&kinds.insert(r#""Kinds""#, 2)).await;
    db.execute(r#"UPDATE "Kinds" SET n = 1 WHERE id = 1; DELETE FROM "Kinds" WHERE id = 2"#).await;
    let expected = [change("+I", 2, 0), change("-U", 1, 0), change("+U", 1, 1), change("-D", 2, 0)];
    assert_eq!(job.catch_up().await.changes(), expected);
    let csv = job.files();
    let values: Vec<_> = csv.lines().map(|line| &line["1,0".len()..]).collect();
    assert_eq!(values, [values[0]; 5]);
    assert!(values[0].contains(",838:59:59.000000,-00:00:01.500000,"), "{csv}");
}

async fn debezium_takes_long_times_and_refuses_the_zero_date(server: Server) {
    let db = database(&server).await;
    db.create_table("t", "id bigint unsigned PRIMARY KEY, y year, b bit(1), span time(6), day date").await;
    db.execute("INSERT INTO t VALUES (18446744073709551615, 1999, b'1', '-838:00:00', NULL)").await;
    let job = db.job(&["t"]).printing("compatible_debezium_json");
    let output = job.catch_up().await;
    assert!(output.stdout.contains(r#""y":1999,"b":true,"span":-3016800000000,"day":null"#), "{output}");
    db.execute("UPDATE t SET day = '0000-00-00'").await;
    job.try_catch_up().await.exited(1).logged(&["column day", "0000-00-00", "ogg_json"]);
}

async fn columns_that_do_not_print_as_stored_are_named(server: Server) {
    let db = database(&server).await;
    db.execute("SET b_format_behavior_compat_options = 'enable_multi_charset'").await;
    db.create_table("refused", "id int PRIMARY KEY, y year(2), v varchar(8) CHARACTER SET gbk").await;
    let refusal = db.job(&["refused"]).try_catch_up().await.exited(2);
    refusal.logged(&["column y of", "without its century", "column v of", "another character set"]);

    db.create_table("padded", "c char(4)").await;
    db.execute(&format!("ALTER DATABASE {} SET dolphin.sql_mode = 'ansi_quotes'", db.name)).await;
    through("parallel", db.job(&["padded"]))
        .try_catch_up()
        .await
        .exited(2)
        .logged(&["pad_char_to_full_length"]);

    // Both print as 1000.1.
    db.create_table("t", "f float PRIMARY KEY").await;
    db.execute("INSERT INTO t VALUES (1000.09998), (1000.10004)").await;
    let target = Target::from(database(&server).await);
    let job = target.job(&db, &["t"], "");
    job.catch_up().await.logged(&["column f of", "eight digits", "counts as keyless"]);
    assert_eq!(target.rows("SELECT f FROM t").await, ["1000.1", "1000.1"]);
    verify(&job).await.exited(1);
}

/// The type of a key, and its value for the number `#`.
const KEYS: [(&str, &str); 19] = [
    ("bigint", "9007199254740000 + #"),
    ("bigint unsigned", "18446744073709551615 - #::numeric"),
    ("int unsigned", "2147483600 + #::bigint"),
    ("tinyint", "# - 125"),
    ("year", "CASE WHEN # = 0 THEN 0 ELSE 1900 + # END"),
    ("decimal(30,4)", "12345678901234567890 + #::numeric / 8"),
    ("double", "# / 7e30::float8"),
    ("varchar(12) COLLATE utf8mb4_general_ci", "substr('aB_cDé', # % 6 + 1, 1) || #"),
    ("varchar(12) COLLATE utf8mb4_bin", "substr('aB_cDé', # % 6 + 1, 1) || chr(9 + # % 2 * 40) || #"),
    ("text", "substr('aB''_é订', # % 6 + 1, 1) || # || repeat(' ', # % 4)"),
    ("char(12)", "substr('aB', # % 2 + 1, 1) || ' ' || #"),
    ("char(12) COLLATE utf8mb4_general_ci", "substr('aB', # % 2 + 1, 1) || ' ' || #"),
    ("binary(16)", "decode(md5(#::text), 'hex')"),
    ("varbinary(20)", "decode(md5(#::text), 'hex')"),
    ("blob", "decode(md5(#::text), 'hex')"),
    ("bit(9)", "#::bit(9)"),
    ("date", "CASE WHEN # = 0 THEN '0000-00-00' ELSE (1000 + #) || '-01-01' END::date"),
    ("time(6)", "(((# - 125) * 6)::text || ':00:00.25')::time(6)"),
    (
        "datetime(6)",
        "CASE WHEN # = 0 THEN '0000-00-00' ELSE '2024-01-01 00:00:00.' || (100 + #) END::datetime(6)",
    ),
];

async fn every_kind_of_key_resumes(server: Server, plugin: &str) {
    let db = database(&server).await;
    let simple = KEYS.map(|(ty, value)| (format!("k {ty} PRIMARY KEY"), vec![("k", value)]));
    let composite = (
        "a enum('z','m','a'), b bool, c varchar(4) COLLATE utf8mb4_general_ci, k int unsigned, PRIMARY KEY (a, b, c, k)"
            .to_owned(),
        vec![("a", "substr('zma', # % 3 + 1, 1)"), ("b", "# % 2 = 0"), ("c", "substr('aBcDe', # % 5 + 1, 1)"), ("k", "#")],
    );
    let kinds: Vec<_> = simple.into_iter().chain([composite]).collect();
    let names: Vec<_> = (0..kinds.len()).map(|index| format!("t{index}")).collect();
    let tables: Vec<_> = names.iter().map(String::as_str).collect();
    // A row's key follows from its column `i`, scattered, so that a new `i` moves it to any span.
    let key = |value: &str, i: &str| value.replace('#', &format!("(({i} * 101 % 251)::int4)"));
    for (table, (columns, parts)) in tables.iter().zip(&kinds) {
        let values: Vec<_> = parts.iter().map(|(_, value)| key(value, "i")).collect();
        db.create_table(table, &format!("{columns}, i int, n int")).await;
        db.execute(&format!(
            "INSERT INTO {table} SELECT {}, i, 0 FROM generate_series(0, 39) i",
            values.join(", ")
        ))
        .await;
    }
    scramble(&db).await;

    let job = through(plugin, db.job(&tables)).source("snapshot.split.size", 7).env("parallelism", 2);
    let mut replica = Replica::strict(&db, &tables).await;
    for round in 0..40 {
        let attempt = job.crawling(25).await.stop().await;
        assert!(!attempt.stdout.contains(r#""kind":"T""#), "{attempt}");
        replica.apply(&attempt.stdout);
        if attempt.stderr.contains("streaming from") {
            break;
        }
        let changes = tables.iter().zip(&kinds).map(|(table, (_, parts))| {
            let moved: String =
                parts.iter().map(|(name, value)| format!("{name} = {}, ", key(value, "(i + 40)"))).collect();
            format!(
                "UPDATE {table} SET n = n + 1 WHERE i % 5 = {round} % 5;
                 UPDATE {table} SET {moved} i = i + 40 WHERE i % 10 = {round} % 10 AND i > 0;"
            )
        });
        db.execute(&changes.collect::<String>()).await;
    }
    replica.apply(&job.catch_up().await.stdout);

    // SQL and JSON spell these keys differently, so the rows of a snapshot in one chunk are taken away instead.
    let truth = db.job(&tables).source("startup.mode", "snapshot-only").catch_up().await.stdout;
    assert_eq!(truth.lines().count(), 40 * tables.len());
    let target = Target::from(database(&server).await);
    let copy = through(plugin, target.job(&db, &tables, ""));
    copy.catch_up().await;
    for sql in ["UPDATE @ SET n = -1 WHERE i % 2 = 0;", "DELETE FROM @ WHERE i % 3 = 0;"] {
        db.execute(&tables.iter().map(|table| sql.replace('@', table)).collect::<String>()).await;
        copy.catch_up().await;
    }
    verify(&copy).await.succeeded();
    db.execute(&format!("TRUNCATE {}", tables.join(", "))).await;
    replica.apply(&truth.replace(r#""kind":"+I""#, r#""kind":"-D""#)).assert_matches(&db).await;
}

async fn every_type_is_copied(server: Server, way: &str) {
    let (db, postgres) = (database(&server).await, (way == "to_postgres").then(Server::own_postgres));
    let kinds = if matches!(way, "to_postgres" | "to_mode_pg") { Kinds::portable() } else { Kinds::all() };
    let tables = [("keyed", "PRIMARY KEY"), ("keyless", "")];
    for (table, key) in tables {
        kinds.create(&db, table, key).await;
    }
    let target = match (way, &postgres) {
        (_, Some(postgres)) => postgres.database().await.into(),
        ("to_mode_pg", _) => server.database_with("PG", "UTF8").await.into(),
        ("to_mysql", _) => Target::new(&server, To::MySql).await,
        _ => {
            let copy = database(&server).await;
            for (table, key) in tables.into_iter().filter(|_| way == "to_same_tables") {
                kinds.create(&copy, table, key).await;
            }
            scramble(&copy).await;
            copy.into()
        }
    };
    let plugin = if way == "through_mppdb" { "mppdb_decoding" } else { "pgoutput" };
    let job = through(plugin, target.job(&db, &["keyed", "keyless"], ""));
    for sql in [
        kinds.insert("@", 1) + &kinds.insert("@", 2) + "INSERT INTO @ (id) VALUES (3);",
        kinds.insert("@", 4) + "UPDATE @ SET n = 1;",
        "DELETE FROM @ WHERE id IN (2, 4);".to_owned(),
    ] {
        db.execute(&(sql.replace('@', "keyed") + &sql.replace('@', "keyless"))).await;
        job.catch_up().await;
        verify(&job).await.succeeded();
    }
    target.execute("UPDATE keyed SET n = 7").await;
    verify(&job).await.exited(1);
    job.command("resnapshot").args(&["public.keyed"]).run().await.succeeded();
    job.catch_up().await;
    verify(&job).await.succeeded();

    // `verify` converts values as the sink does, so the target is also read in another way.
    let place = |ty| kinds.0.iter().position(|kind| kind[0] == ty).unwrap();
    let Target::Postgres(copy) = &target else {
        let [big, blob, zero] = ["bigint unsigned", "blob", "datetime"].map(place);
        let found =
            target.rows(&format!("SELECT c0, c{big}, HEX(c{blob}), c{zero} FROM keyed WHERE id = 1")).await;
        return assert_eq!(found, ["1|18446744073709551615|00FF10|0000-00-00 00:00:00"]);
    };
    let mut rows = copy.job(&["keyed"]).source("startup.mode", "snapshot-only").catch_up().await.changes();
    rows.sort();
    assert_eq!(rows[0], format!("+I keyed {}", kinds.json(1, 1)));
}

async fn postgres_refuses_what_only_mysql_can_hold(server: Server) {
    let (db, postgres) = (database(&server).await, Server::own_postgres());
    let targets = [postgres.database().await, server.database_with("PG", "UTF8").await].map(Target::from);
    for (index, kind) in Kinds::all().0.iter().filter(|kind| kind.len() > 4).enumerate() {
        let table = format!("t{index}");
        db.create_table(&table, &format!("id int PRIMARY KEY, v {}", kind[0])).await;
        db.execute(&format!("INSERT INTO {table} VALUES (7, {})", kind[2])).await;
        for target in &targets {
            let job = target.job(&db, &[&table], "").source("startup.mode", "snapshot-only");
            job.try_catch_up().await.exited(1).logged(&["column v", "cannot hold", "id=7"]);
        }
    }
}

/// A source's type, a target's, a value that it holds, and one that dolphin would store as another.
const MISFITS: [(&str, &str, &str, &str); 25] = [
    ("text", "varchar(3) CHARACTER SET gbk", "'abc'", "'订'"),
    ("text", "varchar(3)", "'abc'", "'abcd'"),
    ("text", "char(3)", "'abc'", "'abcd'"),
    ("int4", "tinyint", "-128", "128"),
    ("int4", "int unsigned", "0", "-1"),
    ("numeric", "bigint", "1", "18446744073709551615"),
    ("numeric", "decimal(4,2)", "99.99", "100"),
    ("numeric", "decimal(4,2)", "1.5", "1.505"),
    ("text", "decimal(4,2)", "'1.5'", "'1x'"),
    ("text", "int", "'12'", "'12x'"),
    ("text", "double", "'1.5'", "'x'"),
    ("float8", "float", "0.5", "1e300"),
    ("int4", "bool", "1", "2"),
    ("int4", "year", "0", "69"),
    ("varbit", "bit(3)", "'101'", "'1111'"),
    ("bytea", "binary(2)", r"'\x00ff'", r"'\x00'"),
    ("bytea", "varbinary(2)", r"'\x00'", r"'\x00ff00'"),
    ("bytea", "tinyblob", r"'\x00'", "repeat('x', 256)::bytea"),
    ("text", "date", "'2024-02-29'", "'2023-02-29'"),
    ("text", "date", "'0069-01-01'", "'69-1-1'"),
    ("timestamp", "datetime", "'2024-03-09 08:05:00'", "'2024-03-09 08:05:00.5'"),
    ("text", "time", "'-838:59:59'", "'839:00:00'"),
    ("text", "enum('a','b')", "'b'", "'2'"),
    ("text", "set('a','b')", "'a,b'", "'b,a'"),
    ("int4", "int AUTO_INCREMENT UNIQUE", "5", "0"),
];

async fn a_target_alters_no_value(server: Server) {
    let (db, copy) = (Server::own_postgres().database().await, database(&server).await);
    copy.execute("SET b_format_behavior_compat_options = 'enable_multi_charset'").await;
    for (index, (from, to, fits, _)) in MISFITS.iter().enumerate() {
        db.create_table(&format!("t{index}"), &format!("id int PRIMARY KEY, v {from}")).await;
        db.execute(&format!("INSERT INTO t{index} VALUES (7, {fits})")).await;
        copy.create_table(&format!("t{index}"), &format!("id int PRIMARY KEY, v {to}")).await;
    }
    scramble(&copy).await;
    let (target, mut faults) = (Target::from(copy), String::new());
    for (index, (from, to, _, misfit)) in MISFITS.iter().enumerate() {
        let table = format!("t{index}");
        let job = target.job(&db, &[&table], "");
        job.catch_up().await;
        verify(&job).await.succeeded();
        // An update is merged, and a new row is copied.
        db.execute(&format!("UPDATE {table} SET v = {misfit}")).await;
        let merged = job.try_catch_up().await;
        job.command("drop").run().await.succeeded();
        target.execute(&format!("DELETE FROM {table}")).await;
        let copied =
            target.job(&db, &[&table], "").source("startup.mode", "snapshot-only").try_catch_up().await;
        for run in [merged, copied] {
            if run.status.code() != Some(1) || !run.stderr.contains("id=7") {
                _ = writeln!(
                    faults,
                    "{from} {misfit} as {to}: {}",
                    run.stderr.lines().last().unwrap_or_default()
                );
            }
        }
    }
    assert!(faults.is_empty(), "{faults}");
}

async fn a_target_that_ignores_case_loses_no_row(server: Server) {
    let (db, target) = (Server::own_postgres().database().await, Target::from(database(&server).await));
    for (table, collation, twin) in [("cased", "utf8mb4_general_ci", "A"), ("padded", r#""C""#, "a ")] {
        let sql = format!("SELECT K, V FROM {table}");
        db.create_table(table, "k varchar(8) PRIMARY KEY, v int").await;
        target
            .execute(&format!("CREATE TABLE {table} (K varchar(8) COLLATE {collation} PRIMARY KEY, V int)"))
            .await;
        db.execute(&format!("INSERT INTO {table} VALUES ('a', 1)")).await;
        let job = target.job(&db, &[table], "");
        job.catch_up().await;
        db.execute(&format!("UPDATE {table} SET k = '{twin}'")).await;
        job.catch_up().await;
        assert_eq!(target.rows(&sql).await, [format!("{twin}|1")]);
        db.execute(&format!("INSERT INTO {table} VALUES ('a', 2)")).await;
        job.try_catch_up().await.exited(1).logged(&["k=a"]);
        assert_eq!(target.rows(&sql).await, [format!("{twin}|1")]);
    }

    // Without a key, the very row goes.
    db.create_table("keyless", "v varchar(8)").await;
    target.execute("CREATE TABLE keyless (v varchar(8) COLLATE utf8mb4_general_ci)").await;
    db.execute("INSERT INTO keyless VALUES ('a'), ('A'), ('a ')").await;
    let job = target.job(&db, &["keyless"], "");
    job.catch_up().await;
    db.execute("DELETE FROM keyless WHERE ascii(v) = 65").await;
    job.catch_up().await;
    target.assert_matches(&db, &["keyless"]).await;
}

async fn a_target_keeps_the_numbers_and_times_that_it_would_fill_in(server: Server) {
    let (db, target) = (database(&server).await, Target::from(database(&server).await));
    let columns = "id int AUTO_INCREMENT PRIMARY KEY, n int, seen datetime ON UPDATE CURRENT_TIMESTAMP";
    db.create_table("t", "id int AUTO_INCREMENT PRIMARY KEY, n int, seen datetime").await;
    target.execute(&format!("CREATE TABLE t ({columns})")).await;
    db.execute("INSERT INTO t VALUES (NULL, 0, '2024-01-01'), (40, 0, '2024-01-01')").await;
    let job = target.job(&db, &["t"], "").source("schema-changes.enabled", true);
    job.catch_up().await;
    for sql in [
        "INSERT INTO t (n) VALUES (0); UPDATE t SET n = 1",
        "ALTER TABLE t ADD COLUMN Small tinyint DEFAULT -1",
    ] {
        db.execute(sql).await;
        job.catch_up().await;
        target.assert_matches(&db, &["t"]).await;
    }
    assert_eq!(target.rows("INSERT INTO t (n) VALUES (9) RETURNING id").await, ["42"]);

    db.execute("UPDATE t SET id = 0 WHERE id = 1").await;
    job.try_catch_up().await.exited(1).logged(&["column id", "AUTO_INCREMENT"]);
    job.command("resnapshot").args(&["public.t"]).run().await.succeeded();
    job.try_catch_up().await.exited(1).logged(&["column id", "AUTO_INCREMENT"]);
}

/// Writes a row of `COPY`, and the frames of an insert and a delete of that row, for the offline tests.
async fn record(server: Server, name: &str) {
    let (db, kinds) = (database(&server).await, Kinds::all());
    let plugin = match name {
        "pgoutput" => Plugin::Pgoutput,
        "parallel" => Plugin::MppdbParallel { workers: 2 },
        _ => Plugin::Mppdb,
    };
    kinds.create(&db, "kinds", "PRIMARY KEY").await;
    db.execute("CREATE PUBLICATION shop_pub FOR TABLE kinds").await;
    let endpoint = Endpoint { needs_boolean_letters: plugin == Plugin::Mppdb, ..db.endpoint() };
    let mut connection = Connection::open(&endpoint).await.unwrap();
    let (mut replication, slot) = (Replication::open(&connection, false).await.unwrap(), unique_name());
    let start =
        replication.create_slot(&slot, plugin.name(), SlotKind::Permanent).await.unwrap().consistent_point;

    db.execute(&kinds.insert("kinds", 1)).await;
    let (mut copy, mut lines) =
        (connection.copy_out("COPY (SELECT * FROM kinds) TO STDOUT").await.unwrap(), String::new());
    while copy.fill().await.unwrap() {
        _ = writeln!(lines, "COPY|{}", hex::encode(copy.next_buffered().unwrap().unwrap()));
    }
    db.execute("DELETE FROM kinds").await;

    let mut decoder = plugin.decoder(DecoderSetup {
        opengauss: true,
        charset: Charset::UTF8,
        publication: "shop_pub".into(),
    });
    let mut stream =
        replication.start(&slot, start, &decoder.options(), Duration::from_secs(1)).await.unwrap();
    let mut rows = 0;
    loop {
        let Some(frame) = stream.next_buffered().unwrap() else {
            within("a frame", stream.fill()).await.unwrap();
            continue;
        };
        let Frame::Data { position, data } = frame else { continue };
        _ = writeln!(lines, "{position}|{}", hex::encode(data));
        match decoder.decode(position, data).unwrap() {
            Event::Row(_) => rows += 1,
            Event::Commit { .. } if rows == 2 => break,
            _ => {}
        }
    }
    assert!(lines.starts_with("COPY|"));
    let path = format!("{}/tests/fixtures/opengauss/dolphin-{name}.txt", env!("CARGO_MANIFEST_DIR"));
    std::fs::write(path, lines).unwrap();
}
