//! Transforms: wiring, edits, DDL, and what they must keep to themselves.

use crate::support::*;

pub fn cases() -> Vec<Case> {
    vec![
        case!(a_filtered_and_masked_copy_follows_its_source),
        case!(branches_get_their_own_tables_and_may_join),
        case!(an_edit_has_only_its_tables_read_again),
        case!(an_edit_takes_a_dropped_column_out_of_a_copy),
        case!(a_new_name_does_not_replace_the_rows_of_another_table),
        case!(schema_changes_pass_through),
        case!(a_rename_does_not_get_a_value_past_its_mask),
        case!(a_partition_does_not_take_a_value_past_its_mask).postgres_only().since_postgres(11),
        case!(an_exchange_does_not_take_a_value_past_its_mask).opengauss_only(),
        case!(a_table_stays_held_back_under_each_new_name),
        case!(older_changes_meet_the_rules_for_todays_columns),
        case!(a_copy_without_old_images_may_have_a_key_of_its_own),
        case!(a_masked_key_is_nowhere_and_its_snapshot_survives_a_crash),
        case!(what_cannot_work_is_found_before_anything_runs),
        case!(a_log_keeps_its_entries),
        case!(a_copy_that_becomes_a_log_must_lose_its_key, To::Same),
        case!(a_copy_that_becomes_a_log_must_lose_its_key, To::MySql).needs(MySql::PEER),
        case!(the_example_copies_one_tenant),
    ]
}

const MASK: &str =
    r#"Replace { replace_field = email, pattern = "^[^@]+", replacement = x, is_regex = true }"#;

async fn users(server: &Server) -> (Database, Target) {
    let db = server.database().await;
    db.create_table("t", "id int PRIMARY KEY, tenant int, email text").await;
    db.execute("INSERT INTO t VALUES (1, 1, 'secret1@a'), (2, 2, 'secret2@b')").await;
    (db, Target::new(server, To::Same).await)
}

async fn verify(job: &Job) -> Finished {
    job.command("verify").run().await
}

async fn a_filtered_and_masked_copy_follows_its_source(server: Server) {
    let (db, target) = users(&server).await;
    let query = "select id as n, md5(email) as hash from t where tenant = 1";
    let job = target.job(&db, &["t"], "").transform(format!("Sql {{ query = {query:?} }}"));
    let job = job
        .transform("Metadata { metadata_fields.EventTime = at }")
        .transform("TableRename { prefix = my_ }");
    for sql in [
        "INSERT INTO t SELECT g, g % 3, repeat(md5(g::text), g % 7) FROM generate_series(3, 3000) g",
        "UPDATE t SET tenant = id % 2; UPDATE t SET id = -id, tenant = id % 5 WHERE id % 3 = 0",
        "UPDATE t SET email = NULL WHERE id % 4 = 1; DELETE FROM t WHERE id % 7 = 1",
    ] {
        db.execute(sql).await;
        job.catch_up().await;
        let expected = db
            .rows("SELECT id || '|' || coalesce(md5(email), 'NULL') FROM t WHERE tenant = 1 ORDER BY id")
            .await;
        assert_eq!(target.rows("SELECT n, hash FROM my_t ORDER BY n").await, expected);
        verify(&job).await.succeeded();
    }
    target.execute("UPDATE my_t SET hash = 'x' WHERE n = 5").await;
    assert!(verify(&job).await.exited(1).stdout.contains("changed (n=5)"));
    job.command("resnapshot").args(&["public.t"]).run().await.succeeded();
    job.catch_up().await;
    verify(&job).await.succeeded();
}

