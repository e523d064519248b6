//! Layout, damage and limits in a stream of messages.

use std::io::{self, Read};

use super::*;
use crate::Reader;

/// Gives one byte at a time.
pub struct Trickle<'a>(pub &'a [u8]);

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(&mut buffer[..1])
    }
}

fn pretty(id: usize) -> String {
    format!("{{\n  \"table\": \"t\",\n  \"op_type\": \"I\",\n  \"after\": {{\n    \"id\": {id}\n  }}\n}}")
}

fn rows(ids: &[usize]) -> Vec<String> {
    ids.iter().map(|id| format!(r#"+I t {{"id":{id}}}"#)).collect()
}

#[test]
fn layout_makes_no_difference() {
    let [a, b] = [1, 2].map(|id| insert("t", id));
    let files = [
        format!("\u{feff}{a}\r\n\r\n \t\r\n\u{feff}{b}"),
        format!("{}\n{}\n", pretty(1), pretty(2).replace('\n', "\r\n")),
        format!("{}{b}", pretty(1).replace(": {", ":\n{")),
        format!("[\n{a},\n{b}\n]\n"),
    ];
    for file in files {
        assert_eq!(ogg(&[], &file).rows(), rows(&[1, 2]));
        assert_eq!(
            convert(Format::OggJson, Format::Rows, &[], Trickle(file.as_bytes())).rows(),
            rows(&[1, 2])
        );
    }
}

#[test]
fn a_message_cut_anywhere_loses_only_itself() {
    for message in [|id| insert("t", id), pretty] {
        let whole = message(2);
        for length in 1..whole.len() {
            let file = [&message(1), &whole[..length], &message(3), &message(4)].join("\n");
            let lenient = ogg(&[LENIENT], &file);
            assert_eq!((lenient.rows(), lenient.skipped.messages), (rows(&[1, 3, 4]), 1), "{file}");
            let line = message(1).lines().count() + 1;
            assert!(ogg(&[], &file).error().starts_with(&format!("line {line}: ")), "{file}");
        }
    }
    assert_mentions(&ogg(&[], r#"{"op_type":"#).error(), &["line 1: ", "the input ends"]);
}

#[test]
fn size_and_nesting_are_limited() {
    let nested = |depth| insert("t", 0).replace('0', &("[".repeat(depth) + &"]".repeat(depth)));
    assert_eq!(ogg(&[], &nested(64)).rows().len(), 1);
    for depth in [65, 100_000] {
        assert_mentions(&ogg(&[], &nested(depth)).error(), &["64 deep"]);
        let error = Reader::new(Format::OggJson, &[]).unwrap().read(nested(depth).as_bytes()).unwrap_err();
        assert_mentions(&error.to_string(), &["message 1: ", "64 deep"]);
    }

    let (short, long) = (insert("t", 1), insert("t", 22));
    let limit = ("max_message_bytes", &*short.len().to_string());
    let file = [&*short, &long, &short].join("\n");
    assert_mentions(&ogg(&[limit], &file).error(), &["line 2: ", "max_message_bytes"]);
    assert_eq!(ogg(&[limit, LENIENT], &file).rows(), rows(&[1, 1]));
    assert!(Reader::new(Format::OggJson, &[limit]).unwrap().read(long.as_bytes()).is_err());
    let endless = convert(Format::Json, Format::Rows, &[limit], br#"{"a":""#.chain(io::repeat(b'x')));
    assert_mentions(&endless.error(), &["max_message_bytes"]);
}

#[test]
fn bytes_that_are_not_utf8_are_refused() {
    assert_mentions(
        &convert(Format::Json, Format::Rows, &[], &b"{\"a\":\"\xb6\xa9\"}"[..]).error(),
        &["UTF-8"],
    );
}

#[test]
fn a_change_is_given_before_more_input_is_asked_for() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("unplugged"))
        }
    }
    let mut reader = Reader::new(Format::Json, &[]).unwrap();
    let mut batches = reader.read_all(br#"{"a":1}"#.chain(Broken));
    assert_eq!(batches.next().unwrap().unwrap().len(), 1);
    assert_mentions(&batches.next().unwrap().unwrap_err().to_string(), &["unplugged"]);
    assert!(batches.next().is_none());
}
