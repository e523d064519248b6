//! Comparisons and three-valued logic.

use std::cmp::Ordering;

use uuid::Uuid;

use super::{Bound, Call, Function, MANY, function};
use crate::model::ColumnType;
use crate::transform::sql::node::Node;
use crate::transform::sql::scalar::{Constant, Scalar};
use crate::transform::sql::typed::Typed;
use crate::transform::sql::types::Type::{self, Bool};

pub const FUNCTIONS: &[Function] = &[
    function(&["="], 2..=2, |c| compare(equatable(c)?, Ordering::is_eq)),
    function(&["<>"], 2..=2, |c| compare(equatable(c)?, Ordering::is_ne)),
    function(&["<"], 2..=2, |c| compare(ordered(c)?, Ordering::is_lt)),
    function(&["<="], 2..=2, |c| compare(ordered(c)?, Ordering::is_le)),
    function(&[">"], 2..=2, |c| compare(ordered(c)?, Ordering::is_gt)),
    function(&[">="], 2..=2, |c| compare(ordered(c)?, Ordering::is_ge)),
    function(&["BETWEEN"], 3..=3, |c| {
        ordered(c)?.with_nulls().gives(Bool, |a| {
            Ok(match (a.get(0).compare(a.get(1)), a.get(0).compare(a.get(2))) {
                (Some(Ordering::Less), _) | (_, Some(Ordering::Greater)) => false.into(),
                (low, high) => low.and(high).map(|_| true).into(),
            })
        })
    }),
    function(&["IN"], 2..=MANY, |c| is_in(equatable(c)?)),
    function(&["IS DISTINCT FROM"], 2..=2, |c| {
        equatable(c)?.with_nulls().gives(Bool, |a| {
            let (left, right) = (a.get(0), a.get(1));
            Ok(left.compare(right).map_or(left.is_null() != right.is_null(), Ordering::is_ne).into())
        })
    }),
    function(&["IS NULL"], 1..=1, |c| match c.arguments[0].node {
        Node::Column { index, .. } => Ok(Typed::new(Node::ColumnIsNull(index), Bool)),
        _ => c.with_nulls().gives(Bool, |a| Ok(a.get(0).is_null().into())),
    }),
    function(&["IS TRUE"], 1..=1, |c| is(c, true)),
    function(&["IS FALSE"], 1..=1, |c| is(c, false)),
    function(&["NOT"], 1..=1, |c| {
        c.taking(&[Bool])?.gives(Bool, |a| Ok(a.get(0).truth().map(|it| !it).into()))
    }),
    function(&["AND"], 2..=MANY, |c| junction(c, false)),
    function(&["OR"], 2..=MANY, |c| junction(c, true)),
];

/// Whether the type's text sorts as its values do, which that of `interval`, `inet` or an enum does not.
pub fn is_sorted_as_text(ty: &ColumnType) -> bool {
    matches!(&*ty.name, "text" | "varchar" | "bpchar" | "nvarchar2" | "clob" | "name" | "char" | "uuid")
}

/// Gives the arguments one type, in which they can be compared.
pub fn equatable(mut call: Call) -> Bound<Call> {
    let declares =
        |name| call.arguments.iter().any(|it| it.declared.as_ref().is_some_and(|ty| ty.name == name));
    let (is_padded, is_uuid) = (declares("bpchar"), declares("uuid"));
    // A literal is spelled as the column that it meets is.
    for argument in call.arguments.iter_mut().filter(|argument| argument.ty == Type::Untyped) {
        let spelled = match argument.value() {
            Some(Scalar::Text(text)) if is_padded => text.trim_end_matches(' ').to_owned(),
            Some(Scalar::Text(text)) if is_uuid => {
                Uuid::try_parse(text).map_or(text.into(), |id| id.to_string())
            }
            _ => continue,
        };
        *argument = Typed::constant(Scalar::Text(&spelled), Type::Untyped);
    }
    let ty = match call.common(&call.arguments)? {
        Type::Array => return Err(format!("{} cannot compare arrays. Compare CAST(… AS STRING)", call.name)),
        Type::Float if call.arguments.iter().any(|it| it.ty.is_number() && it.ty != Type::Float) => {
            Type::Double
        }
        ty => ty,
    };
    call.taking(&[ty])
}

/// The same, for values whose order matters.
fn ordered(call: Call) -> Bound<Call> {
    let is_open = call.arguments.iter().all(|it| it.ty == Type::Untyped && it.value().is_none());
    let is_unsorted = |it: &&Typed| it.ty == Type::Text && !is_sorted_as_text(&it.column_type());
    match call.arguments.iter().find(|it| is_open || is_unsorted(it)) {
        Some(value) => Err(format!(
            "{} does not know the order of {}, whose type is {}. Convert it with CAST; as a STRING it is ordered as text",
            call.name,
            value.column.as_deref().unwrap_or("a value"),
            if is_open { "not declared".to_owned() } else { value.column_type().name },
        )),
        None => equatable(call),
    }
}

fn compare(call: Call, holds: impl Fn(Ordering) -> bool + Copy + Send + Sync + 'static) -> Bound {
    call.gives(Bool, move |a| Ok(a.get(0).compare(a.get(1)).map(holds).into()))
}

/// The constants of the list are sorted once, so a long list costs little more than a short one.
fn is_in(mut call: Call) -> Bound {
    let is_known = |item: &mut Typed| item.value().is_some_and(|value| !value.is_null());
    let known = call.arguments.extract_if(1.., is_known);
    let mut known: Vec<_> = known.filter_map(|item| item.value().map(Constant::new)).collect();
    let order = |left: &Constant, right: Scalar<'_>| left.get().compare(right).unwrap_or(Ordering::Less);
    known.sort_by(|left, right| order(left, right.get()));
    call.with_nulls().gives(Bool, move |a| {
        let (value, others) = (a.get(0), &a.values[1..]);
        let is_found = known.binary_search_by(|item| order(item, value)).is_ok()
            || others.iter().any(|&other| value.compare(other) == Some(Ordering::Equal));
        Ok((is_found || !a.values.iter().any(|value| value.is_null())).then_some(is_found).into())
    })
}

fn is(call: Call, truth: bool) -> Bound {
    call.taking(&[Bool])?.with_nulls().gives(Bool, move |a| Ok((a.get(0).truth() == Some(truth)).into()))
}

fn junction(call: Call, decisive: bool) -> Bound {
    let operands = call.taking(&[Bool])?.arguments.into_iter().map(|operand| operand.node).collect();
    Ok(Typed::new(Node::Junction { decisive, operands }, Bool))
}
