//! Functions that make arrays, or look into them.

use std::cmp::Ordering;

use super::{Bound, Call, Function, MANY, function};
use crate::format::write_element;
use crate::model::literal::{ArrayReader, Token};
use crate::model::{ColumnType, Spelling};
use crate::transform::sql::memory::room;
use crate::transform::sql::node::Args;
use crate::transform::sql::scalar::{Outcome, Reason, Scalar};
use crate::transform::sql::typed::Typed;
use crate::transform::sql::types::Type::{self, Array, Text};

pub const FUNCTIONS: &[Function] = &[
    function(&["ARRAY"], 0..=MANY, |c| {
        let is_text = |ty| matches!(ty, Type::Untyped | Text);
        let element = match c.common(&c.arguments) {
            _ if c.arguments.iter().any(|item| is_text(item.ty)) => Text,
            Ok(Type::Null) => Text,
            Ok(Array) => return Err("ARRAY cannot hold arrays".to_owned()),
            element => element?,
        };
        let array = c.taking(&[element])?.with_nulls().gives(Array, move |a| {
            let items = a.memory.slots(a.values.len(), None);
            for (item, value) in items.iter_mut().zip(a.values).filter(|(_, value)| !value.is_null()) {
                *item = Some(a.memory.bytes(|out| {
                    value.write(element, out);
                    Ok(())
                })?);
            }
            write(a, items.iter().copied())
        });
        Ok(of(element, array?))
    }),
    function(&["SPLIT"], 2..=2, |c| {
        let array = c.taking(&[Text])?.gives(Array, |a| {
            let (text, separator) = (a.text(0), a.text(1));
            let parts = text.split(separator).filter(|part| !(separator.is_empty() && part.is_empty()));
            write(a, parts.map(|part| Some(part.as_bytes())))
        });
        Ok(of(Text, array?))
    }),
    function(&["ARRAY_MAX"], 1..=1, |c| extreme(c, Ordering::Greater)),
    function(&["ARRAY_MIN"], 1..=1, |c| extreme(c, Ordering::Less)),
];

fn of(element: Type, array: Typed) -> Typed {
    Typed { declared: Some(element.column_type().into_array(b',')), ..array }
}

fn write<'a>(a: Args<'a>, items: impl Iterator<Item = Option<&'a [u8]>>) -> Outcome<'a> {
    a.build(|out| {
        out.push(b'{');
        for (index, item) in items.enumerate() {
            out.extend((index > 0).then_some(b','));
            match item {
                Some(text) => write_element(text, out),
                None => out.extend_from_slice(b"NULL"),
            }
            room(out.len())?;
        }
        out.push(b'}');
        Ok(())
    })
}

fn extreme(call: Call, wanted: Ordering) -> Bound {
    const MISFIT: Reason = "the array's text does not fit its type";
    let call = call.taking(&[Array])?;
    let array = call.arguments[0].column_type();
    let delimiter = array.array_delimiter.unwrap_or(b',');
    let element = ColumnType { array_delimiter: None, ..array };
    if element.spelling == Spelling::Text && !super::comparison::is_sorted_as_text(&element) {
        return Err(format!("{} does not know the order of the type {}", call.name, element.name));
    }
    let ty = Type::of(&element, call.zone);
    let result = call.gives(ty, move |a| {
        let (mut reader, mut best) = (ArrayReader::new(a.bytes(0), delimiter), Scalar::Null);
        loop {
            match reader.token().ok_or(MISFIT)? {
                Token::End => return Ok(best),
                Token::Element(text) => {
                    let text = a.memory.bytes(|out| {
                        out.extend_from_slice(text);
                        Ok(())
                    })?;
                    let value = Scalar::read(text, ty, a.memory).ok_or(MISFIT)?;
                    best = if value.compare(best).is_none_or(|order| order == wanted) { value } else { best };
                }
                Token::Open | Token::Null | Token::Close => {}
            }
        }
    });
    Ok(Typed { declared: Some(element), ..result? })
}
