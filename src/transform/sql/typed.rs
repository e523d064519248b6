//! A bound expression with its type, and the conversions that binding puts around one.

use chrono_tz::Tz;

use super::cast;
use super::memory::Memory;
use super::node::{Args, Input, Node, Stop};
use super::scalar::{Constant, Outcome, Scalar};
use super::types::Type;
use crate::model::{Column, ColumnType, Datum};

/// The largest constant that is computed once, in bytes. It bounds what a bound query holds.
const MAX_FOLDED: usize = 64 << 10;

pub struct Typed {
    pub node: Node,
    pub ty: Type,
    /// The type of the column or the `CAST` that the value comes from, which says more than `ty`.
    /// An array always has it.
    pub declared: Option<ColumnType>,
    /// The name of the column, if the expression is no more than that.
    pub column: Option<String>,
}

impl Typed {
    pub fn new(node: Node, ty: Type) -> Self {
        Self { node, ty, declared: None, column: None }
    }

    pub fn constant(value: Scalar<'_>, ty: Type) -> Self {
        Self::new(Node::Constant(Constant::new(value)), ty)
    }

    pub fn column(index: usize, column: &Column, zone: Tz) -> Self {
        let ty = Type::of(&column.ty, zone);
        Self {
            node: Node::Column { index, ty, is_padded: ty == Type::Text && column.ty.name == "bpchar" },
            ty,
            declared: (ty != Type::Untyped).then(|| column.ty.clone()),
            column: Some(column.name.clone()),
        }
    }

    pub fn value(&self) -> Option<Scalar<'_>> {
        if let Node::Constant(constant) = &self.node { Some(constant.get()) } else { None }
    }

    pub fn column_type(&self) -> ColumnType {
        self.declared.clone().unwrap_or_else(|| self.ty.column_type())
    }

    /// `INT`, or `age (INT)`, for messages.
    pub fn describe(&self) -> String {
        self.column.as_ref().map_or_else(|| self.ty.to_string(), |name| format!("{name} ({})", self.ty))
    }

    /// Converts the value, if such a cast [exists](cast::exists).
    pub fn cast(self, to: Type, zone: Tz) -> Result<Self, String> {
        let from = self.ty;
        if cast::is_free(from, to) {
            return Ok(Self { ty: to, declared: self.declared.filter(|_| from == to), ..self });
        }
        let failed = match self.value() {
            Some(Scalar::Text(text)) => format!("cannot read '{}' as {to}", super::excerpt(text)),
            _ => format!("cannot convert a constant to {to}"),
        };
        let node = call("CAST", vec![self], true, move |a| cast::convert(a.get(0), from, to, zone, a.memory));
        fold(node).map(|node| Self::new(node, to)).map_err(|_| failed)
    }
}

pub fn call<F>(name: &'static str, arguments: Vec<Typed>, is_strict: bool, compute: F) -> Node
where
    F: for<'a> Fn(Args<'a>) -> Outcome<'a> + Send + Sync + 'static,
{
    let arguments = arguments.into_iter().map(|argument| argument.node).collect();
    Node::Call { name, arguments, is_strict, compute: Box::new(compute) }
}

/// Computes a call of constants now. It must not be volatile.
pub fn fold(node: Node) -> Result<Node, String> {
    let is_constant = |node: &Node| matches!(node, Node::Constant(_));
    if !matches!(&node, Node::Call { arguments, .. } if arguments.iter().all(is_constant)) {
        return Ok(node);
    }
    let memory = Memory::default();
    let constant = match node.evaluate(&Input { datum: &|_| Datum::Null, memory: &memory, now: 0 }) {
        Err(Stop::Failed { name, reason }) => return Err(format!("{name} fails for every row: {reason}")),
        Ok(Scalar::Text(text)) if text.len() > MAX_FOLDED => None,
        value => value.ok().map(Constant::new),
    };
    Ok(constant.map_or(node, Node::Constant))
}
