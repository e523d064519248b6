//! Makes a table hold just the rows of its staging table, within the open transaction. In a merged table that
//! goes for the rows of one shard.
//!
//! Only `INSERT`, `UPDATE` and `DELETE` are used: a truncate would show as empty to older snapshots,
//! and a swap of names would lose all that is attached to the table.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::staging::Staging;
use crate::model::{Datum, Error, Result, START_OVER, describe_values};
use crate::sink::jdbc::admission::Admits;
use crate::sink::jdbc::catalog::{TargetColumn, TargetName, TargetTable};
use crate::sink::jdbc::dialect::Dialect;
use crate::sink::jdbc::form::{Field, join};
use crate::sink::jdbc::mapping::Mapping;
use crate::sink::jdbc::shard::{self, COLUMN};
use crate::sink::jdbc::sqlstate::{GENERATED_ALWAYS, NOT_NULL_VIOLATION, UNIQUE_VIOLATION, is_about_rows};
use crate::sink::jdbc::target::Target;

/// The staging table's name within a statement.
const NEW: &str = "gauss_cdc_new";
const LIFTED: &str = "gauss_cdc_lifted";

#[derive(Serialize, Deserialize)]
pub struct Merge {
    from: TargetName,
    pub into: TargetName,
    columns: Vec<String>,
    /// Empty unless it has a unique index.
    key: Vec<String>,
    /// The shard's, since the table may become a merged one before this runs.
    #[serde(default)]
    label: String,
}

impl Merge {
    pub fn new(staging: &Staging, mapping: &Mapping) -> Self {
        let name = |field: &Field| field.column.name.clone();
        Self {
            from: staging.name.clone(),
            into: mapping.target.name.clone(),
            columns: mapping.fields.iter().map(name).collect(),
            key: mapping.key_fields().filter(|_| mapping.key_is_unique).map(name).collect(),
            label: mapping.label.clone(),
        }
    }

    fn is_of_shard(&self, table: &TargetTable) -> bool {
        shard::has_column(table) && !self.columns.iter().any(|column| column == COLUMN)
    }

    /// The error for a staged row whose key another shard holds.
    pub async fn collision(&self, target: &mut dyn Target, table: &TargetTable) -> Result<Option<Error>> {
        let key = table.places(self.key.iter().map(String::as_str));
        if !self.is_of_shard(table) || !table.uniqueness(key.into_iter()).0 {
            return Ok(None);
        }
        let dialect = Arc::clone(target.dialect());
        let (into, key) =
            (dialect.table(&self.into), Vec::from_iter(self.key.iter().map(|it| dialect.identifier(it))));
        let sql = format!(
            "SELECT {COLUMN}, {} FROM {}, {} AS {NEW} WHERE {} AND {COLUMN} <> '{}' LIMIT 1",
            join(&key, ", ", |name| format!("{NEW}.{name}")),
            dialect.own_rows(table),
            dialect.table(&self.from),
            join(&key, " AND ", |name| format!("{into}.{name} = {NEW}.{name}")),
            self.label,
        );
        let row = target.query(&sql).await?.pop().unwrap_or_default();
        Ok(row.split_first().map(|(holder, values)| {
            let values = self.key.iter().zip(values).map(|(name, it)| (&**name, Datum::Text(it.as_bytes())));
            shard::collision(&self.into, &describe_values(values), &self.label, holder)
                .with_sqlstate(UNIQUE_VIOLATION)
        }))
    }

    pub async fn run(&self, target: &mut dyn Target, table: &TargetTable) -> Result<()> {
        if self.is_of_shard(table) && self.label.is_empty() {
            let into = &self.into;
            return Err(Error::fatal(format!(
                "{into} has got another shard in the midst of a re-read. {START_OVER}"
            )));
        } else if let Some(collision) = self.collision(target, table).await? {
            return Err(collision);
        }
        tracing::info!("merging the rows that were read again into {}", self.into);
        let started = std::time::Instant::now();
        self.check_counted(target, table).await?;
        let mut outcome = Ok(());
        for statements in self.ways(&**target.dialect(), table) {
            target.savepoint().await?;
            let all = async {
                for sql in &statements {
                    target.execute(sql).await?;
                }
                Ok(())
            };
            let done = all.await;
            outcome = target.end_savepoint(done).await.flatten();
            let may_pass = |error: &Error| is_about_rows(error) || error.sqlstate() == Some(GENERATED_ALWAYS);
            if !outcome.as_ref().is_err_and(may_pass) {
                break;
            }
        }
        let into = &self.into;
        let mut loosen = Vec::new();
        if outcome.as_ref().is_err_and(|error| error.sqlstate() == Some(NOT_NULL_VIOLATION)) {
            let dialect = Arc::clone(target.dialect());
            for column in table.columns.iter().filter(|it| it.is_required && self.columns.contains(&it.name))
            {
                let (from, name) = (dialect.table(&self.from), dialect.identifier(&column.name));
                if !target
                    .query(&format!("SELECT 1 FROM {from} WHERE {name} IS NULL LIMIT 1"))
                    .await?
                    .is_empty()
                {
                    loosen.push(format!("ALTER TABLE {} {};", dialect.table(into), dialect.loosen(column)));
                }
            }
        }
        let other_key = table.primary_key.as_ref().filter(|_| self.key.is_empty() && table.unique.len() == 1);
        let drop_key = other_key.map(|key| target.dialect().drop_key(key));
        outcome.map_err(|error| {
            match error.context(format_args!("cannot put the rows that were read again into {into}")) {
                error if error.sqlstate() == Some(UNIQUE_VIOLATION) && let Some(clause) = &drop_key => error.advise(format_args!(
                    "The table's primary key is not the source's key. Run this on the target, then run the job \
                     again: ALTER TABLE {} {clause};",
                    target.dialect().table(into)
                )),
                error if !loosen.is_empty() => {
                    error.advise(format_args!("Run this on the target, then run the job again: {}", loosen.join(" ")))
                }
                error if is_about_rows(&error) => error.advise(
                    "Change the table to accept them, or mend them at the source, and run the job again",
                ),
                error => error,
            }
        })?;
        tracing::info!("merged the rows that were read again into {into}, in {:.1?}", started.elapsed());
        Ok(())
    }

