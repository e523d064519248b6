//! From `sqlparser`'s expressions to ours.

use chrono_tz::Tz;
use sqlparser::ast::{
    self, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, FunctionArg, FunctionArgExpr,
    FunctionArguments, Ident, InTarget, TrimWhereField, Value,
};

use super::cast::Target;
use super::tree::{Expr, Name};
use super::types::Type;
use super::{excerpt, functions};

/// Binding and computing recurse this far.
pub const MAX_DEPTH: usize = 128;

type Lowered<T = Expr> = Result<T, String>;

pub struct Scope<'a> {
    /// What the query calls its table.
    pub tables: Vec<&'a str>,
}

impl Scope<'_> {
    pub fn expression(&self, expression: &ast::Expr, depth: usize) -> Lowered {
        use ast::Expr as E;
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let one = |inner: &E| self.expression(inner, depth + 1);
        let many = |inner: &[&E]| inner.iter().map(|inner| one(inner)).collect::<Lowered<Vec<_>>>();
        let of = |name: &str, arguments: &[&E]| call(name, many(arguments)?);
        match expression {
            E::Identifier(name) => self.column(std::slice::from_ref(name)),
            E::CompoundIdentifier(parts) => self.column(parts),
            E::Value(value) => literal(&value.value),
            E::Nested(inner) => one(inner),
            E::UnaryOp { op, expr } => match (&*op.to_string(), one(expr)?) {
                // The lowest integer of a type has no positive twin.
                ("-", Expr::Number(digits)) if !digits.starts_with('-') => {
                    Ok(Expr::Number(format!("-{digits}")))
                }
                (name @ ("-" | "+" | "NOT"), operand) => call(name, vec![operand]),
                _ => Err(format!("the operator {op} is not supported")),
            },
            E::BinaryOp {
                op: op @ (BinaryOperator::And | BinaryOperator::Or | BinaryOperator::StringConcat),
                ..
            } => of(&op.to_string(), &chain(expression, op)),
            E::BinaryOp { left, op, right } => match functions::find(&op.to_string(), 2) {
                Ok((name, _)) => of(name, &[left, right]),
                Err(_) => Err(format!("the operator {op} is not supported")),
            },
            E::IsNull(value) => of("IS NULL", &[value]),
            E::IsNotNull(value) => not(true, of("IS NULL", &[value])),
            E::IsTrue(value) => of("IS TRUE", &[value]),
            E::IsNotTrue(value) => not(true, of("IS TRUE", &[value])),
            E::IsFalse(value) => of("IS FALSE", &[value]),
            E::IsNotFalse(value) => not(true, of("IS FALSE", &[value])),
            E::IsDistinctFrom(left, right) => of("IS DISTINCT FROM", &[left, right]),
            E::IsNotDistinctFrom(left, right) => not(true, of("IS DISTINCT FROM", &[left, right])),
            E::Between { expr, negated, low, high } => not(*negated, of("BETWEEN", &[expr, low, high])),
            E::In { expr, target: InTarget::List(list), negated, global: false } => {
                not(*negated, of("IN", &Vec::from_iter([&**expr].into_iter().chain(list))))
            }
            E::Like { negated, any: false, expr, pattern, escape_char } => {
                not(*negated, of("LIKE", &given([Some(expr), Some(pattern), escape_char.as_deref()])))
            }
            E::ILike { negated, any: false, expr, pattern, escape_char } => {
                not(*negated, of("ILIKE", &given([Some(expr), Some(pattern), escape_char.as_deref()])))
            }
            E::Case { operand, conditions, else_result, .. } => {
                let branches = conditions.iter().flat_map(|branch| [&branch.condition, &branch.result]);
                let mut arguments = many(&Vec::from_iter(operand.as_deref().into_iter().chain(branches)))?;
                arguments.push(else_result.as_deref().map_or(Ok(Expr::Null), one)?);
                call(if operand.is_some() { "CASE" } else { "CASE WHEN" }, arguments)
            }
            E::Cast { kind, expr, data_type, format: None } => {
                cast(one(expr)?, data_type, matches!(kind, CastKind::TryCast | CastKind::SafeCast))
            }
            E::TypedString(typed) => cast(literal(&typed.value.value)?, &typed.data_type, false),
            E::AtTimeZone { timestamp, time_zone } => of("AT TIME ZONE", &[timestamp, time_zone]),
            E::Extract { field, expr, .. } => {
                call("EXTRACT", vec![one(expr)?, Expr::String(field.to_string())])
            }
            E::Ceil { expr, field } | E::Floor { expr, field } => {
                let digits = match field {
                    CeilFloorKind::DateTimeField(DateTimeField::NoDateTime) => None,
                    CeilFloorKind::Scale(digits) => Some(literal(&digits.value)?),
                    CeilFloorKind::DateTimeField(_) => {
                        return Err(unsupported(expression, ". Use DATE_TRUNC"));
                    }
                };
                let name = if matches!(expression, E::Ceil { .. }) { "CEIL" } else { "FLOOR" };
                call(name, [one(expr)?].into_iter().chain(digits).collect())
            }
            E::Position { expr, r#in } => of("POSITION", &[expr, r#in]),
            E::Substring { expr, substring_from: None, substring_for: Some(count), .. } => {
                call("SUBSTRING", vec![one(expr)?, Expr::Number("1".to_owned()), one(count)?])
            }
            E::Substring { expr, substring_from, substring_for, .. } => {
                of("SUBSTRING", &given([Some(expr), substring_from.as_deref(), substring_for.as_deref()]))
            }
            E::Trim { expr, trim_where, trim_what, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "LTRIM",
                    Some(TrimWhereField::Trailing) => "RTRIM",
                    Some(TrimWhereField::Both) | None => "TRIM",
                };
                let mut arguments = given([Some(expr), trim_what.as_deref()]);
                arguments.extend(trim_characters.iter().flatten());
                of(name, &arguments)
            }
            E::Array(array) => of("ARRAY", &Vec::from_iter(&array.elem)),
            E::Function(function) => {
                let (name, arguments) =
                    (function.name.to_string().replace(['`', '"'], ""), arguments(function));
                // A function that does not exist is the better thing to say of `COUNT(*)`.
                functions::find(&name, arguments.as_ref().map_or(1, Vec::len))?;
                of(&name, &arguments.ok_or_else(|| unsupported(expression, ""))?)
            }
            E::Subquery(_) | E::Exists { .. } | E::In { target: InTarget::Subquery(_), .. } => {
                Err("a subquery is not supported: a query sees one row at a time".to_owned())
            }
            E::Interval(_) => Err("INTERVAL is not supported. Use DATEADD(value, 1, 'DAY')".to_owned()),
            _ => Err(unsupported(expression, "")),
        }
    }

    fn column(&self, parts: &[Ident]) -> Lowered {
        let (qualifier, column) = match parts {
            [column] => (None, column),
            [.., table, column] if self.tables.iter().any(|it| it.eq_ignore_ascii_case(&table.value)) => {
                (None, column)
            }
            [qualifier, column] => (Some(qualifier.value.clone()), column),
            _ => return Err(nested_field(&Vec::from_iter(parts.iter().map(|part| &*part.value)).join("."))),
        };
        Ok(Expr::Column(Name {
            qualifier,
            column: column.value.clone(),
            is_quoted: column.quote_style.is_some(),
        }))
    }
}

