//! A row of `dolphin-values.txt`, as openGauss 6.0.2 sent it in mode B with the dolphin extension.

use gauss_cdc::Format;
use gauss_cdc::internals::{
    BatchBuilder, Charset, Datum, Encoder, Event, FormatOptions, Messages, Plugin, copy_row, sample,
};
use gauss_cdc::{Batch, ChangeKind};

use super::{PARALLEL, Recording, fixture};

fn json(batch: &Batch) -> String {
    let (mut encoder, mut messages) = (Encoder::new(&FormatOptions::new(Format::Json)), Messages::lines(""));
    batch.changes().for_each(|change| encoder.encode(change, &mut messages).unwrap());
    String::from_utf8(messages.as_bytes().to_vec()).unwrap()
}

#[test]
fn the_snapshot_and_every_plugin_give_the_same_values() {
    let values = fixture("opengauss/dolphin-values.txt");
    let lines = values.lines().filter(|line| !line.starts_with('#'));
    let kinds: Vec<(_, Vec<_>)> =
        lines.enumerate().map(|(index, line)| (format!("c{index}"), line.split(" | ").collect())).collect();
    let columns = kinds.iter().map(|(name, kind)| (name.as_str(), kind[1]));
    let table =
        sample::table("kinds", &Vec::from_iter([("Id", "int4"), ("n", "int4")].into_iter().chain(columns)));
    let expected: String = kinds.iter().map(|(name, kind)| format!(r#","{name}":{}"#, kind[3])).collect();
    let expected = format!(r#"{{"Id":1,"n":0{expected}}}"#);

    for (plugin, name) in
        [(Plugin::Pgoutput, "pgoutput"), (Plugin::Mppdb, "mppdb_decoding"), (PARALLEL, "parallel")]
    {
        let recorded = fixture(&format!("opengauss/dolphin-{name}.txt"));
        let mut lines = recorded.lines().map(|line| line.split_once('|').unwrap());
        let mut builder = BatchBuilder::default();
        let line = hex::decode(lines.next().unwrap().1).unwrap();
        let row = copy_row(&line, table.columns().len(), &mut builder).unwrap();
        builder.push(ChangeKind::Insert, &table, 0, None, Some(row));
        let mut rows = vec![json(&builder.finish().unwrap())];

        let frames = lines.map(|(position, data)| (position.parse().unwrap(), hex::decode(data).unwrap()));
        let recording = Recording { plugin, opengauss: true, frames: frames.collect() };
        let mut decoder = recording.decoder(Charset::UTF8);
        for (position, frame) in &recording.frames {
            let Event::Row(change) = decoder.decode(*position, frame).unwrap() else { continue };
            let names = change.relation.columns.iter().map(|column| column.name.as_str());
            assert!(names.eq(table.columns().iter().map(|column| column.name())), "{name}");
            let image = change.new.or(change.old).unwrap();
            let values: Vec<Datum<'_>> = (0..table.columns().len()).map(|index| image.get(index)).collect();
            rows.push(json(&sample::insert(&table, &values)));
        }
        assert_eq!(rows, [&*expected; 3], "{name}");
    }
}
