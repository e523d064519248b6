//! The columns that an engine has declared, and where a table has them.

use std::collections::{BTreeSet, HashMap};

use gauss_cdc::{Error, Result, Table};

use crate::value::Type;

/// The name of a layout that serves every table.
const ANY_TABLE: &str = "";

pub struct Layouts(HashMap<String, (i32, Vec<Field>)>);

#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub ty: Type,
    pub is_nullable: bool,
    /// Whether the engine finds the rows of an upsert changelog by it.
    pub is_key: bool,
}

/// A layout, applied to one table.
pub struct Binding {
    pub layout: i32,
    /// Each with the index of its column.
    pub fields: Vec<(Field, usize)>,
    pub is_upsert: bool,
}

impl Layouts {
    /// Each is a table's name, and then each column's name, type and role in turn.
    pub fn parse(layouts: &[Vec<String>]) -> Result<Self> {
        let field = |[name, ty, role]: &[String; 3]| {
            let ty = Type::parse(ty).ok_or_else(|| Error::fatal(format!("{ty} is not a type")))?;
            Ok(Field { name: name.clone(), ty, is_nullable: role == "NULLABLE", is_key: role == "KEY" })
        };
        let layout = |(index, (table, fields)): (i32, (&String, &[String]))| {
            Ok((table.clone(), (index, fields.as_chunks().0.iter().map(field).collect::<Result<_>>()?)))
        };
        (0..)
            .zip(layouts.iter().filter_map(|it| it.split_first()))
            .map(layout)
            .collect::<Result<_>>()
            .map(Self)
    }

    /// Fails unless the table has every declared column, with a type that fits.
    pub fn bind(&self, table: &Table) -> Result<Binding> {
        let name = table.name();
        let (layout, fields) = self.0.get(ANY_TABLE).or_else(|| self.0.get(&name.to_string())).ok_or_else(|| {
            Error::invalid_job(format!(
                "{name} has joined the job since it was submitted, so the sinks do not know it. Submit the job again \
                 from its last checkpoint"
            ))
        })?;
        let fields = fields.iter().map(|field| Ok((field.clone(), find(table, field)?)));
        let fields: Vec<_> = fields.collect::<Result<_>>()?;
        let key =
            BTreeSet::from_iter(fields.iter().filter(|(field, _)| field.is_key).map(|&(_, column)| column));
        if !key.is_empty() && key != table.key().iter().copied().collect() {
            return Err(Error::invalid_job(format!(
                "an upsert changelog goes by the declared key ({}), but the key of {name} is ({}). Declare that, or \
                 use the whole changelog",
                names(table, key),
                names(table, table.key().iter().copied()),
            )));
        }
        Ok(Binding { layout: *layout, fields, is_upsert: !key.is_empty() })
    }
}

fn find(table: &Table, field: &Field) -> Result<usize> {
    let (name, Field { name: column, ty, .. }) = (table.name(), field);
    let index = table.column_index(column).ok_or_else(|| {
        Error::invalid_job(format!(
            "column {column} is declared, but {name} has only {}. Case counts, and generated columns are not \
             captured: compute them in the query",
            names(table, 0..table.columns().len()),
        ))
    })?;
    let found = table.columns()[index].data_type();
    match ty.takes(&found) {
        true => Ok(index),
        false => Err(Error::invalid_job(format!(
            "column {column} of {name} cannot be read as {ty}. Declare it as {}",
            Type::of(&found)
        ))),
    }
}

fn names(table: &Table, columns: impl IntoIterator<Item = usize>) -> String {
    Vec::from_iter(columns.into_iter().map(|index| table.columns()[index].name())).join(", ")
}

/// For each column: the three parts of its table's name, its name, its type, whether it may be NULL, and
/// its place in the key or -1. A decimal's type comes with its precision and scale.
pub fn describe(table: &Table) -> impl Iterator<Item = String> {
    let name = table.name();
    table.columns().iter().enumerate().flat_map(move |(index, column)| {
        let (precision, scale) = match column.data_type() {
            gauss_cdc::DataType::Decimal { precision, scale } => (precision, scale),
            _ => (0, 0),
        };
        let place = table.key().iter().position(|&key| key == index).map_or(-1, usize::cast_signed);
        [
            name.database().to_owned(),
            name.schema().to_owned(),
            name.table().to_owned(),
            column.name().to_owned(),
            Type::of(&column.data_type()).to_string(),
            precision.to_string(),
            scale.to_string(),
            column.is_nullable().to_string(),
            place.to_string(),
        ]
    })
}
