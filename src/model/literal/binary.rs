/// The hex digits of a binary value: `bytea` puts `\x` before them, `blob` and `raw` do not.
#[inline]
pub fn hex_digits(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\\x").unwrap_or(text)
}

/// Fills `bytes` from exactly twice as many hex digits, in either case.
#[inline]
pub fn decode_hex(digits: &[u8], bytes: &mut [u8]) -> Option<()> {
    if digits.len() != bytes.len() * 2 {
        return None;
    }
    // No branch depends on the data, so that the loop becomes vector code.
    let is_hex = |digit: u8| (digit.wrapping_sub(b'0') < 10) | ((digit | 0x20).wrapping_sub(b'a') < 6);
    let nibble = |digit: u8| (digit & 0xf) + 9 * (digit >> 6);
    let mut valid = true;
    for (byte, &[high, low]) in bytes.iter_mut().zip(digits.as_chunks().0) {
        valid &= is_hex(high) & is_hex(low);
        *byte = nibble(high) << 4 | nibble(low);
    }
    valid.then_some(())
}

/// Appends the bytes that hex digits stand for.
pub fn append_hex(digits: &[u8], out: &mut Vec<u8>) -> Option<()> {
    let start = out.len();
    out.resize(start + digits.len() / 2, 0);
    decode_hex(digits, &mut out[start..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exactly_the_hex_digits_are_accepted() {
        for digit in 0..=u8::MAX {
            let mut byte = [0];
            let decoded = decode_hex(&[digit, digit], &mut byte).map(|()| u32::from(byte[0]));
            assert_eq!(decoded, char::from(digit).to_digit(16).map(|nibble| nibble * 0x11));
        }
    }
}
