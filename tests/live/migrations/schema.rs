//! Seeded migrations of a small schema, with writes that fit it.

use fastrand::Rng;

use crate::support::*;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Type {
    Int,
    Bigint,
    Text,
    Varchar(u32),
    Numeric,
    Timestamp,
    Mood,
}

#[derive(Clone)]
struct Column {
    name: String,
    ty: Type,
    required: bool,
}

#[derive(Clone)]
pub struct Table {
    pub name: String,
    /// The first two are integers, of which the key has none, the first or both.
    columns: Vec<Column>,
    key: usize,
    constraint: String,
    /// The numbers of its partitions, each for a range of the second column; `None` if it is not partitioned.
    partitions: Option<Vec<u32>>,
}

#[derive(Clone)]
pub struct Schema {
    pub tables: Vec<Table>,
    moods: Vec<String>,
    /// Makes names, keys and values unique.
    counter: u32,
    is_opengauss: bool,
}

impl Type {
    fn sql(self) -> String {
        match self {
            Self::Varchar(length) => return format!("varchar({length})"),
            Self::Int => "int",
            Self::Bigint => "bigint",
            Self::Text => "text",
            Self::Numeric => "numeric(12, 2)",
            Self::Timestamp => "timestamp",
            Self::Mood => "mood",
        }
        .to_owned()
    }
}

impl Table {
    pub fn column_names(&self) -> Vec<&str> {
        self.columns.iter().map(|column| &*column.name).collect()
    }

    fn definition(&self) -> String {
        let column = |it: &Column| {
            format!("{} {}{}", it.name, it.ty.sql(), if it.required { " NOT NULL" } else { "" })
        };
        let key = (self.key > 0).then(|| self.key_clause());
        Vec::from_iter(self.columns.iter().map(column).chain(key)).join(", ")
    }

    fn key_clause(&self) -> String {
        format!("CONSTRAINT {} PRIMARY KEY ({})", self.constraint, self.column_names()[..self.key].join(", "))
    }
}

impl Schema {
    /// The job takes the tables whose names begin with `m_`.
    pub async fn create(db: &Database, rng: &mut Rng) -> Self {
        let is_opengauss = db.server.is_opengauss();
        let mut schema =
            Self { tables: Vec::new(), moods: vec!["calm".into(), "glad".into()], counter: 10, is_opengauss };
        db.execute("CREATE TYPE mood AS ENUM ('calm', 'glad')").await;
        let can_partition = is_opengauss || db.server.major_version().await >= 13;
        for (name, key, is_partitioned) in [("m_a", 1, false), ("m_b", 0, false), ("m_p", 2, true)] {
            let types = [Type::Int, Type::Int, Type::Varchar(30), Type::Text, Type::Mood];
            let column = |(ty, place)| Column { name: format!("c{place}"), ty, required: place < 3 };
            let columns = types.into_iter().zip(0..).take(if key == 0 { 3 } else { 5 }).map(column).collect();
            let partitions = (is_partitioned && can_partition).then(|| vec![1]);
            let table =
                Table { name: name.into(), columns, key, constraint: format!("{name}_key"), partitions };
            let clause = match (&table.partitions, is_opengauss) {
                (None, _) => "",
                (Some(_), true) => "PARTITION BY RANGE (c1) (PARTITION part1 VALUES LESS THAN (2))",
                (Some(_), false) => {
                    "PARTITION BY RANGE (c1); CREATE TABLE part1 PARTITION OF m_p FOR VALUES FROM (1) TO (2); ALTER TABLE part1 REPLICA IDENTITY FULL"
                }
            };
            db.execute(&format!(
                "CREATE TABLE {name} ({}) {clause}; ALTER TABLE {name} REPLICA IDENTITY FULL",
                table.definition()
            ))
            .await;
            schema.tables.push(table);
        }
        for _ in 0..12 {
            db.execute(&schema.write(rng)).await;
        }
        schema
    }

