//! Reads the options of the `Opengauss-CDC` and `Postgres-CDC` sources.

use std::collections::HashSet;
use std::time::Duration;

use crate::decode::Plugin;
use crate::job::{
    ColumnSelection, Conditions, DatabaseSource, Endpoint, Form, Inherited, Options, PublicationMode,
    SplitOptions, StartupMode, TableConfig, TableSelection, TruncateMode, table_name,
};
use crate::model::{Pattern, TableName};
use crate::transform::sql::Query;

/// The longest name that the server keeps whole.
const MAX_NAME_BYTES: usize = 63;

impl DatabaseSource {
    pub(in crate::job) fn parse(options: &Options, inherited: &mut Inherited, form: Form) -> Option<Self> {
        let mut tables = TableSelection::parse(options);
        let endpoint = endpoint(options, tables.as_ref());
        if let (Some(tables), Some(endpoint)) = (&mut tables, &endpoint) {
            tables.place_in(&endpoint.database);
        }
        let (table_configs, own_conditions) = table_configs(options, tables.as_ref().zip(endpoint.as_ref()));

        // As in SeaTunnel, the `debezium` block has the last word on the slot.
        let slot = options.any(&["debezium.slot.name", "slot.name"]);
        let mode = options.get("startup.mode");
        let startup =
            mode.choice(&StartupMode::ALL.map(|mode| (mode.name(), mode))).unwrap_or(StartupMode::Initial);
        if startup == StartupMode::CommittedOffset && !slot.is_given() {
            mode.error("is committed-offset, which needs `slot.name` to name an existing slot");
        }
        if inherited.exactly_once && startup != StartupMode::Initial {
            mode.error("must be initial when `exactly_once` is true");
        }
        inherited.has_changes = startup != StartupMode::SnapshotOnly;

        let heartbeat_interval = options.debezium("heartbeat.interval.ms").millis(0);
        let heartbeat_query = options.debezium("heartbeat.action.query");
        if heartbeat_interval == Some(Duration::ZERO) {
            heartbeat_query.ignored("`heartbeat.interval.ms` is 0");
        }
        let publication_modes = [
            ("filtered", PublicationMode::Filtered),
            ("all_tables", PublicationMode::AllTables),
            ("disabled", PublicationMode::Disabled),
        ];
        let plugin = plugin(options);
        let [publication, publication_mode] =
            ["publication.name", "publication.autocreate.mode"].map(|name| options.debezium(name));
        let unrelated_origins = options.get("replication.unrelated-origins");
        if plugin != Plugin::Pgoutput {
            unrelated_origins.ignored("only pgoutput leaves out changes that have an origin");
            for setting in [&publication, &publication_mode] {
                setting.ignored("only pgoutput has publications");
            }
        }
        let skips_marked = options.get("skip-marked-writes");
        if startup == StartupMode::SnapshotOnly {
            skips_marked.ignored_if(true, "a snapshot has every row, whoever wrote it");
        }
        let default_slot = if form == Form::File { "seatunnel" } else { "gauss_cdc" };
        options_without_effect(options);
        refuse_debezium_filters(options);

        Some(Self {
            table_configs,
            columns: ColumnSelection::parse(options),
            conditions: Conditions::new(
                Conditions::parse_one(options),
                own_conditions,
                inherited.time_zone(),
            ),
            startup,
            slot: slot.parse(slot_name).unwrap_or_else(|| default_slot.to_owned()),
            drop_slot_on_stop: options.debezium("slot.drop.on.stop").boolean().unwrap_or(false),
            plugin,
            publication: publication.parse(publication_name),
            publication_mode: publication_mode
                .choice(&publication_modes)
                .unwrap_or(PublicationMode::Filtered),
            unrelated_origins: unrelated_origins.list().unwrap_or_default(),
            split: split(options),
            fetch_size: options
                .any(&["snapshot.fetch.size", "debezium.query.fetch.size"])
                .number(1..=100_000_000)
                .unwrap_or(1024),
            pool_size: options.get("connection.pool.size").number(1..=10_000).unwrap_or(20),
            require_full_identity: options.get("require-replica-identity-full").boolean().unwrap_or(true),
            truncates: TruncateMode::parse(options),
            heartbeat_interval: Some(heartbeat_interval.unwrap_or(Duration::from_secs(30)))
                .filter(|interval| !interval.is_zero()),
            heartbeat_query: heartbeat_query.name(),
            status_interval: options
                .debezium("status.update.interval.ms")
                .millis(1)
                .unwrap_or(Duration::from_secs(10)),
            discovery_interval: options
                .get("table-discovery.interval.ms")
                .millis(1)
                .unwrap_or(Duration::from_secs(2)),
            follows_schema: options.get("schema-changes.enabled").boolean().unwrap_or(false),
            skips_marked: skips_marked.boolean() == Some(true) && startup != StartupMode::SnapshotOnly,
            transforms: Vec::new(),
            standby: options.get("slot.standby").boolean().unwrap_or(false),
            required_standbys: required_standbys(options, endpoint.as_ref()),
            endpoint: Endpoint { needs_boolean_letters: plugin == Plugin::Mppdb, ..endpoint? },
            tables: tables?,
        })
    }
}

