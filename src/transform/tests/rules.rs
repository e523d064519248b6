//! What each transform does to a row.

use super::*;
use crate::model::{Column, ColumnType, Datum, Spelling, sample};

const ADA: &[&str] = &["+ 1,a,ada@example.org"];

#[test]
fn each_transform_reshapes_a_row() {
    for (blocks, expected) in [
        ("Filter { include_fields = [tenant, id] }", "d.s.users (tenant=a, id=1)"),
        ("Filter { fields = [id] }", "d.s.users (id=1)"),
        ("Filter { exclude_fields = [email] }", "d.s.users (id=1, tenant=a)"),
        ("FieldMapper { field_mapper { tenant = org, id = id } }", "d.s.users (org=a, id=1)"),
        ("Copy { fields { email = tenant, n = id } }", "d.s.users (id=1, tenant=a, email=a, n=1)"),
        ("Copy { src_field = id, dest_field = n }", "d.s.users (id=1, tenant=a, email=ada@example.org, n=1)"),
        (MASK, "d.s.users (id=1, tenant=a, email=x@example.org)"),
        (
            "FieldRename { convert_case = UPPER, prefix = f_, specific = [{ field_name = id, target_name = n }] }",
            "d.s.users (n=1, f_TENANT=a, f_EMAIL=ada@example.org)",
        ),
        (
            "Filter { fields = [id] }, Metadata { metadata_fields { Schema = s, Table = t, RowKind = k } }",
            "d.s.users (id=1, s=s, t=users, k=+I)",
        ),
    ] {
        assert_gives(blocks, ADA, &[&format!("Insert {expected}")]);
    }
}