    fn next(&mut self) -> u32 {
        self.counter += 1;
        self.counter
    }

    fn value(&mut self, rng: &mut Rng, ty: Type) -> String {
        let number = self.next();
        match ty {
            Type::Int | Type::Bigint => number.to_string(),
            Type::Text | Type::Varchar(_) => format!("'v{number}'"),
            Type::Numeric => format!("{number}.25"),
            Type::Timestamp => format!("timestamp '2020-01-01 00:00:00' + interval '{number} seconds'"),
            Type::Mood => format!("'{}'", rng.choice(&self.moods).unwrap()),
        }
    }

    fn row(&mut self, rng: &mut Rng, table: &Table, partition: Option<u32>) -> String {
        let second = partition.or_else(|| rng.choice(table.partitions.as_ref()?).copied()).unwrap_or(1);
        let mut values = vec![self.next().to_string(), second.to_string()];
        for column in &table.columns[2..] {
            values.push(if !column.required && rng.u8(..5) == 0 {
                "NULL".into()
            } else {
                self.value(rng, column.ty)
            });
        }
        format!("({})", values.join(", "))
    }

    pub fn write(&mut self, rng: &mut Rng) -> String {
        let index = rng.usize(..self.tables.len());
        self.write_to(rng, index)
    }

    fn write_to(&mut self, rng: &mut Rng, index: usize) -> String {
        let table = self.tables[index].clone();
        let (name, id, some) =
            (&table.name, &table.columns[0].name, format!("{} % 5 = {}", table.columns[0].name, rng.u8(..5)));
        let (first, second) = (self.row(rng, &table, None), self.row(rng, &table, None));
        let insert = format!("INSERT INTO {name} VALUES {first}, {second}");
        match (rng.u8(..8), rng.choice(&table.columns[2..])) {
            (0..3, Some(column)) => format!(
                "UPDATE {name} SET {} = {} WHERE {some}; {insert}",
                column.name,
                self.value(rng, column.ty)
            ),
            (3, _) => format!("DELETE FROM {name} WHERE {some}"),
            (4, _) => format!("UPDATE {name} SET {id} = -{id} WHERE {some}"),
            // Rows that a later key would take for one.
            (5, _) if table.key == 0 => {
                let twin = first[1..].split(',').next().unwrap();
                format!(
                    "{insert}, {first}; DELETE FROM {name} WHERE ctid = (SELECT ctid FROM {name} WHERE {id} = {twin} LIMIT 1)"
                )
            }
            _ => insert,
        }
    }

    /// The statements of one migration, each a transaction.
    pub fn migrate(&mut self, rng: &mut Rng) -> Vec<String> {
        loop {
            let index = rng.usize(..self.tables.len());
            let drawn = match rng.u8(..10) {
                0..6 => self.alter_column(rng, index).map(|sql| vec![sql]),
                _ if self.tables[index].partitions.is_some() => self.alter_partitions(rng, index),
                _ => self.alter_table(rng, index),
            };
            let Some(mut statements) = drawn else { continue };
            // Often the same transaction goes on to write.
            if let Some(last) =
                statements.last_mut().filter(|it| it.starts_with("ALTER TABLE") && rng.u8(..3) == 0)
            {
                *last = format!("{last}; {}", self.write_to(rng, index));
            }
            return statements;
        }
    }

