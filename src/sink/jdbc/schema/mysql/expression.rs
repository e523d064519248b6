//! Translates an expression that the source has printed, as far as MySQL is sure to compute the same.
//!
//! That leaves out division, whose scale differs, and the order of strings, which depends on their collation.

use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::parser::Parser;

use crate::model::{ColumnType, Spelling, literal};
use crate::server::quote_literal;
use crate::sink::jdbc::reading::DateTime;
use crate::sink::jdbc::schema::copy::{Column, Copy};
use crate::transform::sql::arguments;

const RANDOM_UUID: &str = "LOWER(CONCAT(HEX(RANDOM_BYTES(4)), '-', HEX(RANDOM_BYTES(2)), '-4', \
    SUBSTR(HEX(RANDOM_BYTES(2)), 2), '-a', SUBSTR(HEX(RANDOM_BYTES(2)), 2), '-', HEX(RANDOM_BYTES(6))))";

/// A longer chain of operators could exhaust the stack.
const LONGEST: usize = 8192;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Class {
    Number,
    Text,
    Time,
    Truth,
    Other,
}

impl Class {
    fn of(ty: &ColumnType) -> Self {
        match ty.spelling {
            _ if ty.array_delimiter.is_some() => Self::Other,
            Spelling::Integer | Spelling::Numeric | Spelling::Float4 | Spelling::Float8 => Self::Number,
            Spelling::Date | Spelling::Time | Spelling::Timestamp | Spelling::TimestampTz => Self::Time,
            Spelling::Bool => Self::Truth,
            _ if matches!(&*ty.name, "text" | "varchar" | "nvarchar2" | "bpchar" | "enum" | "uuid") => {
                Self::Text
            }
            _ => Self::Other,
        }
    }

    /// Of a type as a cast names it.
    fn named(ty: &str) -> Self {
        let has = |words: &[&str]| words.iter().any(|word| ty.to_lowercase().starts_with(word));
        match () {
            () if ty.ends_with(']') || has(&["interval", "json", "bytea"]) => Self::Other,
            () if has(&["int", "smallint", "bigint", "numeric", "real", "double"]) => Self::Number,
            () if has(&["date", "time"]) => Self::Time,
            () if has(&["bool"]) => Self::Truth,
            () => Self::Text,
        }
    }
}

type Translated = Result<(String, Class), String>;

fn parse(sql: &str) -> Option<Expr> {
    let mut parser =
        Parser::new(&PostgreSqlDialect {}).try_with_sql(sql).ok().filter(|_| sql.len() <= LONGEST)?;
    parser.parse_expr().ok().filter(|_| parser.peek_token().token == sqlparser::tokenizer::Token::EOF)
}

/// The text of a constant, whatever it is cast to.
pub fn constant(sql: &str) -> Option<String> {
    text_of(&parse(sql)?)
}

fn text_of(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => text_of(inner),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => Some(format!("-{}", text_of(expr)?)),
        Expr::Value(value) => match &value.value {
            // That is how old servers print the time of day.
            Value::SingleQuotedString(text) if text == "now" => None,
            Value::Number(text, _) | Value::SingleQuotedString(text) => Some(text.clone()),
            Value::Boolean(truth) => Some(truth.to_string()),
            _ => None,
        },
        _ => None,
    }
}

pub struct Translator<'a> {
    pub copy: &'a Copy<'a>,
    /// The column that a default, or a domain's check, is for.
    pub value: Option<&'a Column<'a>>,
}

fn unknown(expr: &Expr) -> String {
    format!("MySQL has no sure counterpart of {expr}")
}

