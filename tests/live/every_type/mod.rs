//! A workload with every type, and with the shapes of table that plugins and formats tell apart.

use crate::support::*;

/// One line of `values.txt`, which becomes one column of the table `kinds`.
pub struct Sample {
    pub column: String,
    pub ty: &'static str,
    pub sql: &'static str,
    /// As the format `rows` writes it.
    pub json: &'static str,
    pub differs_from_debezium: bool,
}

pub struct EveryType {
    pub samples: Vec<Sample>,
}

const TYPES: &str = r#"
    CREATE TYPE mood AS ENUM ('calm', 'busy');
    CREATE TYPE pair AS (a int, b text);
    CREATE SCHEMA "My Types";
    CREATE TYPE "My Types".money AS (amount int, currency text)"#;

const POSTGRES_TYPES: &str = "
    CREATE EXTENSION hstore; CREATE EXTENSION ltree; CREATE EXTENSION citext;
    CREATE DOMAIN price AS numeric(8, 2)";

/// Long enough to be stored out of line.
pub const TOAST_LENGTH: usize = 9000;

impl EveryType {
    pub const TABLES: [&str; 4] = ["kinds", "keyless", "Odd-名", "toast"];

    /// Creates the tables. `places` holds the words of `values.txt` that apply besides the server's.
    pub async fn create(db: &Database, places: &[&str]) -> Self {
        let mut places: Vec<_> = places.iter().map(|&place| place.to_owned()).collect();
        places.extend(["all", db.server.pick("pg", "og")].map(str::to_owned));
        db.execute(TYPES).await;
        let has_dolphin = db.has_dolphin().await;
        if has_dolphin {
            // This session alone then reads values as openGauss does.
            db.execute("SET dolphin.b_compatibility_mode = off").await;
        }
        if !db.server.is_opengauss() {
            places.extend((10..=db.server.major_version().await).map(|major| format!("pg{major}")));
            db.execute(POSTGRES_TYPES).await;
        }
        if places.iter().any(|place| place == "postgis") {
            db.execute("CREATE EXTENSION postgis").await;
        }
        let lines = include_str!("values.txt").lines().zip(1..).filter(|(line, _)| !line.starts_with('#'));
        let samples = lines.filter_map(|(line, number)| {
            let parts: Vec<_> = line.split(" | ").collect();
            parts[0].split(' ').any(|place| places.iter().any(|wanted| wanted == place)).then(|| Sample {
                column: format!("line{number}"),
                ty: parts[1],
                sql: parts[2],
                json: parts[3],
                differs_from_debezium: parts.len() > 4,
            })
        });
        let workload = Self { samples: samples.collect() };
        let columns = workload.list(|sample| {
            format!("{} {}", sample.column, if has_dolphin { under_dolphin(sample.ty) } else { sample.ty })
        });
        db.create_table("kinds", &format!("id int PRIMARY KEY, n int, {columns}")).await;
        db.create_table("keyless", "a int, b text").await;
        db.create_table(r#""Odd-名""#, r#""2nd ""键""" text, id int, PRIMARY KEY (id, "2nd ""键""")"#).await;
        db.execute(
            "CREATE TABLE toast (id int PRIMARY KEY, n int, body text);
             ALTER TABLE toast ALTER body SET STORAGE EXTERNAL",
        )
        .await;
        workload
    }

    fn list(&self, item: impl Fn(&Sample) -> String) -> String {
        self.samples.iter().map(item).collect::<Vec<_>>().join(", ")
    }

    /// A job on the workload's tables. One of them logs only its key.
    pub fn job(db: &Database) -> Job {
        db.job(&Self::TABLES).source("require-replica-identity-full", false)
    }

    /// Adds a row with this id to each table, and to `kinds` a row of nulls with the next id.
    pub async fn insert(&self, db: &Database, id: u32) {
        let values = self.list(|sample| sample.sql.to_owned());
        db.execute(&format!(
            r#"INSERT INTO kinds VALUES ({id}, 0, {values});
               INSERT INTO kinds (id, n) VALUES ({id} + 1, 0);
               INSERT INTO keyless VALUES ({id}, 'a');
               INSERT INTO "Odd-名" VALUES ('k', {id});
               INSERT INTO toast VALUES ({id}, 0, repeat('x', {TOAST_LENGTH}))"#
        ))
        .await;
    }

    /// Updates the rows with id 10, deletes those with id 20, changes a key, and truncates.
    pub async fn change(db: &Database) {
        db.execute(
            r#"UPDATE kinds SET n = 1 WHERE id = 10;
               DELETE FROM kinds WHERE id = 20;
               UPDATE keyless SET b = 'b' WHERE a = 10;
               DELETE FROM keyless WHERE a = 20;
               UPDATE "Odd-名" SET id = 11 WHERE id = 10;
               UPDATE toast SET n = 1 WHERE id = 10;
               DELETE FROM toast WHERE id = 20"#,
        )
        .await;
        db.execute(r#"TRUNCATE "Odd-名""#).await;
    }
}

/// The type that a name means elsewhere.
fn under_dolphin(ty: &str) -> &str {
    match ty {
        "int1" => "uint1",
        "numeric" => "number",
        "numeric[]" => "number[]",
        "time" => "time(6)",
        "time[]" => "time(6)[]",
        "timestamp" => "datetime(6)",
        "timestamp[]" => "datetime(6)[]",
        "timestamp(3)" => "datetime(3)",
        "timestamp(3)[]" => "datetime(3)[]",
        _ => ty,
    }
}
