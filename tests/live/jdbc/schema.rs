//! `copy_schema`.

use super::cutover;
use super::shop::Shop;
use crate::support::*;

pub fn cases() -> Vec<Case> {
    let mut cases = on_each_target![
        the_application_starts_on_the_copy,
        the_copy_follows_the_sources_schema,
        renames_and_new_types_are_followed
    ];
    cases.extend([
        case!(the_schema_goes_to_postgres_and_back).opengauss_only(),
        case!(check_names_what_is_not_carried_and_changes_nothing),
        case!(names_follow_the_sinks_options_and_transforms),
        case!(a_table_that_joins_gets_its_schema),
        case!(each_kind_of_partitioning_is_kept).since_postgres(12),
        case!(what_the_target_has_otherwise_is_named).postgres_only(),
        case!(what_would_be_computed_otherwise_is_not_carried).opengauss_only(),
        case!(an_oracle_style_schema_goes_to_postgres).opengauss_only(),
        case!(a_dumped_schema_works_as_it_is).postgres_only(),
        case!(a_trigger_that_the_source_has_too_does_not_fire_again),
    ]);
    cases
}

const COPY: &str = "copy_schema = true";

async fn the_application_starts_on_the_copy(server: Server, to: To) {
    let (db, target) = (server.database().await, Target::new(&server, to).await);
    let shop = Shop::create(&db).await;
    let job = Shop::job(&db, target.sink(COPY));
    job.catch_up().await.logged(&["building index by_note", "building foreign key buyer"]);
    db.execute("INSERT INTO customers (email) VALUES ('late'); DELETE FROM customers WHERE id = 50").await;
    db.execute("UPDATE customers SET id = -1 WHERE email = 'late'").await;
    let switched = cutover(&job).await.succeeded();
    assert!(switched.stdout.contains("public.paid_orders") && switched.stdout.contains("Yes"), "{switched}");
    shop.assert_works(&target, 52, 2001).await;
}

async fn the_schema_goes_to_postgres_and_back(server: Server) {
    for (from, to) in [(server.clone(), Server::own_postgres()), (Server::own_postgres(), server)] {
        let (db, target) = (from.database().await, Target::new(&to, To::Same).await);
        let shop = Shop::create(&db).await;
        let job = Shop::job(&db, target.sink(COPY));
        cutover(&job).await.succeeded();
        let again = cutover(&job).await.succeeded();
        assert!(!again.stderr.contains("building") && again.stdout.contains("(1 warning)"), "{again}");
        shop.assert_works(&target, 51, 2001).await;
    }
}

async fn the_copy_follows_the_sources_schema(server: Server, to: To) {
    let (db, target) = (server.database().await, Target::new(&server, to).await);
    db.execute("CREATE TYPE size AS ENUM ('s', 'l')").await;
    let columns = "id int PRIMARY KEY, n int DEFAULT 1 CONSTRAINT small CHECK (n < 10), u int CONSTRAINT once UNIQUE, s size";
    db.create_table("t", columns).await;
    let job = target.job(&db, &["t"], COPY).source("schema-changes.enabled", true);
    let mut running = job.start();
    running.wait_for_log("building check small").await;
    for sql in [
        "ALTER TABLE t DROP CONSTRAINT small",
        "INSERT INTO t VALUES (1, 50, 1, 's')",
        "ALTER TABLE t ADD CONSTRAINT small CHECK (n < 100), DROP CONSTRAINT once, ALTER n SET DEFAULT 2",
        "ALTER TYPE size ADD VALUE 'm' BEFORE 'l'",
        "INSERT INTO t VALUES (2, 5, 1, 'm'), (3, 5, 1, 'l')",
        "ALTER TABLE t ADD COLUMN later size DEFAULT 's'",
        "ALTER TABLE t ALTER later SET DEFAULT 'l', ALTER n SET NOT NULL",
        "INSERT INTO t (id) VALUES (4)",
    ] {
        db.execute(sql).await;
    }
    cutover(&job).await.succeeded();
    running.stop().await.succeeded();
    target.execute("INSERT INTO t (id, u) VALUES (5, 1)").await;
    assert_eq!(target.rows("SELECT n, later FROM t WHERE id = 5").await, ["2|l"]);
    assert_eq!(target.rows("SELECT s FROM t WHERE id < 4 ORDER BY s").await, ["s", "m", "l"]);
    for refused in ["n = 100", "n = NULL", "later = 'xl'"] {
        assert!(target.refuses(&format!("UPDATE t SET {refused}")).await, "{refused}");
    }
}

