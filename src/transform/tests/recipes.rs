//! Which edits make delivered rows stale.

use super::*;
use crate::model::Recipe;

#[test]
fn only_an_edit_that_changes_a_tables_rows_outdates_them() {
    let recipe = |blocks| plan(blocks, &users()).recipe();
    let other_mask = MASK.replace("= x", "= y");
    let other_tenant = TENANT_A.replace("'a'", "'b'");
    let respelled = TENANT_A.replace("select *", "SELECT  *");
    for (old, new, is_stale) in [
        ("", MASK, true),
        (MASK, "", true),
        (MASK, &other_mask, true),
        (TENANT_A, &other_tenant, true),
        ("", "TableRename { prefix = x }", true),
        ("", "FilterRowKind { exclude_kinds = [DELETE] }", true),
        (TENANT_A, &respelled, false),
        ("", "FieldRename { convert_case = LOWER }", false),
        ("", "Filter { fields = [id], table_match_regex = other }", false),
        (
            "Filter { exclude_fields = [email] }",
            "FieldMapper { field_mapper { id = id, tenant = tenant } }",
            false,
        ),
    ] {
        assert_eq!(recipe(new).outdates(&recipe(old)), is_stale, "{old} -> {new}");
    }
    let wider = plan(MASK, &table("users", &["tenant", "email", "age"])).recipe();
    assert!(!wider.outdates(&recipe(MASK)), "DDL is no edit");
}

#[test]
fn a_stored_recipe_still_fits_its_job() {
    let blocks = format!(
        "{TENANT_A}, {MASK}, Metadata {{ metadata_fields {{ Table = t, EventTime = at }} }}, TableRename {{ prefix = x }},
         FilterRowKind {{ exclude_kinds = [DELETE] }}, Filter {{ exclude_fields = [tenant] }}"
    );
    let (text, now) = (include_str!("recipe.json").trim_end(), plan(&blocks, &users()).recipe());
    let stored = serde_json::from_str::<Recipe>(text).unwrap();
    assert_eq!(serde_json::to_string(&Recipe { rules: stored.rules, ..now }).unwrap(), text);
}
