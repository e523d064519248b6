//! What one table of the target should have: its definition, and the objects of its columns and partitions.

use super::index::ConstraintParts;
use super::inventory::{Inventory, column_id};
use super::object::{Id, Kind, Object, Origin, Ways};
use super::plan::Plan;
use super::rewrite::column_names;
use crate::model::{Result, Table};
use crate::server::schema::{
    Attribute, Computed, Constraint, ConstraintKind, Index, Partitioning, Relation, Sequence, UserType,
    tokens,
};
use crate::sink::jdbc::catalog::TargetName;
use crate::sink::jdbc::fit::is_never_null;
use crate::sink::jdbc::form::join;
use crate::sink::jdbc::mapping;

/// Writes the DDL of one kind of server.
pub trait Speller: Sync {
    /// The type itself, then its labels or checks. None, where its columns take all that on.
    fn user_type(&self, plan: &Plan, inventory: &Inventory, ty: &UserType, name: &TargetName) -> Vec<Object>;

    /// `None` if the column that it counts for stands for it.
    fn sequence(
        &self,
        plan: &Plan,
        inventory: &Inventory,
        sequence: &Sequence,
        name: &TargetName,
    ) -> Option<Ways>;

    /// The column's type, if the sink would not give it that by itself.
    fn column_type(&self, copy: &Copy<'_>, column: &Column<'_>) -> Option<ColumnType>;

