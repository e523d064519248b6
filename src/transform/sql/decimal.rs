//! Exact numbers, with the scales that PostgreSQL gives its results.
//!
//! A decimal stays text, so that reading, comparing and writing one cost no allocation: `-0.50`, with
//! no exponent and no needless zero before the point; or `NaN`, `Infinity` or `-Infinity`.

use std::cmp::Ordering;
use std::iter::repeat_n;

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode};

use super::memory::{Memory, push};
use super::scalar::{Reason, compare_floats};
use crate::format::write_plain_number;
use crate::model::literal::{Decimal, NonFinite};

/// PostgreSQL's limits, before and after the point.
const MAX_WHOLE: i64 = 131_072;
const MAX_SCALE: i64 = 16_383;

pub const NOT_A_NUMBER: Reason = "the text is not a number";
pub const OUT_OF_RANGE: Reason = "the number is out of range";
pub const DIVISION_BY_ZERO: Reason = "division by zero";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Arithmetic {
    pub fn floats(self, left: f64, right: f64) -> Result<f64, Reason> {
        Ok(match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide | Self::Remainder if right == 0.0 && !left.is_nan() => return Err(DIVISION_BY_ZERO),
            Self::Divide => left / right,
            Self::Remainder => left % right,
        })
    }

    pub fn integers(self, left: i64, right: i64) -> Result<i64, Reason> {
        let result = match self {
            Self::Add => left.checked_add(right),
            Self::Subtract => left.checked_sub(right),
            Self::Multiply => left.checked_mul(right),
            Self::Divide | Self::Remainder if right == 0 => return Err(DIVISION_BY_ZERO),
            Self::Divide => left.checked_div(right),
            Self::Remainder => Some(left.wrapping_rem(right)),
        };
        result.ok_or(OUT_OF_RANGE)
    }

    pub fn decimals<'a>(self, left: &'a str, right: &'a str, memory: &'a Memory) -> Result<&'a str, Reason> {
        if !is_finite(left) || !is_finite(right) {
            return Ok(match self.floats(sign(left), sign(right))? {
                result if !result.is_finite() => non_finite(result),
                _ if self == Self::Remainder => left,
                _ => "0",
            });
        }
        let scale = match self {
            Self::Divide | Self::Remainder if sign(right) == 0.0 => return Err(DIVISION_BY_ZERO),
            Self::Add | Self::Subtract | Self::Remainder => scale(left).max(scale(right)),
            Self::Multiply => scale(left) + scale(right),
            Self::Divide => quotient_scale(left, right),
        };
        if let Some(result) = self.small(left, right, scale) {
            return write(itoa::Buffer::new().format(result), scale, memory);
        }
        let (left, right) = (big(left)?, big(right)?);
        let result = match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Remainder => left % right,
            Self::Divide => {
                // One more digit, cut off, is enough to round by.
                let (divisor, shift) = right.into_bigint_and_scale();
                BigDecimal::new(unscaled(&left, scale + 1 + shift) / divisor, scale + 1)
            }
        };
        write_big(&result, scale.min(MAX_SCALE), RoundingMode::HalfUp, memory)
    }

    /// The digits of the result, if 128 bits are enough, which spares most rows an allocation.
    fn small(self, left: &str, right: &str, scale: i64) -> Option<i128> {
        match self {
            Self::Add => small(left, scale)?.checked_add(small(right, scale)?),
            Self::Subtract => small(left, scale)?.checked_sub(small(right, scale)?),
            Self::Remainder => small(left, scale)?.checked_rem(small(right, scale)?),
            Self::Multiply => small(left, self::scale(left))?.checked_mul(small(right, self::scale(right))?),
            Self::Divide => {
                let shift = self::scale(right);
                let tenths = small(left, scale + 1 + shift)? / small(right, shift)?;
                Some(tenths.checked_add(5 * tenths.signum())? / 10)
            }
        }
    }
}

/// Reads a number, however it is spelled.
#[inline]
pub fn parse<'a>(text: &'a str, memory: &'a Memory) -> Result<&'a str, Reason> {
    match Decimal::parse(text.as_bytes()) {
        Some(Decimal { whole: [_, ..], exponent: [], .. }) => Ok(text),
        _ => match NonFinite::parse(text.as_bytes()) {
            Some(value) => Ok(value.name()),
            None => memory.text(|out| write_plain_number(text, out).ok_or(NOT_A_NUMBER)),
        },
    }
}

pub fn compare(left: &str, right: &str) -> Ordering {
    fn magnitude(number: &str) -> (usize, &str, &str) {
        let (whole, fraction) = parts(number);
        (whole.len(), whole, fraction.trim_end_matches('0'))
    }
    compare_floats(sign(left), sign(right)).then_with(|| match left.starts_with('-') {
        true => magnitude(right).cmp(&magnitude(left)),
        false => magnitude(left).cmp(&magnitude(right)),
    })
}