impl TruncateMode {
    /// Reads `truncate.handling.mode`.
    pub fn parse(options: &Options) -> Self {
        let modes = [("include", Self::Include), ("skip", Self::Skip), ("fail", Self::Fail)];
        options.debezium("truncate.handling.mode").choice(&modes).unwrap_or(Self::Include)
    }
}

/// The database is the one in the tables' names, else the one in `database-names`, else the URL's.
fn endpoint(options: &Options, tables: Option<&TableSelection>) -> Option<Endpoint> {
    let setting = options.get("database-names");
    let listed = setting.list().unwrap_or_default();
    let mut databases = tables.map(TableSelection::databases).unwrap_or_default();
    if databases.is_empty() {
        databases.extend(listed.iter().cloned());
    } else if let Some(missing) = databases.iter().find(|name| !listed.is_empty() && !listed.contains(name)) {
        setting.error(format_args!("does not list {missing}, which `table-names` uses"));
    }
    if databases.len() > 1 {
        let names = Vec::from_iter(databases.iter().map(String::as_str)).join(", ");
        options.error(format_args!(
            "the tables are in several databases ({names}), but a slot covers one; give each a source of its own"
        ));
    }

    let replication_port = options.get("replication.port").number(1..=u16::MAX);
    let narrowing = options.get("database-pattern");
    let pattern = narrowing.parse(Pattern::new);
    let endpoint = Endpoint::parse(options, databases.first().map(String::as_str))?;
    if pattern.is_some_and(|pattern| !pattern.matches(&endpoint.database).unwrap_or(false)) {
        narrowing.error(format_args!("does not match {}, the job's database", endpoint.database));
    }
    Some(Endpoint { replication_port, ..endpoint })
}

fn required_standbys(options: &Options, endpoint: Option<&Endpoint>) -> usize {
    let setting = options.get("require-standbys");
    let required = setting.number(0..=100).unwrap_or(0);
    let hosts =
        endpoint.map(|it| it.hosts.iter().map(|host| (&host.name, host.port)).collect::<HashSet<_>>());
    if required > 0 && hosts.is_some_and(|hosts| hosts.len() <= required) {
        setting.error(format_args!(
            "is {required}, so `url` must list at least {} hosts: the primary and its standbys",
            required + 1
        ));
    }
    required
}

/// Also returns the conditions that the entries have.
fn table_configs(
    options: &Options,
    job: Option<(&TableSelection, &Endpoint)>,
) -> (Vec<TableConfig>, Vec<(TableName, Query)>) {
    let (mut configs, mut conditions, mut configured) = (Vec::new(), Vec::new(), HashSet::new());
    for item in options.get("table-names-config").blocks() {
        let setting = item.get("table").required();
        let primary_keys = item.get("primaryKeys").list().unwrap_or_default();
        let split_column = item.get("snapshotSplitColumn").name();
        let condition = Conditions::parse_one(&item);
        let (Some(mut table), Some((tables, endpoint))) = (setting.parse(table_name), job) else { continue };
        if table.database.is_empty() {
            table.database.clone_from(&endpoint.database);
        }
        let mut seen = HashSet::new();
        if let Some(twice) = primary_keys.iter().find(|&name| !seen.insert(name)) {
            item.error(format_args!("`primaryKeys` lists {twice} twice"));
        }
        if configured.contains(&table) {
            setting.error(format_args!("names {table} a second time; merge the two entries"));
        } else if table.database != endpoint.database || !tables.matches(&table).unwrap_or(true) {
            match condition {
                // If the name is misspelt, the table that was meant would be delivered whole.
                Some(_) => setting.error(format_args!("names {table}, which the job does not capture")),
                None => setting.ignored(format_args!("the job does not capture {table}")),
            }
        } else {
            configured.insert(table.clone());
            conditions.extend(condition.map(|query| (table.clone(), query)));
            configs.push(TableConfig { table, primary_keys, split_column });
        }
    }
    (configs, conditions)
}