async fn renames_and_new_types_are_followed(server: Server, to: To) {
    let (db, target) = (server.database().await, Target::new(&server, to).await);
    db.execute("CREATE TYPE state AS ENUM ('new', 'paid')").await;
    db.create_table("parent", "id int PRIMARY KEY, s state DEFAULT 'new'").await;
    db.create_table("child", "id int PRIMARY KEY, up int CONSTRAINT of_parent REFERENCES parent").await;
    db.create_table("gone", "id int PRIMARY KEY, up int REFERENCES parent").await;
    db.create_table("t", "id serial PRIMARY KEY, v int UNIQUE").await;
    db.create_table("keyless", "id serial, v int").await;
    db.execute(
        "INSERT INTO parent VALUES (1), (2); INSERT INTO child VALUES (1, 1); INSERT INTO gone VALUES (1, 2)",
    )
    .await;
    db.execute("INSERT INTO t (v) VALUES (1)").await;
    let job =
        target.job(&db, &[], COPY).source("schema-names", "public").source("schema-changes.enabled", true);
    let job = job.env("job.retry.interval.seconds", 0);
    cutover(&job).await.succeeded();
    db.execute("ALTER TABLE t RENAME TO u").await;
    let mut running = job.streaming().await;
    // openGauss keeps a default as text, so renaming its label would break the source itself.
    let (old, label) = if server.is_opengauss() { ("paid", "new") } else { ("new", "fresh") };
    for sql in [
        "ALTER TABLE parent ALTER id TYPE bigint; ALTER TABLE child ALTER up TYPE bigint",
        "DROP TABLE gone",
        &format!("ALTER TYPE state RENAME VALUE '{old}' TO 'fresh'"),
        "INSERT INTO parent VALUES (5000000000); INSERT INTO child VALUES (2, 5000000000)",
    ] {
        db.execute(sql).await;
    }
    running.wait_until_confirmed(&db, &job.slot).await;
    cutover(&job).await.succeeded();
    running.stop().await.succeeded();
    target.execute("DELETE FROM parent WHERE id = 2; INSERT INTO parent (id) VALUES (3)").await;
    target.execute("INSERT INTO u (v) VALUES (2); INSERT INTO keyless (v) VALUES (2)").await;
    assert_eq!(
        target.rows("SELECT s, u.id, k.id FROM parent p, u, keyless k WHERE p.id = 3 AND u.v = 2").await,
        [format!("{label}|2|1")]
    );
    for refused in ["UPDATE u SET v = 1", "UPDATE child SET up = 9"] {
        assert!(target.refuses(refused).await, "{refused}");
    }
    if let Target::Postgres(copy) = &target {
        assert_eq!(copy.rows("SELECT relreplident FROM pg_class WHERE relname = 'keyless'").await, ["f"]);
    }
}

async fn what_the_target_has_otherwise_is_named(server: Server) {
    let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
    let schema = "CREATE DOMAIN size AS int DEFAULT 1; CREATE TYPE pair AS (a int);
                  CREATE TABLE t (id int PRIMARY KEY, a int DEFAULT 1, b int CONSTRAINT small CHECK (b < 10),
                                  c int CONSTRAINT once UNIQUE, up int CONSTRAINT above REFERENCES t, body oid)";
    tokio::join!(db.execute(schema), target.execute(schema));
    let job = target.job(&db, &["t"], COPY).source("require-replica-identity-full", false);
    assert!(!cutover(&job).await.succeeded().stdout.contains("warning"));
    db.execute(&format!(
        "ALTER TABLE t ALTER a SET DEFAULT 2, DROP CONSTRAINT small, ADD CONSTRAINT small CHECK (b < 100), DROP CONSTRAINT once,
             DROP CONSTRAINT above, ADD CONSTRAINT above FOREIGN KEY (up) REFERENCES t ON DELETE CASCADE, ENABLE ROW LEVEL SECURITY;
         ALTER DOMAIN size SET DEFAULT 5; ALTER TYPE pair ADD ATTRIBUTE b int; ALTER DATABASE {} SET app.token = 'hush';
         INSERT INTO t (id, body) VALUES (1, lo_from_bytea(0, 'text'))",
        db.name
    ))
    .await;
    let said = cutover(&job).await.exited(1).stdout;
    let named = [
        "for a of",
        "for small",
        "for once",
        "for above",
        "public.size",
        "public.pair",
        "row-level",
        "app.token",
    ];
    assert!(named.iter().all(|name| said.contains(name)) && !said.contains("hush"), "{said}");
    assert!(said.contains("error: not carried, of kind large objects: 1 in all"), "{said}");
}