    /// An expression of the source over the table's columns.
    fn expression(&self, copy: &Copy<'_>, sql: &str) -> Result<String, String>;

    fn alter_column(&self, copy: &Copy<'_>, column: &Column<'_>, kind: Kind) -> Ways;

    fn comment_on_table(&self, table: &str, text: &str) -> String;

    /// What follows the columns in `CREATE TABLE`.
    fn partition_clause(&self, copy: &Copy<'_>, partitioning: &Partitioning) -> Result<String, String>;

    /// Each partition by its name on the target, and how to add it to a table that has the others.
    fn partitions(&self, copy: &Copy<'_>, partitioning: &Partitioning) -> Vec<(String, Ways)>;

    fn index(&self, copy: &Copy<'_>, id: &Id, index: &Index) -> Ways;

    fn constraint(&self, copy: &Copy<'_>, id: &Id, constraint: &Constraint) -> Ways;

    /// What the server wants of a column's type on the table itself, or cannot give it.
    fn of_type(&self, _: &Copy<'_>, _: &Column<'_>) -> Vec<Object> {
        Vec::new()
    }

    fn drop(&self, plan: &Plan, inventory: &Inventory, id: &Id) -> String;
}

pub struct ColumnType {
    pub sql: Result<String, String>,
    /// By which the [`Inventory`] knows it; `None` if a column that is there already need not get it.
    pub mark: Option<String>,
}

pub struct Copy<'a> {
    pub plan: &'a Plan,
    pub inventory: &'a Inventory,
    pub table: &'a Table,
    pub source: &'a Relation,
    pub name: &'a TargetName,
    /// The source's columns that reach the target as they are.
    pub columns: Vec<Column<'a>>,
}

pub struct Column<'a> {
    pub source: &'a Attribute,
    pub name: String,
    /// Its place in the sink's table. A generated column has none.
    pub place: Option<usize>,
}

impl<'a> Copy<'a> {
    pub fn new(
        plan: &'a Plan,
        inventory: &'a Inventory,
        table: &'a Table,
        source: &'a Relation,
        name: &'a TargetName,
    ) -> Self {
        let case = plan.options.case;
        let mut columns = Vec::from_iter(source.columns.iter().filter_map(|source| {
            let place =
                table.columns().iter().position(|it| it.id == Some(source.number) && it.ty == source.ty)?;
            Some(Column { source, name: case.apply(&table.columns()[place].name), place: Some(place) })
        }));
        let selection =
            plan.options.feeds.first().and_then(|feed| feed.source.database()).map(|it| &it.columns);
        for column in &source.columns {
            let Some(Computed::Generated { sql, .. }) = &column.computed else { continue };
            let is_listed =
                selection.is_none_or(|it| it.matches(table.source_name(), &column.name).unwrap_or(false));
            let has_inputs = column_names(&tokens::split(sql), source)
                .all(|(_, input)| columns.iter().any(|it| it.source.name == input));
            if is_listed && has_inputs && table.column_index(&column.name).is_none() {
                columns.push(Column { source: column, name: case.apply(&column.name), place: None });
            }
        }
        Self { plan, inventory, table, source, name, columns }
    }

    pub fn column(&self, source_name: &str) -> Option<&Column<'a>> {
        self.columns.iter().find(|column| column.source.name == source_name)
    }

    /// The quoted name on the target of one of the source's columns.
    pub fn quoted(&self, source_name: &str) -> Result<String, String> {
        match self.column(source_name) {
            Some(column) => Ok(self.plan.dialect.identifier(&column.name)),
            None => Err(format!("the job does not copy column {source_name} as it is")),
        }
    }

    pub fn quoted_table(&self) -> String {
        self.plan.dialect.table(self.name)
    }

    pub fn key(&self) -> Vec<usize> {
        mapping::key(&self.plan.options, self.table).unwrap_or_default()
    }

    /// The type that the sink gives the column by itself.
    pub fn plain_type(&self, column: &Column<'_>) -> String {
        match column.place {
            Some(place) => self.plan.dialect.declare(self.table, Some(&self.key()), place).sql,
            None => super::postgres::plain_type(self.plan, column.source),
        }
    }

    fn best_type(&self, column: &Column<'_>) -> String {
        let own = self.plan.speller().column_type(self, column).and_then(|ty| ty.sql.ok());
        own.unwrap_or_else(|| self.plain_type(column))
    }

    pub fn is_required(&self, column: &Column<'_>) -> bool {
        let is_key = column.place.is_some_and(|place| self.key().contains(&place));
        is_key
            || column
                .place
                .is_some_and(|place| is_never_null(&*self.plan.dialect, &self.table.columns()[place]))
    }

    /// A generated column's part of `CREATE TABLE`.
    fn generated(&self, column: &Column<'_>) -> Option<Result<String, String>> {
        let Some(Computed::Generated { sql, is_stored, .. }) = &column.source.computed else { return None };
        let has_virtual =
            matches!(self.plan.server, None | Some(crate::server::Dialect::Postgres { major: 18.. }));
        let storage = if !is_stored && has_virtual { "VIRTUAL" } else { "STORED" };
        let (name, ty) = (self.plan.dialect.identifier(&column.name), self.best_type(column));
        let expression = self.plan.speller().expression(self, sql);
        let required = if column.source.is_required && self.plan.server.is_some() { " NOT NULL" } else { "" };
        Some(expression.map(|sql| format!("{name} {ty} GENERATED ALWAYS AS ({sql}) {storage}{required}")))
    }

    /// Whether a list of the source's columns is the key that the sink writes by.
    pub fn is_key(&self, names: &[tokens::Token<'_>]) -> bool {
        let places =
            tokens::names(names).and_then(|names| names.iter().map(|it| self.column(it)?.place).collect());
        let key = self.key();
        places.is_some_and(|places: Vec<_>| {
            places.len() == key.len() && places.iter().all(|it| key.contains(it))
        })
    }

    /// The key's part of `CREATE TABLE`. A unique key that is not the source's primary one is an object.
    fn key_clause(&self) -> Option<String> {
        let (dialect, key) = (&self.plan.dialect, self.key());
        let is_it =
            |it: &&Constraint| ConstraintParts::of(it).is_some_and(|parts| self.is_key(&parts.columns));
        let primary =
            self.source.constraints.iter().filter(|it| it.kind == ConstraintKind::Primary).find(is_it);
        let is_object = primary.is_none() && self.guards().iter().any(|object| object.is_early);
        let name = primary.map(|it| {
            format!("CONSTRAINT {} ", dialect.identifier(self.plan.guard_name(self.source, &it.name)))
        });
        let columns = join(&key, ", ", |&it| {
            dialect.identifier(&self.plan.options.case.apply(&self.table.columns()[it].name))
        });
        (self.plan.options.create_key && !key.is_empty() && !is_object)
            .then(|| format!("{}PRIMARY KEY ({columns})", name.unwrap_or_default()))
    }

    /// Statements that each create the table. The later ones leave out what the target may have refused.
    pub fn creation(&self) -> Result<Vec<String>> {
        let (dialect, key) = (&*self.plan.dialect, self.key());
        let define = |is_plain: bool, with_generated: bool| {
            let mut parts = Vec::new();
            for (place, written) in self.table.columns().iter().enumerate() {
                let name = dialect.new_identifier(&self.plan.options.case.apply(&written.name))?;
                let ty = match self.columns.iter().find(|it| it.place == Some(place)).filter(|_| !is_plain) {
                    Some(column) => self.best_type(column),
                    None => dialect.declare(self.table, Some(&key), place).sql,
                };
                let required =
                    if is_never_null(dialect, written) || key.contains(&place) { " NOT NULL" } else { "" };
                parts.push((written.id, format!("{name} {ty}{required}")));
            }
            for column in self.columns.iter().filter(|_| with_generated) {
                let number = Some(column.source.number);
                let place = parts.iter().position(|(id, _)| *id > number).unwrap_or(parts.len());
                self.generated(column)
                    .into_iter()
                    .flatten()
                    .for_each(|part| parts.insert(place, (number, part)));
            }
            let parts = join(parts.into_iter().map(|it| it.1).chain(self.key_clause()), ", ", |part| part);
            Ok::<_, crate::Error>(format!(
                "CREATE TABLE {} ({parts}){}",
                self.quoted_table(),
                self.plan.table_options
            ))
        };
        let clause = self
            .source
            .partitioning
            .as_ref()
            .and_then(|it| self.plan.speller().partition_clause(self, it).ok());
        let mut ways = Vec::new();
        for clause in clause.iter().map(|clause| format!(" {clause}")).chain([String::new()]) {
            ways.extend([define(false, true)? + &clause, define(false, false)? + &clause]);
        }
        ways.push(define(true, false)?);
        ways.dedup();
        Ok(ways.into_iter().map(|sql| sql + &self.logging(self.name)).collect())
    }

    /// What has the table or its partition log whole old rows if it has no key to log, as a way back needs.
    pub fn logging(&self, table: &TargetName) -> String {
        let is_key = |it: &Constraint| it.kind == ConstraintKind::Primary && !it.sql.contains(" DEFERRABLE");
        match self.plan.server.is_none() || self.source.constraints.iter().any(is_key) {
            true => String::new(),
            false => format!("; ALTER TABLE {} REPLICA IDENTITY FULL", self.plan.dialect.table(table)),
        }
    }

    /// With `is_own`, the job has created the table, and may change what its columns are.
    pub fn objects(&self, is_own: bool) -> Vec<Object> {
        let (speller, title) = (self.plan.speller(), &self.source.name);
        let mut objects =
            Vec::from_iter(self.columns.iter().flat_map(|column| self.column_objects(column, is_own)));
        let is_left_out = |it: &&Attribute| {
            matches!(it.computed, Some(Computed::Generated { .. })) && self.column(&it.name).is_none()
        };
        objects.extend(self.source.columns.iter().filter(is_left_out).map(|column| {
            let why = "the job leaves it out, or does not copy a column that it is computed from".to_owned();
            let id = column_id(self.name, Kind::Generated, &column.name, "");
            Object::new(id, format!("generated column {title}.{}", column.name), Err(why))
        }));
        if let Some(text) = &self.source.comment {
            let sql = speller.comment_on_table(&self.quoted_table(), &crate::server::quote_literal(text));
            objects.push(Object {
                twins: vec![column_id(self.name, Kind::Comment, "", "")],
                origin: Some(Origin::new(self.source.oid, 0, text)),
                ..Object::new(
                    Id::new(self.name, Kind::Comment, ""),
                    format!("the comment on {title}"),
                    Ok(vec![sql]),
                )
            });
        }
        if let Some(partitioning) = &self.source.partitioning {
            let why = speller.partition_clause(self, partitioning).err().unwrap_or_else(|| {
                "the target has refused it, or had the table before. Its rows go to one plain table"
                    .to_owned()
            });
            let id = Id::new(self.name, Kind::Partitioning, "");
            let partitions =
                speller.partitions(self, partitioning).into_iter().filter(|_| self.inventory.contains(&id));
            objects.extend(partitions.map(|(name, ways)| {
                Object::new(
                    Id::new(self.name, Kind::Partition, &name),
                    format!("partition {name} of {title}"),
                    ways,
                )
            }));
            objects.push(Object::new(id, format!("the partitioning of {title}"), Err(why)));
        }
        objects.extend(self.guards());
        objects
    }

    fn column_objects(&self, column: &Column<'_>, is_own: bool) -> Vec<Object> {
        let (speller, source) = (self.plan.speller(), column.source);
        let object = |kind, what: &str, value: &str, ways| Object {
            twins: vec![column_id(self.name, kind, &column.name, value)],
            ..Object::new(
                Id::new(self.name, kind, &column.name),
                format!("{what} {}.{}", self.source.name, source.name),
                ways,
            )
        };
        let alter = |kind| speller.alter_column(self, column, kind);
        let alter_own =
            |kind| if is_own { alter(kind) } else { Err("the job has not created that table".to_owned()) };
        let origin = |oid, text: &str| Some(Origin::new(self.source.oid, oid, text));
        let mut objects = speller.of_type(self, column);
        if let Some(text) = &source.comment {
            let comment = object(Kind::Comment, "the comment on", "", alter(Kind::Comment));
            objects.push(Object { origin: origin(source.number, text), ..comment });
        }
        let made_after = Origin::of_column(self.source.oid, source);
        if let Some(definition) = self.generated(column) {
            let ways =
                definition.map(|it| vec![format!("ALTER TABLE {} ADD COLUMN {it}", self.quoted_table())]);
            let generated = object(Kind::Generated, "generated column", "", ways);
            objects.push(Object { origin: made_after, is_vital: true, ..generated });
            return objects;
        }
        if source.computed.is_some() {
            let default = object(Kind::Default, "the default of", "", alter(Kind::Default));
            // A column that the sink adds may keep the default that filled its old rows.
            objects.push(Object {
                origin: made_after,
                is_vital: self.is_required(column),
                overrides: is_own,
                ..default
            });
        }
        if let Some(ColumnType { sql, mark: Some(mark) }) = speller.column_type(self, column) {
            let ways = sql.and_then(|_| alter_own(Kind::ColumnType));
            let ty = object(Kind::ColumnType, &format!("the type {} of", source.sql_type), &mark, ways);
            // On MySQL, that is how an enum gets a new label.
            objects.push(Object { is_early: self.plan.server.is_none(), ..ty });
        }
        let is_required = self.is_required(column);
        let what = if is_required { "NOT NULL on" } else { "the right to be NULL of" };
        objects.push(object(Kind::Nullability, what, &is_required.to_string(), alter_own(Kind::Nullability)));
        objects
    }
}
