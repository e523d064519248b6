//! `LIKE` and regular expressions.

use super::text::split;
use super::{Bound, Call, Function, function};
use crate::job::Replace;
use crate::model::Search;
use crate::transform::sql::excerpt;
use crate::transform::sql::scalar::{Reason, Scalar};
use crate::transform::sql::types::Type::{BigInt, Bool, Text};

const TOO_COSTLY: Reason = "the pattern is too costly to match";

pub const FUNCTIONS: &[Function] = &[
    function(&["LIKE"], 2..=3, |c| like(c, |left, right| left == right)),
    function(&["ILIKE"], 2..=3, |c| like(c, |left, right| left.to_lowercase().eq(right.to_lowercase()))),
    function(&["REGEXP_LIKE"], 2..=3, |c| {
        let search = search(&c, 2)?;
        c.keeping(1).taking(&[Text])?.gives(Bool, move |a| {
            Ok(search.matches(a.text(0)).next().transpose().map_err(|_| TOO_COSTLY)?.is_some().into())
        })
    }),
    function(&["REGEXP_REPLACE"], 3..=4, |c| {
        let replace = Replace::all(search(&c, 3)?, &c.required_setting(2, "replacement")?);
        let replace = replace.map_err(|error| format!("the replacement of REGEXP_REPLACE {error}"))?;
        c.keeping(1).taking(&[Text])?.gives(Text, move |a| {
            a.build(|out| {
                replace
                    .apply(a.text(0), out)
                    .map_err(|_| "the pattern is too costly to match, or the result too large")
            })
        })
    }),
    function(&["REGEXP_SUBSTR"], 2..=6, substring),
];

fn search(call: &Call, flags: usize) -> Bound<Search> {
    let mut modes = String::new();
    for flag in call.setting(flags, "flags")?.unwrap_or_default().chars() {
        modes += match flag {
            'i' => "(?i)",
            'c' => "(?-i)",
            'n' => "(?s)",
            'm' => "(?m)",
            _ => return Err(format!("{} knows no flag {flag}. Use i, c, n or m", call.name)),
        };
    }
    let pattern = call.required_setting(1, "pattern")?;
    Search::new(&(modes + &pattern))
        .map_err(|error| format!("the pattern {} of {} {error}", excerpt(&pattern), call.name))
}

/// The arguments after the pattern are a position, an occurrence, flags and a group. NULL is the default of each.
fn substring(call: Call) -> Bound {
    let search = search(&call, 4)?;
    call.taking(&[Text, Text, BigInt, BigInt, Text, BigInt])?.with_nulls().gives(Text, move |a| {
        let Scalar::Text(text) = a.get(0) else { return Ok(Scalar::Null) };
        let text = split(text, a.int_or(2, 1).saturating_sub(1)).1;
        let earlier = a.count(3).saturating_sub(1);
        let found =
            search.matches(text).enumerate().find(|(index, found)| *index == earlier || found.is_err());
        let Some(found) = found.map(|(_, found)| found).transpose().map_err(|_| TOO_COSTLY)? else {
            return Ok(Scalar::Null);
        };
        match usize::try_from(a.int(5)) {
            Ok(0) => Ok(text[found].into()),
            Ok(group) if group < search.group_names().count() => {
                let groups = search.groups(text, found.start).map_err(|_| TOO_COSTLY)?;
                Ok(groups.and_then(|groups| groups.get(group)).map(|group| &text[group.range()]).into())
            }
            _ => Err("the pattern has no such group"),
        }
    })
}

fn like(call: Call, same: impl Fn(char, char) -> bool + Copy + Send + Sync + 'static) -> Bound {
    let escape = call.setting(2, "ESCAPE")?.unwrap_or_else(|| "\\".to_owned());
    if escape.chars().count() > 1 {
        return Err(format!("the ESCAPE of {} must be one character, or none", call.name));
    }
    let escape = escape.chars().next();
    call.keeping(2)
        .taking(&[Text])?
        .gives(Bool, move |a| matches(a.text(0), a.text(1), escape, same).map(Scalar::Bool))
}

/// Only the latest `%` is ever tried again, so the time is at most the product of the two lengths.
fn matches(
    text: &str,
    pattern: &str,
    escape: Option<char>,
    same: impl Fn(char, char) -> bool,
) -> Result<bool, Reason> {
    let (mut text, mut pattern) = (text.chars(), pattern.chars());
    let mut retry = None;
    loop {
        let fits = match pattern.next() {
            Some(wanted) if Some(wanted) == escape => {
                let wanted = pattern.next().ok_or("the pattern ends with its escape character")?;
                text.next().is_some_and(|found| same(found, wanted))
            }
            Some('%') if pattern.as_str().is_empty() => return Ok(true),
            Some('%') => {
                retry = Some((text.clone(), pattern.clone()));
                true
            }
            Some(wanted) => text.next().is_some_and(|found| wanted == '_' || same(found, wanted)),
            None if text.as_str().is_empty() => return Ok(true),
            None => false,
        };
        if !fits {
            let Some((later, rest)) = &mut retry else { return Ok(false) };
            if later.next().is_none() {
                return Ok(false);
            }
            (text, pattern) = (later.clone(), rest.clone());
        }
    }
}
