//! Functions that cut, join and search text. Positions count characters, from 1.

use super::{Bound, Call, Function, MANY, function};
use crate::transform::sql::memory::{push, push_char, room};
use crate::transform::sql::node::Args;
use crate::transform::sql::scalar::{Outcome, Reason, Scalar};
use crate::transform::sql::types::Type::{self, BigInt, Int, Text};

pub const FUNCTIONS: &[Function] = &[
    function(&["||"], 2..=MANY, |c| c.taking(&[Text])?.gives(Text, |a| join(a, a.values, ""))),
    function(&["CONCAT"], 1..=MANY, |c| {
        c.taking(&[Text])?.with_nulls().gives(Text, |a| join(a, a.values, ""))
    }),
    function(&["CONCAT_WS"], 2..=MANY, |c| {
        c.taking(&[Text])?.with_nulls().gives(Text, |a| join(a, &a.values[1..], a.text(0)))
    }),
    function(&["LENGTH", "CHAR_LENGTH"], 1..=1, |c| {
        c.taking(&[Text])?.gives(BigInt, |a| Ok(Scalar::Int(length(a.text(0)))))
    }),
    function(&["OCTET_LENGTH"], 1..=1, |c| {
        binary(c)?.gives(BigInt, |a| Ok(Scalar::Int(a.bytes(0).len() as i64)))
    }),
    function(&["BIT_LENGTH"], 1..=1, |c| {
        binary(c)?.gives(BigInt, |a| Ok(Scalar::Int(8 * a.bytes(0).len() as i64)))
    }),
    function(&["ASCII"], 1..=1, |c| {
        c.taking(&[Text])?
            .gives(Int, |a| Ok(Scalar::Int(a.text(0).chars().next().map_or(0, |first| first as i64))))
    }),
    function(&["CHR", "CHAR"], 1..=1, |c| {
        c.taking(&[BigInt])?.gives(Text, |a| {
            let character = u32::try_from(a.int(0)).ok().and_then(char::from_u32);
            a.build(|out| push_char(out, character.ok_or("no character has this code")?))
        })
    }),
    function(&["LOWER", "LCASE"], 1..=1, |c| recase(c, <[u8]>::make_ascii_lowercase, str::to_lowercase)),
    function(&["UPPER", "UCASE"], 1..=1, |c| recase(c, <[u8]>::make_ascii_uppercase, str::to_uppercase)),
    function(&["LEFT"], 2..=2, |c| {
        c.taking(&[Text, BigInt])?
            .gives(Text, |a| Ok(split(a.text(0), from_start(a.text(0), a.int(1))).0.into()))
    }),
    function(&["RIGHT"], 2..=2, |c| {
        c.taking(&[Text, BigInt])?.gives(Text, |a| {
            let (text, count) = (a.text(0), a.int(1));
            Ok(split(text, if count < 0 { count.saturating_neg() } else { length(text) - count }).1.into())
        })
    }),
    function(&["SUBSTRING", "SUBSTR"], 2..=3, |c| {
        c.taking(&[Text, BigInt])?.gives(Text, |a| {
            let skipped = if a.int(1) > 0 { a.int(1) - 1 } else { from_start(a.text(0), a.int(1)) };
            let count = a.int_or(2, i64::MAX).saturating_add(skipped.min(0));
            let rest = split(a.text(0), skipped).1;
            Ok(if a.values.len() > 2 { split(rest, count).0 } else { rest }.into())
        })
    }),
    function(&["INSERT"], 4..=4, |c| {
        c.taking(&[Text, BigInt, BigInt, Text])?.with_nulls().gives(Text, insert)
    }),
    function(&["LOCATE", "POSITION"], 2..=3, |c| {
        c.taking(&[Text, Text, BigInt])?.gives(Int, |a| Ok(locate(a.text(1), a.text(0), a.int_or(2, 1))))
    }),
    function(&["INSTR"], 2..=3, |c| {
        c.taking(&[Text, Text, BigInt])?.gives(Int, |a| Ok(locate(a.text(0), a.text(1), a.int_or(2, 1))))
    }),
    function(&["LPAD"], 2..=3, |c| pad(c, true)),
    function(&["RPAD"], 2..=3, |c| pad(c, false)),
    function(&["TRIM"], 1..=2, |c| trim(c, true, true)),
    function(&["LTRIM"], 1..=2, |c| trim(c, true, false)),
    function(&["RTRIM"], 1..=2, |c| trim(c, false, true)),
    function(&["REPEAT"], 2..=2, |c| {
        c.taking(&[Text, BigInt])?.gives(Text, |a| a.build(|out| repeat(out, a.text(0), a.count(1))))
    }),
    function(&["SPACE"], 1..=1, |c| {
        c.taking(&[BigInt])?.gives(Text, |a| a.build(|out| repeat(out, " ", a.count(0))))
    }),
    function(&["REPLACE"], 2..=3, |c| {
        c.taking(&[Text])?.gives(Text, |a| match a.text(1) {
            "" => Ok(a.get(0)),
            old => a.build(|out| separated(out, a.text(0).split(old), a.text(2))),
        })
    }),
    function(&["TRANSLATE"], 3..=3, |c| {
        c.taking(&[Text])?.gives(Text, |a| {
            let translated = |old| match a.text(1).chars().position(|listed| listed == old) {
                Some(index) => a.text(2).chars().nth(index),
                None => Some(old),
            };
            a.build(|out| a.text(0).chars().filter_map(translated).try_for_each(|new| push_char(out, new)))
        })
    }),
    function(&["SOUNDEX"], 1..=1, |c| c.taking(&[Text])?.gives(Text, soundex)),
];

