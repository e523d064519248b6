//! Arithmetic and the numeric functions.

use bigdecimal::RoundingMode;

use super::{Bound, Call, Function, function, volatile};
use crate::transform::sql::cast;
use crate::transform::sql::decimal::{self, Arithmetic};
use crate::transform::sql::node::Args;
use crate::transform::sql::scalar::{Outcome, Reason, Scalar};
use crate::transform::sql::typed::Typed;
use crate::transform::sql::types::Type::{self, BigInt, Decimal, Double, Int};

pub const FUNCTIONS: &[Function] = &[
    function(&["+"], 1..=1, |c| Ok(numbers(c, 1)?.arguments.remove(0))),
    function(&["+"], 2..=2, |c| arithmetic(c, Arithmetic::Add)),
    function(&["-"], 1..=1, |c| keeping_type(c, negate)),
    function(&["-"], 2..=2, |c| arithmetic(c, Arithmetic::Subtract)),
    function(&["*"], 2..=2, |c| arithmetic(c, Arithmetic::Multiply)),
    function(&["/"], 2..=2, |c| arithmetic(c, Arithmetic::Divide)),
    function(&["%", "MOD"], 2..=2, |c| arithmetic(c, Arithmetic::Remainder)),
    function(&["ABS"], 1..=1, |c| {
        keeping_type(c, |a, ty| match a.get(0) {
            Scalar::Float(value) => Ok(Scalar::Float(value.abs())),
            value if sign(value) < 0 => negate(a, ty),
            value => Ok(value),
        })
    }),
    function(&["SIGN"], 1..=1, |c| numbers(c, 1)?.gives(Int, |a| Ok(Scalar::Int(sign(a.get(0)))))),
    function(&["ROUND"], 1..=2, |c| round(c, RoundingMode::HalfUp)),
    function(&["TRUNC", "TRUNCATE"], 1..=2, |c| round(c, RoundingMode::Down)),
    function(&["CEIL", "CEILING"], 1..=2, |c| round(c, RoundingMode::Ceiling)),
    function(&["FLOOR"], 1..=2, |c| round(c, RoundingMode::Floor)),
    function(&["TRIM_SCALE"], 1..=1, |c| {
        keeping_type(c, |a, _| match a.get(0) {
            Scalar::Decimal(number) => Ok(Scalar::Decimal(decimal::trim_scale(number))),
            value => Ok(value),
        })
    }),
    function(&["ACOS"], 1..=1, |c| real(c, |x, _| Ok(x.acos()))),
    function(&["ASIN"], 1..=1, |c| real(c, |x, _| Ok(x.asin()))),
    function(&["ATAN"], 1..=1, |c| real(c, |x, _| Ok(x.atan()))),
    function(&["ATAN2"], 2..=2, |c| real(c, |y, x| Ok(y.atan2(x)))),
    function(&["COS"], 1..=1, |c| real(c, |x, _| Ok(x.cos()))),
    function(&["COSH"], 1..=1, |c| real(c, |x, _| Ok(x.cosh()))),
    function(&["COT"], 1..=1, |c| real(c, |x, _| Arithmetic::Divide.floats(1.0, x.tan()))),
    function(&["SIN"], 1..=1, |c| real(c, |x, _| Ok(x.sin()))),
    function(&["SINH"], 1..=1, |c| real(c, |x, _| Ok(x.sinh()))),
    function(&["TAN"], 1..=1, |c| real(c, |x, _| Ok(x.tan()))),
    function(&["TANH"], 1..=1, |c| real(c, |x, _| Ok(x.tanh()))),
    function(&["RADIANS"], 1..=1, |c| real(c, |x, _| Ok(x.to_radians()))),
    function(&["SQRT"], 1..=1, |c| real(c, |x, _| Ok(x.sqrt()))),
    function(&["EXP"], 1..=1, |c| real(c, |x, _| Ok(x.exp()))),
    function(&["POWER"], 2..=2, |c| real(c, |x, y| Ok(x.powf(y)))),
    function(&["LN", "LOG"], 1..=1, |c| real(c, |x, _| Ok(positive(x)?.ln()))),
    function(&["LOG10"], 1..=1, |c| real(c, |x, _| Ok(positive(x)?.log10()))),
    function(&["LOG"], 2..=2, |c| {
        real(c, |base, x| match base {
            10.0 => Ok(positive(x)?.log10()),
            _ => Arithmetic::Divide.floats(positive(x)?.ln(), positive(base)?.ln()),
        })
    }),
    function(&["PI"], 0..=0, |_| Ok(Typed::constant(Scalar::Float(std::f64::consts::PI), Double))),
    volatile(&["RAND", "RANDOM"], 0..=0, |c| c.gives(Double, |_| Ok(Scalar::Float(fastrand::f64())))),
    function(&["RAND", "RANDOM"], 1..=1, |c| {
        c.taking(&[BigInt])?.gives(Double, |a| Ok(Scalar::Float(seeded(a.int(0) as i32))))
    }),
];

