//! Types and values, within one kind of server and across kinds.

use super::tables::statement_in;
use super::{follow, pair, verify};
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let mut cases = on_each_target![
        every_type_arrives_whole,
        a_value_that_does_not_fit_names_table_key_and_column,
        a_required_column_that_the_source_lacks_stops_with_ddl_that_works,
    ];
    cases.extend([
        case!(binary_rows_and_arrays_alter_no_value).postgres_only(),
        case!(a_narrower_column_drops_no_part_of_a_value),
        case!(every_type_crosses_between_opengauss_and_postgres).opengauss_only(),
        case!(mode_a_takes_an_empty_string_only_on_request).opengauss_only(),
        case!(an_existing_mysql_table_alters_no_value).needs(MySql::PEER),
        case!(a_value_beyond_mysql_is_an_error).needs(MySql::PEER),
    ]);
    cases
}

/// A type, a value, and the type and the text that they have on MySQL.
const KINDS: &[(&str, &str, &str, &str)] = &[
    ("bool", "true", "tinyint", "1"),
    ("int2", "-32768", "smallint", "-32768"),
    ("int8", "9223372036854775807", "bigint", "9223372036854775807"),
    ("numeric(30,4)", "-0.5", "decimal", "-0.5000"),
    (
        "numeric",
        "12345678901234567890.123456789012345678901234567891",
        "decimal",
        "12345678901234567890.123456789012345678901234567891",
    ),
    ("float4", "0.1", "float", "0.1"),
    ("float8", "1.7976931348623157e308", "double", "1.7976931348623157e308"),
    ("char(4)", "'订a'", "char", "订a"),
    ("varchar(3)", "'订单😀'", "varchar", "订单😀"),
    ("text", r"'it''s \N' || chr(9) || chr(10)", "longtext", "it's \\N\t\n"),
    ("bytea", r"'\x5c27'", "longblob", r"\'"),
    ("date", "'2024-02-29'", "date", "2024-02-29"),
    ("time(2)", "'24:00:00'", "time", "24:00:00.00"),
    ("timestamp", "'9999-12-31 23:59:59.999999'", "datetime", "9999-12-31 23:59:59.999999"),
    ("timestamptz(0)", "'2024-03-09 08:00:00+08'", "datetime", "2024-03-09 00:00:00"),
    ("interval", "'1 day 2 hours'", "longtext", "1 day 02:00:00"),
    ("uuid", "'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'", "varchar", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ("json", r#"'{"b":1,  "a":2}'"#, "longtext", r#"{"b":1,  "a":2}"#),
    ("bit(3)", "'101'", "longtext", "101"),
    ("inet", "'10.0.0.1'", "longtext", "10.0.0.1"),
    ("point", "'(1.5,2)'", "longtext", "(1.5,2)"),
    ("mood", "'glad'", "longtext", "glad"),
];

/// MySQL and MariaDB store JSON differently.
const JSON_KINDS: &[(&str, &str)] = &[
    ("jsonb", r#"'{"b": [1.50, null], "a": "é"}'"#),
    ("float8[]", "'{{0.1,NULL},{2,3}}'"),
    ("text[]", r#"'{"a,b","\""}'"#),
];

const OPENGAUSS_KINDS: &[(&str, &str)] = &[
    ("int1", "255"),
    ("nvarchar2(2)", "'订单'"),
    ("clob", "'long'"),
    ("blob", "'00FF'"),
    ("raw", "'0A'"),
    ("smalldatetime", "'2024-03-09 08:05:00'"),
];

/// Sends each type through snapshot, insert, update and delete, with and without a key.
async fn copy_every_type(db: &Database, target: &Target) {
    let own = db.server.pick(&[][..], OPENGAUSS_KINDS);
    let kinds: Vec<_> = KINDS.iter().map(|kind| (kind.0, kind.1)).chain([JSON_KINDS, own].concat()).collect();
    let columns: String =
        kinds.iter().enumerate().map(|(index, (ty, _))| format!(", c{index} {ty}")).collect();
    let values: String = kinds.iter().map(|(_, value)| format!(", {value}")).collect();
    db.execute("CREATE TYPE mood AS ENUM ('glad')").await;
    db.create_table("keyed", &format!("id int PRIMARY KEY, n int{columns}")).await;
    db.create_table("keyless", &format!("id int, n int{columns}")).await;
    let job = target.job(db, &["keyed", "keyless"], "");
    for sql in [
        format!("INSERT INTO @ VALUES (1, 0{values}), (2, 0{values}); INSERT INTO @ VALUES (3)"),
        format!("INSERT INTO @ VALUES (4, 0{values}); UPDATE @ SET n = 1"),
        "DELETE FROM @ WHERE id IN (2, 4)".to_owned(),
    ] {
        db.execute(&format!("{}; {}", sql.replace('@', "keyed"), sql.replace('@', "keyless"))).await;
        job.catch_up().await;
        verify(&job).await.succeeded();
    }
}

async fn every_type_arrives_whole(server: Server, to: To) {
    let (db, target) = (server.database().await, Target::new(&server, to).await);
    copy_every_type(&db, &target).await;
    let Target::MySql(mysql) = &target else {
        target.assert_matches(&db, &["keyed", "keyless"]).await;
        let types = "SELECT format_type(atttypid, atttypmod), attnotnull FROM pg_attribute
                     WHERE attrelid = 'keyed'::regclass AND attnum > 0 ORDER BY attnum";
        let expected = Target::from(db).rows(types).await.join(", ").replace("mood", "text");
        return assert_eq!(target.rows(types).await.join(", "), expected);
    };
    for (index, (_, _, ty, text)) in KINDS.iter().enumerate() {
        let sql = format!(
            "SELECT data_type, c{index} FROM keyed, information_schema.columns \
             WHERE id = 1 AND table_schema = '{}' AND table_name = 'keyed' AND column_name = 'c{index}'",
            mysql.name
        );
        assert_eq!(target.rows(&sql).await, [format!("{ty}|{text}")]);
    }
}

/// A table of only such types is loaded in COPY's binary format, and updated from arrays.
async fn binary_rows_and_arrays_alter_no_value(server: Server) {
    let kinds: [(&str, &[&str]); 19] = [
        ("bool", &["t", "f"]),
        ("int2", &["-32768", "32767"]),
        ("int4", &["-2147483648", "0"]),
        ("int8", &["-9223372036854775808", "9223372036854775807"]),
        ("float4", &["0.1", "-0", "NaN", "-Infinity", "3.4e38"]),
        ("float8", &["1e-300", "0", "Infinity", "0.30000000000000004"]),
        (
            "numeric",
            &["0", "0.000", "-0.00001", "10000", "9999.99990", "100000000.00000001", "-1e900", "NaN"],
        ),
        ("numeric(6,2)", &["-0.5", "1234"]),
        ("date", &["0001-01-01", "1999-12-31", "5874897-12-31", "-infinity", "infinity", "0044-03-15 BC"]),
        ("time", &["00:00", "24:00", "23:59:59.999999"]),
        (
            "timestamp",
            &["1999-12-31 23:59:59.999999", "294276-12-31", "-infinity", "infinity", "0001-01-01 BC"],
        ),
        ("timestamptz(3)", &["2024-03-09 08:05:00.125+08", "1900-01-01"]),
        ("text", &["", "NULL", r#" {a,"b"}\ '' "#, "\t订单\n"]),
        ("char(3)", &["", "a "]),
        ("varchar(2)", &["订单", ""]),
        ("json", &[r#"{"b":1,  "a":2}"#]),
        ("jsonb", &[r#"{"a": [1.10, "\\\"'' "]}"#, "null"]),
        ("bytea", &["", r"\x00275c22ff"]),
        ("uuid", &["00000000-0000-0000-0000-00000000000a"]),
    ];
    let columns = Vec::from_iter(kinds.iter().zip(0..).map(|((ty, _), index)| format!("c{index} {ty}")));
    let (db, target) =
        pair(&server, To::Same, &format!("id serial PRIMARY KEY, {}", columns.join(", "))).await;
    // A value that has to go as text takes the rest of its load with it, and all of its statement. So each kind has a
    // load of its own, and each update a statement.
    let job = target.job(&db, &["t"], "batch_size = 1");
    for (index, (_, values)) in kinds.iter().enumerate() {
        follow(&db, &target, &job, &format!("INSERT INTO t (c{index}) VALUES ('{}')", values.join("'), ('")))
            .await;
    }
    let numbers = "SELECT round(((random() - 0.5) * 10 ^ (n % 23 - 9))::numeric, n % 14) FROM generate_series(1, 500) n";
    follow(&db, &target, &job, &format!("SELECT setseed(0); INSERT INTO t (c6) {numbers}")).await;
    follow(&db, &target, &job, "UPDATE t SET c0 = c0 IS NULL").await;
}

async fn every_type_crosses_between_opengauss_and_postgres(opengauss: Server) {
    let postgres = Server::own_postgres();
    for (from, to, mode) in [
        (&opengauss, &postgres, "PG"),
        (&postgres, &opengauss, "PG"),
        (&postgres, &opengauss, "A"),
        (&opengauss, &opengauss, "B"),
    ] {
        let target = Target::from(to.database_with(mode, "UTF8").await);
        copy_every_type(&from.database().await, &target).await;
        let some = "SELECT c2, c8, c10, c13 FROM keyed WHERE id = 1";
        assert_eq!(
            target.rows(some).await,
            [r"9223372036854775807|订单😀|\x5c27|9999-12-31 23:59:59.999999"]
        );
    }
}

async fn a_value_that_does_not_fit_names_table_key_and_column(server: Server, to: To) {
    for (wide, narrow, fits, too_much) in [
        ("text", "varchar(3)", "'abc'", "'abcd'"),
        ("int8", "smallint", "1", "70000"),
        ("numeric", "decimal(5,2)", "1.5", "1.505"),
        ("time", "time(0)", "'08:00:00'", "'08:00:00.5'"),
    ] {
        let (db, target) = pair(&server, to, &format!("id int PRIMARY KEY, amount {wide}")).await;
        target.execute(&format!("CREATE TABLE t (id int PRIMARY KEY, amount {narrow})")).await;
        db.execute(&format!("INSERT INTO t SELECT g, {fits} FROM generate_series(1, 50) g")).await;
        let job = target.job(&db, &["t"], "");
        job.catch_up().await;
        db.execute(&format!("DELETE FROM t WHERE id = 1; UPDATE t SET amount = {fits}; UPDATE t SET amount = {too_much} WHERE id = 37")).await;
        job.try_catch_up().await.exited(1).logged(&[&db.qualify("t"), "(id=37)", "amount"]);
        assert_eq!(target.rows("SELECT count(*) FROM t").await, ["50"]);
    }
}

async fn a_required_column_that_the_source_lacks_stops_with_ddl_that_works(server: Server, to: To) {
    let (db, target) = pair(&server, to, "id int PRIMARY KEY").await;
    target.execute("CREATE TABLE t (stamp int NOT NULL DEFAULT 7, old_id int PRIMARY KEY, id int)").await;
    db.execute("INSERT INTO t VALUES (1), (2)").await;
    let job = target.job(&db, &["t"], "");
    for cause in ["primary key is not the source's key", "The source has no such column"] {
        let stopped = job.try_catch_up().await.exited(1).logged(&[cause]);
        target.execute(statement_in(&stopped, "ALTER TABLE")).await;
    }
    job.catch_up().await;
    assert_eq!(target.rows("SELECT stamp, old_id, id FROM t ORDER BY id").await, ["7|NULL|1", "7|NULL|2"]);
}

/// The server would take each last value, and store less.
async fn a_narrower_column_drops_no_part_of_a_value(server: Server) {
    let long_name = "n".repeat(64);
    let kinds = [
        ("interval", "interval(1)", "1.5 s", "1.55 s"),
        ("interval[]", "interval(0)[]", "{1s,NULL}", "{1s,1.5s}"),
        ("interval second(3)", "interval(0)", "2 s", "1.5 s"),
        ("interval", "interval hour to minute", "-90 min", "90 s"),
        ("interval", "interval hour", "2 h", "90 min"),
        ("interval", "interval day", "1 mon 2 days", "1 day 5 h"),
        ("interval", "interval year to month", "17 mons", "1 mon 3 days"),
        ("interval month", "interval year", "24 mons", "17 mons"),
        ("text", "interval day", "5", "P1DT5H"),
        ("timetz", "timetz(0)", "10:00:00+08", "10:00:00.5+08"),
        ("text", "time", "10:00:00", "10:00:00+08"),
        ("text", "time", "10:00:00", "2024-01-01 10:00:00"),
        ("text", "date", "2024-01-01", "2024-01-01 10:00"),
        ("text", "daterange", "[2024-01-01,)", "[2024-01-01 10:00:00,)"),
        ("numeric", "money", "1.230", "1.234"),
        ("int8", "oid", "1", "-1"),
        ("text", "name", &long_name[1..], &long_name),
        ("text", r#""char""#, "a", "abc"),
        ("text", "numeric(9,2)[]", "{1.25}", "{1.255}"),
    ];
    let (db, target) = pair(&server, To::Same, "id int").await;
    for (index, (wide, narrow, fits, too_much)) in kinds.into_iter().enumerate() {
        let table = format!("t{index}");
        db.create_table(&table, &format!("id int PRIMARY KEY, odd {wide}")).await;
        target.execute(&format!("CREATE TABLE {table} (id int PRIMARY KEY, odd {narrow})")).await;
        db.execute(&format!("INSERT INTO {table} VALUES (1, '{fits}'), (2, '{too_much}')")).await;
        let job = target.job(&db, &[&table], "").source("startup.mode", "snapshot-only");
        job.try_catch_up().await.exited(1).logged(&[&db.qualify(&table), "(id=2)", "odd"]);
    }
}

async fn an_existing_mysql_table_alters_no_value(server: Server) {
    for (from, to, fits, shown, stored, altered) in [
        ("float8", "double(10,2)", "1.1", "odd", "1.10", "1.255"),
        ("float4", "float(7,2)", "0.1", "odd", "0.10", "0.125"),
        ("text", "char(4)", "'a'", "odd", "a", "'a '"),
        ("int", "bit(8)", "10", "odd + 0", "10", "256"),
    ] {
        let (db, target) = pair(&server, To::MySql, &format!("id int PRIMARY KEY, odd {from}")).await;
        target.execute(&format!("CREATE TABLE t (id int PRIMARY KEY, odd {to})")).await;
        db.execute(&format!("INSERT INTO t VALUES (1, {fits})")).await;
        let job = target.job(&db, &["t"], "");
        job.catch_up().await;
        verify(&job).await.succeeded();
        db.execute(&format!("INSERT INTO t VALUES (2, {altered})")).await;
        job.try_catch_up().await.exited(1).logged(&[&db.qualify("t"), "(id=2)", "odd"]);
        assert_eq!(target.rows(&format!("SELECT {shown} FROM t")).await, [stored]);
    }
}

async fn a_value_beyond_mysql_is_an_error(server: Server) {
    for (ty, value) in [
        ("float8", "'NaN'"),
        ("numeric", "'NaN'"),
        ("timestamp", "'infinity'"),
        ("text", "repeat('x', 9000000)"),
    ] {
        let (db, target) = pair(&server, To::MySql, &format!("id int PRIMARY KEY, odd {ty}")).await;
        db.execute(&format!("INSERT INTO t VALUES (1, NULL), (2, {value})")).await;
        target.job(&db, &["t"], "").try_catch_up().await.exited(1).logged(&[
            &db.qualify("t"),
            "(id=2)",
            "odd",
        ]);
    }
}

async fn mode_a_takes_an_empty_string_only_on_request(server: Server) {
    let (db, target) = (server.database().await, Target::from(server.database_with("A", "UTF8").await));
    db.create_table("t", "id int PRIMARY KEY, v text NOT NULL").await;
    db.execute("INSERT INTO t VALUES (1, '')").await;
    target.job(&db, &["t"], "").try_catch_up().await.exited(1).logged(&[
        "column v",
        "(id=1)",
        "empty_as_null",
    ]);
    target.execute("DROP TABLE t").await;
    let job = target.job(&db, &["t"], "empty_as_null = true");
    job.catch_up().await;
    assert_eq!(target.rows("SELECT * FROM t").await, ["1|NULL"]);
    verify(&job).await.succeeded();
}
