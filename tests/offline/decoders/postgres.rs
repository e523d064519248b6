//! `tests/fixtures/postgres/record.sql`, as each of PostgreSQL's plugins sent it.

use std::sync::Arc;

use gauss_cdc::Error;
use gauss_cdc::internals::{Charset, Event, Plugin, Relation};

use super::Recording;

pub const PLUGINS: [Plugin; 3] = [Plugin::Pgoutput, Plugin::Wal2json, Plugin::Decoderbufs];

fn scenario() -> Vec<String> {
    let inserted = "(id='1', Odd \"Name='it's \"墨\"}\t\\\x01', b='t', n='0.50', f='1e-07', bin='\\x00ff', \
        d='0044-03-15 BC', ts='1969-12-31 23:59:59.9995', m='busy')";
    let updated =
        r#"(id='1', Odd "Name='null', b='f', n=NULL, f=NULL, bin='\x', d='infinity', ts=NULL, m='busy')"#;
    vec![
        format!("Insert My Shop.a.b {inserted}"),
        format!("Update My Shop.a.b {inserted} {updated}"),
        format!("Delete My Shop.a.b {updated}"),
        format!("Insert public.doc (id='1', n='0', body='{}')", "x".repeat(2100)),
        "Update public.doc (id='1') (id='2', n='0')".to_owned(),
        "Insert public.doc (id='3', body='short')".to_owned(),
        "Truncate public.doc".to_owned(),
        "Truncate My Shop.a.b".to_owned(),
    ]
}

#[test]
fn pgoutput_and_wal2json_give_the_scenario() {
    for plugin in [Plugin::Pgoutput, Plugin::Wal2json] {
        assert_eq!(Recording::of_postgres(plugin).decode().unwrap().changes, scenario(), "{plugin:?}");
    }
}

#[test]
fn decoderbufs_pads_a_key_with_nulls_and_lacks_truncates() {
    let mut expected = scenario();
    expected[4] = "Update public.doc (id='1', n=NULL, body=NULL) (id='2', n='0')".to_owned();
    assert_eq!(Recording::of_postgres(Plugin::Decoderbufs).decode().unwrap().changes, expected[..6]);
}

#[test]
fn every_plugin_tells_the_same_commits() {
    let [exact, wal2json, decoderbufs] =
        PLUGINS.map(|plugin| Recording::of_postgres(plugin).decode().unwrap().commits);
    assert_eq!(exact.len(), 5);
    assert_eq!(wal2json, exact);
    assert_eq!(decoderbufs.len(), exact.len());
    for ((told, told_end), (exact, end)) in decoderbufs.iter().zip(&exact) {
        assert_eq!((told.xid, told.time, told_end), (exact.xid, exact.time, end));
        assert!((exact.position..*end).contains(&told.position));
    }
}

#[test]
fn a_relation_is_shared_until_its_table_is_altered() {
    for plugin in PLUGINS {
        let recording = Recording::of_postgres(plugin);
        let mut decoder = recording.decoder(Charset::UTF8);
        let mut relations: Vec<Arc<Relation>> = Vec::new();
        for (position, frame) in &recording.frames {
            if let Event::Row(row) = decoder.decode(*position, frame).unwrap() {
                relations.push(Arc::clone(row.relation));
            }
        }
        let [inserted, updated, deleted, wide, _, narrow] = &relations[..] else { panic!("{relations:?}") };
        assert!(Arc::ptr_eq(inserted, updated) && Arc::ptr_eq(inserted, deleted), "{plugin:?}");
        assert_eq!(inserted.columns[3].modifier, Some((6 << 16 | 2) + 4), "{plugin:?}");
        assert_eq!((wide.columns.len(), narrow.columns.len(), narrow.complete), (3, 2, true), "{plugin:?}");
    }
}

#[test]
fn an_update_of_nothing_but_unchanged_toast_values_keeps_its_new_image() {
    let frame = br#"{"action":"U","xid":7,"schema":"s","table":"t","columns":[],"identity":[{"name":"body","type":"text","typeoid":25,"value":"long"}]}"#;
    let frames = vec![(Default::default(), frame.to_vec())];
    let recording = Recording { plugin: Plugin::Wal2json, opengauss: false, frames };
    assert_eq!(recording.decode().unwrap().changes, ["Update s.t (body='long') ()"]);
}

#[test]
fn wal2json_gives_up_only_the_option_that_the_server_names() {
    let option = "numeric-data-types-as-string";
    let mut decoder = Recording::of_postgres(Plugin::Wal2json).decoder(Charset::UTF8);
    let refusal = Error::fatal(format!(r#"option "{option}" = "on" is unknown"#));
    assert_eq!(decoder.drop_refused_option(&Error::fatal("the slot is active")), None);
    assert!(decoder.options().iter().any(|(name, _)| *name == option));
    assert!(decoder.drop_refused_option(&refusal).is_some_and(|warning| warning.contains("NaN")));
    assert!(decoder.options().iter().all(|(name, _)| *name != option));
    assert_eq!(decoder.drop_refused_option(&refusal), None);
}