/// Gives the first few arguments one numeric type. Any others are integers.
fn numbers(call: Call, count: usize) -> Bound<Call> {
    let operands = &call.arguments[..count];
    if let Some(other) = operands.iter().find(|it| it.ty.common(Double).is_none()) {
        return Err(match other.ty.has_date() || other.ty.has_time() {
            true => format!("{} takes numbers, not {}. Use DATEADD or DATEDIFF", call.name, other.describe()),
            false => call.misfit(other, "numbers"),
        });
    }
    let ty = match call.common(operands)? {
        Type::Null => Int,
        Type::Untyped => Decimal,
        Type::Float if count > 1 => Double,
        ty => ty,
    };
    call.taking(&[vec![ty; count], vec![BigInt]].concat())
}

fn arithmetic(call: Call, operator: Arithmetic) -> Bound {
    let call = numbers(call, 2)?;
    let ty = call.ty(0);
    call.gives(ty, move |a| match ty {
        Int | BigInt => cast::integer(operator.integers(a.int(0), a.int(1))?, ty),
        Decimal => operator.decimals(a.text(0), a.text(1), a.memory).map(Scalar::Decimal),
        _ => operator.floats(a.float(0), a.float(1)).map(Scalar::Float),
    })
}

fn keeping_type(
    call: Call,
    compute: impl for<'a> Fn(Args<'a>, Type) -> Outcome<'a> + Send + Sync + 'static,
) -> Bound {
    let call = numbers(call, 1)?;
    let ty = call.ty(0);
    call.gives(ty, move |a| compute(a, ty))
}

fn negate(a: Args<'_>, ty: Type) -> Outcome<'_> {
    match a.get(0) {
        Scalar::Int(value) => cast::integer(Arithmetic::Subtract.integers(0, value)?, ty),
        Scalar::Decimal(number) => decimal::negate(number, a.memory).map(Scalar::Decimal),
        _ => Ok(Scalar::Float(-a.float(0))),
    }
}

/// NaN has the sign 0.
fn sign(value: Scalar<'_>) -> i64 {
    let float = |value: f64| i64::from(value > 0.0) - i64::from(value < 0.0);
    match value {
        Scalar::Int(value) => value.signum(),
        Scalar::Decimal(number) => float(decimal::sign(number)),
        Scalar::Float(value) => float(value),
        _ => 0,
    }
}

/// A float is rounded by its shortest digits, so 2.675 goes up as it seems to.
fn round(call: Call, mode: RoundingMode) -> Bound {
    let zone = call.zone;
    keeping_type(call, move |a, ty| {
        let Scalar::Decimal(number) = cast::convert(a.get(0), ty, Decimal, zone, a.memory)? else {
            return Ok(Scalar::Null);
        };
        let rounded = decimal::round(number, a.int(1), mode, a.memory)?;
        cast::convert(Scalar::Decimal(rounded), Decimal, ty, zone, a.memory)
    })
}

fn real(call: Call, compute: fn(f64, f64) -> Result<f64, Reason>) -> Bound {
    call.taking(&[Double])?.gives(Double, move |a| compute(a.float(0), a.float(1)).map(Scalar::Float))
}

fn positive(value: f64) -> Result<f64, Reason> {
    if value <= 0.0 { Err("the argument is not positive") } else { Ok(value) }
}

/// The first double of the generator that Java specifies for `java.util.Random`.
fn seeded(seed: i32) -> f64 {
    const MULTIPLIER: u64 = 0x5_deec_e66d;
    let next = |state: u64| state.wrapping_mul(MULTIPLIER).wrapping_add(11) % (1 << 48);
    let first = next(i64::from(seed) as u64 ^ MULTIPLIER);
    ((first >> 22 << 27) + (next(first) >> 21)) as f64 / (1_u64 << 53) as f64
}