pub fn too_deep() -> String {
    format!("an expression nests more than {MAX_DEPTH} levels deep. Split it over two Sql transforms")
}

pub fn nested_field(path: &str) -> String {
    format!("nested fields, such as {}, are not supported. For JSON, use GET_JSON_OBJECT", excerpt(path))
}

fn unsupported(expression: &ast::Expr, fix: &str) -> String {
    format!("{} is not supported{fix}", excerpt(&expression.to_string()))
}

fn call(name: &str, arguments: Vec<Expr>) -> Lowered {
    let (name, function) = functions::find(name, arguments.len())?;
    Ok(Expr::Call { name, function, arguments })
}

fn not(is_negated: bool, expression: Lowered) -> Lowered {
    if is_negated { call("NOT", vec![expression?]) } else { expression }
}

fn given<const N: usize>(arguments: [Option<&ast::Expr>; N]) -> Vec<&ast::Expr> {
    arguments.into_iter().flatten().collect()
}

/// The operands of `a OR b OR c`, so that a long chain is not a deep one.
fn chain<'a>(mut expression: &'a ast::Expr, operator: &BinaryOperator) -> Vec<&'a ast::Expr> {
    let mut operands = Vec::new();
    while let ast::Expr::BinaryOp { left, op, right } = expression
        && op == operator
    {
        operands.push(&**right);
        expression = left;
    }
    operands.push(expression);
    operands.reverse();
    operands
}

