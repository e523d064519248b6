//! Finds out whose the rows with some keys are, and takes over those that are no shard's.

use super::{COLUMN, UNKNOWN, owned_by};
use crate::model::{Error, Result};
use crate::sink::jdbc::fold::Image;
use crate::sink::jdbc::mapping::Mapping;
use crate::sink::jdbc::sql::Sql;
use crate::sink::jdbc::target::Target;

/// The most keys to ask about in one query.
const KEYS_AT_ONCE: usize = 100;

/// Takes over the rows with these keys that are from no job, and with `is_known` also those that are from an
/// unknown shard. That is for changes which show that the source had the row before.
pub async fn claim(
    target: &mut dyn Target,
    mapping: &Mapping,
    batch_size: usize,
    images: &[&Image<'_>],
    is_known: bool,
) -> Result<()> {
    let unknown = if is_known { format!(" OR {}", owned_by(UNKNOWN)) } else { String::new() };
    let update = format!("UPDATE {} SET {}", mapping.own, owned_by(&mapping.label));
    let statement = Sql::new(mapping).on_any_shard(&update, &format!("({COLUMN} IS NULL{unknown})"));
    statement.run(target, batch_size, images).await.map(drop)
}

/// For each image, the other shard that holds its key.
pub async fn holders(
    target: &mut dyn Target,
    mapping: &Mapping,
    images: &[Image<'_>],
) -> Result<Vec<Option<String>>> {
    let (sql, is_foreign) = (Sql::new(mapping), format!("{COLUMN} <> '{}'", mapping.label));
    let any = sql.on_any_shard(&format!("SELECT 1 FROM {}", mapping.own), &is_foreign);
    let mut holders = vec![None; images.len()];
    for (images, holders) in images.chunks(KEYS_AT_ONCE).zip(holders.chunks_mut(KEYS_AT_ONCE)) {
        if !any.finds_any(target, KEYS_AT_ONCE, &Vec::from_iter(images)).await? {
            continue;
        }
        // Only the server can tell which image has a key, since it may spell that otherwise.
        let one = |(index, image)| {
            let select = format!("SELECT {index}, {COLUMN} FROM {}", mapping.own);
            sql.on_any_shard(&select, &is_foreign).render(image)
        };
        let queries = images.iter().enumerate().map(one).collect::<Result<Vec<_>>>()?;
        for row in target.query(&queries.join(" UNION ALL ")).await? {
            if let [index, holder] = &row[..]
                && let Some(place) = index.parse().ok().and_then(|index: usize| holders.get_mut(index))
            {
                *place = Some(holder.clone());
            }
        }
    }
    Ok(holders)
}

/// For a change without a key that found no row of its shard: fails if that row may be among the unclaimed.
pub async fn refuse_unclaimed(target: &mut dyn Target, mapping: &Mapping) -> Result<()> {
    let unclaimed = format!("{COLUMN} IS NULL OR {}", owned_by(UNKNOWN));
    if target.query(&format!("SELECT 1 FROM {} WHERE {unclaimed} LIMIT 1", mapping.own)).await?.is_empty() {
        return Ok(());
    }
    Err(Error::fatal(format!(
        "a change of {}, which has no key, found no row of that shard in {}. It may be among those WHERE \
         {unclaimed}. Set {} in the shard's rows, and another value in the rest, and run the job again",
        mapping.source.source_name(),
        mapping.target.name,
        owned_by(&mapping.label),
    )))
}
