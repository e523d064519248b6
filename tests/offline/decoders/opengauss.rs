//! `tests/fixtures/opengauss/scenario-changes.sql`, as openGauss sent it: 6.0.2, where no release is named.

use gauss_cdc::internals::{Charset, Plugin};

use super::{PARALLEL, Recording};
use crate::recorded::{RELEASES, as_printed_by};

/// The two rows of `shop.kinds`, by column.
const KINDS: [(&str, Option<&str>, Option<&str>); 28] = [
    ("id", Some("1"), Some("2")),
    ("b", Some("t"), None),
    ("i1", Some("255"), None),
    ("i2", Some("-32768"), None),
    ("i8", Some("9007199254740993"), None),
    ("f4", Some(".100000001"), Some("NaN")),
    ("f8", Some(".300000000000000044"), Some("-Infinity")),
    ("n", Some(".000000000000000000000000000001"), Some("NaN")),
    ("n2", Some("-.5000"), None),
    ("c", Some("ab  "), None),
    ("vc", Some(""), None),
    ("nv", Some("数据"), None),
    ("t", Some("tab\tline\nslash\\"), None),
    ("cl", Some("long text"), None),
    ("bin", Some(r"\x00ff"), None),
    ("bl", Some("DEADBEEF"), None),
    ("rw", Some("0A0B"), None),
    ("d", Some("2024-02-29"), None),
    ("tm", Some("08:05:00.25"), None),
    ("ts", Some("1969-12-31 23:59:59.9995"), Some("infinity")),
    ("tz", Some("2024-03-09 08:05:00+00"), Some("0044-03-15 12:00:00+00 BC")),
    ("sd", Some("2024-03-09 08:05:00"), None),
    ("iv", Some("1 year 2 days 03:04:05.5"), None),
    ("u", Some("0e37df36-f698-11e6-8dd4-cb9ced3df976"), None),
    ("j", Some(r#"{"k": 1}"#), None),
    ("jb", Some(r#"{"k": [1, 0.5]}"#), None),
    ("arr", Some("{1,NULL,3}"), None),
    ("m", Some("busy"), None),
];

fn scenario() -> Vec<String> {
    let kinds = |values: [(&str, Option<&str>); 28]| {
        let show = |(name, value)| match value {
            Some(text) => format!("{name}='{text}'"),
            None => format!("{name}=NULL"),
        };
        format!("Insert shop.kinds ({})", values.map(show).join(", "))
    };
    let changes = [
        "Insert shop.items (id='1', name='pen', price='.50')",
        r#"Insert shop.items (id='2', name='it's "墨水"', price='12.30')"#,
        "Insert shop.items (id='3', name='null', price=NULL)",
        "Update shop.items (id='1', name='pen', price='.50') (id='1', name='pen', price='-.25')",
        r#"Update shop.items (id='2', name='it's "墨水"', price='12.30') (id='20', name='it's "墨水"', price='12.30')"#,
        "Delete shop.items (id='3', name='null', price=NULL)",
        "Insert shop.Key Only (id='1', Odd Name='a')",
        "Update shop.Key Only (id='1') (id='1', Odd Name='b')",
        "Delete shop.Key Only (id='1')",
        &kinds(KINDS.map(|(name, first, _)| (name, first))),
        &kinds(KINDS.map(|(name, _, second)| (name, second))),
        "Insert shop.items (id='4', name='ink', price='3.00', stock='1')",
        "Truncate shop.Key Only",
    ];
    changes.map(str::to_owned).into()
}

fn scenario_of(release: &str) -> Vec<String> {
    scenario().into_iter().map(|change| as_printed_by(release, change)).collect()
}

pub fn pgoutput() -> Recording {
    Recording::of_opengauss(Plugin::Pgoutput, "stream-pgoutput-csn")
}

pub fn serial() -> Recording {
    Recording::of_opengauss(Plugin::Mppdb, "stream-mppdb-json")
}

pub fn parallel() -> Recording {
    Recording::of_opengauss(PARALLEL, "stream-mppdb-parallel-binary")
}

#[test]
fn pgoutput_and_serial_mppdb_decoding_give_the_scenario() {
    let with_standby = Recording::of_opengauss(Plugin::Pgoutput, "stream-pgoutput-with-standby");
    for recording in [pgoutput(), with_standby, serial()] {
        assert_eq!(recording.decode().unwrap().changes, scenario());
    }
}

#[test]
fn parallel_decoding_lacks_only_the_row_after_ddl_and_the_truncate() {
    assert_eq!(parallel().decode().unwrap().changes, scenario()[..11]);
}

#[test]
fn every_release_gives_the_scenario_but_for_a_truncate_and_a_row_after_ddl_before_6_0() {
    for release in RELEASES {
        let changes = |plugin, name| {
            Recording::of_opengauss(plugin, &format!("{release}/stream-{name}")).decode().unwrap().changes
        };
        let expected = &scenario_of(release)[..if release < "6" { 11 } else { 13 }];
        assert_eq!(changes(Plugin::Pgoutput, "pgoutput"), expected, "{release}");
        assert_eq!(changes(Plugin::Mppdb, "mppdb"), expected, "{release}");
        assert_eq!(changes(PARALLEL, "parallel"), expected[..11], "{release}");
    }
}

#[test]
fn a_publication_of_ddl_adds_no_transaction_but_the_rows_of_a_rewrite() {
    for release in &RELEASES[1..] {
        let recording = Recording::of_opengauss(Plugin::Pgoutput, &format!("{release}/stream-ddl"));
        let count = |tag| recording.frames.iter().filter(|(_, frame)| frame[0] == tag).count();
        let decoded = recording.decode().unwrap();
        assert_eq!(decoded.begins, count(b'B') - count(b'L'), "{release}");
        assert_eq!(
            (&decoded.changes[..13], decoded.changes.len()),
            (&scenario_of(release)[..], 16),
            "{release}"
        );
    }
}

#[test]
fn in_mode_a_the_empty_string_is_null_and_a_date_has_a_time() {
    let mut expected = scenario();
    expected[9] = expected[9].replace("vc=''", "vc=NULL").replace("2024-02-29", "2024-02-29 00:00:00");
    let recording = Recording::of_opengauss(Plugin::Pgoutput, "stream-pgoutput-mode-a");
    assert_eq!(recording.decode().unwrap().changes, expected);
}

#[test]
fn every_plugin_tells_the_same_commits() {
    let exact = pgoutput().decode().unwrap().commits;
    let numbers: Vec<_> = exact.iter().map(|(commit, _)| (commit.xid, commit.csn)).collect();
    assert_eq!(numbers, (0..9).map(|n| (89_684 + n, Some(77_610 + n))).collect::<Vec<_>>());
    // 2026-12-25 04:18:17.939285 UTC.
    assert_eq!(exact[0].0.time, 1_798_172_297_939_285);
    for (recording, count) in [(serial(), 9), (parallel(), 7)] {
        let told = recording.decode().unwrap().commits;
        assert_eq!(told.len(), count);
        for ((told, told_end), (exact, end)) in told.iter().zip(&exact) {
            assert_eq!((told.xid, told.csn, told.time, told_end), (exact.xid, exact.csn, exact.time, end));
            assert!((exact.position..*end).contains(&told.position));
        }
    }
}

#[test]
fn a_begin_without_its_csn_is_refused() {
    assert!(Recording::of_opengauss(Plugin::Pgoutput, "stream-pgoutput").decode().is_err());
}

#[test]
fn a_gbk_trail_byte_that_the_server_escaped_as_a_backslash_is_one_character() {
    // 昞 is 95 5C.
    let frame = b"{\"table_name\":\"s.\\\"\x95\\\\\\\"\",\"op_type\":\"INSERT\",\"columns_name\":[\"\\\"\x95\\\\\\\"\"],\
        \"columns_type\":[\"text\"],\"columns_val\":[\"'\x95\\\\n\\\\\x95\\\\'\"],\
        \"old_keys_name\":[],\"old_keys_type\":[],\"old_keys_val\":[]}";
    let recording = Recording { frames: vec![(Default::default(), frame.to_vec())], ..serial() };
    let decoded = recording.decode_from(Charset::for_server_encoding("GBK").unwrap()).unwrap();
    assert_eq!(decoded.changes, [r"Insert s.昞 (昞='昞n\昞')"]);
}
