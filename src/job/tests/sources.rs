use super::*;
use crate::job::SinkKind;

/// Sources `a` and `b`, whose slots are `one` and the one given, and then `rest`.
fn two(slot: &str, rest: &str) -> String {
    let source = |name, slot| {
        format!(
            "Postgres-CDC {{ {LOGIN}, table-names = [public.t], plugin_output = {name}, slot.name = {slot} }}"
        )
    };
    format!("source {{ {}\n{} }}\n{rest}", source("a", "one"), source("b", slot))
}

const BOTH: &str = "sink { Console { plugin_input = [a, b] } }";

#[test]
fn each_source_gets_the_sinks_that_it_reaches() {
    let job = without_warnings(&two(
        "two",
        r#"transform { TableMerge { plugin_input = [a, b], plugin_output = all, database = d, table = t } }
           sink {
             Console { plugin_input = b }, Console { plugin_input = all }
             Jdbc { plugin_input = "a,b", url = "jdbc:postgresql://copy/d", user = cdc }
           }"#,
    ));
    let sinks =
        |lane: usize| Vec::from_iter(job.lanes[lane].sinks.iter().map(|it| (&*it.id, it.feeds.len())));
    assert_eq!(sinks(0), [("console-2", 2), ("jdbc", 2)]);
    assert_eq!(sinks(1), [("console", 1), ("console-2", 2), ("jdbc", 2)]);
    let SinkKind::Jdbc(sink) = &job.lanes[0].sinks[1].kind else { panic!("not Jdbc") };
    assert_eq!(Vec::from_iter(sink.siblings().map(SourceSpec::id)), ["two"]);
}

#[test]
fn a_source_is_chosen_by_either_name() {
    let job = without_warnings(&two("two", BOTH));
    assert_eq!(Vec::from_iter(job.sources().into_iter().map(|(name, _)| name)), ["one", "two"]);
    for name in ["b", "two"] {
        assert_eq!(job.clone().with_only_source(name).unwrap().only_lane("a test").unwrap().id(), "two");
    }
    assert!(job.only_lane("a test").unwrap_err().to_string().contains("Job::sources"));
    assert!(job.with_only_source("c").unwrap_err().to_string().ends_with("its sources are one, two"));
}

#[test]
fn sources_are_kept_apart_and_all_read() {
    assert_refused(&two("one", BOTH), "has slot one too");
    assert_refused(&two("two", CONSOLE), "`plugin_input` is required");
    assert_refused(&two("two", "sink { Console { plugin_input = a } }"), "no sink reads this source");
    assert_refused(&two("two", "sink { Console { plugin_input = [a, b, c] } }"), "is c, but no plugin");
}

#[test]
fn inputs_that_multiply_are_refused_quickly() {
    let layer = |n: usize| {
        let block = |name| {
            format!("Copy {{ plugin_input = [a{n}, b{n}], plugin_output = {name}{}, fields.x = y }}\n", n + 1)
        };
        block("a") + &block("b")
    };
    let rest = format!(
        "transform {{ {} }} sink {{ Console {{ plugin_input = a100 }} }}",
        String::from_iter((0..100).map(layer))
    );
    assert_refused(&two("two", &rest.replace("[a0, b0]", "[a, b]")), "more than 1024 ways");
}

#[test]
fn a_condition_is_the_same_with_or_without_its_keyword() {
    let job = |condition: &str| one_table(&format!("where_condition = {condition:?}"), CONSOLE);
    let digest = |condition| without_warnings(&job(condition)).lanes[0].sinks[0].transforms.digest();
    for same in ["where whereabouts = 1", " WHERE\n(whereabouts=1)", "Where(whereabouts = 1);"] {
        assert_eq!(digest(same), digest("whereabouts = 1"), "{same}");
    }
    assert_ne!(digest("whereabouts = 2"), digest("whereabouts = 1"));
    for (condition, why) in
        [(" where ", "must have a condition"), ("a = 1 LIMIT 5", "LIMIT"), ("a > NOW()", "NOW")]
    {
        assert_refused(&job(condition), why);
    }
    let misspelt = r#"table-names-config = [{ table = public.u, where_condition = "a = 1" }]"#;
    assert_refused(&one_table(misspelt, CONSOLE), "which the job does not capture");
}