async fn what_would_be_computed_otherwise_is_not_carried(server: Server) {
    let (db, target) =
        (Server::own_postgres().database().await, Target::from(server.database_with("A", "UTF8").await));
    let columns = "id int PRIMARY KEY CONSTRAINT halved CHECK (id / 2 < 9), n numeric CONSTRAINT exact CHECK (n / 2 < 9.5 / n),
                   v text NOT NULL DEFAULT '', w text CONSTRAINT joined CHECK (v || w <> 'x')";
    db.create_table("t", columns).await;
    let said = cutover(&target.job(&db, &["t"], COPY)).await.exited(1).stdout;
    let named = [
        "halved of public.t is not carried: it may divide",
        "error: the default of public.t.v",
        "check joined",
    ];
    assert!(named.iter().all(|name| said.contains(name)) && !said.contains("exact"), "{said}");
}

async fn an_oracle_style_schema_goes_to_postgres(server: Server) {
    let (db, target) =
        (server.database_with("A", "UTF8").await, Target::new(&Server::own_postgres(), To::Same).await);
    db.execute(
        "CREATE TABLE t (id int, at date DEFAULT sysdate NOT NULL, PRIMARY KEY (id, at))
         PARTITION BY RANGE (at) INTERVAL ('1 month') (PARTITION p0 VALUES LESS THAN ('2020-01-01')); CREATE SYNONYM s FOR t",
    )
    .await;
    let job = target.job(&db, &["t"], COPY).source("require-replica-identity-full", false);
    job.catch_up().await;
    db.execute("INSERT INTO t VALUES (1, '2020-01-15')").await;
    assert!(cutover(&job).await.succeeded().stdout.contains("synonym: public.s"));
    assert_eq!(target.rows("INSERT INTO t (id) VALUES (2) RETURNING at > '2024-01-01'").await, ["t"]);
}

