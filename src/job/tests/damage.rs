//! A damaged job is accepted or refused with a place. It never panics and never shows a password.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::job::Job;

const JOB: &str = r#"env { parallelism = 2, job.mode = "STREAMING" } # 环境
source {
  Opengauss-CDC {
    url = "jdbc:opengauss://[::1]:5432,b/shop?sslmode=require&password=s3cret"
    username = ${user}
    password = "s3cret"
    table-names = ["shop.public.t", """shop.public.u"""]
    table-names-config = [{ table = "shop.public.t", primaryKeys = ["\u0069d"] }]
    server-time-zone = "${zone:+08:00}"
    debezium { heartbeat.interval.ms: 5 } // comment
  }
}
transform { Metadata { metadata_fields { Table = source_table } } }
sink { LocalFile { path = "out/${table_name}", file_format_type = ogg_json } }"#;

/// Whether the job is accepted.
fn read(text: &str) -> bool {
    let job = Job::from_text("job.conf", text, &[("user", "cdc")]);
    let messages = job.as_ref().map_or_else(|error| error.to_string(), |job| job.warnings().join("\n"));
    assert!(job.is_ok() || !messages.is_empty(), "{text}");
    for message in messages.lines() {
        assert!(message.starts_with("job.conf:") && !message.contains("s3cret"), "{message}\n{text}");
    }
    job.is_ok()
}

#[test]
fn every_truncation_is_refused() {
    assert!(read(JOB));
    for (length, _) in JOB.char_indices() {
        assert!(!read(&JOB[..length]), "{}", &JOB[..length]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn mutations_are_survived(
        place in any::<Index>(),
        removed in 0..4_usize,
        inserted in select(&["", "\"", "\"\"\"", "{", "}", "[", "]", "${", "\\", "\\u", "=", ":", ",", "#",
                             "\n", "\r", " ", "\0", "中", "%", "@", "&", "?", "/", "null", "-1"][..]),
    ) {
        let mut characters: Vec<char> = JOB.chars().collect();
        let start = place.index(characters.len() - removed);
        characters.splice(start..start + removed, inserted.chars());
        read(&String::from_iter(characters));
    }
}