impl Translator<'_> {
    pub fn translate(&self, sql: &str) -> Result<String, String> {
        let expr = parse(sql).ok_or_else(|| format!("MySQL has no sure counterpart of {sql}"))?;
        self.expr(&expr).map(|(sql, _)| sql)
    }

    fn expr(&self, expr: &Expr) -> Translated {
        let truth = |sql| Ok((sql, Class::Truth));
        match expr {
            Expr::Nested(inner) => self.expr(inner),
            Expr::Identifier(name) => {
                let is_value = name.quote_style.is_none() && name.value == "VALUE";
                match self.value.filter(|_| is_value).or_else(|| self.copy.column(&name.value)) {
                    Some(column) => {
                        Ok((self.copy.plan.dialect.identifier(&column.name), Class::of(&column.source.ty)))
                    }
                    None if name.value == "sysdate" => self.function(expr, "now", &[]),
                    None => Err(self.copy.quoted(&name.value).err().unwrap_or_default()),
                }
            }
            Expr::Value(value) => match &value.value {
                Value::Number(text, _) => Ok((text.clone(), Class::Number)),
                Value::SingleQuotedString(text) => Ok((quote_literal(text), Class::Text)),
                Value::Boolean(value) => truth(value.to_string()),
                Value::Null => Ok(("NULL".to_owned(), Class::Other)),
                _ => Err(unknown(expr)),
            },
            Expr::Cast { expr: inner, data_type, .. } => self.cast(expr, inner, &data_type.to_string()),
            Expr::IsNull(inner) => truth(format!("({} IS NULL)", self.expr(inner)?.0)),
            Expr::IsNotNull(inner) => truth(format!("({} IS NOT NULL)", self.expr(inner)?.0)),
            Expr::UnaryOp { op, expr: inner } => match (op, self.expr(inner)?) {
                (UnaryOperator::Not, (sql, Class::Truth)) => truth(format!("(NOT {sql})")),
                (UnaryOperator::Minus, (sql, Class::Number)) => Ok((format!("(-{sql})"), Class::Number)),
                _ => Err(unknown(expr)),
            },
            Expr::BinaryOp { left, op, right } => {
                binary(self.expr(left)?, op, self.expr(right)?).ok_or_else(|| unknown(expr))
            }
            Expr::AnyOp { left, compare_op: BinaryOperator::Eq, right, .. } => {
                truth(format!("({} IN ({}))", self.expr(left)?.0, self.list(right)?))
            }
            Expr::AllOp { left, compare_op: BinaryOperator::NotEq, right } => {
                truth(format!("({} NOT IN ({}))", self.expr(left)?.0, self.list(right)?))
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                let operand = operand.as_deref().map(|it| self.expr(it)).transpose()?;
                let (mut sql, mut class) =
                    (format!("CASE {}", operand.map(|it| it.0).unwrap_or_default()), Class::Other);
                for arm in conditions {
                    let result = self.expr(&arm.result)?;
                    sql += &format!(" WHEN {} THEN {}", self.expr(&arm.condition)?.0, result.0);
                    class = result.1;
                }
                let otherwise = else_result.as_deref().map(|it| self.expr(it)).transpose()?;
                Ok((format!("({sql} ELSE {} END)", otherwise.map_or("NULL".to_owned(), |it| it.0)), class))
            }
            Expr::Function(function) => {
                let arguments = arguments(function).ok_or_else(|| unknown(expr))?;
                let name = function.name.to_string().to_lowercase();
                self.function(expr, name.rsplit('.').next().unwrap_or_default(), &arguments)
            }
            _ => Err(unknown(expr)),
        }
    }

    fn list(&self, array: &Expr) -> Result<String, String> {
        match array {
            Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => self.list(inner),
            Expr::Array(array) => Ok(array
                .elem
                .iter()
                .map(|it| Ok(self.expr(it)?.0))
                .collect::<Result<Vec<_>, String>>()?
                .join(", ")),
            _ => Err(unknown(array)),
        }
    }

    /// Only a cast that keeps every value is known.
    fn cast(&self, whole: &Expr, inner: &Expr, ty: &str) -> Translated {
        let class = Class::named(ty);
        let is_wide = ["text", "character varying", "numeric", "bigint", "double precision"]
            .contains(&&*ty.to_lowercase());
        match (text_of(inner), class) {
            (Some(text), Class::Number) if literal::Decimal::parse(text.as_bytes()).is_some() => {
                Ok((format!("({text})"), class))
            }
            (Some(text), Class::Text) => Ok((quote_literal(&text), class)),
            (Some(text), Class::Time) => {
                let mut plain = Vec::new();
                DateTime::parse(text.as_bytes()).ok_or_else(|| unknown(whole))?.write(&mut plain);
                Ok((quote_literal(&String::from_utf8_lossy(&plain)), class))
            }
            (None, Class::Time) if inner.to_string().contains("'now'") => match ty.to_lowercase() {
                ty if ty == "date" => self.function(whole, "current_date", &[]),
                ty if ty.starts_with("timestamp") => self.function(whole, "now", &[]),
                _ => Err(unknown(whole)),
            },
            _ => match self.expr(inner)? {
                (sql, own) if own == class && is_wide || sql == "NULL" => Ok((sql, class)),
                _ => Err(unknown(whole)),
            },
        }
    }

    fn function(&self, whole: &Expr, name: &str, arguments: &[&Expr]) -> Translated {
        let call = |name: &str, takes: Option<Class>, gives: Option<Class>| {
            let all = arguments.iter().map(|it| self.expr(it)).collect::<Result<Vec<_>, _>>()?;
            let first = all.first().map(|it| it.1).filter(|&it| takes.is_none_or(|takes| takes == it));
            let list = Vec::from_iter(all.iter().map(|it| &*it.0)).join(", ");
            first
                .map(|first| (format!("{name}({list})"), gives.unwrap_or(first)))
                .ok_or_else(|| unknown(whole))
        };
        // The sink keeps a time with a zone in UTC.
        let is_utc = self.value.is_some_and(|column| column.source.ty.spelling == Spelling::TimestampTz);
        match name {
            "now"
            | "current_timestamp"
            | "localtimestamp"
            | "pg_systimestamp"
            | "transaction_timestamp"
            | "statement_timestamp"
            | "clock_timestamp" => {
                let fraction =
                    self.value.map(|it| it.source.ty.modifier).filter(|it| (0..6).contains(it)).unwrap_or(6);
                Ok((format!("{}_TIMESTAMP({fraction})", if is_utc { "UTC" } else { "CURRENT" }), Class::Time))
            }
            "current_date" => Ok(("CURRENT_DATE".to_owned(), Class::Time)),
            "text_date" if whole.to_string().contains("'now'") => self.function(whole, "current_date", &[]),
            "gen_random_uuid" | "uuid_generate_v4" | "uuidv4" => Ok((RANDOM_UUID.to_owned(), Class::Text)),
            "lower" | "upper" | "md5" => call(name, Some(Class::Text), None),
            "btrim" if arguments.len() == 1 => call("trim", Some(Class::Text), None),
            "length" | "char_length" | "character_length" => {
                call("char_length", Some(Class::Text), Some(Class::Number))
            }
            "abs" | "round" => call(name, Some(Class::Number), None),
            "coalesce" | "nullif" => call(name, None, None),
            _ => Err(unknown(whole)),
        }
    }
}

fn binary(
    (left, class): (String, Class),
    op: &BinaryOperator,
    (right, other): (String, Class),
) -> Option<(String, Class)> {
    use BinaryOperator::{And, Eq, Gt, GtEq, Lt, LtEq, Minus, Modulo, Multiply, NotEq, Or};
    let infix = |op: &str, class| Some((format!("({left} {op} {right})"), class));
    match (op, Some(class).filter(|&class| class == other)?) {
        (Eq | NotEq, Class::Number | Class::Text | Class::Time | Class::Truth)
        | (Lt | LtEq | Gt | GtEq, Class::Number | Class::Time)
        | (And | Or, Class::Truth) => infix(&op.to_string(), Class::Truth),
        (BinaryOperator::Plus | Minus | Multiply | Modulo, Class::Number) => infix(&op.to_string(), class),
        (BinaryOperator::StringConcat, Class::Text) => Some((format!("CONCAT({left}, {right})"), class)),
        (BinaryOperator::PGLikeMatch, Class::Text) if !right.contains('\\') => infix("LIKE", Class::Truth),
        (BinaryOperator::PGNotLikeMatch, Class::Text) if !right.contains('\\') => {
            infix("NOT LIKE", Class::Truth)
        }
        _ => None,
    }
}
