//! The options of the `Jdbc` sink.

use std::sync::Arc;
use std::time::Duration;

use super::jdbc_address::Naming;
use crate::job::{DatabaseSource, Endpoint, Feed, Inherited, JdbcAddress, Options, SourceSpec, Template};
use crate::model::TableName;

/// The `Jdbc` sink.
#[derive(Clone, Debug)]
pub struct JdbcSink {
    pub address: JdbcAddress,
    /// The job's source, if that is a database.
    pub source: Option<Endpoint>,
    /// The source's slot or consumer group.
    pub source_id: String,
    /// Every source of the job that this block gets changes from.
    pub feeds: Arc<[Feed]>,
    /// `shard_move_timeout_sec`: how long a row may wait for another shard to give up its key.
    pub move_timeout: Duration,
    /// The tables whose key the source's `primaryKeys` names.
    pub declared_keys: Vec<TableName>,
    /// The source's `schema-changes.enabled`.
    pub follows_schema: bool,
    /// The user's own statement, run instead of generated ones.
    pub query: Option<Template>,
    /// The target's schema; on MySQL, its database. `None` is the connection's default.
    pub schema: Option<Template>,
    /// The target's own name, with its prefix and suffix.
    pub table: Template,
    pub primary_keys: Vec<Template>,
    /// `field_ide`.
    pub case: NameCase,
    /// `create_index`: whether a new table gets its primary key.
    pub create_key: bool,
    /// Whether the server's own upsert may be used, rather than an update and an insert.
    pub native_upsert: bool,
    /// The most rows in one statement, at least 1.
    pub batch_size: usize,
    pub exactly_once: bool,
    /// Whether an empty value may become NULL on a server that cannot tell the two apart.
    pub empty_as_null: bool,
    /// `None` silences the target's triggers only along with its foreign keys.
    pub fire_triggers: Option<bool>,
    /// `mark_writes`: whether a job that reads the target can tell the sink's transactions from others.
    pub marks_writes: bool,
    /// Whether a column that the source drops stays in the target.
    pub keep_dropped_columns: bool,
    /// `copy_schema`: whether the target also gets the source's types, defaults, indexes and constraints.
    pub copies_schema: bool,
    /// `copy_schema_exclude`: the names of the indexes and constraints that it does not get.
    pub uncopied: Vec<String>,
    pub schema_save_mode: SchemaSaveMode,
    pub data_save_mode: DataSaveMode,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameCase {
    Original,
    Upper,
    Lower,
}

impl NameCase {
    pub fn apply(self, name: &str) -> String {
        match self {
            Self::Original => name.to_owned(),
            Self::Upper => name.to_uppercase(),
            Self::Lower => name.to_lowercase(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaSaveMode {
    Create,
    Recreate,
    Require,
    Ignore,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DataSaveMode {
    Append,
    Drop,
    RequireEmpty,
    Custom(Template),
}

const SCHEMA_SAVE_MODES: [(&str, SchemaSaveMode); 4] = [
    ("CREATE_SCHEMA_WHEN_NOT_EXIST", SchemaSaveMode::Create),
    ("RECREATE_SCHEMA", SchemaSaveMode::Recreate),
    ("ERROR_WHEN_SCHEMA_NOT_EXIST", SchemaSaveMode::Require),
    ("IGNORE", SchemaSaveMode::Ignore),
];

const CASES: [(&str, NameCase); 3] =
    [("ORIGINAL", NameCase::Original), ("UPPERCASE", NameCase::Upper), ("LOWERCASE", NameCase::Lower)];

/// The options that shape generated statements, and so mean nothing beside a `query`.
const GENERATING: [&str; 15] = [
    "copy_schema",
    "copy_schema_exclude",
    "schema",
    "table",
    "tablePrefix",
    "tableSuffix",
    "primary_keys",
    "field_ide",
    "create_index",
    "compatible_mode",
    "enable_upsert",
    "schema_save_mode",
    "data_save_mode",
    "custom_sql",
    "use_copy_statement",
];

impl JdbcSink {
    pub(in crate::job) fn parse(
        options: &Options,
        source: Option<&SourceSpec>,
        feeds: &Arc<[Feed]>,
        inherited: &Inherited,
    ) -> Option<Self> {
        let query = query(options);
        let database = options.get("database").template();
        let (schema, (schema_in_table, table)) = (options.get("schema"), target_name(options));
        let naming = match query {
            Some(_) => Naming::Query,
            None if schema.is_given() || schema_in_table.is_some() => Naming::Qualified,
            None => Naming::Default,
        };
        let address = JdbcAddress::parse(options, database.as_ref(), source, naming);
        let schema = if matches!(address, Some(JdbcAddress::MySql(_))) {
            schema.ignored("MySQL has no schemas; use `database`");
            database
        } else {
            schema.template()
        };
        let flag = |name, default| options.get(name).boolean().unwrap_or(default);
        let modes = [("postgresLow", false), ("postgres", true), ("mysql", true)];
        let has_upsert = options.get("compatible_mode").choice(&modes).unwrap_or(true);
        let primary_keys = options.get("primary_keys").list().into_iter().flatten();
        options_without_effect(options);
        let source_id = source.map(SourceSpec::id).unwrap_or_default().to_owned();
        let source = source.and_then(SourceSpec::database);
        let configs = source.iter().flat_map(|source| &source.table_configs);
        let follows_schema = source.is_some_and(|source| source.follows_schema);
        if !follows_schema {
            options
                .get("keep_dropped_columns")
                .ignored_if(true, "the source's `schema-changes.enabled` is not true");
        }
        Some(Self {
            copies_schema: query.is_none() && copies_schema(options, source.is_some(), feeds.len()),
            uncopied: options.get("copy_schema_exclude").list().unwrap_or_default(),
            source: source.map(|source| source.endpoint.clone()),
            source_id,
            feeds: Arc::clone(feeds),
            move_timeout: Duration::from_secs(
                options.get("shard_move_timeout_sec").number(0..=604_800).unwrap_or(30),
            ),
            declared_keys: configs
                .filter(|it| !it.primary_keys.is_empty())
                .map(|it| it.table.clone())
                .collect(),
            follows_schema,
            query,
            schema: schema.or(schema_in_table),
            table,
            primary_keys: primary_keys.map(Template::new).collect(),
            case: options.get("field_ide").choice(&CASES).unwrap_or(NameCase::Original),
            create_key: flag("create_index", true),
            native_upsert: flag("enable_upsert", true) && has_upsert,
            // To SeaTunnel, 0 means no limit.
            batch_size: match options.get("batch_size").number(0..=1_000_000) {
                Some(0) => usize::MAX,
                size => size.unwrap_or(1000),
            },
            exactly_once: exactly_once(options, inherited),
            empty_as_null: flag("empty_as_null", false),
            fire_triggers: options.get("fire_triggers").boolean(),
            marks_writes: marks_writes(options, address.as_ref(), source),
            keep_dropped_columns: flag("keep_dropped_columns", false) && follows_schema,
            schema_save_mode: (options.get("schema_save_mode").choice(&SCHEMA_SAVE_MODES))
                .unwrap_or(SchemaSaveMode::Create),
            data_save_mode: data_save_mode(options),
            address: address?,
        })
    }

    /// Whether the checkpoint commits with the data whatever the tables are like.
    pub fn keeps_checkpoint(&self) -> bool {
        self.exactly_once || self.query.is_some() || self.needs_records()
    }

    /// Whether the sink cannot do without `gauss_cdc_tables`.
    pub fn needs_records(&self) -> bool {
        self.follows_schema || self.copies_schema || self.has_siblings()
    }

    /// The job's other sources that write through this block.
    pub fn siblings(&self) -> impl Iterator<Item = &SourceSpec> {
        self.feeds.iter().map(|feed| &feed.source).filter(|source| source.id() != self.source_id)
    }

    pub fn has_siblings(&self) -> bool {
        self.feeds.len() > 1
    }

    /// Whether the sink alters its tables as the source's change.
    pub fn alters_tables(&self) -> bool {
        self.follows_schema && self.query.is_none() && self.schema_save_mode != SchemaSaveMode::Ignore
    }

    /// The schema of every target, if that does not depend on the table.
    pub fn fixed_schema(&self) -> Option<&str> {
        self.schema.as_ref().and_then(Template::fixed)
    }
}

fn exactly_once(options: &Options, inherited: &Inherited) -> bool {
    let setting = options.get("is_exactly_once");
    if inherited.exactly_once {
        setting.ignored_if(false, "the source's `exactly_once` turns it on");
    }
    inherited.exactly_once || setting.boolean() == Some(true)
}

/// A job that skips marked writes is one of two, so the other needs its marks.
fn marks_writes(options: &Options, address: Option<&JdbcAddress>, source: Option<&DatabaseSource>) -> bool {
    let setting = options.get("mark_writes");
    let is_mysql = matches!(address, Some(JdbcAddress::MySql(_)));
    let given = setting.boolean();
    if is_mysql && given == Some(true) {
        setting.error("is for PostgreSQL and openGauss: no job can read from MySQL");
    }
    given.unwrap_or(!is_mysql && source.is_some_and(|source| source.skips_marked))
}

fn copies_schema(options: &Options, is_from_database: bool, sources: usize) -> bool {
    let setting = options.get("copy_schema");
    let copies = setting.boolean() == Some(true);
    if copies && !is_from_database {
        setting.error("needs a database as the source, since messages have no schema but their columns");
    } else if copies && sources > 1 {
        setting.error("takes the schema of one source. Give each source a Jdbc block of its own");
    } else if copies
        && options.get("schema_save_mode").text().is_some_and(|mode| mode.eq_ignore_ascii_case("IGNORE"))
    {
        setting.error("alters tables, which `schema_save_mode = IGNORE` forbids. Leave one of them out");
    }
    copies
}

fn query(options: &Options) -> Option<Template> {
    let (query, generate) = (options.get("query"), options.get("generate_sink_sql"));
    match (generate.boolean(), query.is_given()) {
        (Some(false), false) => generate.error("is false, so `query` is required"),
        (Some(true), _) => query.ignored("`generate_sink_sql` is true"),
        (None, false) => {}
        (_, true) => {
            for name in GENERATING {
                options.get(name).ignored("`query` is given");
            }
            return query.template();
        }
    }
    None
}

/// The schema that `table` names, and the table. It is split before it is filled in, so that a dot in a source
/// table's name stays part of that name.
fn target_name(options: &Options) -> (Option<Template>, Template) {
    let text = |name| options.get(name).template().map(|template| template.as_str().to_owned());
    let affix = |name| options.get(name).text().filter(|affix| !affix.is_empty()).and_then(|_| text(name));
    let path = text("table").unwrap_or_else(|| "${table_name}".to_owned());
    let path = (path.replace("${table_full_name}", "${schema_name}.${table_name}"))
        .replace("${schema_full_name}", "${database_name}.${schema_name}");
    if path.ends_with('.') {
        options.get("table").error("must have a table's name after its last dot");
    }
    let mut in_placeholder = false;
    let mut parts = path.rsplit(move |character| {
        in_placeholder = (in_placeholder || character == '}') && character != '{';
        character == '.' && !in_placeholder
    });
    let table = [affix("tablePrefix"), parts.next().map(str::to_owned), affix("tableSuffix")];
    (parts.next().map(Template::new), Template::new(table.into_iter().flatten().collect::<String>()))
}

fn data_save_mode(options: &Options) -> DataSaveMode {
    let modes = [
        ("APPEND_DATA", Some(DataSaveMode::Append)),
        ("DROP_DATA", Some(DataSaveMode::Drop)),
        ("ERROR_WHEN_DATA_EXISTS", Some(DataSaveMode::RequireEmpty)),
        ("CUSTOM_PROCESSING", None),
    ];
    let sql = options.get("custom_sql");
    let mode = match options.get("data_save_mode").choice(&modes) {
        Some(None) => sql.required().template().map(DataSaveMode::Custom),
        other => {
            sql.ignored("`data_save_mode` is not CUSTOM_PROCESSING");
            other.flatten()
        }
    };
    mode.unwrap_or(DataSaveMode::Append)
}

fn options_without_effect(options: &Options) {
    // SeaTunnel requires it, and the URL says as much.
    options.get("driver").text();
    options.get("max_retries").ignored("set `job.retry.times` in `env`");
    options.get("auto_commit").ignored("the target commits once for each checkpoint");
    for name in ["xa_data_source_class_name", "max_commit_attempts", "transaction_timeout_sec"] {
        options.get(name).ignored("exactly-once needs no XA, since the checkpoint commits with the data");
    }
    for (name, unwanted, why) in [
        ("is_primary_key_updated", false, "a change of key is always followed"),
        ("support_upsert_by_insert_only", true, "a row that exists is always updated"),
        ("use_copy_statement", false, "new rows are always loaded in the fastest way"),
    ] {
        options.get(name).ignored_if(unwanted, why);
    }
    for (name, setting) in options.map("properties") {
        let name = name.to_lowercase();
        let is_for_tls = name.contains("ssl") || name.contains("certificate");
        if is_for_tls && setting.text().is_none_or(|value| value != "false") {
            setting.refused("give TLS settings in `url`");
        } else if name == "currentschema" {
            setting.refused("name the schema in `schema` or in `query`");
        } else {
            setting.ignored("there is no JDBC driver to pass it to");
        }
    }
}