fn plugin(options: &Options) -> Plugin {
    let plugins = [
        ("pgoutput", Plugin::Pgoutput),
        ("mppdb_decoding", Plugin::Mppdb),
        ("decoderbufs", Plugin::Decoderbufs),
        ("wal2json", Plugin::Wal2json),
        ("wal2json_rds", Plugin::Wal2json),
        ("wal2json_streaming", Plugin::Wal2json),
        ("wal2json_rds_streaming", Plugin::Wal2json),
    ];
    let plugin = options.any(&["debezium.plugin.name", "decoding.plugin.name"]).choice(&plugins);
    let setting = options.get("parallel-decode-num");
    match (plugin.unwrap_or_default(), setting.number(1..=20)) {
        (Plugin::Mppdb, Some(workers @ 2..)) => Plugin::MppdbParallel { workers },
        (plugin, Some(2..)) => {
            setting.error("above 1 needs `decoding.plugin.name = mppdb_decoding`");
            plugin
        }
        (plugin, _) => plugin,
    }
}

fn split(options: &Options) -> SplitOptions {
    // These reach the server as bigint.
    const MOST: u64 = i64::MAX as u64;
    let default = SplitOptions::default();
    let bound = |end: &str| {
        let current = format!("chunk-key.even-distribution.factor.{end}-bound");
        options.any(&[&current, &format!("split-key.even-distribution.factor.{end}-bound")])
    };
    let (lower, upper) = (bound("lower"), bound("upper"));
    let split = SplitOptions {
        chunk_rows: options.get("snapshot.split.size").number(1..=MOST).unwrap_or(default.chunk_rows),
        lower_bound: lower.number(0.0..=f64::INFINITY).unwrap_or(default.lower_bound),
        upper_bound: upper.number(0.0..=f64::INFINITY).unwrap_or(default.upper_bound),
        sample_threshold: options
            .get("sample-sharding.threshold")
            .number(0..=MOST)
            .unwrap_or(default.sample_threshold),
        inverse_sampling_rate: options
            .get("inverse-sampling.rate")
            .number(1..=MOST)
            .unwrap_or(default.inverse_sampling_rate),
        allow_sampling: options.get("split.allow-sampling").boolean().unwrap_or(default.allow_sampling),
        enabled: options.get("enable_concurrent_read").boolean().unwrap_or(default.enabled),
    };
    if split.lower_bound > split.upper_bound {
        lower.warn("is above the upper bound, so no table is split evenly");
    }
    split
}

fn options_without_effect(options: &Options) {
    options.get("stop.mode").only(&["never"], "to end a job, use `job.mode = BATCH` or --until-caught-up");
    for end in ["startup", "stop"] {
        for name in ["timestamp", "specific-offset.file", "specific-offset.pos"] {
            options.get(&format!("{end}.{name}")).ignored("a slot is read from its own position");
        }
    }
    let readers = options.get("incremental.parallelism");
    readers.ignored_above_one("a slot has one reader; split the tables over several jobs instead");
    let always =
        "`schema-changes.enabled` follows every kind of change, since a copy that skips one goes wrong";
    options.get("schema-changes.include").ignored(always);
    options.get("schema-changes.exclude").ignored(always);
    options.get("debezium.snapshot.mode").ignored("use `startup.mode`");
    options.get("debezium.include.unknown.datatypes").ignored("every type is captured");
}

/// Each of these keeps data from the output, so to ignore it would publish that data.
fn refuse_debezium_filters(options: &Options) {
    for subject in ["table", "schema"] {
        for list in ["include.list", "exclude.list", "whitelist", "blacklist"] {
            let setting = options.debezium(&format!("{subject}.{list}"));
            setting.refused("choose tables with `table-names` or `table-pattern`");
        }
    }
    options.debezium("snapshot.select.statement.overrides").refused("choose rows with `where_condition`");
    options
        .debezium("skipped.operations")
        .only(&["none"], "every change is delivered, and `truncate.handling.mode` decides on truncates");
    for family in ["column.mask", "column.truncate", "debezium.column.mask", "debezium.column.truncate"] {
        for (_, setting) in options.map(family) {
            setting.refused("leave the column out with `column.exclude.list`");
        }
    }
}

fn slot_name(text: &str) -> Result<String, String> {
    let allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    if (1..=MAX_NAME_BYTES).contains(&text.len()) && text.bytes().all(allowed) {
        return Ok(text.to_owned());
    }
    Err(format!("must be 1 to {MAX_NAME_BYTES} lower-case letters, digits and underscores"))
}

fn publication_name(text: &str) -> Result<String, String> {
    if (1..=MAX_NAME_BYTES).contains(&text.len()) {
        return Ok(text.to_owned());
    }
    Err(format!("must be 1 to {MAX_NAME_BYTES} bytes long"))
}
