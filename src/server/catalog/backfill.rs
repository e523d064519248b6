//! The value that a column was added with. openGauss keeps it as it would lie in a row.

use crate::model::ColumnType;

/// From the Unix epoch to 2000-01-01, from which the server counts.
const EPOCH_SECONDS: i64 = 946_684_800;

/// The server's text for it, if the type is one of the usual.
pub fn text(ty: &ColumnType, stored: &[u8], encoding: &str) -> Option<String> {
    let integer = || match *stored {
        [a, b] => Some(i16::from_le_bytes([a, b]).into()),
        [a, b, c, d] => Some(i32::from_le_bytes([a, b, c, d]).into()),
        _ => stored.try_into().ok().map(i64::from_le_bytes),
    };
    let time = |micros: i64, format: &str| {
        let time = chrono::DateTime::from_timestamp_micros(micros.checked_add(EPOCH_SECONDS * 1_000_000)?)?;
        (1..=9999).contains(&chrono::Datelike::year(&time)).then(|| time.format(format).to_string())
    };
    // A value of variable length follows a header of four bytes, whose low bits would mark compression.
    let body = || stored.get(4..).filter(|_| stored[0].trailing_zeros() >= 2);
    match &*ty.name {
        _ if ty.array_delimiter.is_some() => None,
        "bool" => Some(if stored == [0] { "f" } else { "t" }.to_owned()),
        "int2" | "int4" | "int8" => integer().map(|number: i64| number.to_string()),
        "float8" => Some(f64::from_le_bytes(stored.try_into().ok()?))
            .filter(|it| it.is_finite())
            .map(|it| it.to_string()),
        "date" => time(integer()?.checked_mul(86_400_000_000)?, "%F"),
        "timestamp" => time(integer()?, "%F %T%.6f"),
        "timestamptz" => time(integer()?, "%F %T%.6f+00"),
        "text" | "varchar" | "bpchar" | "json" => str::from_utf8(body()?)
            .ok()
            .filter(|text| encoding == "UTF8" || text.is_ascii())
            .map(str::to_owned),
        "numeric" => numeric(body()?),
        _ => None,
    }
}

/// The short form: a header with sign, scale and weight, and then digits in base 10,000.
fn numeric(stored: &[u8]) -> Option<String> {
    let mut words = stored.as_chunks().0.iter().map(|&word| u16::from_le_bytes(word));
    let header = words.next().filter(|header| header & 0xC000 == 0x8000)?;
    let (scale, weight) =
        (usize::from(header >> 7 & 0x3F), i32::from(header & 0x3F) - i32::from(header & 0x40));
    let digits: Vec<_> = words.collect();
    let group = |power: i32| {
        format!("{:04}", usize::try_from(weight - power).ok().and_then(|at| digits.get(at)).unwrap_or(&0))
    };
    let whole: String = (0..=weight).rev().map(group).collect();
    let fraction: String = (1..=scale.div_ceil(4) as i32).map(|place| group(-place)).collect();
    let (sign, point) = (if header & 0x2000 == 0 { "" } else { "-" }, if scale == 0 { "" } else { "." });
    Some(format!("{sign}{:0>1}{point}{}", whole.trim_start_matches('0'), fraction.get(..scale)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_values_read_as_the_server_prints_them() {
        for (ty, stored, expected) in [
            ("int4", "02010000", Some("258")),
            ("int8", "feffffffffffffff", Some("-2")),
            ("text", "2800000068c3a96c6c6f", Some("héllo")),
            ("numeric", "28000000008101008813", Some("1.50")),
            ("numeric", "200000007fa1f401", Some("-0.05")),
            ("numeric", "180000000080", Some("0")),
            ("timestamptz", "40a2d186073e0200", Some("2020-01-01 00:00:01.000000+00")),
            ("timestamp", "ffffffffffffff7f", None),
            ("point", "00", None),
        ] {
            let found = text(&ColumnType::new(ty, -1), &hex::decode(stored).unwrap(), "UTF8");
            assert_eq!(found.as_deref(), expected, "{ty} {stored}");
        }
    }
}
