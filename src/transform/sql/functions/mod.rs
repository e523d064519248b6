//! Every function and operator: its names, and how a call of it is typed and computed.

mod array;
mod call;
mod choice;
mod comparison;
mod encoding;
mod json;
mod numeric;
mod pattern;
mod text;
mod time;
mod time_format;

use std::ops::RangeInclusive;

pub use call::{Bound, Call};

use crate::job::nearest;

pub struct Function {
    /// The first is part of stored digests, so it stays.
    pub names: &'static [&'static str],
    pub arity: RangeInclusive<usize>,
    /// Whether the same arguments may give another result the next time.
    pub is_volatile: bool,
    pub bind: fn(Call) -> Bound,
}

/// No limit on the number of arguments.
const MANY: usize = usize::MAX;

const fn function(
    names: &'static [&'static str],
    arity: RangeInclusive<usize>,
    bind: fn(Call) -> Bound,
) -> Function {
    Function { names, arity, is_volatile: false, bind }
}

const fn volatile(
    names: &'static [&'static str],
    arity: RangeInclusive<usize>,
    bind: fn(Call) -> Bound,
) -> Function {
    Function { names, arity, is_volatile: true, bind }
}

/// What SeaTunnel's manual has, or SQL users reach for, and why it is not here.
const REFUSED: &[(&[&str], &str)] = &[
    (&["COUNT", "SUM", "AVG", "MIN", "MAX"], "a query sees one row at a time, so it cannot aggregate"),
    (&["EXPLODE"], "the rows that it makes would share one key"),
    (&["MAP"], "no column can hold a map"),
    (
        &["AES_ENCRYPT", "AES_DECRYPT", "DES_ENCRYPT", "DES_DECRYPT"],
        "there are no ciphers. To mask a value, use MD5",
    ),
    (
        &[
            "VECTOR_DIMS",
            "VECTOR_NORM",
            "VECTOR_NORMALIZE",
            "VECTOR_REDUCE",
            "INNER_PRODUCT",
            "COSINE_DISTANCE",
            "L1_DISTANCE",
            "L2_DISTANCE",
        ],
        "there are no vector functions",
    ),
];

pub fn all() -> impl Iterator<Item = &'static Function> + Clone {
    [
        array::FUNCTIONS,
        choice::FUNCTIONS,
        comparison::FUNCTIONS,
        encoding::FUNCTIONS,
        json::FUNCTIONS,
        numeric::FUNCTIONS,
        pattern::FUNCTIONS,
        text::FUNCTIONS,
        time::FUNCTIONS,
    ]
    .into_iter()
    .flatten()
}

/// The function that takes so many arguments, and its name in capitals.
pub fn find(name: &str, arguments: usize) -> Bound<(&'static str, &'static Function)> {
    let among =
        |names: &'static [&'static str]| names.iter().copied().find(|known| known.eq_ignore_ascii_case(name));
    let mut named = all().filter_map(|function| Some((among(function.names)?, function)));
    if let Some(found) = named.clone().find(|(_, function)| function.arity.contains(&arguments)) {
        return Ok(found);
    }
    if let Some((name, Function { arity, .. })) = named.next() {
        let takes = match (*arity.start(), named.last().map_or(*arity.end(), |(_, last)| *last.arity.end())) {
            (1, 1) => "1 argument".to_owned(),
            (least, MANY) => format!("{least} or more arguments"),
            (least, most) if least == most => format!("{least} arguments"),
            (least, most) => format!("{least} to {most} arguments"),
        };
        return Err(format!("{name} takes {takes}, not {arguments}"));
    }
    if let Some((name, why)) = REFUSED.iter().find_map(|(names, why)| Some((among(names)?, why))) {
        return Err(format!("{name} is not supported: {why}"));
    }
    let hint = match nearest(name, all().flat_map(|function| function.names).copied()) {
        Some(known) => format!("Did you mean {known}?"),
        None => "User-defined functions (UDFs) are not supported".to_owned(),
    };
    Err(format!("there is no function {}. {hint}", super::excerpt(name)))
}
