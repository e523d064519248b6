//! Reads rows in `COPY`'s text format: tabs between values, `\N` for NULL, backslash escapes.

use std::ops::Range;

use wide::u8x16;

use crate::model::{BatchBuilder, Datum, Error, Result, RowId};

const BLOCK: usize = 64;

/// A longer line is not stored, lest a huge value with an escape in it be held twice.
const LONG_LINE: usize = 1 << 20;

/// Adds one row, which ends in a newline and is UTF-8, as an image of `columns` values.
///
/// The line is stored once, and only values with an escape in them are copied again.
#[inline]
pub fn copy_row(line: &[u8], columns: usize, out: &mut BatchBuilder) -> Result<RowId> {
    let row = out.start_row();
    let Some(values) = line.strip_suffix(b"\n") else {
        return Err(Error::fatal("the server sent a row of COPY without its line end"));
    };
    if columns == 0 && values.is_empty() {
        return Ok(row);
    }
    let found = if line.len() > LONG_LINE { add_apart(values, out) } else { add_in_place(line, values, out) };
    if found != columns {
        return Err(Error::fatal(format!(
            "the server sent a row of COPY with {found} values for {columns} columns"
        )));
    }
    Ok(row)
}

/// Adds each value on its own, and counts them.
#[cold]
fn add_apart(values: &[u8], out: &mut BatchBuilder) -> usize {
    let (mut start, mut found) = (0, 0);
    for end in memchr::memchr_iter(b'\t', values).chain([values.len()]) {
        match &values[start..end] {
            br"\N" => out.value(Datum::Null),
            text => out.value_with(|out| unescape(text, out)),
        }
        (start, found) = (end + 1, found + 1);
    }
    found
}

/// Adds the values as ranges of the stored line, and counts them.
#[inline(always)]
fn add_in_place(line: &[u8], values: &[u8], out: &mut BatchBuilder) -> usize {
    let base = out.store(line);
    let (mut start, mut found, mut escaped) = (0, 1, false);
    for offset in (0..values.len()).step_by(BLOCK) {
        let (mut tabs, mut backslashes) = scan(values, offset);
        while tabs != 0 {
            let end = offset + tabs.trailing_zeros() as usize;
            let through_tab = tabs ^ (tabs - 1);
            add_value(line, base, start..end, escaped || backslashes & through_tab != 0, out);
            backslashes &= !through_tab;
            tabs &= !through_tab;
            (start, found, escaped) = (end + 1, found + 1, false);
        }
        escaped |= backslashes != 0;
    }
    add_value(line, base, start..values.len(), escaped, out);
    found
}

/// One bit for each tab, and one for each backslash, in the block that starts at `offset`.
#[inline(always)]
fn scan(values: &[u8], offset: usize) -> (u64, u64) {
    let rest = &values[offset..];
    if let Some(block) = rest.first_chunk() {
        return masks(block);
    }
    if let Some(block) = values.last_chunk() {
        let (tabs, backslashes) = masks(block);
        let seen = BLOCK - rest.len();
        return (tabs >> seen, backslashes >> seen);
    }
    let mut padded = [0; BLOCK];
    padded[..rest.len()].copy_from_slice(rest);
    masks(&padded)
}

#[inline(always)]
fn masks(block: &[u8; BLOCK]) -> (u64, u64) {
    let (mut tabs, mut backslashes) = (0, 0);
    for (index, lane) in block.as_chunks::<16>().0.iter().enumerate() {
        let mask = |byte| {
            u64::from(u8x16::from_array(*lane).simd_eq(u8x16::splat(byte)).to_bitmask()) << (16 * index)
        };
        tabs |= mask(b'\t');
        backslashes |= mask(b'\\');
    }
    (tabs, backslashes)
}

#[inline(always)]
fn add_value(line: &[u8], base: usize, value: Range<usize>, escaped: bool, out: &mut BatchBuilder) {
    if !escaped {
        return out.value_at(base + value.start..base + value.end);
    }
    match &line[value.clone()] {
        br"\N" => out.value(Datum::Null),
        // Every bytea looks like this, and needs no copy.
        [b'\\', b'\\', rest @ ..] if memchr::memchr(b'\\', rest).is_none() => {
            out.value_at(base + value.start + 1..base + value.end);
        }
        text => out.value_with(|out| unescape(text, out)),
    }
}

