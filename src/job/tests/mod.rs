//! Jobs as users write them.

mod damage;
mod endpoint;
mod jdbc;
#[cfg(feature = "kafka")]
mod kafka;
mod limits;
mod messages;
mod sinks;
mod source;
mod sources;

use super::{DatabaseSource, Job, SourceSpec};

const LOGIN: &str = r#"url = "jdbc:postgresql://db:5432/shop", username = cdc, password = "s3cret""#;

/// A job whose source has a login and these options, on the second line, and then `rest`.
fn text(source: &str, rest: &str) -> String {
    format!("source {{ Opengauss-CDC {{ {LOGIN}\n{source}\n}} }}\n{rest}")
}

/// A job that reads one table with these further options.
fn one_table(source: &str, rest: &str) -> String {
    text(&format!("table-names = [shop.public.t], {source}"), rest)
}

const CONSOLE: &str = "sink { Console {} }";

fn accepted(text: &str) -> Job {
    Job::from_text("job.conf", text, &[]).unwrap()
}

fn without_warnings(text: &str) -> Job {
    let job = accepted(text);
    assert_eq!(job.warnings(), [""; 0]);
    job
}

#[track_caller]
fn assert_refused(text: &str, expected: &str) {
    let error = Job::from_text("job.conf", text, &[]).unwrap_err();
    assert_eq!(error.kind(), crate::ErrorKind::InvalidJob);
    assert!(error.to_string().contains(expected), "expected: {expected}\nfound: {error}");
}

#[track_caller]
fn assert_warned(text: &str, expected: &str) {
    let warnings = accepted(text).warnings;
    assert!(matches!(&warnings[..], [only] if only.contains(expected)), "expected: {expected}\n{warnings:?}");
}

fn database(job: &Job) -> &DatabaseSource {
    match &job.lanes[0].source {
        SourceSpec::Database(source) => source,
        #[cfg(feature = "kafka")]
        other => panic!("not a database: {other:?}"),
    }
}
