//! The decoders, on what real servers sent.

mod damage;
mod dolphin;
mod opengauss;
mod postgres;

use std::fs;

use gauss_cdc::Result;
use gauss_cdc::internals::{
    Charset, Commit, Datum, Decoder, DecoderSetup, Dialect, Event, Frame, Lsn, Plugin, Relation, Tuple,
    parse_frame,
};

const PARALLEL: Plugin = Plugin::MppdbParallel { workers: 2 };

/// The frames of one replication stream, each with its position.
#[derive(Clone)]
struct Recording {
    plugin: Plugin,
    opengauss: bool,
    frames: Vec<(Lsn, Vec<u8>)>,
}

/// What a decoder made of a recording.
#[derive(Default)]
struct Decoded {
    /// Such as `Update s.t (id=1) (id=1, v=NULL)`. Absent values are left out.
    changes: Vec<String>,
    begins: usize,
    /// Each commit, and its end.
    commits: Vec<(Commit, Lsn)>,
}

fn fixture(name: &str) -> String {
    fs::read_to_string(format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

impl Recording {
    fn of_postgres(plugin: Plugin) -> Self {
        let frame = |line: &str| {
            let (position, data) = line.split_once('|').unwrap();
            (position.parse().unwrap(), hex::decode(data).unwrap())
        };
        let frames = fixture(&format!("postgres/stream-{}.txt", plugin.name())).lines().map(frame).collect();
        Self { plugin, opengauss: false, frames }
    }

    fn of_opengauss(plugin: Plugin, trace: &str) -> Self {
        let mut frames = Vec::new();
        for body in crate::recorded::copy_data(trace) {
            match parse_frame(Dialect::OpenGauss { major: 6 }, &body).unwrap().0 {
                Frame::Data { data, .. } if plugin == PARALLEL => frames.extend(unbatch(data)),
                Frame::Data { position, data } => frames.push((position, data.to_vec())),
                Frame::Keepalive { .. } => {}
            }
        }
        Self { plugin, opengauss: true, frames }
    }

    fn decoder(&self, charset: Charset) -> Box<dyn Decoder> {
        self.plugin.decoder(DecoderSetup {
            opengauss: self.opengauss,
            charset,
            publication: "shop_pub".into(),
        })
    }

    fn decode(&self) -> Result<Decoded> {
        self.decode_from(Charset::UTF8)
    }

    fn decode_from(&self, charset: Charset) -> Result<Decoded> {
        let mut decoder = self.decoder(charset);
        let mut decoded = Decoded::default();
        let mut commit = None;
        for (position, frame) in &self.frames {
            commit = decoder.peek_commit(*position, frame)?.or(commit);
            let announces = decoder.announces_commit();
            match decoder.decode(*position, frame)? {
                Event::Begin(announced) => {
                    assert_eq!(announced.is_some(), announces);
                    (commit, decoded.begins) = (announced, decoded.begins + 1);
                }
                Event::Commit { end } => decoded.commits.extend(commit.take().map(|commit| (commit, end))),
                Event::Row(row) => {
                    let images =
                        [row.old, row.new].into_iter().flatten().map(|image| show(row.relation, image));
                    let Relation { schema, name, .. } = &**row.relation;
                    decoded.changes.push(format!(
                        "{:?} {schema}.{name}{}",
                        row.kind,
                        images.collect::<String>()
                    ));
                }
                Event::Truncate(tables) => {
                    let truncates =
                        tables.iter().map(|table| format!("Truncate {}.{}", table.schema, table.name));
                    decoded.changes.extend(truncates);
                }
                Event::Ddl | Event::Nothing => {}
            }
        }
        Ok(decoded)
    }
}

fn show(relation: &Relation, image: Tuple<'_>) -> String {
    let values = relation.columns.iter().enumerate().filter_map(|(index, column)| match image.get(index) {
        Datum::Text(text) => Some(format!("{}='{}'", column.name, String::from_utf8_lossy(text))),
        Datum::Null => Some(format!("{}=NULL", column.name)),
        Datum::Absent => None,
    });
    format!(" ({})", values.collect::<Vec<_>>().join(", "))
}

/// One parallel trace was recorded in batches, where `P` follows each message. Alone it ends in `F`.
fn unbatch(mut batch: &[u8]) -> Vec<(Lsn, Vec<u8>)> {
    let mut frames = Vec::new();
    while let Some(length @ 1..) = batch.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) {
        frames.push((Lsn(0), [&batch[..4 + length], b"F"].concat()));
        batch = &batch[4 + length + 1..];
    }
    frames
}
