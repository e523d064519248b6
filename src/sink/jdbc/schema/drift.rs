//! Finds what the target has otherwise than the source: from an older dump, from its user, or since a change
//! that no job follows. The [`Inventory`] goes by names, so only this compares definitions.

use std::collections::HashSet;

use super::Carrier;
use super::copy::Copy;
use super::index::{ConstraintParts, IndexParts};
use super::inventory::named;
use super::object::{Gap, Id, Kind};
use super::plan::Plan;
use super::rewrite::rewrite;
use crate::model::Result;
use crate::server::schema::tokens::{self, Token};
use crate::server::schema::{Computed, ConstraintKind, Partitioning, Relation, Schema, TypeKind, UserType};
use crate::sink::jdbc::form::join;
use crate::sink::jdbc::target::Target;

/// Something that decides which rows a table takes, or what it makes of them.
struct Rule {
    id: Id,
    title: String,
    /// The same for two rules that do the same.
    effect: String,
}

/// Gives SQL the target's names.
type Spell<'a> = &'a dyn Fn(&[Token<'_>]) -> String;

/// One warning for each rule of the target that is like none of the source's. MySQL's are not compared.
pub async fn find(carrier: &Carrier, target: &mut dyn Target) -> Result<Vec<Gap>> {
    let Carrier { plan, inventory, carried, .. } = carrier;
    let Some(connection) = target.copier() else { return Ok(Vec::new()) };
    let own = Schema::read(connection, &Vec::from_iter(inventory.tables.values().copied())).await?;
    let mut strays = Vec::new();
    let mut compare = |present: Vec<Rule>, wanted: Vec<Rule>| {
        let wanted = HashSet::<_>::from_iter(wanted.into_iter().map(|rule| rule.effect));
        strays.extend(present.into_iter().filter(|rule| !wanted.contains(&rule.effect)));
    };
    for ty in &plan.source.types {
        if let Some(present) = own.types.iter().find(|it| plan.name(&ty.name) == Some(&named(&it.name))) {
            compare(of_type(present, &tokens::text), of_type(ty, &spelling(plan, None)));
        }
    }
    for copy in plan.copies(inventory) {
        let Some(table) = inventory.tables.get(copy.name).and_then(|oid| own.tables.get(oid)) else {
            continue;
        };
        let mut present = of_table(&own, table, &tokens::text);
        let is_copied = |name: &str| copy.columns.iter().any(|it| it.name.eq_ignore_ascii_case(name));
        present.retain(|Rule { id, .. }| match id.kind {
            Kind::Default | Kind::Generated => is_copied(&id.name),
            // The two servers say bounds in different ways.
            Kind::Partition => own.dialect.is_opengauss() == plan.source.dialect.is_opengauss(),
            _ => true,
        });
        let key = join(copy.key(), ",", |place| plan.options.case.apply(&copy.table.columns()[place].name));
        present.retain(|rule| rule.effect != format!("unique{}", key.to_lowercase()));
        compare(present, of_table(&plan.source, copy.source, &spelling(plan, Some(&copy))));
    }
    let gap = |Rule { title, .. }| {
        Gap::warning(format!(
            "the target has {title}, which the source has otherwise or not at all. Unless that is meant, alter or \
             drop it on the target"
        ))
    };
    Ok(strays.into_iter().filter(|rule| !carried.entries.contains_key(&rule.id)).map(gap).collect())
}

fn spelling<'a>(plan: &'a Plan, copy: Option<&'a Copy<'a>>) -> impl Fn(&[Token<'_>]) -> String + 'a {
    move |tokens| rewrite(plan, copy, tokens).unwrap_or_default()
}

/// Without the casts, parentheses and quotes, in which the servers and their releases differ.
fn bare(sql: &str) -> String {
    let mut is_cast = false;
    let tokens = tokens::split(sql).into_iter().filter(|token| {
        is_cast =
            token.is("::") || is_cast && (token.name().is_some() || matches!(token.text(), "." | "[" | "]"));
        !is_cast && !matches!(token.text(), "(" | ")")
    });
    let word =
        |token: Token<'_>| token.string().unwrap_or_else(|| token.text().trim_matches('"').to_lowercase());
    tokens.map(word).collect()
}

fn of_type(ty: &UserType, spell: Spell<'_>) -> Vec<Rule> {
    let rule = |kind, name: &str, what: String, effect| Rule {
        id: Id::new(&named(&ty.name), kind, name),
        title: format!("{what} in type {}", ty.name),
        effect,
    };
    match &ty.kind {
        TypeKind::Enum(labels) => {
            labels.iter().map(|it| rule(Kind::Label, it, format!("the label {it}"), it.clone())).collect()
        }
        TypeKind::Composite(fields) => {
            let names = join(fields, ", ", |field| field.name.clone());
            vec![rule(Kind::Type, "", format!("the fields ({names})"), names)]
        }
        TypeKind::Domain(base, checks) => {
            let default = match &base.computed {
                Some(Computed::Default { sql, .. }) => spell(&tokens::split(sql)),
                _ => "NULL".to_owned(),
            };
            let whole = format!("DEFAULT {default}{}", if base.is_required { " NOT NULL" } else { "" });
            let checks = checks.iter().map(|it| {
                rule(
                    Kind::DomainCheck,
                    &it.name,
                    format!("`{}`", it.sql),
                    bare(&spell(&tokens::split(&it.sql))),
                )
            });
            checks.chain([rule(Kind::Type, "", format!("`{whole}`"), bare(&whole))]).collect()
        }
    }
}

fn of_table(schema: &Schema, root: &Relation, spell: Spell<'_>) -> Vec<Rule> {
    let mut rules = Vec::new();
    let mut add = |table: &Relation, kind, name: &str, sql: &str, effect: String| {
        let title = format!("`{sql}` for {name} of {}", table.name);
        rules.push(Rule { id: Id::new(&named(&table.name), kind, name), title, effect });
    };
    for column in &root.columns {
        let (kind, sql) = match &column.computed {
            Some(Computed::Default { sql, .. }) if !sql.starts_with("nextval(") => (Kind::Default, sql),
            Some(Computed::Generated { sql, .. }) => (Kind::Generated, sql),
            _ => continue,
        };
        let definition = format!("{} = {sql}", crate::server::quote_identifier(&column.name));
        add(root, kind, &column.name, sql, bare(&spell(&tokens::split(&definition))));
    }
    for table in [root].into_iter().chain(root.partitions.iter().filter_map(|oid| schema.tables.get(oid))) {
        for (it, parts) in table.constraints.iter().filter_map(|it| Some((it, ConstraintParts::of(it)?))) {
            let (kind, head) = match it.kind {
                ConstraintKind::Primary | ConstraintKind::Unique => (Kind::Key, "unique"),
                ConstraintKind::Exclusion => (Kind::Key, "exclude"),
                ConstraintKind::Check => (Kind::Check, "check"),
                ConstraintKind::Foreign(_) => (Kind::ForeignKey, "foreign"),
            };
            let actions = if kind == Kind::ForeignKey { tokens::text(&parts.rest) } else { String::new() };
            add(
                table,
                kind,
                &it.name,
                &it.sql,
                format!("{head}{}{}", bare(&spell(&parts.columns)), bare(&actions)),
            );
        }
        for (it, parts) in
            table.indexes.iter().filter(|it| it.is_unique).filter_map(|it| Some((it, IndexParts::of(it)?)))
        {
            let effect = [&parts.keys].into_iter().chain(&parts.predicate).map(|list| bare(&spell(list)));
            add(table, Kind::UniqueIndex, &it.name, &it.sql, format!("unique{}", String::from_iter(effect)));
        }
    }
    let mut levels = Vec::from_iter(root.partitioning.iter().filter(|level| level.interval.is_none()));
    while let Some(Partitioning { partitions, .. }) = levels.pop() {
        levels.extend(partitions.iter().filter_map(|it| it.partitioning.as_ref()));
        rules.extend(partitions.iter().map(|it| Rule {
            id: Id::new(&named(&root.name), Kind::Partition, &it.name),
            title: format!("the bounds of partition {} of {}", it.name, root.name),
            effect: format!("{:?}", it.bound),
        }));
    }
    rules
}
