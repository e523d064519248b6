//! The statements that change a table's rows, in each server's syntax.

use super::mapping::{Field, Mapping};
use super::statement::{Statement, slot};
use super::target::Flavor;

/// Adding 1 to this overflows, which is how an upsert on MySQL fails on purpose.
pub const LARGEST_INTEGER: &str = "18446744073709551615";

const LIFTED: &str = "gauss_cdc_lifted";

pub fn join<T>(items: impl IntoIterator<Item = T>, separator: &str, form: impl FnMut(T) -> String) -> String {
    items.into_iter().map(form).collect::<Vec<_>>().join(separator)
}

pub struct Sql<'m> {
    mapping: &'m Mapping,
    table: &'m str,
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
        let key = mapping.fields.iter().filter(|field| mapping.key.contains(&field.source)).collect();
        Self { mapping, table: &mapping.table, key }
    }

    pub fn insert(&self, fields: &[&Field]) -> Statement<'m> {
        let copy = format!("COPY {} ({}) FROM STDIN", self.table, names(fields));
        self.insert_then(fields, String::new()).or_copy((!self.is_mysql()).then_some(copy))
    }

    /// Makes each row so, whether or not its key is there, and never touches a row with another key.
    pub fn upsert(&self, fields: &[&Field], native: bool) -> Vec<Statement<'m>> {
        let has_index = self.mapping.key_is_unique;
        vec![match self.mapping.flavor {
            Flavor::Postgres if native && has_index => self.on_conflict(fields),
            Flavor::OpenGauss { .. } if native => self.merge(fields),
            Flavor::MySql if native && has_index => self.on_duplicate_key(fields),
            _ => return self.update(fields).into_iter().chain([self.insert_missing(fields)]).collect(),
        }]
    }

    /// `None` if there is nothing to set beside the key.
    pub fn update(&self, fields: &[&Field]) -> Option<Statement<'m>> {
        let table = self.table;
        if self.is_mysql() {
            let set = self.assignments(fields, slot)?;
            let row = format!("UPDATE {table} SET {set} WHERE {}", self.equals(&self.key));
            return Some(Statement::script(self.mapping, &row));
        }
        let set = self.assignments(fields, |field| format!("v.{}", field.name))?;
        let head = format!("UPDATE {table} AS t SET {set} FROM ");
        Some(self.with_values(head, fields, &format!(" WHERE {}", self.keys_match())))
    }

    /// An update of these fields, the key included, that lacks its `WHERE`.
    pub fn set_all(&self, fields: &[&Field]) -> Statement<'m> {
        let set = join(fields, ", ", |field| format!("{} = {}", field.name, slot(field)));
        Statement::script(self.mapping, &format!("UPDATE {} SET {set}", self.table))
    }

    pub fn key_condition(&self) -> Statement<'m> {
        Statement::script(self.mapping, &self.equals(&self.key))
    }

    pub fn delete(&self) -> Statement<'m> {
        self.where_key_is_listed(&format!("DELETE FROM {}", self.table))
    }

    /// Deletes one row for each image, of however many are equal to it.
    pub fn delete_one_each(&self, fields: &[&Field]) -> Statement<'m> {
        let table = self.table;
        if self.is_mysql() {
            let row = format!("DELETE FROM {table} WHERE {} LIMIT 1", self.equals(fields));
            return Statement::script(self.mapping, &row);
        }
        // As text, one scan serves all images.
        let stored = join(fields, ", ", |field| format!("t.{}", field.name));
        let head = format!(
            "DELETE FROM {table} WHERE (tableoid, ctid) IN (SELECT part, place FROM (\
             SELECT t.tableoid AS part, t.ctid AS place, v.copies, \
             row_number() OVER (PARTITION BY v.image) AS nth \
             FROM {table} AS t JOIN (SELECT image, count(*) AS copies FROM (VALUES "
        );
        let tail = format!(
            ") AS v(image) GROUP BY image) AS v ON ROW({stored})::text = v.image) AS equal WHERE nth <= copies)"
        );
        Statement::new(self.mapping, head, &format!("({})", self.row_text(fields)), ",", tail)
    }

    /// Holds for a row that has an image's values in these fields, NULLs included.
    pub fn row_condition(&self, fields: &[&Field]) -> Statement<'m> {
        let condition = match self.is_mysql() {
            true => self.equals(fields),
            false => format!("ROW({})::text = {}", names(fields), self.row_text(fields)),
        };
        Statement::script(self.mapping, &condition)
    }

    /// A query that gives two rows if those that meet the condition differ in a column that is, or
    /// may be, the source's.
    pub fn variants(&self, known: &[&Field], condition: &str) -> String {
        let Mapping { target, flavor, fields, may_lack_columns, .. } = self.mapping;
        let is_unknown = |place: &usize| match fields.iter().find(|field| field.target == *place) {
            Some(field) => self.mapping.identifies(field) && known.iter().all(|it| it.index != field.index),
            None => *may_lack_columns && !target.columns[*place].is_generated,
        };
        let values = join((0..target.columns.len()).filter(is_unknown), ", ", |place| {
            let name = flavor.identifier(&target.columns[place].name);
            if self.is_mysql() { format!("CAST({name} AS BINARY)") } else { format!("ROW({name})::text") }
        });
        format!("SELECT DISTINCT {values} FROM {} WHERE {condition} LIMIT 2", self.table)
    }

    /// Completes an update or a delete so that it takes one of the rows that meet the condition.
    pub fn on_one_row(&self, action: &str, condition: &str) -> String {
        let first = format!("WHERE {condition} LIMIT 1");
        match self.is_mysql() {
            true => format!("{action} {first}"),
            false => format!(
                "{action} WHERE (tableoid, ctid) IN (SELECT tableoid, ctid FROM {} {first})",
                self.table
            ),
        }
    }

    pub fn lift(&self) -> Lift<'m> {
        let Mapping { target, flavor, .. } = self.mapping;
        let stored = target.columns.iter().filter(|column| !column.is_generated);
        let columns = join(stored, ", ", |column| flavor.identifier(&column.name));
        let select = format!("SELECT {columns} FROM {}", self.table);
        let (discard, index) = match flavor {
            // There a rollback leaves the table behind, and each row is updated on its own.
            Flavor::MySql => ("DROP TEMPORARY TABLE", format!("(INDEX ({}))", names(&self.key))),
            _ => ("DROP TABLE", String::new()),
        };
        let stale = if self.is_mysql() { format!("{discard} IF EXISTS {LIFTED};") } else { String::new() };
        Lift {
            create: format!("{stale}CREATE TEMPORARY TABLE {LIFTED} {index} AS {select} WHERE 1 = 0"),
            fill: self.where_key_is_listed(&format!("INSERT INTO {LIFTED} ({columns}) {select}")),
            copy: Self { table: LIFTED, ..Self::new(self.mapping) },
            put_back: format!(
                "{} SELECT {columns} FROM {LIFTED}; {discard} {LIFTED}",
                self.insert_into(&columns)
            ),
        }
    }

    fn on_conflict(&self, fields: &[&Field]) -> Statement<'m> {
        let set = self.assignments(fields, |field| format!("EXCLUDED.{}", field.name));
        let action = set.map_or_else(|| "NOTHING".to_owned(), |set| format!("UPDATE SET {set}"));
        self.insert_then(fields, format!(" ON CONFLICT ({}) DO {action}", names(&self.key)))
    }

    /// Unlike openGauss's `ON DUPLICATE KEY UPDATE`, this goes by the key and no other index.
    fn merge(&self, fields: &[&Field]) -> Statement<'m> {
        let value = |field: &Field| format!("v.{}", field.name);
        let update = self.assignments(fields, value).map(|set| format!("WHEN MATCHED THEN UPDATE SET {set}"));
        let rest = format!(
            " ON ({}) {} WHEN NOT MATCHED THEN INSERT ({}) VALUES ({})",
            self.keys_match(),
            update.unwrap_or_default(),
            names(fields),
            join(fields, ", ", |field| value(field)),
        );
        self.with_values(format!("MERGE INTO {} AS t USING ", self.table), fields, &rest)
    }

    /// The clause updates whichever row is in the way: one with the same value in another unique
    /// index, or with a key that only the collation finds equal. So it first fails on such a row.
    fn on_duplicate_key(&self, fields: &[&Field]) -> Statement<'m> {
        let same = join(&self.key, " AND ", |Field { name, .. }| {
            format!("CAST({name} AS BINARY) <=> CAST(VALUES({name}) AS BINARY)")
        });
        let first = &self.key[0].name;
        let guard = format!("{first} = IF({LARGEST_INTEGER} + (NOT ({same})), {first}, {first})");
        let set = self.assignments(fields, |field| format!("VALUES({})", field.name));
        let set = set.map(|set| format!(", {set}")).unwrap_or_default();
        self.insert_then(fields, format!(" ON DUPLICATE KEY UPDATE {guard}{set}"))
    }

    fn insert_missing(&self, fields: &[&Field]) -> Statement<'m> {
        let (table, insert) = (self.table, self.insert_into(&names(fields)));
        if self.is_mysql() {
            let missing = format!("NOT EXISTS (SELECT 1 FROM {table} WHERE {})", self.equals(&self.key));
            let row = format!("{insert} SELECT {} FROM DUAL WHERE {missing}", slots(fields));
            return Statement::script(self.mapping, &row);
        }
        let missing = format!(" WHERE NOT EXISTS (SELECT 1 FROM {table} AS t WHERE {})", self.keys_match());
        self.with_values(format!("{insert} SELECT * FROM "), fields, &missing)
    }

    fn insert_into(&self, columns: &str) -> String {
        let identity = if self.mapping.flavor == Flavor::Postgres { " OVERRIDING SYSTEM VALUE" } else { "" };
        format!("INSERT INTO {} ({columns}){identity}", self.table)
    }

    fn insert_then(&self, fields: &[&Field], tail: String) -> Statement<'m> {
        let head = format!("{} VALUES ", self.insert_into(&names(fields)));
        Statement::new(self.mapping, head, &format!("({})", slots(fields)), ",", tail)
    }

    /// `head`, the rows as a table named `v`, then `rest`.
    fn with_values(&self, head: String, fields: &[&Field], rest: &str) -> Statement<'m> {
        let row = format!("({})", join(fields, ",", |field| self.cast(field)));
        Statement::new(self.mapping, head + "(VALUES ", &row, ",", format!(") AS v({}){rest}", names(fields)))
    }

    fn where_key_is_listed(&self, start: &str) -> Statement<'m> {
        let (head, row, separator) = match self.key[..] {
            [only] if !self.is_collated(only) => (format!("{} IN (", only.name), self.cast(only), ","),
            _ if self.is_mysql() => ("(".to_owned(), self.equals(&self.key), " OR "),
            _ => {
                let row = format!("({})", join(&self.key, ",", |field| self.cast(field)));
                (format!("({}) IN (VALUES ", names(&self.key)), row, ",")
            }
        };
        Statement::new(self.mapping, format!("{start} WHERE {head}"), &row, separator, ")".to_owned())
    }

    fn assignments(&self, fields: &[&Field], value: impl Fn(&Field) -> String) -> Option<String> {
        let others = fields.iter().filter(|field| !self.mapping.key.contains(&field.source));
        Some(join(others, ", ", |field| format!("{} = {}", field.name, value(field))))
            .filter(|set| !set.is_empty())
    }

    fn keys_match(&self) -> String {
        join(&self.key, " AND ", |Field { name, .. }| format!("t.{name} = v.{name}"))
    }

    fn equals(&self, fields: &[&Field]) -> String {
        join(fields, " AND ", |field| {
            let (name, value) = (&field.name, self.cast(field));
            match self.mapping.target.columns[field.target].ty.name.as_str() {
                _ if !self.is_mysql() => format!("{name} = {value}"),
                "jsonb" => format!("{name} <=> CAST({value} AS JSON)"),
                // The first test can use an index, and the second tells `a` from `A`.
                _ if self.is_collated(field) => format!(
                    "{name} <=> {value} AND CAST(CONVERT({name} USING utf8mb4) AS BINARY) <=> CAST({value} AS BINARY)"
                ),
                _ => format!("{name} <=> {value}"),
            }
        })
    }

    /// Keyless rows compare as text: every type has one, and NULL equals NULL.
    fn row_text(&self, fields: &[&Field]) -> String {
        let declared = |field: &Field| &self.mapping.target.columns[field.target].declared;
        format!("ROW({})::text", join(fields, ", ", |field| format!("{}::{}", slot(field), declared(field))))
    }

    /// The value with its column's type but not its length, to which a cast would cut it silently.
    fn cast(&self, field: &Field) -> String {
        match self.is_mysql() {
            true => slot(field),
            false => format!("{}::{}", slot(field), self.mapping.target.columns[field.target].cast),
        }
    }

    fn is_collated(&self, field: &Field) -> bool {
        let name = self.mapping.target.columns[field.target].ty.name.as_str();
        self.is_mysql() && matches!(name, "varchar" | "bpchar" | "text")
    }

    fn is_mysql(&self) -> bool {
        self.mapping.flavor == Flavor::MySql
    }
}

fn names(fields: &[&Field]) -> String {
    join(fields, ", ", |field| field.name.clone())
}

fn slots(fields: &[&Field]) -> String {
    join(fields, ",", |field| slot(field))
}
