//! Exact numbers, however a producer spells them: `3E+2`, `.5`, `+007`.

use std::iter::repeat_n;

/// Keeps a short number from becoming a huge one.
const MAX_EXPONENT: u32 = 1000;

/// Appends the number without an exponent, with every digit and the scale that it had.
pub fn write_plain(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
    let (mantissa, exponent) = match unsigned.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().ok()?),
        None => (unsigned, 0),
    };
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let (digits, count) = (whole.bytes().chain(fraction.bytes()), whole.len() + fraction.len());
    if count == 0
        || exponent.unsigned_abs() > MAX_EXPONENT
        || !digits.clone().all(|byte| byte.is_ascii_digit())
    {
        return None;
    }
    if text.starts_with('-') && digits.clone().any(|digit| digit != b'0') {
        out.push(b'-');
    }
    let point = whole.len() as isize + exponent as isize;
    let (zeros_before, point) = (point.min(0).unsigned_abs(), point.max(0).unsigned_abs());
    let start = out.len();
    out.extend(digits.clone().chain(std::iter::repeat(b'0')).take(point).skip_while(|&digit| digit == b'0'));
    if out.len() == start {
        out.push(b'0');
    }
    if point < count {
        out.push(b'.');
        out.extend(repeat_n(b'0', zeros_before).chain(digits.skip(point)));
    }
    Some(())
}

/// A whole number, which may be spelled `12.0` or `3E+2`.
pub fn integer(text: &str) -> Option<i64> {
    text.parse().ok().or_else(|| {
        let mut plain = Vec::new();
        write_plain(text, &mut plain)?;
        let plain = String::from_utf8(plain).ok()?;
        let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
        fraction.bytes().all(|digit| digit == b'0').then(|| whole.parse().ok())?
    })
}
