//! The statements that change a table's rows. In a merged table they keep to those of one shard.

use super::dialect::Dialect;
use super::dialect::postgres::{keys_match, with_values};
use super::form::{Field, Form, Rows, join, slot};
use super::mapping::Mapping;
use super::shard::owned_by;
use super::statement::Statement;

const LIFTED: &str = "gauss_cdc_lifted";

pub struct Sql<'m> {
    mapping: &'m Mapping,
    dialect: &'m dyn Dialect,
    table: &'m str,
    own: &'m str,
    key: Vec<&'m Field>,
}

/// The statements that take rows out of a table and put them back.
pub struct Lift<'m> {
    pub create: String,
    pub fill: Statement<'m>,
    /// Statements on the lifted rows.
    pub copy: Sql<'m>,
    pub put_back: String,
}

impl<'m> Sql<'m> {
    pub fn new(mapping: &'m Mapping) -> Self {
        let key = mapping.key_fields().collect();
        Self { mapping, dialect: &*mapping.dialect, table: &mapping.table, own: &mapping.own, key }
    }

    pub fn insert(&self, fields: &[&Field]) -> Statement<'m> {
        self.statement(self.on_rows(fields, |rows| self.dialect.insert(rows)))
    }

    /// Makes each row so, whether or not its key is there, and never touches a row with another key.
    pub fn upsert(&self, fields: &[&Field], native: bool) -> Vec<Statement<'m>> {
        let forms = self.on_rows(fields, |rows| {
            match self.dialect.upsert(rows, self.mapping.key_is_unique).filter(|_| native) {
                None => [self.dialect.update(rows), Some(self.dialect.insert_missing(rows))],
                upsert => [upsert, None],
            }
        });
        forms.into_iter().flatten().map(|form| self.statement(form)).collect()
    }

    /// `None` if there is nothing to set beside the key.
    pub fn update(&self, fields: &[&Field]) -> Option<Statement<'m>> {
        self.on_rows(fields, |rows| self.dialect.update(rows)).map(|form| self.statement(form))
    }

    /// An update of these fields, the key included, that lacks its `WHERE`.
    pub fn set_all(&self, fields: &[&Field]) -> Statement<'m> {
        let set = join(fields, ", ", |field| format!("{} = {}", field.name, slot(field)));
        self.statement(Form::script(format!("UPDATE {} SET {set}", self.own)))
    }

    pub fn key_condition(&self) -> Statement<'m> {
        self.statement(Form::script(self.dialect.key_equals(&self.labelled(&self.key))))
    }

    pub fn row_condition(&self, fields: &[&Field]) -> Statement<'m> {
        self.statement(Form::script(self.dialect.row_equals(&self.labelled(fields))))
    }

    pub fn delete(&self) -> Statement<'m> {
        self.where_key_in(&format!("DELETE FROM {}", self.own))
    }

    pub fn delete_one_each(&self, fields: &[&Field]) -> Statement<'m> {
        self.statement(self.on_rows(fields, |rows| self.dialect.delete_one_each(rows)))
    }

    /// A query that gives two rows if those that meet the condition differ in a column that is, or
    /// may be, the source's.
    pub fn variants(&self, known: &[&Field], condition: &str) -> String {
        let Mapping { target, dialect, fields, may_lack_columns, .. } = self.mapping;
        let is_unknown = |place: &usize| match fields.iter().find(|field| field.target == *place) {
            Some(field) => self.mapping.identifies(field) && known.iter().all(|it| it.index != field.index),
            None => *may_lack_columns && !target.columns[*place].is_generated,
        };
        let values = join((0..target.columns.len()).filter(is_unknown), ", ", |place| {
            dialect.exact(&dialect.identifier(&target.columns[place].name))
        });
        format!("SELECT DISTINCT {values} FROM {} WHERE {condition} LIMIT 2", self.own)
    }

    /// A query that gives a row if the table holds one of the images' keys twice.
    pub fn repeated(&self) -> Statement<'m> {
        let mut form = self.key_in(&format!("SELECT 1 FROM {}", self.own));
        let key = join(&self.key, ", ", |field| self.dialect.compared(field));
        form.tail += &format!(" GROUP BY {key} HAVING count(*) > 1 LIMIT 1");
        self.statement(form)
    }

    /// A query that gives a row if an image changes a column that no update can set. Only PostgreSQL has those.
    pub fn changes_fixed(&self, fields: &[&Field]) -> Option<Statement<'m>> {
        let is_fixed = |field: &Field| field.column.is_fixed && !self.mapping.identifies(field);
        let fixed: Vec<_> = fields.iter().copied().filter(|field| is_fixed(field)).collect();
        let differs =
            join(&fixed, " OR ", |Field { name, .. }| format!("t.{name} IS DISTINCT FROM v.{name}"));
        let rest = format!(" WHERE {} AND ({differs}) LIMIT 1", keys_match(&self.key));
        let head = format!("SELECT 1 FROM {} AS t, ", self.own);
        (!fixed.is_empty())
            .then(|| self.statement(with_values(head, &[&self.key[..], &fixed].concat(), &rest)))
    }

    pub fn lift(&self) -> Lift<'m> {
        let Self { mapping, dialect, table, own, .. } = *self;
        let stored = mapping.target.columns.iter().filter(|column| !column.is_generated);
        let columns = join(stored.clone(), ", ", |column| dialect.identifier(&column.name));
        let select = format!("SELECT {} FROM {own}", join(stored, ", ", |column| dialect.copied("", column)));
        let (insert, discard) = (dialect.insert_into(table, &columns), dialect.syntax().drop_temporary);
        Lift {
            create: dialect.create_temporary(LIFTED, &self.key, &format!("{select} WHERE 1 = 0")),
            fill: self.where_key_in(&format!("INSERT INTO {LIFTED} ({columns}) {select}")),
            copy: Self { table: LIFTED, own: LIFTED, ..Self::new(mapping) },
            put_back: format!("{insert} SELECT {columns} FROM {LIFTED}; {discard} {LIFTED}"),
        }
    }

    /// Completes a statement so that it takes the rows with the images' keys that meet a condition, whichever
    /// shard's they are.
    pub fn on_any_shard(&self, start: &str, condition: &str) -> Statement<'m> {
        let form = self.dialect.where_key_in(start, &self.key);
        self.statement(Form { tail: format!("{} AND {condition}", form.tail), ..form })
    }

    fn where_key_in(&self, start: &str) -> Statement<'m> {
        self.statement(self.key_in(start))
    }

    fn key_in(&self, start: &str) -> Form {
        let mut form = self.dialect.where_key_in(start, &self.key);
        if self.mapping.shard.is_some() {
            form.tail += &format!(" AND {}", owned_by(&self.mapping.label));
        }
        form
    }

    fn labelled<'a>(&'a self, fields: &[&'a Field]) -> Vec<&'a Field> {
        fields.iter().copied().chain(&self.mapping.shard).collect()
    }

    fn on_rows<T>(&self, fields: &[&Field], make: impl FnOnce(Rows<'_>) -> T) -> T {
        let (fields, key) = (self.labelled(fields), self.labelled(&self.key));
        make(Rows { table: self.table, own: self.own, fields: &fields, key: &key })
    }

    fn statement(&self, form: Form) -> Statement<'m> {
        Statement::new(self.mapping, form)
    }
}