/// `None` unless the call is a plain one.
pub fn arguments(function: &ast::Function) -> Option<Vec<&ast::Expr>> {
    let is_plain = function.parameters == FunctionArguments::None
        && function.within_group.is_empty()
        && (&function.filter, &function.null_treatment, &function.over) == (&None, &None, &None);
    match &function.args {
        FunctionArguments::None if is_plain => Some(Vec::new()),
        FunctionArguments::List(list)
            if is_plain && list.duplicate_treatment.is_none() && list.clauses.is_empty() =>
        {
            let plain = list.args.iter().map(|argument| match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(argument)) => Some(argument),
                _ => None,
            });
            plain.collect()
        }
        _ => None,
    }
}

fn literal(value: &Value) -> Lowered {
    match value {
        Value::Null => Ok(Expr::Null),
        Value::Boolean(value) => Ok(Expr::Bool(*value)),
        Value::Number(digits, _) => Ok(Expr::Number(digits.clone())),
        Value::SingleQuotedString(text) | Value::NationalStringLiteral(text) => {
            Ok(Expr::String(text.clone()))
        }
        _ => Err(format!("the literal {} is not supported", excerpt(&value.to_string()))),
    }
}

fn cast(value: Expr, ty: &ast::DataType, is_try: bool) -> Lowered {
    let written = ty.to_string().to_ascii_uppercase();
    let target = target(&written).ok_or_else(|| {
        format!(
            "cannot CAST to {}. Use STRING, BOOLEAN, TINYINT, SMALLINT, INT, BIGINT, FLOAT, DOUBLE, DECIMAL(p, s) with \
             0 ≤ s ≤ p ≤ 1000, BYTES, DATE, TIME, TIMESTAMP or TIMESTAMP_TZ",
            excerpt(&written)
        )
    })?;
    Ok(Expr::Cast { value: Box::new(value), target, is_try })
}

fn target(written: &str) -> Option<Target> {
    let (name, bounds) = written.strip_suffix(')').and_then(|it| it.split_once('(')).unwrap_or((written, ""));
    Some(Target::Plain(match (name, bounds) {
        // As in SeaTunnel, a length cuts nothing off.
        ("STRING" | "VARCHAR" | "TEXT", _) => Type::Text,
        ("DECIMAL" | "NUMERIC", "") => Type::Decimal,
        ("DECIMAL" | "NUMERIC", _) => {
            let (precision, scale) = bounds.split_once(',').unwrap_or((bounds, "0"));
            let (precision, scale) = (precision.trim().parse().ok()?, scale.trim().parse().ok()?);
            return ((1..=1000).contains(&precision) && scale <= precision)
                .then_some(Target::Decimal { precision, scale });
        }
        ("TINYINT" | "BYTE", "") => return Some(Target::TinyInt),
        ("SMALLINT", "") => return Some(Target::SmallInt),
        ("INT" | "INTEGER", "") => Type::Int,
        ("BIGINT" | "LONG", "") => Type::BigInt,
        ("FLOAT" | "REAL", "") => Type::Float,
        ("DOUBLE" | "DOUBLE PRECISION", "") => Type::Double,
        ("BOOLEAN" | "BOOL", "") => Type::Bool,
        ("BYTES" | "BINARY" | "BYTEA", "") => Type::Bytes,
        ("DATE", "") => Type::Date,
        ("TIME", "") => Type::Time,
        ("TIMESTAMP" | "DATETIME", "") => Type::Timestamp,
        ("TIMESTAMP_TZ" | "TIMESTAMPTZ" | "TIMESTAMP WITH TIME ZONE", "") => Type::TimestampTz(Tz::UTC),
        _ => return None,
    }))
}