async fn branches_get_their_own_tables_and_may_join(server: Server) {
    let (db, target) = users(&server).await;
    db.create_numbered("u", 1).await;
    let job = db.job(&["t", "u"]).source("plugin_output", "raw");
    let job = job.transform("TableFilter { plugin_input = raw, plugin_output = t, table_pattern = t }");
    let job = job.transform("Filter { plugin_input = t, plugin_output = ids, include_fields = [id] }");
    let job = job.sink(target.sink("plugin_input = ids"));
    assert_eq!(job.catch_up().await.stderr.matches("2 changes read").count(), 1);
    db.execute("DELETE FROM u").await;
    job.catch_up().await;
    assert_eq!((target.columns("t").await, target.columns("u").await), (vec!["id".to_owned()], vec![]));

    db.execute("DELETE FROM t WHERE id = 2; INSERT INTO u (id) VALUES (9)").await;
    let job = job.transform("TableFilter { plugin_input = raw, plugin_output = u, table_pattern = u }");
    let mut changes = job.clone().sink("Console { plugin_input = [ids, u] }").catch_up().await.changes();
    changes.sort();
    assert!(
        matches!(&changes[..], [t, u] if t == r#"+I t {"id":1}"# && u.starts_with(r#"+I u {"id":9"#)),
        "{changes:?}"
    );
    assert_eq!(target.rows("SELECT * FROM t").await, ["1"]);
    job.sink("Console { plugin_input = [ids, raw] }")
        .try_catch_up()
        .await
        .exited(2)
        .logged(&["and so twice"]);
}

async fn an_edit_has_only_its_tables_read_again(server: Server) {
    let db = server.database().await;
    for table in ["t", "u"] {
        db.create_table(table, "id int PRIMARY KEY, email text").await;
        db.execute(&format!("INSERT INTO {table} VALUES (1, 'secret@a')")).await;
    }
    let plain = db.job(&["t", "u"]);
    plain.catch_up().await;
    db.execute("UPDATE t SET email = 'secret@b'").await;
    let masked = plain.clone().transform(MASK.replace('}', r#", table_match_regex = ".*[.]t" }"#));
    let edited = masked.catch_up().await.logged(&["public.t has other transforms"]);
    assert_eq!(edited.changes(), ["T t", r#"+I t {"id":1,"email":"x@b"}"#]);
    assert_eq!(masked.clone().transform("FieldRename { convert_case = LOWER }").catch_up().await.stdout, "");
    let hidden = masked.clone().transform("TableFilter { table_pattern = t }");
    db.execute("DELETE FROM u").await;
    assert_eq!(hidden.catch_up().await.stdout, "");
    assert_eq!(masked.catch_up().await.changes(), ["T u"]);
    assert_eq!(plain.catch_up().await.changes(), ["T t", r#"+I t {"id":1,"email":"secret@b"}"#]);
}

async fn an_edit_takes_a_dropped_column_out_of_a_copy(server: Server) {
    for follows in [false, true] {
        let (db, target) = users(&server).await;
        let job = target.job(&db, &["t"], "").source("schema-changes.enabled", follows);
        job.clone().transform("Copy { fields.spare = email }").catch_up().await;
        let job = job.transform("Filter { exclude_fields = [email] }");
        if !follows {
            job.try_catch_up().await.exited(1).logged(&[r#"DROP COLUMN "email""#, r#"DROP COLUMN "spare""#]);
            target.execute("ALTER TABLE t DROP COLUMN email, DROP COLUMN spare").await;
        }
        job.catch_up().await;
        assert_eq!(target.rows("SELECT * FROM t ORDER BY id").await, ["1|1", "2|2"]);
    }
}

async fn a_new_name_does_not_replace_the_rows_of_another_table(server: Server) {
    let (db, target) = users(&server).await;
    target
        .execute(
            "CREATE TABLE my_t (id int PRIMARY KEY, tenant int, email text); INSERT INTO my_t VALUES (7)",
        )
        .await;
    let job = target.job(&db, &["t"], "");
    job.catch_up().await;
    let job = job.transform("TableRename { prefix = my_ }");
    for _ in 0..2 {
        job.try_catch_up().await.exited(1).logged(&["holds rows already"]);
    }
    assert_eq!(target.rows("SELECT id FROM my_t").await, ["7"]);
    job.command("resnapshot").args(&["public.t"]).run().await.succeeded();
    job.catch_up().await;
    assert_eq!(target.rows("SELECT id FROM my_t ORDER BY id").await, ["1", "2"]);
}

async fn schema_changes_pass_through(server: Server) {
    let (db, target) = users(&server).await;
    let job = target.job(&db, &["t"], "").source("schema-changes.enabled", true);
    let job = job
        .transform(MASK)
        .transform("FieldRename { prefix = f_ }")
        .transform("TableRename { suffix = _copy }");
    job.catch_up().await;
    for sql in ["ADD COLUMN age int", "RENAME COLUMN tenant TO org"] {
        db.execute(&format!("ALTER TABLE t {sql}")).await;
        db.execute("UPDATE t SET age = 30 WHERE id = 1").await;
        assert!(!job.catch_up().await.stderr.contains("read again"));
    }
    let rows = target.rows("SELECT f_id, f_org, f_email, f_age FROM t_copy ORDER BY 1").await;
    assert_eq!(rows, ["1|1|x@a|30", "2|2|x@b|NULL"]);
    db.execute("ALTER TABLE t DROP COLUMN org").await;
    db.execute("ALTER TABLE t ALTER COLUMN age TYPE text").await;
    job.catch_up().await;
    assert_eq!(target.columns("t_copy").await, ["f_age", "f_email", "f_id"]);
    verify(&job).await.succeeded();
}

async fn a_rename_does_not_get_a_value_past_its_mask(server: Server) {
    let (db, _) = users(&server).await;
    let all = db.job(&[]).source("schema-names", "public").source("schema-changes.enabled", true);
    let drops = |table: &str, columns: &str| {
        all.clone().transform(format!(
            "Filter {{ table_transform = [{{ table_path = public.{table}, exclude_fields = [{columns}] }}] }}"
        ))
    };
    let mut seen = drops("t", "email").catch_up().await.stdout;
    for (ddl, old, refusal, new) in [
        ("t RENAME COLUMN email TO mail", drops("t", "email"), "has no column email", drops("t", "mail")),
        (
            "t RENAME COLUMN mail TO old; ALTER TABLE t ADD mail text",
            drops("t", "mail"),
            "now called old",
            drops("t", "old"),
        ),
        ("t RENAME TO u", drops("t", "old"), "no longer apply", drops("u", "old")),
    ] {
        db.execute("UPDATE t SET tenant = tenant + 1").await;
        db.execute(&format!("ALTER TABLE {ddl}")).await;
        let stopped = old.try_catch_up().await.failed().logged(&[refusal]);
        seen += &(stopped.to_string() + &new.catch_up().await.stdout);
    }
    assert!(!seen.contains("secret") && seen.contains(r#"public.u","row":{"id":2,"tenant":5"#), "{seen}");
}

/// Makes this a job for all of `public`, that hides the emails of the tables which match in one of three ways.
fn hiding(job: &Job, way: &str, tables: &str) -> Job {
    let all = job.clone().source("schema-names", "public").source("schema-changes.enabled", true);
    match way {
        "mask" => all.transform(MASK.replace('}', &format!(r#", table_match_regex = ".*[.]({tables})" }}"#))),
        "list" => all.source("column.exclude.list", format!("public[.]({tables})[.]email")),
        _ => {
            all.transform(format!(r#"TableFilter {{ table_pattern = "{tables}", pattern_mode = EXCLUDE }}"#))
        }
    }
}

/// Expects a lasting stop, with rows of `from` in `to` as its cause.
async fn assert_held_back(job: &Job, db: &Database, from: &str, to: &str) {
    for _ in 0..2 {
        let stopped = job.try_catch_up().await.exited(1).logged(&[&db.qualify(from), &db.qualify(to)]);
        assert!(!stopped.to_string().contains("secret"), "{stopped}");
    }
}

async fn a_partition_does_not_take_a_value_past_its_mask(server: Server) {
    for way in ["mask", "list", "filter"] {
        let db = server.database().await;
        for root in ["t", "u"] {
            let table =
                format!("CREATE TABLE {root} (id int PRIMARY KEY, email text) PARTITION BY LIST (id)");
            db.execute(&format!("{table}; ALTER TABLE {root} REPLICA IDENTITY FULL")).await;
        }
        db.create_table("p", "id int PRIMARY KEY, email text").await;
        db.execute("ALTER TABLE t ATTACH PARTITION p DEFAULT; INSERT INTO t VALUES (1, 'secret@a')").await;
        let plain = db.job(&[]);
        let job = hiding(&plain, way, "t");
        let running = job.clone().source("table-discovery.interval.ms", 50).streaming().await;
        db.execute("ALTER TABLE t DETACH PARTITION p; INSERT INTO p VALUES (2, 'secret@b')").await;
        let mut seen = running.finish().await.exited(1).to_string();
        assert_held_back(&job, &db, "t", "p").await;
        let job = hiding(&plain, way, "t|p");
        seen += &job.catch_up().await.stdout;
        assert!(!seen.contains("secret") && seen.contains(r#""id":2"#) == (way != "filter"), "{way}: {seen}");

        if way != "filter" {
            db.execute("ALTER TABLE u ATTACH PARTITION p DEFAULT").await;
            assert_held_back(&job, &db, "p", "u").await;
            job.command("resnapshot").args(&["public.u"]).run().await.succeeded();
            assert!(job.catch_up().await.stdout.contains("secret@b"));
            assert_eq!(job.catch_up().await.stdout, "");
        }
    }
}

async fn an_exchange_does_not_take_a_value_past_its_mask(server: Server) {
    let db = server.database().await;
    let partitions = "PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (9))";
    db.execute(&format!("CREATE TABLE t (id int, email text) {partitions}")).await;
    db.execute("ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 'secret@a')").await;
    db.create_table("u", "id int, email text").await;
    let plain = db.job(&[]);
    let job = hiding(&plain, "mask", "t");
    job.catch_up().await;
    db.execute("ALTER TABLE t EXCHANGE PARTITION (a) WITH TABLE u").await;
    assert_held_back(&job, &db, "t", "u").await;
    let changes = hiding(&plain, "mask", "t|u").catch_up().await.changes();
    let rows = Vec::from_iter(changes.iter().filter(|change| !change.starts_with('T')));
    assert_eq!(rows, [r#"+I u {"id":1,"email":"x@a"}"#]);
}

async fn a_table_stays_held_back_under_each_new_name(server: Server) {
    for way in ["mask", "filter"] {
        let db = server.database().await;
        db.create_table("t", "id int PRIMARY KEY, email text").await;
        db.execute("INSERT INTO t VALUES (1, 'secret@a')").await;
        db.create_numbered("other", 1).await;
        let job = hiding(&db.job(&[]), way, "t|aside");
        job.catch_up().await;
        // Out of the job's sight, and then into it under a name that no rule has.
        db.execute("CREATE SCHEMA away; ALTER TABLE t SET SCHEMA away").await;
        job.catch_up().await;
        db.execute("ALTER TABLE away.t RENAME TO u; ALTER TABLE away.u SET SCHEMA public").await;
        assert_held_back(&job, &db, "t", "u").await;
        db.execute("ALTER TABLE u RENAME TO aside").await;
        assert!(!job.catch_up().await.stdout.contains("secret"));
    }
}

/// In a format without a truncate no table is read again, so the backlog is delivered whatever has happened.
async fn older_changes_meet_the_rules_for_todays_columns(server: Server) {
    let swap = "RENAME email TO x; ALTER TABLE t RENAME note TO email; ALTER TABLE t RENAME x TO note";
    let drops = |columns| format!("Filter {{ exclude_fields = [{columns}] }}");
    let adds = r#"Sql { query = "select id, zone from t where zone = 5" }"#;
    for (before, values, after, edited, expected) in [
        (swap, "'secret@a'", swap, MASK.into(), r#"{"id":1,"email":"x@a","note":null}"#),
        (
            "RENAME email TO old; ALTER TABLE t ADD email text",
            "'secret@a', 'n', 'secret@b'",
            "DROP old",
            MASK.into(),
            r#"{"id":1,"note":"n","email":"x@b"}"#,
        ),
        ("", "'secret@a', 'n'", "DROP email", String::new(), r#"{"id":1,"note":"n"}"#),
        ("", "'secret@a', 'n'", "RENAME email TO mail", drops("mail"), r#"{"id":1,"note":"n"}"#),
        ("", "'secret@a', 'n'", "ADD card text", drops("email, card"), r#"{"id":1,"note":"n"}"#),
        ("", "'secret@a', 'n'", "ADD zone int DEFAULT 5", adds.into(), r#"{"id":1,"zone":5}"#),
    ] {
        // PostgreSQL 10 rewrites the table, which leaves it stale.
        if after.contains("DEFAULT") && !server.is_opengauss() && server.major_version().await < 11 {
            continue;
        }
        let db = server.database().await;
        db.create_table("t", "id int PRIMARY KEY, email text, note text").await;
        let job = db.job(&["t"]).sink("Console { format = json }");
        job.clone().transform(MASK).catch_up().await;
        if !before.is_empty() {
            db.execute(&format!("ALTER TABLE t {before}")).await;
        }
        db.execute(&format!("INSERT INTO t VALUES (1, {values})")).await;
        db.execute(&format!("ALTER TABLE t {after}")).await;
        let job = if edited.is_empty() { job } else { job.transform(edited) };
        assert_eq!(job.catch_up().await.stdout.trim_end(), expected, "{after}");
    }
}

async fn a_copy_without_old_images_may_have_a_key_of_its_own(server: Server) {
    let (db, target) = users(&server).await;
    let job = target.job(&db, &["t"], "primary_keys = [tenant]");
    let job = job.transform("FilterRowKind { exclude_kinds = [UPDATE_BEFORE] }");
    job.catch_up().await;
    db.execute("UPDATE t SET tenant = 3 WHERE id = 1").await;
    job.catch_up().await;
    assert_eq!(target.rows("SELECT id, tenant FROM t ORDER BY id").await, ["1|3", "2|2"]);
}

async fn a_masked_key_is_nowhere_and_its_snapshot_survives_a_crash(server: Server) {
    let db = server.database().await;
    db.create_table("t", "email text PRIMARY KEY, n int").await;
    db.execute("INSERT INTO t SELECT 'secret' || g || '@a', g % 50 FROM generate_series(1, 600) g").await;
    let job = db.job(&["t"]).source("snapshot.split.size", 20).transform(MASK);
    let killed = job.crawling(100).await.kill().await.logged(&["drop or rewrite the key"]);
    let stored = std::fs::read_to_string(job.state().join("checkpoint")).unwrap();
    db.execute("DELETE FROM t WHERE n = 0").await;
    let resumed = job.catch_up().await;
    let changes = resumed.changes();
    assert_eq!((&*changes[0], changes.len()), ("T t", 1 + 588));

    let target = Target::new(&server, To::Same).await;
    let copy = target.job(&db, &["t"], "").transform(MASK);
    copy.catch_up().await;
    db.execute(
        "UPDATE t SET email = 'secret@b' WHERE email = 'secret1@a'; DELETE FROM t WHERE email < 'secret3'",
    )
    .await;
    copy.catch_up().await;
    verify(&copy).await.succeeded();
    target.execute("DELETE FROM t WHERE n = 7").await;
    let differing = verify(&copy).await.exited(1);
    let all = [killed, resumed, differing].map(|it| it.stdout + &it.stderr).concat() + &stored;
    assert!(!all.contains("secret"), "{all}");
}

async fn what_cannot_work_is_found_before_anything_runs(server: Server) {
    let (db, target) = users(&server).await;
    db.execute("ALTER TABLE t REPLICA IDENTITY DEFAULT").await;
    let job = target.job(&db, &["t"], "").source("require-replica-identity-full", false);
    for (block, expected) in [
        ("Filter { exclude_fields = [emial] }", "did you mean email"),
        ("Filter { exclude_fields = [id] }", "needs the old values of tenant, email"),
        (r#"Sql { query = "select * from t where tenant = 1" }"#, "needs the old values of tenant,"),
        (r#"Sql { query = "select id, rand() as r" }, Sql { query = "select id where r < 1" }"#, "by chance"),
    ] {
        let job = job.clone().transform(block);
        let checked = job.command("check").run().await.exited(2);
        assert_eq!((checked.stdout + &checked.stderr).matches(expected).count(), 1, "{block}");
        job.try_catch_up().await.exited(2).logged(&[expected]);
    }
    assert_eq!((db.slots().await, target.columns("t").await), (vec![], vec![]));
}

async fn a_log_keeps_its_entries(server: Server) {
    let (db, target) = users(&server).await;
    let job = db.job(&["t"]).source("plugin_output", "raw");
    let job = job.transform("RowKindExtractor { plugin_input = raw, plugin_output = log }");
    let job = job.sink(target.sink("plugin_input = log, table = history"));
    let job = job.sink(target.sink("plugin_input = log, table = latest, primary_keys = [id]"));
    job.catch_up().await;
    db.execute("UPDATE t SET tenant = 3 WHERE id = 1; DELETE FROM t WHERE id = 2").await;
    job.catch_up().await;
    assert_eq!(target.rows("SELECT id, tenant, row_kind FROM latest ORDER BY 1").await, ["1|3|+U", "2|2|-D"]);
    job.command("resnapshot").args(&["public.t"]).run().await.succeeded();
    job.catch_up().await.logged(&["on top of the old"]);
    let mut entries = target.rows("SELECT id, tenant, row_kind FROM history").await;
    entries.sort();
    assert_eq!(entries, ["1|1|+I", "1|1|-U", "1|3|+I", "1|3|+U", "2|2|+I", "2|2|-D"]);
    verify(&job).await.exited(2).logged(&["nothing to compare"]);
}

async fn a_copy_that_becomes_a_log_must_lose_its_key(server: Server, to: To) {
    for follows in [false, true] {
        let (db, target) = (server.database().await, Target::new(&server, to).await);
        db.create_table("t", "id int PRIMARY KEY, n int").await;
        db.execute("INSERT INTO t VALUES (1, 1)").await;
        let copy = target.job(&db, &["t"], "").source("schema-changes.enabled", follows);
        copy.catch_up().await;
        let log = copy.transform("RowKindExtractor {}");
        assert!(log.command("check").run().await.exited(2).stdout.contains("would overwrite"));
        let stopped = log.try_catch_up().await.exited(2).logged(&["would overwrite"]);
        target.execute(stopped.stderr.rsplit_once("run the job again: ").unwrap().1).await;
        log.catch_up().await;
        db.execute("UPDATE t SET n = 2").await;
        log.catch_up().await;
        let mut entries = target.rows("SELECT n, row_kind FROM t").await;
        entries.sort();
        assert_eq!(entries, ["1|+I", "1|-U", "1|NULL", "2|+U"]);
    }
}

async fn the_example_copies_one_tenant(server: Server) {
    let (db, target) = (server.database().await, Target::new(&server, To::Same).await);
    db.execute("CREATE SCHEMA shop").await;
    db.create_table(
        "shop.customers",
        "id bigint PRIMARY KEY, tenant_id int, name text, email text, card text",
    )
    .await;
    let (folder, (url, user, password)) = (tempfile::tempdir().unwrap(), target.login());
    let variables = format!(
        "tenant=7,source={}:{},database={2},slot={2},source_user={user},source_password={password},target={3},\
         target_user={user},target_password={password}",
        server.host,
        server.port,
        db.name,
        url.split_once("://").unwrap().1,
    );
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/one-tenant-masked.conf");
    let command = |words| gauss_cdc(words).args(&[file, "-i", &variables]).in_folder(folder.path());
    for (sql, expected) in [
        (
            "INSERT INTO shop.customers VALUES (1, 7, 'Ada', 'ada@a', '4'), (2, 8, 'Lei', 'lei', '5')",
            "1|Ada|***@a",
        ),
        ("UPDATE shop.customers SET tenant_id = 15 - tenant_id", "2|Lei|***"),
    ] {
        db.execute(sql).await;
        let finished = command(&["run", "--until-caught-up"]).run().await.succeeded();
        assert!(!finished.stderr.contains(".conf:"), "{finished}");
        assert_eq!(target.rows("SELECT * FROM customers").await, [expected]);
        command(&["verify"]).run().await.succeeded();
    }
}
