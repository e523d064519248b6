//! Sequences: how they count, who uses them, and where they stand.

use super::{Name, ask};
use crate::model::Result;
use crate::server::Connection;

const OF_POSTGRES: &str = "SELECT seqrelid, seqstart, seqincrement, seqmin, seqmax, seqcache, seqcycle, \
    format_type(seqtypid, NULL) FROM pg_sequence";

/// How many sequences one query reads. Each is locked meanwhile.
const AT_ONCE: usize = 200;

pub struct Sequence {
    pub oid: u32,
    pub name: Name,
    pub comment: Option<String>,
    /// The table and the number of the column that it is dropped with.
    pub owner: Option<(u32, u32)>,
    /// The columns that take their values from it.
    pub users: Vec<(u32, u32)>,
    /// `None` if the user may not read it, and it is on openGauss.
    pub counting: Option<Counting>,
    /// `None` if the user may not read it.
    pub standing: Option<Standing>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Counting {
    pub start: i128,
    pub increment: i128,
    pub min: i128,
    pub max: i128,
    pub cache: i128,
    pub cycles: bool,
    /// On PostgreSQL.
    pub sql_type: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Standing {
    pub last: i128,
    /// Whether `last` has been given out.
    pub is_called: bool,
}

impl Sequence {
    /// The value that it gives next, or would if it had no end.
    pub fn next(&self) -> Option<i128> {
        let (Standing { last, is_called }, counting) = (self.standing?, self.counting.as_ref()?);
        Some(if is_called { last.saturating_add(counting.increment) } else { last })
    }
}

pub async fn read(connection: &mut Connection) -> Result<Vec<Sequence>> {
    let records = ask(connection, include_str!("../../../sql/schema/sequences.sql"), &[]).await?;
    let (mut sequences, mut readable) = (Vec::new(), Vec::new());
    for uses in records.chunk_by(|left, right| left.optional(0) == right.optional(0)) {
        let mut sequence = Sequence {
            oid: uses[0].parse(0)?,
            name: Name::new(uses[0].text(1)?, uses[0].text(2)?),
            comment: uses[0].optional(3).map(str::to_owned),
            owner: None,
            users: Vec::new(),
            counting: None,
            standing: None,
        };
        for (record, kind) in uses.iter().filter_map(|record| Some((record, record.optional(5)?))) {
            let column = (record.parse(6)?, record.parse(7)?);
            sequence.owner = sequence.owner.or((kind != "n").then_some(column));
            sequence.users.extend((kind != "a").then_some(column));
        }
        readable.extend(uses[0].flag(4)?.then(|| (sequence.oid, sequence.name.quoted())));
        sequences.push(sequence);
    }
    let from_each = |columns: &str| -> Vec<String> {
        let select = |(oid, name): &(u32, String)| format!("SELECT {oid}, {columns} FROM {name}");
        readable.chunks(AT_ONCE).map(|chunk| Vec::from_iter(chunk.iter().map(select)).join("; ")).collect()
    };
    let countings = match connection.dialect().is_opengauss() {
        true => from_each("start_value, increment_by, min_value, max_value, cache_value, is_cycled"),
        false => vec![OF_POSTGRES.to_owned()],
    };
    let standings = from_each("last_value, is_called");
    for (sql, is_counting) in
        countings.iter().map(|it| (it, true)).chain(standings.iter().map(|it| (it, false)))
    {
        for record in connection.query(sql, &[]).await? {
            let oid: u32 = record.parse(0)?;
            let Ok(place) = sequences.binary_search_by_key(&oid, |it| it.oid) else { continue };
            if is_counting {
                sequences[place].counting = Some(Counting {
                    start: record.parse(1)?,
                    increment: record.parse(2)?,
                    min: record.parse(3)?,
                    max: record.parse(4)?,
                    cache: record.parse(5)?,
                    cycles: record.flag(6)?,
                    sql_type: record.optional(7).map(str::to_owned),
                });
            } else {
                sequences[place].standing =
                    Some(Standing { last: record.parse(1)?, is_called: record.flag(2)? });
            }
        }
    }
    Ok(sequences)
}
