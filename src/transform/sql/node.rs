//! An expression that is bound to a table, and its evaluation for one row.

use super::memory::Memory;
use super::scalar::{Constant, Outcome, Reason, Scalar};
use super::types::Type;
use crate::format::write_plain;
use crate::model::literal::Bounded;
use crate::model::{Datum, Spelling, Timestamp};

pub type Compute = Box<dyn for<'a> Fn(Args<'a>) -> Outcome<'a> + Send + Sync>;

pub enum Node {
    Constant(Constant),
    Column {
        index: usize,
        ty: Type,
        /// Whether it is a `char(n)`, whose padding means nothing.
        is_padded: bool,
    },
    /// Whether a column is NULL, which takes no reading.
    ColumnIsNull(usize),
    /// `AND` is decided by a false operand, and `OR` by a true one.
    Junction {
        decisive: bool,
        operands: Vec<Node>,
    },
    /// Without a subject, a branch is taken if its first half is true.
    Case {
        subject: Option<Box<Node>>,
        branches: Vec<(Node, Node)>,
        otherwise: Box<Node>,
    },
    Coalesce(Vec<Node>),
    Call {
        name: &'static str,
        arguments: Vec<Node>,
        /// Whether a NULL argument makes the result NULL.
        is_strict: bool,
        compute: Compute,
    },
}

/// Why an expression has no value for a row.
#[derive(Clone, Copy, Debug)]
pub enum Stop {
    /// The text of this column does not fit its type.
    Misfit(usize),
    Failed {
        name: &'static str,
        reason: Reason,
    },
}

/// What an expression is computed from.
pub struct Input<'a> {
    /// The row's value in a column. The stage computes nothing from one that is absent.
    pub datum: &'a dyn Fn(usize) -> Datum<'a>,
    pub memory: &'a Memory,
    /// In microseconds since 1970.
    pub now: i64,
}

impl Node {
    #[inline]
    pub fn evaluate<'a>(&'a self, input: &Input<'a>) -> Result<Scalar<'a>, Stop> {
        match self {
            Self::Constant(constant) => Ok(constant.get()),
            &Self::Column { index, ty, is_padded } => match (input.datum)(index) {
                Datum::Null | Datum::Absent => Ok(Scalar::Null),
                Datum::Text(text) => read(text, ty, is_padded, input.memory).ok_or(Stop::Misfit(index)),
            },
            &Self::ColumnIsNull(index) => Ok(((input.datum)(index) == Datum::Null).into()),
            Self::Junction { decisive, operands } => junction(*decisive, operands, input),
            Self::Case { subject, branches, otherwise } => {
                let subject = subject.as_ref().map_or(Ok(true.into()), |subject| subject.evaluate(input))?;
                for (when, then) in branches {
                    if subject.compare(when.evaluate(input)?).is_some_and(|order| order.is_eq()) {
                        return then.evaluate(input);
                    }
                }
                otherwise.evaluate(input)
            }
            Self::Coalesce(choices) => {
                let mut values = choices.iter().map(|choice| choice.evaluate(input));
                values.find(|value| !matches!(value, Ok(Scalar::Null))).unwrap_or(Ok(Scalar::Null))
            }
            Self::Call { name, arguments, is_strict, compute } => {
                let values = input.memory.slots(arguments.len(), Scalar::Null);
                for (value, argument) in values.iter_mut().zip(arguments) {
                    *value = argument.evaluate(input)?;
                    if *is_strict && value.is_null() {
                        return Ok(Scalar::Null);
                    }
                }
                let arguments = Args { values, memory: input.memory, now: input.now };
                compute(arguments).map_err(|reason| Stop::Failed { name, reason })
            }
        }
    }
}

#[inline]
fn read<'a>(mut text: &'a [u8], ty: Type, is_padded: bool, memory: &'a Memory) -> Option<Scalar<'a>> {
    if ty == Type::Untyped {
        text = memory.bytes(|out| write_plain(Spelling::RawJson, text, out).ok_or("it is not JSON")).ok()?;
    }
    while is_padded && let [rest @ .., b' '] = text {
        text = rest;
    }
    Scalar::read(text, ty, memory)
}

/// A decisive operand settles the result, whatever stopped the others. So the order of a filter's
/// conditions never matters.
fn junction<'a>(decisive: bool, operands: &'a [Node], input: &Input<'a>) -> Result<Scalar<'a>, Stop> {
    let mut result = Ok(Scalar::Bool(!decisive));
    for operand in operands {
        match operand.evaluate(input).map(Scalar::truth) {
            Ok(Some(truth)) if truth == decisive => return Ok(Scalar::Bool(decisive)),
            Ok(Some(_)) => {}
            Ok(None) => result = result.and(Ok(Scalar::Null)),
            Err(stop) => result = result.and(Err(stop)),
        }
    }
    result
}

/// The arguments of one call. Binding gave them their types, so an accessor's default shows only for
/// one that is NULL or left out.
#[derive(Clone, Copy)]
pub struct Args<'a> {
    pub values: &'a [Scalar<'a>],
    pub memory: &'a Memory,
    /// In microseconds since 1970.
    pub now: i64,
}

impl<'a> Args<'a> {
    #[inline]
    pub fn get(self, index: usize) -> Scalar<'a> {
        self.values.get(index).copied().unwrap_or(Scalar::Null)
    }

    pub fn text(self, index: usize) -> &'a str {
        self.text_or(index, "")
    }

    pub fn text_or(self, index: usize, default: &'a str) -> &'a str {
        if let Scalar::Text(text) | Scalar::Decimal(text) = self.get(index) { text } else { default }
    }

    /// Bytes, or text as UTF-8.
    pub fn bytes(self, index: usize) -> &'a [u8] {
        if let Scalar::Bytes(bytes) = self.get(index) { bytes } else { self.text(index).as_bytes() }
    }

    pub fn int(self, index: usize) -> i64 {
        self.int_or(index, 0)
    }

    pub fn int_or(self, index: usize, default: i64) -> i64 {
        if let Scalar::Int(value) = self.get(index) { value } else { default }
    }

    /// A length, of which a negative one is none.
    pub fn count(self, index: usize) -> usize {
        usize::try_from(self.int(index).max(0)).unwrap_or(usize::MAX)
    }

    pub fn float(self, index: usize) -> f64 {
        if let Scalar::Float(value) = self.get(index) { value } else { f64::NAN }
    }

    /// `None` for an infinity.
    pub fn moment(self, index: usize) -> Option<Timestamp> {
        if let Scalar::Moment(Bounded::Finite(moment)) = self.get(index) { Some(moment) } else { None }
    }

    /// The text that `write` appends to an empty buffer.
    pub fn build(self, write: impl FnOnce(&mut Vec<u8>) -> Result<(), Reason>) -> Outcome<'a> {
        self.memory.text(write).map(Scalar::Text)
    }
}
