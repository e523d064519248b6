//! The other direction, for values that reach us in another form than the server's text.

use crate::model::Date;

/// Appends `0044-03-15`, and gives what must end the value: ` BC` or nothing.
pub fn write_date(date: Date, out: &mut Vec<u8>) -> &'static [u8] {
    let (year, era): (_, &[u8]) =
        if date.year() > 0 { (date.year(), b"") } else { (1 - date.year(), b" BC") };
    let mut digits = itoa::Buffer::new();
    let year = digits.format(year).as_bytes();
    out.extend(std::iter::repeat_n(b'0', 4_usize.saturating_sub(year.len())));
    out.extend_from_slice(year);
    date.write_month_and_day(out);
    era
}

/// Appends `\x00ff`.
pub fn write_bytea(bytes: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(br"\x");
    let start = out.len();
    out.resize(start + 2 * bytes.len(), 0);
    // It fails only for a slice of another length.
    let _ = hex::encode_to_slice(bytes, &mut out[start..]);
}

/// Takes the zeros off the fraction that `out` ends with, and the point if nothing else is left.
pub fn trim_fraction(out: &mut Vec<u8>) {
    while out.pop_if(|last| *last == b'0').is_some() {}
    out.pop_if(|last| *last == b'.');
}
