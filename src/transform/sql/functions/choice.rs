//! Expressions that choose among values, and compute only the one that they choose.

use super::comparison::equatable;
use super::{Bound, Call, Function, MANY, function};
use crate::transform::sql::cast;
use crate::transform::sql::node::Node;
use crate::transform::sql::scalar::Scalar;
use crate::transform::sql::typed::Typed;
use crate::transform::sql::types::Type;

pub const FUNCTIONS: &[Function] = &[
    // Each condition is followed by its result, and the last result is the default.
    function(&["CASE WHEN", "MULTI_IF"], 3..=MANY, |c| case(c, false)),
    // The same after a subject, with values in place of conditions.
    function(&["CASE"], 4..=MANY, |c| case(c, true)),
    function(&["COALESCE"], 1..=MANY, coalesce),
    function(&["IFNULL"], 2..=2, coalesce),
    function(&["NULLIF"], 2..=2, |c| {
        let (ty, declared) = (c.ty(0), c.arguments[0].declared.clone());
        let (zone, c) = (c.zone, equatable(c)?);
        let compared = c.ty(0);
        let result = c.with_nulls().gives(compared, |a| {
            Ok(if a.get(0).compare(a.get(1)).is_some_and(|order| order.is_eq()) {
                Scalar::Null
            } else {
                a.get(0)
            })
        })?;
        match ty {
            Type::Null | Type::Untyped => Ok(result),
            _ => Ok(Typed { declared, ..result.cast(ty, zone)? }),
        }
    }),
];

fn case(mut call: Call, has_subject: bool) -> Bound {
    let mut arguments = std::mem::take(&mut call.arguments).into_iter();
    let mut tests: Vec<_> = arguments.by_ref().take(has_subject.into()).collect();
    if arguments.len().is_multiple_of(2) {
        return Err(format!("{} takes conditions with their values, and then a default", call.name));
    }
    let mut results = Vec::new();
    while let Some(first) = arguments.next() {
        match arguments.next() {
            Some(result) => {
                tests.push(first);
                results.push(result);
            }
            None => results.push(first),
        }
    }
    let ty = call.common(&results)?;
    one_of(&call, results, ty, |mut results| {
        let call = Call::new(call.name, tests, call.zone, false);
        let tests = if has_subject { equatable(call)? } else { call.taking(&[Type::Bool])? }.arguments;
        let mut tests = tests.into_iter().map(|test| test.node);
        let subject = if has_subject { tests.next().map(Box::new) } else { None };
        let otherwise = Box::new(results.remove(results.len() - 1));
        Ok(Node::Case { subject, branches: tests.zip(results).collect(), otherwise })
    })
}

/// As in SeaTunnel, values that have no common type take that of the first.
fn coalesce(mut call: Call) -> Bound {
    let choices = std::mem::take(&mut call.arguments);
    let first = choices[0].ty;
    let ty = call.common(&choices).or_else(|error| {
        let converts = !matches!(first, Type::Null | Type::Untyped)
            && choices.iter().all(|it| cast::exists(it.ty, first));
        converts.then_some(first).ok_or(error)
    })?;
    one_of(&call, choices, ty, |choices| Ok(Node::Coalesce(choices)))
}

/// An expression whose value is one of `results`. It keeps a declared type that they all share.
fn one_of(
    call: &Call,
    results: Vec<Typed>,
    ty: Type,
    choose: impl FnOnce(Vec<Node>) -> Bound<Node>,
) -> Bound {
    let mut declared = results.iter().filter(|it| it.ty != Type::Null).map(|it| it.declared.clone());
    let first = declared.next().flatten();
    let declared = first.filter(|first| declared.all(|other| other.as_ref() == Some(first)));
    let ty = match ty {
        Type::Array if declared.is_none() => {
            return Err(format!("{} takes only arrays of one type", call.name));
        }
        Type::Untyped => Type::Text,
        ty => ty,
    };
    let results = results.into_iter().map(|result| Ok(result.cast(ty, call.zone)?.node));
    Ok(Typed { declared, ..Typed::new(choose(results.collect::<Bound<_>>()?)?, ty) })
}