/// Lets the first argument be bytes or text.
pub fn binary(call: Call) -> Bound<Call> {
    if call.ty(0) == Type::Bytes { call.taking(&[Type::Bytes, Text]) } else { call.taking(&[Text]) }
}

pub fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

/// The first few characters, and the rest.
pub fn split(text: &str, count: i64) -> (&str, &str) {
    let at = text.char_indices().nth(usize::try_from(count.max(0)).unwrap_or(usize::MAX));
    text.split_at(at.map_or(text.len(), |(at, _)| at))
}

/// A negative count is from the end.
fn from_start(text: &str, count: i64) -> i64 {
    if count < 0 { length(text) + count } else { count }
}

fn join<'a>(a: Args<'a>, values: &[Scalar<'_>], separator: &str) -> Outcome<'a> {
    let parts =
        values.iter().filter_map(|value| if let Scalar::Text(text) = value { Some(*text) } else { None });
    a.build(|out| separated(out, parts, separator))
}

fn separated<'a>(
    out: &mut Vec<u8>,
    mut parts: impl Iterator<Item = &'a str>,
    separator: &str,
) -> Result<(), Reason> {
    push(out, parts.next().unwrap_or_default())?;
    parts.try_for_each(|part| push(out, separator).and_then(|()| push(out, part)))
}

fn repeat(out: &mut Vec<u8>, text: &str, times: usize) -> Result<(), Reason> {
    let bytes = text.len().saturating_mul(times);
    room(bytes).map(|()| out.extend(text.bytes().cycle().take(bytes)))
}

fn recase(call: Call, ascii: fn(&mut [u8]), unicode: fn(&str) -> String) -> Bound {
    call.taking(&[Text])?.gives(Text, move |a| {
        a.build(|out| match a.text(0) {
            text if text.is_ascii() => push(out, text).map(|()| ascii(out)),
            text => push(out, &unicode(text)),
        })
    })
}

/// As in SeaTunnel, the text stays as it is unless something replaces something.
fn insert(a: Args<'_>) -> Outcome<'_> {
    let (text, start, count, new) = (a.text(0), a.int(1), a.int(2), a.text(3));
    if a.get(0).is_null() {
        return Ok(a.get(3));
    }
    // To pass the text on for want of a position would undo a mask.
    if a.get(1).is_null() || a.get(2).is_null() {
        return Ok(Scalar::Null);
    }
    if !(1..=length(text) + 1).contains(&start) || count <= 0 || new.is_empty() {
        return Ok(a.get(0));
    }
    let (before, rest) = split(text, start - 1);
    a.build(|out| [before, new, split(rest, count).1].iter().try_for_each(|part| push(out, part)))
}

/// A negative start looks backwards, from that far before the end.
fn locate(text: &str, sought: &str, start: i64) -> Scalar<'static> {
    let found = if start < 0 {
        let last = from_start(text, start);
        split(text, last + length(sought)).0.rfind(sought).filter(|_| last >= 0)
    } else {
        let (skipped, rest) = split(text, start - 1);
        rest.find(sought).map(|at| skipped.len() + at)
    };
    Scalar::Int(found.map_or(0, |at| length(&text[..at]) + 1))
}

fn pad(call: Call, at_start: bool) -> Bound {
    call.taking(&[Text, BigInt, Text])?.gives(Text, move |a| {
        let text = split(a.text(0), a.int(1)).0;
        let filler = Some(a.text(2)).filter(|filler| !filler.is_empty()).unwrap_or(" ");
        let (missing, each) = (a.count(1) - length(text) as usize, length(filler) as usize);
        let (before, after) = if at_start { ("", text) } else { (text, "") };
        a.build(|out| {
            push(out, before)?;
            repeat(out, filler, missing / each)?;
            push(out, split(filler, (missing % each) as i64).0)?;
            push(out, after)
        })
    })
}

fn trim(call: Call, start: bool, end: bool) -> Bound {
    call.taking(&[Text])?.gives(Text, move |a| {
        let is_listed = |character| a.text_or(1, " ").contains::<char>(character);
        let text = if start { a.text(0).trim_start_matches(is_listed) } else { a.text(0) };
        Ok(if end { text.trim_end_matches(is_listed) } else { text }.into())
    })
}

/// American Soundex. `0000` for text without a Latin letter.
fn soundex(a: Args<'_>) -> Outcome<'_> {
    // For A to Z. A vowel parts two equal codes; H and W do not.
    const CODES: &[u8; 26] = b"0123012-02245501262301-202";
    a.build(|out| {
        let mut previous = 0;
        for letter in a.text(0).bytes().filter(u8::is_ascii_alphabetic).map(|it| it.to_ascii_uppercase()) {
            let code = CODES[usize::from(letter - b'A')];
            match code {
                _ if out.is_empty() => out.push(letter),
                b'-' => continue,
                _ => out.extend((code != previous && code != b'0').then_some(code)),
            }
            previous = code;
        }
        out.resize(4, b'0');
        Ok(())
    })
}
