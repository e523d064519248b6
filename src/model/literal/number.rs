use std::str::FromStr;

/// Whether the text is an integer as both servers and JSON write it.
#[inline]
pub fn is_integer(text: &[u8]) -> bool {
    match text.strip_prefix(b"-").unwrap_or(text) {
        [] | [b'0', _, ..] => false,
        digits => digits.iter().all(u8::is_ascii_digit),
    }
}

/// Reads an integer of at most 64 bits.
#[inline]
pub fn integer<T: TryFrom<i64>>(text: &[u8]) -> Option<T> {
    let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    if digits.is_empty() {
        return None;
    }
    let value = digits.iter().try_fold(0_i64, |value, digit| {
        value.checked_mul(10)?.checked_add(sign * i64::from(char::from(*digit).to_digit(10)?))
    });
    value?.try_into().ok()
}

/// Reads an `f32` or an `f64`. Digits too large for it do not fit; they are not an infinity.
#[inline]
pub fn float<F: FromStr + Into<f64> + Copy>(text: &[u8]) -> Option<F> {
    let value: F = str::from_utf8(text).ok()?.parse().ok()?;
    (value.into().is_finite() || NonFinite::parse(text).is_some()).then_some(value)
}

/// A `numeric` or a float that has no digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NonFinite {
    NaN,
    Infinity,
    NegativeInfinity,
}

impl NonFinite {
    pub fn parse(text: &[u8]) -> Option<Self> {
        match text {
            b"NaN" | b"Nan" => Some(Self::NaN),
            b"Infinity" | b"Inf" => Some(Self::Infinity),
            b"-Infinity" | b"-Inf" => Some(Self::NegativeInfinity),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::NaN => "NaN",
            Self::Infinity => "Infinity",
            Self::NegativeInfinity => "-Infinity",
        }
    }
}

/// A finite number, as slices of its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decimal<'a> {
    pub negative: bool,
    /// The digits before the point; none in openGauss's `.5`.
    pub whole: &'a [u8],
    /// The digits after the point.
    pub fraction: &'a [u8],
    /// What follows the `e`, with its sign; empty if there is no `e`.
    pub exponent: &'a [u8],
    unsigned: &'a [u8],
}

impl<'a> Decimal<'a> {
    #[inline]
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        let unsigned = text.strip_prefix(b"-").unwrap_or(text);
        let (whole, rest) = split_digits(unsigned);
        let (fraction, rest) = match rest {
            [b'.', rest @ ..] => Some(split_digits(rest)).filter(|(digits, _)| !digits.is_empty())?,
            _ if whole.is_empty() => return None,
            _ => (&[][..], rest),
        };
        let exponent = match rest {
            [] => rest,
            [b'e' | b'E', b'+' | b'-', digits @ ..] | [b'e' | b'E', digits @ ..] => {
                matches!(split_digits(digits), ([_, ..], [])).then_some(&rest[1..])?
            }
            _ => return None,
        };
        let negative = unsigned.len() < text.len();
        (!matches!(whole, [b'0', _, ..])).then_some(Self { negative, whole, fraction, exponent, unsigned })
    }

    /// Appends the number with every digit that it had, and a zero before a leading point.
    #[inline]
    pub fn write(&self, out: &mut Vec<u8>) {
        if self.negative {
            out.push(b'-');
        }
        if self.whole.is_empty() {
            out.push(b'0');
        }
        out.extend_from_slice(self.unsigned);
    }
}

#[inline]
pub(super) fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().position(|byte| !byte.is_ascii_digit()).unwrap_or(text.len()))
}
