//! Jobs far larger than usual are read, or refused with their limit.

use super::*;
use crate::model::TableName;

fn many(count: usize, item: impl Fn(usize) -> String) -> String {
    (0..count).map(item).collect::<Vec<_>>().join(",")
}

#[test]
fn a_flood_of_problems_is_cut_short_and_hides_no_error() {
    let unknown = many(5000, |number| format!("k{number} = 1"));
    let warnings = accepted(&one_table(&unknown, CONSOLE)).warnings;
    assert_eq!((warnings.len(), warnings[200].as_str()), (201, "4800 more problems are not shown"));
    let misspelt = many(5000, |number| format!("slot.name{number} = 1"));
    assert_refused(&one_table(&format!("{misspelt}, startup.mode = never"), CONSOLE), "`startup.mode`");
}

#[test]
fn a_name_that_every_option_would_repeat_is_limited() {
    let name = "a".repeat(300);
    assert_warned(&one_table(&format!("{name} {{ b = 1 }}"), CONSOLE), "unknown option");
    assert_refused(&one_table(&format!("{name} {{ {name} = 1 }}"), CONSOLE), "only 512 bytes");
}

#[test]
fn any_number_of_columns_can_be_excluded_by_name() {
    let excluding = |column: &str| {
        let list = many(30_000, |number| format!(r#""public.t{number}.{column}""#));
        one_table(&format!("column.exclude.list = [{list}]"), CONSOLE)
    };
    let (job, table) = (without_warnings(&excluding("ssn")), TableName::new("shop", "public", "t29999"));
    let kept = ["SSN", "id"].map(|column| database(&job).columns.matches(&table, column).unwrap());
    assert_eq!(kept, [false, true]);
    assert_refused(&excluding("(a|b)"), "has 30000 regular expressions, and may have 1000");
}