    fn alter_column(&mut self, rng: &mut Rng, index: usize) -> Option<String> {
        let (fresh, count) = (format!("c{}", self.next()), self.tables[index].columns.len());
        let alter = format!("ALTER TABLE {}", self.tables[index].name);
        let ty = rng.choice([Type::Int, Type::Text, Type::Varchar(30), Type::Numeric, Type::Mood]).unwrap();
        let (constant, place) = (self.value(rng, ty), rng.usize(2..count));
        let columns = &mut self.tables[index].columns;
        let Column { name, ty: old, required } = columns[place].clone();
        let mut add = |name: &str, ty: Type, required: bool, rest: &str| {
            columns.push(Column { name: name.to_owned(), ty, required });
            format!("{alter} ADD COLUMN {name} {} {rest}", ty.sql())
        };
        let kind = rng.u8(..14);
        Some(match kind {
            0..4 if count > 7 => return None,
            0 => add(&fresh, ty, false, ""),
            1 => add(&fresh, ty, true, &format!("NOT NULL DEFAULT {constant}")),
            2 => add(&fresh, Type::Int, false, "DEFAULT (random() * 1000)::int"),
            3 => add(&fresh, Type::Timestamp, false, "DEFAULT now()"),
            4 => {
                let sql = format!("{alter} DROP COLUMN {name}; {}", add(&name, old, false, ""));
                columns.remove(place);
                sql
            }
            5 | 6 if count > 3 => format!("{alter} DROP COLUMN {}", columns.remove(place).name),
            7 | 8 => {
                let place = if rng.u8(..6) == 0 { 0 } else { place };
                format!(
                    "{alter} RENAME COLUMN {} TO {fresh}",
                    std::mem::replace(&mut columns[place].name, fresh.clone())
                )
            }
            9 if place > 2 => {
                let other = std::mem::replace(&mut columns[2].name, name.clone());
                columns[place].name.clone_from(&other);
                let renames = [(&name, &fresh), (&other, &name), (&fresh, &other)];
                renames.map(|(from, to)| format!("{alter} RENAME COLUMN {from} TO {to}")).join("; ")
            }
            10 | 11 => {
                let (ty, using) = match old {
                    Type::Varchar(length) => (Type::Varchar(length + 10), String::new()),
                    Type::Int if kind == 10 => (Type::Bigint, String::new()),
                    Type::Text if kind == 10 => (Type::Text, format!("USING upper({name})")),
                    Type::Text => (Type::Int, format!("USING length({name})")),
                    _ => (Type::Text, format!("USING 'x' || {name}::text")),
                };
                columns[place].ty = ty;
                let default = if using.is_empty() {
                    String::new()
                } else {
                    format!("{alter} ALTER COLUMN {name} DROP DEFAULT; ")
                };
                format!("{default}{alter} ALTER COLUMN {name} TYPE {} {using}", ty.sql())
            }
            12 if required => {
                columns[place].required = false;
                format!("{alter} ALTER COLUMN {name} DROP NOT NULL")
            }
            13 if rng.bool() => {
                self.moods.push(fresh.clone());
                format!("ALTER TYPE mood ADD VALUE '{fresh}'")
            }
            13 => format!(
                "ALTER TYPE mood RENAME VALUE '{}' TO '{fresh}'",
                std::mem::replace(&mut self.moods[0], fresh.clone())
            ),
            _ => return None,
        })
    }