/// `COPY TO` writes none of the octal and hexadecimal escapes that `COPY FROM` reads.
fn unescape(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr::memchr(b'\\', text)
        && let Some(&escape) = text.get(at + 1)
    {
        out.extend_from_slice(&text[..at]);
        out.push(match escape {
            b'b' => 0x08,
            b'f' => 0x0C,
            b'n' => b'\n',
            b'r' => b'\r',
            b't' => b'\t',
            b'v' => 0x0B,
            other => other,
        });
        text = &text[at + 2..];
    }
    out.extend_from_slice(text);
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{ChangeKind, Column, ColumnType, Table, TableName};

    fn read(line: &[u8], columns: usize) -> Result<Vec<Option<String>>> {
        let mut out = BatchBuilder::default();
        out.store(b"an earlier row\n");
        let row = copy_row(line, columns, &mut out)?;
        let columns = vec![Column::new("c", ColumnType::new("text", -1)); columns];
        let table = Arc::new(Table::new(TableName::new("d", "s", "t"), columns, Vec::new()));
        out.push(ChangeKind::Insert, &table, 0, None, Some(row));
        let batch = out.finish()?;
        let values = batch.changes().next().unwrap().after().unwrap().datums().map(|value| match value {
            Datum::Text(text) => Some(String::from_utf8(text.to_vec()).unwrap()),
            _ => None,
        });
        Ok(values.collect())
    }

    #[test]
    fn null_the_empty_string_and_their_look_alikes_stay_apart() {
        let values = read(b"\\N\t\t\\\\N\t\\\\x00ff\t\\b\\f\\v\\r\n", 5).unwrap();
        let values: Vec<_> = values.iter().map(Option::as_deref).collect();
        assert_eq!(values, [None, Some(""), Some(r"\N"), Some(r"\x00ff"), Some("\x08\x0c\x0b\r")]);
    }

    #[test]
    fn a_long_line_reads_as_a_short_one_does() {
        let long = "x".repeat(LONG_LINE);
        let values = read(format!("\\N\t\t{long}\\n\t\\\\x00\n").as_bytes(), 4).unwrap();
        assert!(values == [None, Some(String::new()), Some(long + "\n"), Some(r"\x00".to_owned())]);
    }

    #[test]
    fn an_empty_line_is_no_value_or_one_empty_value() {
        assert_eq!(read(b"\n", 0).unwrap(), []);
        assert_eq!(read(b"\n", 1).unwrap(), [Some(String::new())]);
    }

    #[test]
    fn a_row_of_the_wrong_shape_is_an_error() {
        for (line, columns) in [("a\tb\n", 1), ("a\tb\n", 3), ("a\n", 0), ("a", 1), ("", 0)] {
            assert!(read(line.as_bytes(), columns).is_err(), "{line:?}");
        }
    }

    #[test]
    fn random_rows_read_back_wherever_the_blocks_fall() {
        let mut random = fastrand::Rng::with_seed(1);
        let alphabet: Vec<char> = "\t\n\\N墨abcdefghijklmnopqrstuvwxyz".chars().collect();
        for _ in 0..2000 {
            let (columns, longest) = (random.usize(1..12), random.usize(1..150));
            let mut value = || {
                let length = random.usize(..=longest).checked_sub(1)?;
                Some((0..length).map(|_| alphabet[random.usize(..alphabet.len())]).collect::<String>())
            };
            let row: Vec<_> = (0..columns).map(|_| value()).collect();
            let escape = |text: &String| text.replace('\\', r"\\").replace('\t', r"\t").replace('\n', r"\n");
            let written: Vec<_> =
                row.iter().map(|value| value.as_ref().map_or(r"\N".into(), escape)).collect();
            assert_eq!(read(format!("{}\n", written.join("\t")).as_bytes(), columns).unwrap(), row);
        }
    }
}
