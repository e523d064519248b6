//! A relation's attributes, and how far back what the catalog says of each is true.

use super::describe::expressions;
use super::fill;
use crate::model::Result;
use crate::server::{Connection, Record};

/// A column that a relation has, or once had.
#[derive(Clone, Debug)]
pub struct Attribute {
    /// The attribute number; for a partition, that of the same column in its root.
    pub id: Option<u32>,
    pub name: String,
    /// Whether it was just so at every change that the slot can still send.
    pub is_settled: bool,
    /// Whether the stream may lack it: it is dropped or generated, or is being altered.
    pub is_optional: bool,
}

/// The attributes of `relation`, which is the table `root` or one of its partitions, in order.
pub async fn attributes(
    connection: &mut Connection,
    relation: u32,
    root: u32,
    slot: &str,
) -> Result<Vec<Attribute>> {
    let query = fill(include_str!("../../../sql/catalog/attributes.sql"), &expressions(connection.dialect()));
    let records = connection.query(&query, &[&relation.to_string(), &root.to_string(), slot]).await?;
    records.iter().map(attribute).collect()
}

fn attribute(record: &Record) -> Result<Attribute> {
    let horizon = record.parse_optional(6)?;
    let is_changing = is_recent(record.parse(5)?, horizon);
    Ok(Attribute {
        id: record.parse_optional(3)?,
        name: record.text(0)?.to_owned(),
        is_settled: !is_changing && !is_recent(record.parse(4)?, horizon),
        is_optional: is_changing || record.flag(1)? || record.flag(2)?,
    })
}

/// PostgreSQL's ids wrap around at 32 bits. Those below 3 stand for none, or for one long past.
fn is_recent(xid: u64, horizon: Option<u64>) -> bool {
    xid >= 3 && horizon.is_none_or(|horizon| xid.wrapping_sub(horizon) as i32 >= 0)
}