/// The number with this many digits after the point, or zeros before it if that is negative.
pub fn round<'a>(
    number: &'a str,
    digits: i64,
    mode: RoundingMode,
    memory: &'a Memory,
) -> Result<&'a str, Reason> {
    if !is_finite(number) || digits == scale(number) {
        return Ok(number);
    }
    write_big(&big(number)?, digits.clamp(-MAX_WHOLE - 1, MAX_SCALE), mode, memory)
}

pub fn negate<'a>(number: &'a str, memory: &'a Memory) -> Result<&'a str, Reason> {
    match sign(number) > 0.0 {
        true => memory.text(|out| push(out, "-").and_then(|()| push(out, number))),
        false => Ok(number.trim_start_matches('-')),
    }
}

pub fn trim_scale(number: &str) -> &str {
    if number.contains('.') { number.trim_end_matches('0').trim_end_matches('.') } else { number }
}

/// -1, 0 or 1; or the number itself if it is not finite.
pub fn sign(number: &str) -> f64 {
    match number {
        "NaN" => f64::NAN,
        "Infinity" => f64::INFINITY,
        "-Infinity" => f64::NEG_INFINITY,
        _ if !number.bytes().any(|byte| byte > b'0') => 0.0,
        _ if number.starts_with('-') => -1.0,
        _ => 1.0,
    }
}

pub fn non_finite(value: f64) -> &'static str {
    match value {
        f64::INFINITY => NonFinite::Infinity,
        f64::NEG_INFINITY => NonFinite::NegativeInfinity,
        _ => NonFinite::NaN,
    }
    .name()
}

/// The power of ten of the first digit that is not zero, and the digits from there on.
pub fn leading(number: &str) -> Option<(i64, impl Iterator<Item = u8>)> {
    let (whole, fraction) = parts(number);
    let digits = whole.bytes().chain(fraction.bytes());
    let zeros = digits.clone().position(|digit| digit != b'0')?;
    Some((whole.len() as i64 - 1 - zeros as i64, digits.skip(zeros).map(|digit| digit - b'0')))
}

fn is_finite(number: &str) -> bool {
    number.ends_with(|last: char| last.is_ascii_digit())
}

fn parts(number: &str) -> (&str, &str) {
    let unsigned = number.trim_start_matches('-');
    unsigned.split_once('.').unwrap_or((unsigned, ""))
}

fn scale(number: &str) -> i64 {
    parts(number).1.len() as i64
}

/// Enough for 16 significant digits, and no less than either operand's. PostgreSQL estimates the
/// quotient's size from the first digits of the operands in base 10,000.
fn quotient_scale(dividend: &str, divisor: &str) -> i64 {
    let first_digit = |number| {
        leading(number).map_or((0, 0), |(power, digits)| {
            let digits = digits.chain(repeat_n(0, 3)).take(power.rem_euclid(4) as usize + 1);
            (power.div_euclid(4), digits.fold(0, |value, digit| value * 10 + u32::from(digit)))
        })
    };
    let ((left_weight, left), (right_weight, right)) = (first_digit(dividend), first_digit(divisor));
    let weight = left_weight - right_weight - i64::from(left <= right);
    (16 - 4 * weight).max(scale(dividend)).max(scale(divisor)).min(1000)
}

/// The digits of the number at a scale no less than its own.
fn small(number: &str, scale: i64) -> Option<i128> {
    let (whole, fraction) = parts(number);
    let zeros = usize::try_from(scale).ok()?.checked_sub(fraction.len())?;
    let digits = whole.bytes().chain(fraction.bytes()).chain(repeat_n(b'0', zeros));
    let sign = if number.starts_with('-') { -1 } else { 1 };
    (whole.len() as i64 + scale <= 38)
        .then(|| sign * digits.fold(0, |value, digit| value * 10 + i128::from(digit - b'0')))
}

fn big(number: &str) -> Result<BigDecimal, Reason> {
    let fits = parts(number).0.len() as i64 <= MAX_WHOLE && scale(number) <= MAX_SCALE;
    fits.then(|| number.parse().ok()).flatten().ok_or(OUT_OF_RANGE)
}

fn unscaled(number: &BigDecimal, scale: i64) -> BigInt {
    number.with_scale(scale).into_bigint_and_scale().0
}

fn write_big<'a>(
    number: &BigDecimal,
    scale: i64,
    mode: RoundingMode,
    memory: &'a Memory,
) -> Result<&'a str, Reason> {
    let digits = unscaled(&number.with_scale_round(scale, mode), scale.max(0));
    write(&digits.to_string(), scale.max(0), memory)
}

/// Puts the point into an integer.
pub fn write<'a>(integer: &str, scale: i64, memory: &'a Memory) -> Result<&'a str, Reason> {
    let (sign, digits) = integer.split_at(usize::from(integer.starts_with('-')));
    if digits.len() as i64 - scale > MAX_WHOLE {
        return Err(OUT_OF_RANGE);
    }
    let scale = scale as usize;
    memory.text(|out| {
        out.extend(sign.bytes().chain(repeat_n(b'0', (scale + 1).saturating_sub(digits.len()))));
        out.extend_from_slice(digits.as_bytes());
        if scale > 0 {
            out.insert(out.len() - scale, b'.');
        }
        Ok(())
    })
}
