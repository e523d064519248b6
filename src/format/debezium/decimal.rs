//! `numeric` and `money`, under each `decimal.handling.mode`.

use num_bigint::{BigInt, Sign};

use super::form::{Workspace, write_bytes, write_integer};
use crate::format::DecimalMode;
use crate::format::json_text::write_string;
use crate::format::value::{self, Separator};
use crate::model::Spelling;
use crate::model::literal::{Decimal, NonFinite};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Connect's `Decimal`: a JSON number, or the bytes of the unscaled integer.
    Fixed {
        precision: Option<u32>,
        scale: i32,
        as_bytes: bool,
    },
    /// Debezium's `VariableScaleDecimal`, for a column that declares no scale.
    Variable,
    Double,
    String,
}

/// The most digits that a server stores before the point, and so the most zeros worth adding.
const MAX_ZEROS: usize = 131_072;

/// What `decimal.handling.mode = string` calls the numbers that have no digits.
pub const NON_FINITE_NAMES: [(NonFinite, &str); 3] = [
    (NonFinite::NaN, "NAN"),
    (NonFinite::Infinity, "POSITIVE_INFINITY"),
    (NonFinite::NegativeInfinity, "NEGATIVE_INFINITY"),
];

const REMEDY: &str = "Such values are null unless decimal.handling.mode is string or double";

impl Form {
    pub fn new(mode: DecimalMode, precision: Option<u32>, scale: Option<i32>) -> Self {
        match (mode, scale) {
            (DecimalMode::Double, _) => Self::Double,
            (DecimalMode::String, _) => Self::String,
            (_, Some(scale)) => {
                Self::Fixed { precision, scale, as_bytes: mode == DecimalMode::PreciseBase64 }
            }
            (_, None) => Self::Variable,
        }
    }

    #[inline]
    pub fn write(self, text: &[u8], workspace: &mut Workspace, out: &mut Vec<u8>) -> Option<()> {
        let Some(number) = Decimal::parse(text) else { return self.write_non_finite(text, workspace, out) };
        match self {
            Self::Fixed { as_bytes: false, .. } => number.write(out),
            Self::Fixed { scale, .. } => {
                let digits = Digits::of(number)?;
                match usize::try_from(i64::from(scale) - i64::from(digits.scale)) {
                    _ if digits.is_zero() => digits.write_unscaled(0, out)?,
                    Ok(zeros @ ..=MAX_ZEROS) => digits.write_unscaled(zeros, out)?,
                    _ => workspace.give_up(REMEDY, out),
                }
            }
            Self::Variable => {
                let digits = Digits::of(number)?;
                let scale = if digits.is_zero() { 0 } else { digits.scale.max(0) };
                let zeros = if digits.is_zero() { 0 } else { digits.scale.abs_diff(scale) as usize };
                out.extend_from_slice(br#"{"scale":"#);
                write_integer(scale, out);
                out.extend_from_slice(br#","value":"#);
                digits.write_unscaled(Some(zeros).filter(|&zeros| zeros <= MAX_ZEROS)?, out)?;
                out.push(b'}');
            }
            Self::Double => {
                if value::write_json(Spelling::Float8, Separator::T, text, out).is_none() {
                    workspace.give_up("Such values are null unless decimal.handling.mode is string", out);
                }
            }
            Self::String => {
                out.push(b'"');
                number.write(out);
                out.push(b'"');
            }
        }
        Some(())
    }

    /// Appends an amount such as `-$1,234.50`.
    pub fn write_money(self, text: &[u8], workspace: &mut Workspace, out: &mut Vec<u8>) -> Option<()> {
        let mut number = [0; 32];
        let mut length = 0;
        for &byte in text.iter().filter(|byte| !matches!(byte, b'$' | b',')) {
            *number.get_mut(length)? = byte;
            length += 1;
        }
        self.write(&number[..length], workspace, out)
    }

    #[cold]
    fn write_non_finite(self, text: &[u8], workspace: &mut Workspace, out: &mut Vec<u8>) -> Option<()> {
        match (self, NonFinite::parse(text)?) {
            (Self::Double, _) => value::write_json(Spelling::Float8, Separator::T, text, out)?,
            (Self::String, value) => {
                let (_, name) = NON_FINITE_NAMES.into_iter().find(|&(known, _)| known == value)?;
                write_string(name.as_bytes(), out);
            }
            (Self::Fixed { .. } | Self::Variable, _) => workspace.give_up(REMEDY, out),
        }
        Some(())
    }
}

/// A number as an integer that does not end in a zero, and the power of ten that divides it.
struct Digits<'a> {
    negative: bool,
    whole: &'a [u8],
    fraction: &'a [u8],
    scale: i32,
}

impl<'a> Digits<'a> {
    fn of(number: Decimal<'a>) -> Option<Self> {
        let trim = |digits: &'a [u8]| {
            &digits[..digits.iter().rposition(|&digit| digit != b'0').map_or(0, |at| at + 1)]
        };
        let fraction = trim(number.fraction);
        let whole = if fraction.is_empty() { trim(number.whole) } else { number.whole };
        let exponent: i32 = match number.exponent {
            [] => 0,
            digits => str::from_utf8(digits).ok()?.parse().ok()?,
        };
        let scale = fraction.len() as i64 - (number.whole.len() - whole.len()) as i64 - i64::from(exponent);
        Some(Self { negative: number.negative, whole, fraction, scale: scale.try_into().ok()? })
    }

    fn is_zero(&self) -> bool {
        self.whole.is_empty() && self.fraction.is_empty()
    }

    /// Appends the integer, with `zeros` after it, as the fewest big-endian bytes of two's complement.
    fn write_unscaled(&self, zeros: usize, out: &mut Vec<u8>) -> Option<()> {
        const DIGITS_IN_I128: usize = 38;
        let digits = self.whole.iter().chain(self.fraction).map(|digit| digit - b'0');
        let digits = digits.chain(std::iter::repeat_n(0, zeros));
        if self.whole.len() + self.fraction.len() + zeros > DIGITS_IN_I128 {
            let sign = if self.negative { Sign::Minus } else { Sign::Plus };
            let number = BigInt::from_radix_be(sign, &digits.collect::<Vec<_>>(), 10)?;
            return write_bytes(&number.to_signed_bytes_be(), out);
        }
        let magnitude = digits.fold(0, |number, digit| number * 10 + i128::from(digit));
        let number = if self.negative { -magnitude } else { magnitude };
        let sign_bits = if number < 0 { number.leading_ones() } else { number.leading_zeros() };
        write_bytes(&number.to_be_bytes()[(sign_bits as usize - 1) / 8..], out)
    }
}
