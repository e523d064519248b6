//! `GET_JSON_OBJECT`.

use super::{Function, function};
use crate::format::Json;
use crate::transform::sql::excerpt;
use crate::transform::sql::memory::push;
use crate::transform::sql::scalar::Scalar;
use crate::transform::sql::types::Type::Text;

pub const FUNCTIONS: &[Function] = &[function(&["GET_JSON_OBJECT"], 2..=2, |c| {
    let written = c.required_setting(1, "path")?;
    let path = steps(&written).ok_or_else(|| {
        format!(
            "GET_JSON_OBJECT cannot follow {}. Write a path such as $.a[0]['b.c'], without wildcards",
            excerpt(&written)
        )
    })?;
    c.keeping(1).taking(&[Text])?.gives(Text, move |a| match follow(a.text(0), &path) {
        None => Ok(Scalar::Null),
        Some(json) if json.is_nested() => {
            a.build(|out| json.write_compact(out).ok_or("the JSON nests too deep"))
        }
        Some(json) => json.text().map_or(Ok(Scalar::Null), |text| a.build(|out| push(out, &text))),
    })
})];

enum Step {
    Member(String),
    Item(usize),
}

fn steps(path: &str) -> Option<Vec<Step>> {
    let (mut rest, mut steps) = (path.strip_prefix('$')?, Vec::new());
    while !rest.is_empty() {
        let step;
        (step, rest) = match rest.as_bytes() {
            [b'.', ..] => {
                let (name, rest) = rest[1..].split_at(rest[1..].find(['.', '[']).unwrap_or(rest.len() - 1));
                (!matches!(name, "" | "*")).then(|| (Step::Member(name.to_owned()), rest))?
            }
            [b'[', quote @ (b'\'' | b'"'), ..] => {
                let (name, rest) = rest[2..].split_once(char::from(*quote))?;
                (Step::Member(name.to_owned()), rest.strip_prefix(']')?)
            }
            _ => {
                let (index, rest) = rest.strip_prefix('[')?.split_once(']')?;
                (Step::Item(index.parse().ok()?), rest)
            }
        };
        steps.push(step);
    }
    Some(steps)
}

fn follow<'a>(document: &'a str, path: &[Step]) -> Option<Json<'a>> {
    let found =
        path.iter().try_fold(serde_json::from_str(document).ok()?, |json: Json<'a>, step| match step {
            Step::Member(name) => json.object()?.get(name),
            Step::Item(index) => json.list()?.get(*index).copied(),
        });
    found.filter(|json| !json.is_null())
}
