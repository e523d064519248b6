//! A call that is being bound: its arguments get their types, and it gets its code.

use chrono_tz::Tz;

use crate::transform::sql::node::Args;
use crate::transform::sql::scalar::{Outcome, Scalar};
use crate::transform::sql::typed::{self, Typed};
use crate::transform::sql::types::Type;

/// The error says what is wrong with the query.
pub type Bound<T = Typed> = Result<T, String>;

pub struct Call {
    pub name: &'static str,
    pub arguments: Vec<Typed>,
    /// The job's time zone.
    pub zone: Tz,
    is_volatile: bool,
    is_strict: bool,
}

impl Call {
    pub fn new(name: &'static str, arguments: Vec<Typed>, zone: Tz, is_volatile: bool) -> Self {
        Self { name, arguments, zone, is_volatile, is_strict: true }
    }

    pub fn ty(&self, index: usize) -> Type {
        self.arguments.get(index).map_or(Type::Null, |argument| argument.ty)
    }

    /// Converts the arguments to these types, of which the last repeats.
    pub fn taking(mut self, types: &[Type]) -> Bound<Self> {
        let wanted = types.iter().chain(types.last().into_iter().cycle());
        let arguments = std::mem::take(&mut self.arguments).into_iter().zip(wanted);
        self.arguments = arguments.map(|(argument, &to)| self.convert(argument, to)).collect::<Bound<_>>()?;
        Ok(self)
    }

    /// Converts a value to a type that is no narrower, or to text.
    pub fn convert(&self, value: Typed, to: Type) -> Bound {
        let is_implicit = match to {
            Type::Text => !matches!(value.ty, Type::Bytes | Type::Array),
            Type::Array => matches!(value.ty, Type::Null | Type::Array),
            Type::TimestampTz(_) if value.ty.has_date() => true,
            _ => value.ty.common(to) == Some(to),
        };
        if is_implicit { value.cast(to, self.zone) } else { Err(self.misfit(&value, &to.to_string())) }
    }

    pub fn misfit(&self, value: &Typed, wanted: &str) -> String {
        format!("{} takes {wanted}, not {}. Convert it with CAST", self.name, value.describe())
    }

    /// The narrowest type for all of the values.
    pub fn common<'a>(&self, values: impl IntoIterator<Item = &'a Typed>) -> Bound<Type> {
        let (mut common, mut widest, mut is_open) = (Type::Null, None::<&Typed>, false);
        for value in values {
            let Some(wider) = common.common(value.ty) else {
                let other = widest.map(Typed::describe).unwrap_or_default();
                return Err(format!(
                    "{} cannot mix {other} and {}. Convert one with CAST",
                    self.name,
                    value.describe()
                ));
            };
            (common, widest) = if wider == common { (common, widest) } else { (wider, Some(value)) };
            is_open |= value.ty == Type::Untyped && value.value().is_none();
        }
        // A number of a message without a schema may have any size.
        Ok(if is_open && common.is_integer() { Type::Decimal } else { common })
    }

    /// An argument that sets how the function works, such as a pattern. `None` if it is NULL or left out.
    pub fn setting(&self, index: usize, what: &str) -> Bound<Option<String>> {
        match self.arguments.get(index).map_or(Some(Scalar::Null), Typed::value) {
            Some(Scalar::Null) => Ok(None),
            Some(Scalar::Text(text)) => Ok(Some(text.to_owned())),
            _ => Err(self.not_a_setting(what)),
        }
    }

    pub fn required_setting(&self, index: usize, what: &str) -> Bound<String> {
        self.setting(index, what)?.ok_or_else(|| self.not_a_setting(what))
    }

    fn not_a_setting(&self, what: &str) -> String {
        format!("the {what} of {} must be a string in single quotes", self.name)
    }

    /// Drops the arguments after the first few, once they have been read as settings.
    pub fn keeping(mut self, count: usize) -> Self {
        self.arguments.truncate(count);
        self
    }

    /// Has the code run for NULL arguments too, where the result would otherwise be NULL.
    pub fn with_nulls(self) -> Self {
        Self { is_strict: false, ..self }
    }

    pub fn gives<F>(self, ty: Type, compute: F) -> Bound
    where
        F: for<'a> Fn(Args<'a>) -> Outcome<'a> + Send + Sync + 'static,
    {
        let node = typed::call(self.name, self.arguments, self.is_strict, compute);
        Ok(Typed::new(if self.is_volatile { node } else { typed::fold(node)? }, ty))
    }
}
