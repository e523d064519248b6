//! JSON strings, and text that is prepared once and written for every row.

use wide::u8x16;

/// Appends UTF-8 text as a JSON string.
#[inline]
pub fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    let mut rest = text;
    while let Some((chunk, tail)) = rest.split_first_chunk::<LANES>() {
        let bytes = u8x16::from_array(*chunk);
        let control = bytes.min(u8x16::splat(0x1f)).simd_eq(bytes);
        let special = control | bytes.simd_eq(u8x16::splat(b'"')) | bytes.simd_eq(u8x16::splat(b'\\'));
        // A copy of fixed size is one instruction, so copy it all and take back what was too much.
        out.extend_from_slice(chunk);
        rest = match special.to_bitmask() {
            0 => tail,
            mask => {
                let plain = mask.trailing_zeros() as usize;
                out.truncate(out.len() - LANES + plain);
                write_escape(rest[plain], out);
                &rest[plain + 1..]
            }
        };
    }
    while let Some(plain) = rest.iter().position(|&byte| matches!(byte, 0..=0x1f | b'"' | b'\\')) {
        out.extend_from_slice(&rest[..plain]);
        write_escape(rest[plain], out);
        rest = &rest[plain + 1..];
    }
    out.extend_from_slice(rest);
    out.push(b'"');
}

const LANES: usize = 16;

/// Appends the escape for a quote, a backslash or a control character.
#[inline]
pub fn write_escape(byte: u8, out: &mut Vec<u8>) {
    let letter = match byte {
        b'"' | b'\\' => byte,
        b'\n' => b'n',
        b'\r' => b'r',
        b'\t' => b't',
        0x08 => b'b',
        0x0c => b'f',
        _ => {
            let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
            return out.extend_from_slice(&[b'\\', b'u', b'0', b'0', digit(byte >> 4), digit(byte & 0xf)]);
        }
    };
    out.extend_from_slice(&[b'\\', letter]);
}

/// Appends a number with zeros before it, up to `WIDTH` digits.
#[inline]
pub fn write_padded<const WIDTH: usize>(number: u64, out: &mut Vec<u8>) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number).as_bytes();
    let padded = out.len() + WIDTH.saturating_sub(digits.len());
    out.extend_from_slice(&[b'0'; WIDTH]);
    out.truncate(padded);
    out.extend_from_slice(digits);
}

/// Text as a JSON string, for what is prepared ahead.
pub fn quote(text: &str) -> String {
    let mut out = Vec::new();
    write_string(text.as_bytes(), &mut out);
    String::from_utf8_lossy(&out).into_owned()
}

/// Constant text, padded so that a short one is written without a call to `memcpy`.
#[derive(Clone, Debug)]
pub enum Snippet {
    Short([u8; SHORT], u8),
    Long(Box<[u8]>),
}

const SHORT: usize = 32;

impl Snippet {
    pub fn new(text: &str) -> Self {
        let mut padded = [0; SHORT];
        let Some(start) = padded.get_mut(..text.len()) else { return Self::Long(text.as_bytes().into()) };
        start.copy_from_slice(text.as_bytes());
        Self::Short(padded, text.len() as u8)
    }

    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Short(padded, length) => {
                let end = out.len() + usize::from(*length);
                out.extend_from_slice(padded);
                out.truncate(end);
            }
            Self::Long(text) => out.extend_from_slice(text),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_ascii_byte_at_every_place_is_escaped_as_serde_does() {
        for byte in 0..=0x7f {
            for at in 0..2 * LANES + 3 {
                let text = format!("{}{}订单\\", "a".repeat(at), char::from(byte));
                assert_eq!(quote(&text), serde_json::to_string(&text).unwrap());
            }
        }
    }

    #[test]
    fn a_snippet_of_any_length_writes_exactly_its_text() {
        for text in (0..2 * SHORT).map(|length| "x".repeat(length)) {
            let mut out = b"<".to_vec();
            Snippet::new(&text).write(&mut out);
            assert_eq!(out, format!("<{text}").as_bytes());
        }
    }
}
