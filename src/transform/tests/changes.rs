//! What transforms do to updates, deletes, keys and schema changes.

use super::*;
use crate::model::ChangeKind;

const ID_ONLY: &str = "Filter { fields = [id] }";

#[test]
fn an_update_that_crosses_a_filter_is_an_insert_or_a_delete() {
    assert_gives(
        &format!(
            "{TENANT_A}, {MASK}, Filter {{ exclude_fields = [tenant] }}, Metadata {{ metadata_fields.RowKind = k }}"
        ),
        &["1,a,p@1 > 1,a,q@2", "2,a,p@1 > 2,b,q@2", "3,-,p@1 > 3,a,?", "4,b,p@1 > 4,c,q@2", "- 5,b,p@1"],
        &[
            "Update d.s.users (id=1, email=x@1, k=-U) (id=1, email=x@2, k=+U)",
            "Delete d.s.users (id=2, email=x@1, k=-D)",
            "Insert d.s.users (id=3, email=x@1, k=+I)",
        ],
    );
}

#[test]
fn a_value_that_was_not_sent_is_never_guessed() {
    let joined = r#"Sql { query = "select id, concat(tenant, email) as both from t" }"#;
    let keyed = r#"Sql { query = "select id, concat(id, email) as both from t where id > 0" }"#;
    assert_gives(MASK, &["1,?,? > 1,a,?"], &["Update d.s.users (id=1) (id=1, tenant=a)"]);
    assert_gives(
        keyed,
        &["1,?,? > 1,a,?", "- 1,?,?"],
        &["Update d.s.users (id=1) (id=1)", "Delete d.s.users (id=1)"],
    );
    assert_fails(
        joined,
        &["1,?,? > 1,a,?"],
        "row (id=1) of table d.s.users: column both of transform Sql needs email",
    );
    assert_fails(TENANT_A, &["- 1,?,?"], "needs tenant, which the change lacks");
    assert_fails(TENANT_A, &["1,?,? > 1,a,e"], "REPLICA IDENTITY FULL");
    assert_fails(TENANT_A, &["1,b,? > 1,a,?"], "comes in through a filter");
}

#[test]
fn the_key_follows_its_columns_or_is_given_up() {
    for (blocks, key) in [
        ("FieldMapper { field_mapper { email = id, id = n } }", Some("n")),
        ("Copy { fields.n = id }, Filter { exclude_fields = [id] }", Some("n")),
        ("Copy { fields.n = id }, Filter { fields = [n, id] }", Some("id")),
        ("Filter { exclude_fields = [id] }", None),
        ("Copy { fields.id = email }", None),
        (r#"Sql { query = "select id % 2 as id from t" }"#, None),
        ("RowKindExtractor {}", None),
    ] {
        assert_eq!(plan(blocks, &users()).table.key_names(), Vec::from_iter(key), "{blocks}");
    }
    let error = assert_fails("Filter { fields = [tenant] }", &["- 4711,?,?"], "drop or rewrite its key");
    assert!(!error.contains("4711"), "{error}");
}

#[test]
fn a_filter_that_goes_by_the_clock_takes_only_inserts() {
    let filter = r#"Sql { query = "select id, rand() as r" }, Sql { query = "select id where r < 2" }"#;
    assert_fails(filter, &["- 1,a,e"], "by the clock or by chance");
    let inserts = format!("{filter}, FilterRowKind {{ include_kinds = [INSERT] }}");
    assert_gives(&inserts, &["+ 1,a,e", "- 1,a,e"], &["Insert d.s.users (id=1)"]);
}

#[test]
fn kinds_are_filtered_and_a_truncate_goes_with_the_deletes() {
    let kept = |kinds: &str, then: &str| {
        let blocks = format!("FilterRowKind {{ {kinds} }}, {then}");
        let batch =
            pass(&blocks, transaction(&users(), &["+ 1,a,e", "1,a,e > 1,b,e", "- 1,b,e", "T"])).unwrap();
        let kinds = batch.changes().map(|it| format!("{:?}", (it.kind(), it.wanted_before().is_some())));
        kinds.collect::<String>()
    };
    assert_eq!(kept("exclude_kinds = [DELETE, UPDATE_BEFORE]", ""), "(Insert, false)(Update, false)");
    assert_eq!(kept("include_kinds = [UPDATE_BEFORE]", ""), "(Delete, true)");
    assert_eq!(
        kept("exclude_kinds = [UPDATE_BEFORE]", TENANT_A),
        "(Insert, false)(Delete, true)(Truncate, false)"
    );
    assert_eq!(kept("exclude_kinds = [UPDATE_BEFORE, DELETE]", TENANT_A), "(Insert, false)");
    let after_only = "FilterRowKind { include_kinds = [UPDATE_AFTER] }";
    assert_gives(after_only, &["1,a,e > 1,b,e"], &["Update d.s.users (id=1) (id=1, tenant=b, email=e)"]);
    assert_gives(after_only, &["1,a,e > 1,b,?"], &["Update d.s.users (id=1) (id=1, tenant=b, email=e)"]);
}

#[test]
fn a_log_has_an_insert_for_each_image_and_no_truncate() {
    let blocks = format!("{ID_ONLY}, RowKindExtractor {{ custom_field_name = k, transform_type = FULL }}");
    let batch = pass(&blocks, transaction(&users(), &["1,a,e > 1,b,e", "1,b,e > 2,b,e", "T"])).unwrap();
    let rows = ["1, k=UPDATE_BEFORE", "1, k=UPDATE_AFTER", "1, k=DELETE", "2, k=INSERT"];
    assert_eq!(shown(&batch), rows.map(|row| format!("Insert d.s.users (id={row})")));
    assert_eq!(Vec::from_iter(batch.changes().map(|it| it.position().ordinal())), [0, 1, 2, 3]);

    let reload = Changes::default().truncate(&users()).loaded(&users()).take().unwrap();
    assert_eq!(shown(&pass(&blocks, Arc::clone(&reload)).unwrap()), ["Loaded d.s.users"]);
    assert_eq!(shown(&pass(TENANT_A, reload).unwrap()), ["Truncate d.s.users", "Loaded d.s.users"]);
}

#[test]
fn a_schema_change_passes_if_the_sink_sees_it() {
    let batch =
        Changes::default().schema(&users(), &table("users", &["org", "email", "age"])).take().unwrap();
    assert!(pass(ID_ONLY, Arc::clone(&batch)).unwrap().is_empty());
    let batch = pass("Filter { exclude_fields = [email] }, FieldRename { prefix = f_ }", batch).unwrap();
    let change = batch.changes().find(|it| it.kind() == ChangeKind::Schema).unwrap();
    let columns =
        |table: &Table| String::from_iter(table.columns().iter().map(|it| format!("{}{:?}", it.name, it.id)));
    assert_eq!(columns(change.previous_table().unwrap()), "f_idSome(1)f_tenantSome(2)");
    assert_eq!(columns(change.table()), "f_idSome(1)f_orgSome(2)f_ageSome(4)");
}

#[test]
fn a_batch_that_no_rule_applies_to_is_not_copied() {
    let batch = transaction(&users(), &["+ 1,a,e"]);
    let passed = pass("Filter { fields = [id], table_match_regex = other }", Arc::clone(&batch)).unwrap();
    assert!(Arc::ptr_eq(&passed, &batch));
}
