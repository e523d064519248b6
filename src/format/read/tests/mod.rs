mod canal;
mod envelopes;
mod files;
mod properties;
mod values;

use crate::{Converter, Format, Result, Skipped};

type Pairs<'a> = &'a [(&'a str, &'a str)];

const LENIENT: (&str, &str) = ("ogg_json.ignore-parse-errors", "true");

struct Converted {
    lines: Vec<String>,
    skipped: Skipped,
    outcome: Result<()>,
}

fn convert(from: Format, to: Format, options: Pairs<'_>, input: impl std::io::Read) -> Converted {
    let (mut converter, mut output) = (Converter::new(from, to, options).unwrap(), Vec::new());
    let outcome = converter.convert(input, &mut output);
    let lines = String::from_utf8(output).unwrap().lines().map(str::to_owned).collect();
    Converted { lines, skipped: converter.reader().skipped(), outcome }
}

impl Converted {
    /// Lines of `rows`, each shortened to `+I table {…}`.
    fn rows(&self) -> Vec<String> {
        self.outcome.as_ref().unwrap();
        let shorten = |line: &String| {
            let line = line.strip_prefix(r#"{"kind":""#).unwrap().strip_suffix('}').unwrap();
            line.replacen(r#"","table":""#, " ", 1)
                .replacen(r#"","row":"#, " ", 1)
                .trim_end_matches('"')
                .into()
        };
        self.lines.iter().map(shorten).collect()
    }

    fn error(self) -> String {
        self.outcome.unwrap_err().to_string()
    }
}

fn ogg(options: Pairs<'_>, input: &str) -> Converted {
    convert(Format::OggJson, Format::Rows, options, input.as_bytes())
}

fn insert(table: &str, id: usize) -> String {
    format!(r#"{{"table":"{table}","op_type":"I","after":{{"id":{id}}}}}"#)
}

#[track_caller]
fn assert_mentions(text: &str, parts: &[&str]) {
    assert!(parts.iter().all(|part| text.contains(part)), "{text}");
}