    /// A staging table takes the values for which the table itself would count up.
    async fn check_counted(&self, target: &mut dyn Target, table: &TargetTable) -> Result<()> {
        for column in table.columns.iter().filter(|column| self.columns.contains(&column.name)) {
            let Some(admits @ Admits::Counted { .. }) = &column.admits else { continue };
            let (from, name) =
                (target.dialect().table(&self.from), target.dialect().identifier(&column.name));
            for row in target
                .query(&format!("SELECT DISTINCT {name} FROM {from} WHERE coalesce({name}, 0) = 0"))
                .await?
            {
                admits.check(row.first().map(String::as_bytes).filter(|text| !text.is_empty())).map_err(
                    |error| {
                        error
                            .context(format_args!(
                                "column {} of {} cannot hold a value that was read again",
                                column.name, self.into
                            ))
                            .advise("Take AUTO_INCREMENT off the column, and run the job again")
                    },
                )?;
            }
        }
        Ok(())
    }

    /// Lists of statements that each do the whole merge, with the gentlest first.
    fn ways(&self, dialect: &dyn Dialect, target: &TargetTable) -> Vec<Vec<String>> {
        let (table, staged) = (dialect.table(&self.into), format!("{} AS {NEW}", dialect.table(&self.from)));
        let own_rows = dialect.own_rows(target);
        let stored = || target.columns.iter().filter(|column| !column.is_generated);
        let (fed, own): (Vec<_>, Vec<_>) = stored().partition(|column| self.columns.contains(&column.name));
        let (key, values): (Vec<_>, Vec<_>) =
            fed.iter().copied().partition(|column| self.key.contains(&column.name));
        let name = |column: &TargetColumn| dialect.identifier(&column.name);
        let list = |prefix: &str, columns: &[&TargetColumn]| {
            join(columns, ", ", |it| format!("{prefix}{}", name(it)))
        };

        let fed_names = list("", &fed);
        let (mut is_mine, mut names, mut source) = ("1 = 1".to_owned(), fed_names.clone(), fed_names.clone());
        if self.is_of_shard(target) {
            is_mine = shard::owned_by(&self.label);
            names += &format!(", {COLUMN}");
            source += &format!(", '{}'", self.label);
        }
        let insert_all = format!("{} SELECT {source} FROM {staged}", dialect.insert_into(&table, &names));
        if key.is_empty() || key.len() < self.key.len() {
            return vec![vec![format!("DELETE FROM {own_rows} WHERE {is_mine}"), insert_all]];
        }
        // The first test can use the index, and the second tells `a` from `A`, and 1.0 from 1.00.
        let equal = join(&key, " AND ", |column| format!("{table}.{0} = {NEW}.{0}", name(column)));
        let same_key = format!("{equal} AND {}", dialect.same_values(&key, &table, NEW));
        let claim = self.is_of_shard(target).then(|| {
            let set = [(COLUMN.to_owned(), format!("'{}'", self.label))];
            dialect.update_from(&own_rows, &set, &staged, &format!("{same_key} AND {COLUMN} IS NULL"))
        });
        let claiming = |way: Vec<String>| claim.iter().cloned().chain(way).collect();
        let delete_unless = |kept: &str| {
            format!(
                "DELETE FROM {own_rows} WHERE {is_mine} AND NOT EXISTS (SELECT 1 FROM {staged} WHERE {kept})"
            )
        };
        let insert = format!(
            "{insert_all} WHERE NOT EXISTS (SELECT 1 FROM {own_rows} WHERE {same_key} AND {is_mine})"
        );
        if values.is_empty() {
            return vec![claiming(vec![delete_unless(&same_key), insert])];
        }
        let same_values = dialect.same_values(&values, &table, NEW);
        let changed = format!("{same_key} AND {is_mine} AND NOT ({same_values})");
        let set: Vec<_> =
            values.iter().map(|column| (name(column), format!("{NEW}.{}", name(column)))).collect();
        let update = dialect.update_from(&own_rows, &set, &staged, &changed);

        // This order frees unique values before they are taken, and the reverse suits a foreign key
        // from the table to itself.
        let mut ways = vec![vec![delete_unless(&same_key), update.clone(), insert.clone()]];
        if target.is_linked {
            ways.push(vec![insert.clone(), update, delete_unless(&same_key)]);
        }
        // Rows that trade unique values are taken out and put back, with the target's own columns.
        let mut lift = vec![delete_unless(&format!("{same_key} AND {same_values}"))];
        if !own.is_empty() {
            let kept = join(&own, ", ", |column| dialect.copied(&format!("{table}."), column));
            let both = format!("{}, {kept}", list(&format!("{NEW}."), &fed));
            let select = format!("SELECT {both} FROM {own_rows}, {staged} WHERE {changed}");
            lift.insert(0, dialect.create_temporary(LIFTED, &[], &select));
            let all = format!("{fed_names}, {}", list("", &own));
            lift.push(format!("{} SELECT {all} FROM {LIFTED}", dialect.insert_into(&table, &all)));
            lift.push(format!("{} {LIFTED}", dialect.syntax().drop_temporary));
        }
        lift.push(insert);
        ways.push(lift);
        ways.into_iter().map(claiming).collect()
    }
}
