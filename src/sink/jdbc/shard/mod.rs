//! Several source tables in one table of the target.
//!
//! Such a *merged* table has the column [`COLUMN`], in which each row names the shard that it is from. To every
//! statement that column is one more part of the key. So a shard updates, deletes and truncates only its own
//! rows, and a key that another shard holds is refused by the table's unique index, whoever commits first.
//!
//! | The column holds | The row is | A shard may take it over |
//! |---|---|---|
//! | A shard's [`label`] | That shard's | Never |
//! | NULL | From no job | With any change of its key |
//! | [`UNKNOWN`] | From one of several shards, and older than the column | With an update or a delete |
//!
//! A row that moves may reach the target before its old shard has let go of it, so one whose key is taken
//! [waits](waiting) for a while before it counts as a collision.

pub mod agreement;
mod columns;
mod owners;
pub mod waiting;

pub use self::columns::Carry;
pub use self::owners::{claim, holders, refuse_unclaimed};
use super::catalog::{TargetName, TargetTable};
use super::dialect::Dialect;
use super::records::digest;
use crate::model::{Error, TableName};

pub const COLUMN: &str = "gauss_cdc_shard";
pub const UNKNOWN: &str = "?";
/// The most characters of a label.
const LENGTH: usize = 128;

/// Names a table of the source with this slot or consumer group, as `slot:database.schema.table`. Targets store
/// it, so its recipe is fixed. It needs no escapes, and no collation finds two of them equal.
pub fn label(source: &str, table: &TableName) -> String {
    let is_plain = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || matches!(it, '_' | '-');
    let parts = [source, table.database(), table.schema(), table.table()];
    let whole = format!("{source}:{table}");
    if whole.len() <= LENGTH && parts.iter().all(|part| part.chars().all(is_plain)) {
        return whole;
    }
    let digest = digest(&parts.join("\0"));
    let shown =
        whole.chars().map(|it| if it.is_ascii_alphanumeric() || ":.-".contains(it) { it } else { '_' });
    format!("{}#{digest}", String::from_iter(shown.take(LENGTH - 1 - digest.len())))
}

/// Whether the table has the column. It may be an ordinary one, if the source is a merged table itself.
pub fn has_column(table: &TargetTable) -> bool {
    table.column(COLUMN).is_some()
}

/// The DDL that makes a table a merged one, with its rows so far as those of `owner`.
pub fn add_column(dialect: &dyn Dialect, table: &TargetName, owner: Option<&str>) -> String {
    let alter = format!("ALTER TABLE {}", dialect.table(table));
    let add = format!("{alter} ADD COLUMN {COLUMN} varchar({LENGTH})");
    match owner {
        Some(owner) => format!("{add} DEFAULT '{owner}'; {alter} ALTER COLUMN {COLUMN} SET DEFAULT NULL"),
        None => add,
    }
}

/// Holds for the rows of this shard.
pub fn owned_by(label: &str) -> String {
    format!("{COLUMN} = '{label}'")
}

/// The error for a key that two shards have.
pub fn collision(target: &TargetName, key: &str, shard: &str, holder: &str) -> Error {
    let start = format!("keys collide in {target}: shard {shard} has a row {key}");
    Error::fatal(match holder {
        UNKNOWN => format!("{start}, and so has the table, which was left as it is. {}", unknown_fix(target)),
        _ => format!(
            "{start}, and so has shard {holder}, whose row was left as it is. Delete one of them at its source or \
             give it another key, and run the job again. If shards share keys by design, add {COLUMN} to the \
             table's primary key. If the row is on its way from a shard that lags, run the job again, or raise \
             shard_move_timeout_sec. If {holder} is gone or was renamed, delete the rows WHERE {}",
            owned_by(holder)
        ),
    })
}

fn unknown_fix(target: &TargetName) -> String {
    format!(
        "The rows of {target} WHERE {} are older than that column, so their shards are not known. Set it to the \
         shard of each, or delete them and run `gauss-cdc resnapshot` for every shard",
        owned_by(UNKNOWN)
    )
}

/// The error for a shard that starts over beside rows that may be its own.
pub fn of_unknown_rows(target: &TargetName, label: &str) -> Error {
    Error::fatal(format!("shard {label} was truncated or is being read again. {}", unknown_fix(target)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_keep_their_recipe_and_tell_all_names_apart() {
        let of = |schema: &str, table: &str| label("east", &TableName::new("shop", schema, table));
        assert_eq!(of("public", "orders_1"), "east:shop.public.orders_1");
        assert_eq!(of("public", "O'订"), "east:shop.public.O__#a222c3461b6fdc94");
        let long = "x".repeat(200);
        let names = [("a", "t"), ("a", "T"), ("a.b", "c"), ("a", "b.c"), ("a", &long), ("a", &long[1..])];
        let labels = std::collections::BTreeSet::from(names.map(|(a, b)| of(a, b).to_lowercase()));
        assert!(
            labels.len() == names.len() && labels.iter().all(|label| label.len() <= LENGTH),
            "{labels:?}"
        );
    }
}