async fn check_names_what_is_not_carried_and_changes_nothing(server: Server) {
    let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
    Shop::create(&db).await;
    let (reader, function) =
        (server.create_user("").await, "CREATE FUNCTION lucky() RETURNS int AS 'SELECT 7' LANGUAGE sql");
    db.execute(&format!(
        "{function}; ALTER TABLE customers ADD luck int NOT NULL DEFAULT lucky(); GRANT SELECT ON orders TO {};
         CREATE FUNCTION stamp() RETURNS trigger AS 'BEGIN RETURN NEW; END' LANGUAGE plpgsql;
         CREATE TRIGGER stamped BEFORE UPDATE ON orders FOR EACH ROW EXECUTE PROCEDURE stamp();
         CREATE TABLE forgotten (id int)",
        reader.user
    ))
    .await;
    let job = Shop::job(&db, target.sink(COPY));
    let checked = job.command("check").run().await.succeeded();
    let named =
        ["public.paid_orders", "public.lucky", "stamped on public.orders", "public.forgotten", &reader.user];
    let gaps = Vec::from_iter(checked.stdout.lines().filter(|line| line.contains("not carried")));
    assert!(gaps.len() == 6 && named.iter().all(|name| gaps.concat().contains(name)), "{checked}");
    assert!(
        gaps[0]
            .contains(r#"ALTER TABLE "public"."customers" ALTER COLUMN "luck" SET DEFAULT public.lucky();"#),
        "{checked}"
    );
    let made = "SELECT relname FROM pg_class WHERE oid >= 16384 UNION ALL SELECT typname FROM pg_type WHERE oid >= 16384";
    assert_eq!(target.rows(made).await, [""; 0]);

    let refused = cutover(&job).await.exited(1);
    assert!(refused.stdout.contains("error: the default of public.customers.luck"), "{refused}");
    target.execute(function).await;
    assert!(!cutover(&job).await.succeeded().stdout.contains("lucky"));
    job.command("cutover").args(&["--strict", "--quiet-for", "0"]).run().await.exited(1);
    let misspelt = Shop::job(&db, target.sink("copy_schema = true, copy_schema_exclude = [buyer, byer]"));
    let checked = misspelt.command("check").run().await.succeeded().stdout;
    assert!(checked.contains("names byer") && !checked.contains("names buyer"), "{checked}");
}

async fn names_follow_the_sinks_options_and_transforms(server: Server) {
    let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
    db.execute(r#"CREATE TYPE "a.b" AS ENUM ('zone')"#).await;
    let columns = r#"id serial PRIMARY KEY, zone timestamptz CHECK (zone > '2000-01-01'), "it""s" "a.b" DEFAULT 'zone',
                     secret text DEFAULT 'hush' CHECK (secret <> 'hush!'), parent int REFERENCES t"#;
    db.create_table("t", columns).await;
    db.execute("CREATE INDEX by_zone ON t (zone) WHERE parent > 0; INSERT INTO t (zone) VALUES (now())")
        .await;
    let job = target
        .job(&db, &["t"], &format!("{COPY}, schema = copy, tablePrefix = x_, field_ide = UPPERCASE"))
        .transform("Filter { exclude_fields = [secret] }")
        .transform("FieldRename { specific = [{ field_name = parent, target_name = up }] }");
    let switched = cutover(&job).await.succeeded();
    assert!(
        switched.stdout.contains("t_secret_check") && !format!("{switched}").contains("hush"),
        "{switched}"
    );
    target.execute(r#"INSERT INTO copy."X_T" ("UP") VALUES (1)"#).await;
    assert_eq!(target.rows(r#"SELECT "ID", "IT""S" FROM copy."X_T" WHERE "UP" = 1"#).await, ["2|zone"]);
    for refused in [r#""UP" = 9"#, r#""ZONE" = '1999-01-01'"#] {
        assert!(target.refuses(&format!(r#"UPDATE copy."X_T" SET {refused}"#)).await, "{refused}");
    }
    let indexes = "SELECT indexname FROM pg_indexes WHERE tablename = 'X_T' ORDER BY length(indexname)";
    assert_eq!(target.rows(indexes).await, ["X_T_pkey", "X_T_by_zone"]);
}

async fn a_table_that_joins_gets_its_schema(server: Server) {
    let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
    db.create_numbered("t", 3).await;
    let job = target.job(&db, &[], COPY).source("table-pattern", format!(r"{}\.public\..*", db.name));
    let mut running = job.streaming().await;
    db.execute("CREATE TYPE size AS ENUM ('s', 'l')").await;
    db.create_table("u", "id serial PRIMARY KEY, t int CONSTRAINT of_t REFERENCES t, s size DEFAULT 'l'")
        .await;
    db.execute("INSERT INTO u (t) VALUES (1)").await;
    running.wait_for_log("building foreign key of_t").await;
    cutover(&job).await.succeeded();
    running.stop().await.succeeded();
    assert_eq!(target.rows("INSERT INTO u (t) VALUES (2) RETURNING id, pg_typeof(s)").await, ["2|size"]);
}

async fn each_kind_of_partitioning_is_kept(server: Server) {
    let others = server.is_opengauss().then(Server::own_postgres);
    let routes = others.iter().flat_map(|other| [(&server, other), (other, &server)]);
    for (from, to) in [(&server, &server)].into_iter().chain(routes) {
        let (db, target) = (from.database().await, Target::new(to, To::Same).await);
        db.execute(from.pick(
            "CREATE TABLE r (id int PRIMARY KEY) PARTITION BY RANGE (id);
             CREATE TABLE r_b PARTITION OF r FOR VALUES FROM (9) TO (10); CREATE TABLE r_a PARTITION OF r FOR VALUES FROM (-5) TO (9);
             CREATE TABLE l (k varchar(9), id int, PRIMARY KEY (k, id)) PARTITION BY LIST (k);
             CREATE TABLE l_a PARTITION OF l FOR VALUES IN ('a', 'b''c,') PARTITION BY HASH (id);
             CREATE TABLE l_a0 PARTITION OF l_a FOR VALUES WITH (MODULUS 2, REMAINDER 0);
             CREATE TABLE l_a1 PARTITION OF l_a FOR VALUES WITH (MODULUS 2, REMAINDER 1);
             CREATE TABLE l_d PARTITION OF l DEFAULT PARTITION BY HASH (id);
             CREATE TABLE l_d0 PARTITION OF l_d FOR VALUES WITH (MODULUS 1, REMAINDER 0);
             CREATE INDEX only_here ON l_d0 (id)",
            "CREATE TABLE r (id int PRIMARY KEY) PARTITION BY RANGE (id)
                 (PARTITION r_a VALUES LESS THAN (9), PARTITION r_b VALUES LESS THAN (10));
             CREATE TABLE l (k varchar(9), id int, PRIMARY KEY (k, id)) PARTITION BY LIST (k) SUBPARTITION BY HASH (id)
                 (PARTITION l_a VALUES ('a', 'b''c,') (SUBPARTITION l_a0, SUBPARTITION l_a1),
                  PARTITION l_d VALUES (DEFAULT) (SUBPARTITION l_d0));
             CREATE INDEX only_here ON l (id) LOCAL",
        ))
        .await;
        db.execute("INSERT INTO r VALUES (-1), (9); INSERT INTO l VALUES ('b''c,', 1), ('z', 2)").await;
        let job = target.job(&db, &["r", "l"], COPY).source("require-replica-identity-full", false);
        job.catch_up().await;
        db.execute(from.pick(
            "CREATE TABLE r_c PARTITION OF r FOR VALUES FROM (10) TO (20)",
            "ALTER TABLE r ADD PARTITION r_c VALUES LESS THAN (20)",
        ))
        .await;
        db.execute("INSERT INTO r VALUES (15)").await;
        let switched = cutover(&job).await.succeeded();
        assert!(!switched.stdout.contains("warning"), "{switched}");
        for (table, partition, id) in
            [("r", "r_b", "9"), ("r", "r_c", "15"), ("l", "l_a", "1"), ("l", "l_d", "2")]
        {
            let part = to.pick(partition.to_owned(), format!("{table} PARTITION ({partition})"));
            assert_eq!(target.rows(&format!("SELECT id FROM {part}")).await, [id]);
        }
        assert_eq!(target.rows("SELECT count(*) FROM pg_class WHERE relname = 'only_here'").await, ["1"]);
    }
}

async fn a_dumped_schema_works_as_it_is(server: Server) {
    for options in ["", COPY] {
        let (db, copy) = (server.database().await, server.database().await);
        let shop = Shop::create(&db).await;
        let program = |name| Invocation::of(postgres_program(name));
        let dump = program("pg_dump").args(&["--schema-only", &db.url()]).run().await.succeeded().stdout;
        let job = db.job(&[]);
        std::fs::write(job.path("dump.sql"), dump).unwrap();
        program("psql")
            .args(&["-qXf", job.path("dump.sql").to_str().unwrap(), &copy.url()])
            .run()
            .await
            .succeeded();
        let target = Target::from(copy);
        let switched = cutover(&Shop::job(&db, target.sink(options))).await.succeeded();
        assert!(!switched.stdout.contains("warning") && !switched.stderr.contains("building"), "{switched}");
        shop.assert_works(&target, 51, 2001).await;
    }
}

async fn a_trigger_that_the_source_has_too_does_not_fire_again(server: Server) {
    let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
    let trigger = "CREATE FUNCTION bump() RETURNS trigger AS 'BEGIN NEW.n := NEW.n + 1; RETURN NEW; END' LANGUAGE plpgsql;
                   CREATE TRIGGER bumped BEFORE INSERT ON t FOR EACH ROW EXECUTE PROCEDURE bump()";
    db.create_table("t", "id int PRIMARY KEY, n int").await;
    db.execute(&format!("{trigger}; INSERT INTO t VALUES (1, 0)")).await;
    target.execute(&format!("CREATE TABLE t (id int PRIMARY KEY, n int); {trigger}")).await;
    target.job(&db, &["t"], "").catch_up().await;
    assert_eq!(target.rows("SELECT n FROM t").await, ["1"]);
}