#[test]
fn tables_are_renamed_merged_and_left_out() {
    let replacements = r#"[{ replace_from = s, replace_to = no }, { replace_from = "(?<=[a-z])(?=[A-Z])", replace_to = _ },
                           { replace_from = user, replace_to = no, is_regex = false }]"#;
    let rename = format!(
        "TableRename {{ convert_case = UPPER, suffix = _v, replacements_with_regex = {replacements} }}"
    );
    for (blocks, expected) in [
        (&*rename, Some("D.S.USER_STRASSE_X_v")),
        ("TableMerge { database = all, table = t }", Some("all.t")),
        ("TableMerge { table = a.b.c }", Some("a.b.c")),
        (r#"TableMerge { table_match_regex = "user.*", table = t }"#, Some("d.s.userStraßeX")),
        (r#"TableFilter { database_pattern = d, table_pattern = "user.*" }"#, Some("d.s.userStraßeX")),
        ("TableFilter { table_pattern = user }", None),
        (r#"TableFilter { schema_pattern = s, table_pattern = "u.*", pattern_mode = EXCLUDE }"#, None),
        (
            "TableFilter { schema_pattern = s, table_pattern = x, pattern_mode = EXCLUDE }",
            Some("d.s.userStraßeX"),
        ),
        ("Filter { fields = [typo] }, TableMerge { table = t }, TableFilter { table_pattern = u }", None),
    ] {
        let source = table("userStraßeX", &[]);
        let output = Transform::new(&parse(blocks)).table(&source).unwrap();
        assert_eq!(output.as_ref().map(|it| it.name().to_string()).as_deref(), expected, "{blocks}");
        assert!(output.is_none_or(|it| it.source_name() == source.name()));
    }
}

#[test]
fn replace_works_as_in_java() {
    for (options, value, expected) in [
        (r#"pattern = ".", replacement = "$""#, "a.b.c", "a$b$c"),
        (r#"pattern = "", replacement = "-""#, "名b", "-名-b-"),
        (r#"pattern = ".*", replacement = x, is_regex = true"#, "ab", "xx"),
        (r#"pattern = b, replacement = "", is_regex = true, replace_first = true"#, "abb", "ab"),
        (r#"pattern = "(.)(?<n>.)(x)?", replacement = "$21${n}$3\\$$0", is_regex = true"#, "abc", "b1b$abc"),
        (r#"pattern = a, replacement = b"#, "-", "NULL"),
    ] {
        let blocks = format!("Replace {{ replace_field = email, {options} }}, Filter {{ fields = [email] }}");
        assert_gives(
            &blocks,
            &[&format!("+ 1,a,{value}")],
            &[&format!("Insert d.s.users (email={expected})")],
        );
    }
}

#[test]
fn a_table_gets_its_own_rule_or_else_the_general_one() {
    let columns = |mode: &str, name| {
        let blocks = format!(
            r#"Copy {{ table_match_regex = "d.s.a.*", fields.general = id, rule_match_mode = {mode}, table_transform = [
                 {{ table_path = d.s.ab, fields.first = id }}, {{ table_path = d.s.ab, fields.second = first }}
                 {{ table_path = s.c, fields.short = id }}
               ] }}"#
        );
        Vec::from_iter(plan(&blocks, &table(name, &[])).table.columns().iter().map(Column::name)).join(" ")
    };
    let first = ["a", "ab", "b", "c"].map(|name| columns("FIRST_MATCH", name));
    assert_eq!(first, ["id general", "id first", "id", "id short"]);
    assert_eq!(columns("ALL_MATCH", "ab"), "id first second");
    assert!(
        plan("Filter { table_transform = [{ table_path = s.t, fields = [x] }] }", &users()).is_untouched()
    );
}

#[test]
fn a_selector_that_finds_no_table_is_reported() {
    let blocks = r#"Filter { fields = [id], table_match_regex = users, table_transform = [
                      { table_path = d.s.users, fields = [id] }, { table_path = d.s.user, fields = [id] }] }"#;
    let warnings =
        Vec::from_iter(crate::transform::idle_options(&[parse(blocks)], [users().name()].into_iter()));
    let is_both = |[regex, path]: &[String; 2]| {
        regex.contains("table_match_regex") && path.contains("d.s.user matches")
    };
    assert!(warnings.as_array().is_some_and(is_both), "{warnings:?}");
}

#[test]
fn mistakes_are_refused_by_name() {
    let twice =
        "Filter { table_transform = [{ table_path = t, fields = [a] }, { table_path = t, fields = [b] }] }";
    for (blocks, expected) in [
        ("Filter {}", "exactly one of `include_fields` and `exclude_fields`"),
        ("Filter { include_fields = [id], exclude_fields = [id] }", "exactly one of"),
        ("Filter { exclude_fields = [] }", "must not be empty"),
        (
            "Filter { exclude_fields = [emial] }",
            "Filter does not fit table d.s.users: it has no column emial (did you mean email?)",
        ),
        ("Filter { exclude_fields = [id, tenant, email] }", "none of its columns would be left"),
        ("Filter { table_transform = [{ fields = [id] }] }", "`table_path` is required"),
        (twice, "set rule_match_mode"),
        ("FieldMapper { field_mapper { id = x, email = x } }", "two columns named x"),
        (
            "FieldRename { specific = [{ field_name = id, target_name = email }] }",
            "has a column email already",
        ),
        (
            r#"FieldRename { replacements_with_regex = [{ replace_from = id, replace_to = "" }] }"#,
            "nothing of the name id",
        ),
        ("Copy { src_field = id }", "`dest_field` is required"),
        ("Replace { replace_field = id, pattern = 1, replacement = 2 }", "holds no text"),
        (
            r#"Replace { replace_field = email, pattern = "(", replacement = x, is_regex = true }"#,
            "not a valid regular",
        ),
        (
            r#"Replace { replace_field = email, pattern = a, replacement = "$1", is_regex = true }"#,
            "names no group",
        ),
        ("FilterRowKind { include_kinds = [UPDATE] }", "INSERT, UPDATE_BEFORE"),
        ("RowKindExtractor { custom_field_name = id }", "has a column id already"),
        ("TableMerge { database = d }", "`table` is required"),
        ("TableFilter {}", "give `database_pattern`"),
    ] {
        assert_fails(blocks, ADA, expected);
    }
}

#[test]
fn a_table_without_a_schema_may_lack_columns_so_far() {
    let ty = ColumnType { spelling: Spelling::RawJson, ..ColumnType::new("json", -1) };
    let columns = ["id", "email"].map(|name| Column::new(name, ty.clone()));
    let table = Arc::new(Table::new(TableName::new("", "s", "t"), columns.to_vec(), Vec::new()));
    let batch = sample::insert(&table, &[Datum::Text(b"1"), Datum::Text(br#""\u0061da@b""#)]);
    let batch = Arc::new(batch);
    assert!(pass("Filter { exclude_fields = [EMAIL] }", Arc::clone(&batch)).is_err());
    let batch = pass(&format!("Filter {{ exclude_fields = [card] }}, {MASK}"), batch).unwrap();
    assert_eq!(shown(&batch), ["Insert s.t (id=1, email=x@b)"]);
}
