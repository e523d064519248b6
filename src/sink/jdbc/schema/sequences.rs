//! Sets the target's sequences at a cutover.

use super::copy::Column;
use super::inventory::{column_id, named};
use super::object::Kind;
use super::postgres::{counting_clause, unreadable};
use super::{Carrier, first_way};
use crate::model::{Result, Spelling};
use crate::server::quote_literal;
use crate::server::schema::{Counting, Sequence, Standing};
use crate::sink::jdbc::link::Link;

/// Has the target count on from where the source's sequence stands, or tells why it cannot.
pub async fn set(link: &mut Link, carrier: &Carrier, source: &Sequence) -> Result<Result<(), String>> {
    match carrier.plan.server {
        Some(_) => set_sequence(link, carrier, source).await,
        None => set_counters(link, carrier, source).await,
    }
}

/// Moves the target's sequences up to the source's. None goes back, since the application may be using it by now.
async fn set_sequence(link: &mut Link, carrier: &Carrier, source: &Sequence) -> Result<Result<(), String>> {
    let Carrier { plan, inventory, .. } = carrier;
    let columns = plan.counted_columns(inventory, source);
    let ids =
        Vec::from_iter(columns.iter().map(|(table, column)| column_id(table, Kind::Sequence, column, "")));
    for (place, own) in inventory.sequences.iter().enumerate() {
        let user = ids.iter().find(|id| inventory.counters.get(id) == Some(&place));
        let is_namesake = plan.name(&source.name) == Some(&named(&own.name));
        if user.is_none() && !is_namesake {
            continue;
        }
        let (Some(next), Some(Standing { last, is_called }), Some(counting)) =
            (source.next(), source.standing, &source.counting)
        else {
            return Ok(Err(unreadable(source)));
        };
        let name = own.name.quoted();
        let Some(own_next) = own.next() else {
            return Ok(Err(format!(
                "the sink's user may not read {}. Run on the target: GRANT ALL ON {name} TO that user",
                own.name
            )));
        };
        let moves = counting.cycles || (next - own_next).signum() == counting.increment.signum();
        if let Some(why) = taken(link, carrier, source, own, if moves { next } else { own_next }).await? {
            return Ok(Err(why));
        }
        let mut steps = Vec::new();
        let steps_of = |it: &Counting| (it.increment, it.min, it.max, it.cycles);
        let is_alike = own.counting.as_ref().is_some_and(|own| steps_of(own) == steps_of(counting));
        if plan.options.copies_schema && is_namesake && !is_alike {
            let ty = counting
                .sql_type
                .as_ref()
                .filter(|_| own.counting.as_ref().is_some_and(|it| it.sql_type.is_some()));
            let ty = ty.map(|ty| format!(" AS {ty}")).unwrap_or_default();
            // It still counts from the right place if it keeps its bounds.
            let alter = format!("ALTER SEQUENCE {name}{ty} {}", counting_clause(counting));
            steps.push((
                vec![alter],
                own.counting.as_ref().is_some_and(|own| own.increment == counting.increment),
            ));
        }
        if moves {
            let set = format!("SELECT pg_catalog.setval({}, {last}, {is_called})", quote_literal(&name));
            // openGauss lets only its table move the sequence of an AUTO_INCREMENT column.
            let counted = user.filter(|_| plan.server.is_some_and(|it| it.is_opengauss()));
            let by_table = counted
                .map(|id| format!("ALTER TABLE {} AUTO_INCREMENT = {next}", plan.dialect.table(&id.on)));
            steps.push(([set].into_iter().chain(by_table).collect(), false));
        }
        for (ways, may_fail) in steps {
            let outcome = first_way(link, &ways).await?;
            link.commit().await?;
            if let Some(error) = outcome.err().filter(|_| !may_fail) {
                return Ok(Err(error
                    .advise(format_args!("Make this work on the target: {};", ways[0]))
                    .to_string()));
            }
        }
    }
    Ok(Ok(()))
}

/// Why `own` cannot go on with `next`, if a row has that as its key. The source's sequence is then behind its own rows.
async fn taken(
    link: &mut Link,
    carrier: &Carrier,
    source: &Sequence,
    own: &Sequence,
    next: i128,
) -> Result<Option<String>> {
    let Carrier { plan, inventory, .. } = carrier;
    for &(table, number) in &source.users {
        let Some(copy) = plan.copy(inventory, table) else { continue };
        let is_key = |it: &&Column<'_>| it.place.is_some_and(|place| copy.key() == [place]);
        let column = copy.columns.iter().find(|it| it.source.number == number).filter(is_key);
        let Some(column) = column.filter(|it| it.source.ty.spelling == Spelling::Integer) else { continue };
        let (table, name) = (copy.quoted_table(), plan.dialect.identifier(&column.name));
        if !link.target().query(&format!("SELECT 1 FROM {table} WHERE {name} = {next}")).await?.is_empty() {
            let last =
                if source.counting.as_ref().is_some_and(|it| it.increment < 0) { "min" } else { "max" };
            return Ok(Some(format!(
                "it would give {next} next, which a row of {} has. Run on the target: SELECT setval({}, {last}({name})) FROM {table};",
                copy.name,
                quote_literal(&own.name.quoted()),
            )));
        }
    }
    Ok(None)
}

/// The same as [`set_sequence`] for MySQL's `AUTO_INCREMENT`.
async fn set_counters(link: &mut Link, carrier: &Carrier, source: &Sequence) -> Result<Result<(), String>> {
    let Carrier { plan, inventory, .. } = carrier;
    for (table, column) in plan.counted_columns(inventory, source) {
        if !inventory.contains(&column_id(&table, Kind::Sequence, &column, "")) {
            continue;
        }
        let Some(next) = source.next() else { return Ok(Err(unreadable(source))) };
        let (schema, name) = (quote_literal(&table.schema), quote_literal(&table.table));
        let is_ahead = format!(
            "SELECT 1 FROM information_schema.TABLES WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {name} AND AUTO_INCREMENT >= {next}"
        );
        if link.target().query(&is_ahead).await?.is_empty()
            && let Err(error) = link
                .attempt(&format!("ALTER TABLE {} AUTO_INCREMENT = {next}", plan.dialect.table(&table)))
                .await?
        {
            return Ok(Err(error.to_string()));
        }
    }
    Ok(Ok(()))
}