    fn alter_table(&mut self, rng: &mut Rng, index: usize) -> Option<Vec<String>> {
        let (number, other) = (self.next(), self.tables[1 - index.min(1)].name.clone());
        let table = &mut self.tables[index];
        let (name, old_key) = (table.name.clone(), (table.key > 0).then(|| table.constraint.clone()));
        Some(match rng.u8(..10) {
            0..3 => {
                (table.key, table.constraint) = ((table.key + rng.usize(1..3)) % 3, format!("key{number}"));
                let drop = old_key.map(|old| format!("ALTER TABLE {name} DROP CONSTRAINT {old}"));
                drop.into_iter()
                    .chain((table.key > 0).then(|| format!("ALTER TABLE {name} ADD {}", table.key_clause())))
                    .collect()
            }
            3 => {
                table.name = format!("m_{number}");
                vec![format!("ALTER TABLE {name} RENAME TO {}", table.name)]
            }
            4 if index < 2 => {
                (self.tables[index].name, self.tables[1 - index].name) = (other.clone(), name.clone());
                let renames = [(&*name, "aside"), (&other, &name), ("aside", &other)];
                vec![renames.map(|(from, to)| format!("ALTER TABLE {from} RENAME TO {to}")).join("; ")]
            }
            5 => {
                let kept = table.column_names()[..3].join(", ");
                table.columns.truncate(3);
                table.columns.push(Column { name: format!("c{number}"), ty: Type::Int, required: false });
                table.constraint = format!("key{number}");
                vec![
                    format!(
                        "CREATE TABLE rebuilt ({}); ALTER TABLE rebuilt REPLICA IDENTITY FULL",
                        table.definition()
                    ),
                    format!(
                        "INSERT INTO rebuilt SELECT {kept}, 7 FROM {name}; DROP TABLE {name}; ALTER TABLE rebuilt RENAME TO {name}"
                    ),
                ]
            }
            6 => vec![format!("CREATE INDEX index{number} ON {name} ({})", table.columns[1].name)],
            7 => vec![format!("VACUUM FULL {name}")],
            8 => vec![format!("CLUSTER {name} USING {}", old_key?)],
            9 => vec![format!("TRUNCATE {name}")],
            _ => return None,
        })
    }

    fn alter_partitions(&mut self, rng: &mut Rng, index: usize) -> Option<Vec<String>> {
        let (new, table) = (self.next(), self.tables[index].clone());
        let (root, old) = (&table.name, *rng.choice(table.partitions.as_ref()?)?);
        let (row, old_row) = (self.row(rng, &table, Some(new)), self.row(rng, &table, Some(old)));
        let partitions = self.tables[index].partitions.as_mut()?;
        let kind = rng.u8(..5);
        match kind {
            0 | 1 if partitions.len() < 4 => partitions.push(new),
            2 | 3 if partitions.len() > 1 => {
                partitions.retain(|&it| it != old || (self.is_opengauss && kind == 3))
            }
            4 => {}
            _ => return None,
        }
        let (range, full) = (
            format!("FOR VALUES FROM ({new}) TO ({new} + 1)"),
            format!("ALTER TABLE part{new} REPLICA IDENTITY FULL"),
        );
        Some(match (kind, self.is_opengauss) {
            (0, false) => vec![format!("CREATE TABLE part{new} PARTITION OF {root} {range}; {full}")],
            (1, false) => vec![
                format!("CREATE TABLE part{new} (LIKE {root}); {full}; INSERT INTO part{new} VALUES {row}"),
                format!("ALTER TABLE {root} ATTACH PARTITION part{new} {range}"),
            ],
            (2, false) => vec![format!("DROP TABLE part{old}")],
            (3, false) => vec![
                format!("ALTER TABLE {root} DETACH PARTITION part{old}"),
                format!("DROP TABLE part{old}"),
            ],
            (_, false) => vec![format!("TRUNCATE part{old}")],
            (0 | 1, true) => {
                vec![format!("ALTER TABLE {root} ADD PARTITION part{new} VALUES LESS THAN ({})", new + 1)]
            }
            (2, true) => vec![format!("ALTER TABLE {root} DROP PARTITION part{old} UPDATE GLOBAL INDEX")],
            (3, true) => vec![
                format!(
                    "CREATE TABLE spare ({}); INSERT INTO spare VALUES {old_row}",
                    Table { constraint: "spare_key".into(), ..table.clone() }.definition()
                ),
                // The server refuses tables whose columns have different pasts.
                format!(
                    "BEGIN EXECUTE IMMEDIATE 'ALTER TABLE {root} EXCHANGE PARTITION (part{old}) WITH TABLE spare UPDATE GLOBAL INDEX'; EXCEPTION WHEN OTHERS THEN NULL; END;"
                ),
                "DROP TABLE spare".into(),
            ],
            (_, true) => vec![format!("ALTER TABLE {root} TRUNCATE PARTITION part{old} UPDATE GLOBAL INDEX")],
        })
    }
}
