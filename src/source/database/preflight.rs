//! Everything that must hold before a job creates anything, each problem with its fix.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::capture::Captured;
use super::survey::Survey;
use super::{generated, marks, origins, read_only};
use crate::coordinator::Progress;
use crate::decode::{Charset, Identity, Plugin};
use crate::job::{DatabaseSource, PublicationMode, StartupMode};
use crate::server::catalog::{Listed, Storage};
use crate::server::{Connection, Dialect, quote_identifier};
use crate::source::Finding;
use crate::transform::idle_options;

/// The OIDs of the tables that a running job has captured so far; `None` while it starts.
pub type Running<'a> = Option<&'a HashSet<u32>>;

/// The OIDs of the tables that these checkpoints know; `None` before the job's first run.
pub fn known_tables(sinks: &[Progress]) -> Option<HashSet<u32>> {
    let has_run = sinks.iter().any(|sink| sink.owner.is_some());
    has_run.then(|| sinks.iter().flat_map(Progress::tables).map(|(_, entry)| entry.oid).collect())
}

/// Returns all that is wrong. Once the job is running, a new table that is not ready is left out of
/// the survey with a warning: whoever created it may be about to set it up.
pub fn inspect(
    source: &DatabaseSource,
    connection: &Connection,
    survey: &mut Survey,
    running: Running<'_>,
) -> Vec<Finding> {
    match running {
        Some(_) => inspect_with(source, connection, survey, running, Absence::Warns),
        None => inspect_start(source, connection, survey, None),
    }
}

/// As [`inspect`], for a job that starts with these [`known_tables`]. A table that it names must exist.
pub fn inspect_start(
    source: &DatabaseSource,
    connection: &Connection,
    survey: &mut Survey,
    known: Option<&HashSet<u32>>,
) -> Vec<Finding> {
    let absence = if survey.slot.is_some() { Absence::FailsIfNamed } else { Absence::Fails };
    inspect_with(source, connection, survey, known, absence)
}

fn inspect_with(
    source: &DatabaseSource,
    connection: &Connection,
    survey: &mut Survey,
    known: Option<&HashSet<u32>>,
    absence: Absence,
) -> Vec<Finding> {
    let mut of_tables = Vec::new();
    let mut ready = Vec::new();
    let is_pattern = source.tables.named().is_empty();
    for table in &survey.tables {
        let is_new = known.is_none_or(|known| !known.contains(&table.listed.oid));
        let may_wait = is_new && is_pattern && known.is_some();
        let findings = of_table(source, connection.dialect(), survey, table, !is_new);
        match findings.iter().find(|finding| may_wait && finding.is_error()) {
            Some(error) => of_tables.push(Finding::warning(format!(
                "{} joins the job once this is fixed: {error}",
                table.name()
            ))),
            None => {
                of_tables.extend(findings);
                ready.push(Arc::clone(table));
            }
        }
    }
    survey.tables = ready;

    let mut findings = selection(source, &survey.listed, &survey.tables, absence);
    findings.extend(children_left_out(survey));
    if connection.is_pooled() {
        findings.push(Finding::warning(
            "the connection seems to go through a pooler. The job's settings, snapshots and locks last a session, \
             so anything but session pooling can give wrong values. Put the database's own host and port in the URL",
        ));
    }
    if source.startup != StartupMode::SnapshotOnly {
        findings.extend(server(source, connection, survey));
        findings.extend(slot(source, survey));
        findings.extend(publication(source, connection.dialect(), survey));
        findings.extend(generated::of_other_tables(source, survey));
        findings.extend(origins::of_server(source, survey));
        findings.extend(marks::findings(source, survey, known.is_none()));
    }
    findings.extend(read_only::findings(source, connection.dialect(), survey));
    findings.extend(of_tables);
    findings
}

fn of_table(
    source: &DatabaseSource,
    dialect: Dialect,
    survey: &Survey,
    table: &Captured,
    is_known: bool,
) -> Vec<Finding> {
    let mut findings = table.findings.clone();
    if source.startup.reads_tables() {
        findings.extend(readability(source, dialect, table));
    }
    if source.startup != StartupMode::SnapshotOnly {
        findings.extend(streamability(source, dialect, table, is_known));
        findings.extend(publishability(source, survey, table));
        findings.extend(generated::of_table(source, survey, table));
        findings.extend(origins::of_table(survey, table));
    }
    findings
}

/// A query of a table shows the rows of the tables that inherit from it. The job reads only its own.
fn children_left_out(survey: &Survey) -> Vec<Finding> {
    const MOST_NAMED: usize = 20;
    let listed: HashMap<_, _> = survey.listed.iter().map(|table| (table.oid, table)).collect();
    let selected: HashSet<_> = survey.selected.iter().map(|table| table.listed.oid).collect();
    let mut findings = Vec::new();
    for table in &survey.tables {
        let (mut pending, mut seen, mut names) = (table.listed.children.clone(), HashSet::new(), Vec::new());
        while let Some(oid) = pending.pop() {
            // A selected child has a warning of its own.
            if let Some(child) = listed.get(&oid).filter(|_| !selected.contains(&oid) && seen.insert(oid)) {
                names.push(child.readable());
                pending.extend(&child.children);
            }
        }
        names.sort();
        if names.len() > MOST_NAMED {
            let more = names.split_off(MOST_NAMED).len();
            names.push(format!("and {more} more"));
        }
        if !names.is_empty() {
            findings.push(Finding::warning(format!(
                "{} is captured without the rows of the tables that inherit from it: {}. To get those, add them to the job's tables",
                table.name(),
                names.join(", "),
            )));
        }
    }
    findings
}

/// What it means that a table does not exist.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Absence {
    Fails,
    /// A job that has run before may be waiting for the next table to match its pattern.
    FailsIfNamed,
    /// The slot of a running job may still hold changes of a table that was dropped.
    Warns,
}

/// What is wrong with the job's choice of tables.
pub fn selection(
    source: &DatabaseSource,
    listed: &[Listed],
    tables: &[Arc<Captured>],
    absence: Absence,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    for name in source.tables.named() {
        let spelled = |alike: fn(&str, &str) -> bool| {
            listed
                .iter()
                .find(|table| alike(&table.schema, name.schema()) && alike(&table.name, name.table()))
        };
        if spelled(|a, b| a == b).is_none() {
            let fix = match spelled(str::eq_ignore_ascii_case) {
                Some(table) => {
                    format!("Names are case-sensitive: did you mean {}.{}?", table.schema, table.name)
                }
                None => "Create it, or take it out of the job's tables".to_owned(),
            };
            let text = format!("table {name} does not exist. {fix}");
            findings.push(if absence == Absence::Warns {
                Finding::warning(text)
            } else {
                Finding::error(text)
            });
        }
    }
    if tables.is_empty() && source.tables.named().is_empty() {
        let text = match source.tables.has_pattern() {
            true => format!(
                "table-pattern matches no table. It must match all of {}.schema.table",
                source.endpoint.database,
            ),
            false => "the schemas in schema-names hold no table. Their names are case-sensitive".to_owned(),
        };
        findings.push(if absence == Absence::Fails { Finding::error(text) } else { Finding::warning(text) });
    }
    let columns = || {
        tables
            .iter()
            .flat_map(|table| table.description.columns.iter().map(|info| (table.name(), info.column.name())))
    };
    findings.extend(source.columns.idle_exclusions(columns).map(|pattern| {
        Finding::warning(format!(
            "column.exclude.list has `{pattern}`, which matches no captured schema.table.column and so hides nothing"
        ))
    }));
    let idle = idle_options(&source.transforms, tables.iter().map(|table| table.name()));
    findings.extend(idle.into_iter().map(Finding::warning));
    for config in &source.table_configs {
        if !tables.iter().any(|table| *table.name() == config.table) {
            findings.push(Finding::warning(format!(
                "table-names-config names {}, which the job does not capture",
                config.table
            )));
        }
    }
    findings
}

fn server(source: &DatabaseSource, connection: &Connection, survey: &Survey) -> Vec<Finding> {
    let (settings, dialect, plugin) = (&survey.settings, connection.dialect(), source.plugin);
    let mut findings = Vec::new();
    if settings.wal_level != "logical" {
        let fix = match settings.is_rds {
            true => "Set rds.logical_replication = 1 in the parameter group",
            false => "Run ALTER SYSTEM SET wal_level = 'logical';",
        };
        findings.push(Finding::error(format!(
            "wal_level is {}, and change capture needs logical. {fix} and restart the server",
            settings.wal_level,
        )));
    }
    if settings.lacks_rds_role {
        findings.push(Finding::error(format!(
            "user {0} may not stream changes. On Amazon RDS and Aurora, run GRANT rds_replication TO {0};",
            quote_identifier(&source.endpoint.user),
        )));
    }
    if survey.slot.is_none() && settings.free_slots <= 0 {
        findings.push(Finding::error(
            "the server has no free replication slot. Drop an unused one with pg_drop_replication_slot(), \
             or raise max_replication_slots and restart the server",
        ));
    }
    findings.extend(dialect.refusal_of(plugin).map(Finding::error));
    if plugin != Plugin::Pgoutput && Charset::for_server_encoding(connection.server_encoding()).is_none() {
        findings.push(Finding::error(format!(
            "{} sends text in the database's encoding, {}, which only the server can convert. Set decoding.plugin.name = pgoutput",
            plugin.name(),
            connection.server_encoding(),
        )));
    }
    if !dialect.streams_truncates() {
        findings.push(Finding::warning(
            "this server version does not stream TRUNCATE. A captured table that is truncated gets a new snapshot",
        ));
    }
    if !dialect.streams_past_ddl() {
        findings.push(Finding::warning(
            "this server version does not stream what a transaction writes after DDL, even on a temporary table. \
             A captured table that is written in that way gets a new snapshot",
        ));
    }
    if settings.slots_miss_standby {
        findings.push(Finding::warning(
            "enable_slot_log is off, so the slot does not reach the standby and a failover loses it. \
             Run gs_guc reload -D DATA_DIRECTORY -c 'enable_slot_log = on'",
        ));
    }
    let columns = || survey.tables.iter().flat_map(|captured| captured.table.columns());
    findings
        .extend(plugin.limits(|name| columns().any(|column| column.ty.name == name)).map(Finding::warning));
    if let Some(display) = &survey.parallel_display {
        let tables: Vec<_> = survey.tables.iter().map(|captured| &*captured.table).collect();
        findings.extend(display.problems(&source.endpoint.database, &tables).into_iter().map(Finding::error));
    }
    findings
}

fn slot(source: &DatabaseSource, survey: &Survey) -> Option<Finding> {
    let name = &source.slot;
    let text = match &survey.slot {
        None if source.startup == StartupMode::CommittedOffset => {
            format!(
                "slot {name} does not exist, and startup.mode = committed-offset needs it. Correct slot.name, or use another mode"
            )
        }
        Some(slot) if slot.database != source.endpoint.database => {
            format!(
                "slot {name} exists already, but not for database {}. Give this job its own slot.name",
                source.endpoint.database
            )
        }
        Some(slot) if slot.plugin != source.plugin.name() => format!(
            "slot {name} was made for the plugin {0}, not {1}. Set decoding.plugin.name = {0}, or give this job its own slot.name",
            slot.plugin,
            source.plugin.name(),
        ),
        _ => return None,
    };
    Some(Finding::error(text))
}

fn publication(source: &DatabaseSource, dialect: Dialect, survey: &Survey) -> Vec<Finding> {
    let Some(name) = &survey.publication_name else { return Vec::new() };
    let quoted = quote_identifier(name);
    let tables = || survey.tables.iter().map(|table| table.listed.readable()).collect::<Vec<_>>().join(", ");
    let options = match dialect.must_publish_generated() {
        true => " WITH (publish_generated_columns = stored)",
        false => "",
    };
    let create =
        || format!("Have an administrator run: CREATE PUBLICATION {quoted} FOR TABLE {}{options};", tables());
    let kinds = if dialect.streams_truncates() {
        "insert, update, delete, truncate"
    } else {
        "insert, update, delete"
    };
    let widen = format!("Run ALTER PUBLICATION {quoted} SET (publish = '{kinds}');");
    let problems = match (&survey.publication, source.publication_mode) {
        // Every publication from before openGauss 6.0 is like that.
        (Some(publication), _)
            if publication.all_rows && publication.lacks_truncates && dialect.is_opengauss() =>
        {
            return vec![Finding::warning(format!(
                "publication {name} leaves truncates out, so a table that is truncated gets a new snapshot. {widen}"
            ))];
        }
        (Some(publication), _) if !publication.all_rows || publication.lacks_truncates => vec![format!(
            "publication {name} leaves some kinds of change out. {widen} or name another with publication.name"
        )],
        (Some(_), _) => Vec::new(),
        (None, _) if survey.settings.is_standby => {
            vec![format!(
                "publication {name} does not exist, and must be created on the primary. {}",
                create()
            )]
        }
        (None, PublicationMode::Disabled) => {
            vec![format!(
                "publication {name} does not exist, and publication.autocreate.mode is disabled. {}",
                create()
            )]
        }
        (None, PublicationMode::AllTables) if !survey.settings.is_administrator => {
            vec![format!("only an administrator may publish all tables. {}", create())]
        }
        (None, PublicationMode::AllTables) => {
            let names: HashSet<_> = survey.without_identity.iter().collect();
            let unfit = survey.listed.iter().filter(|table| names.contains(&table.readable()));
            let problem = |table: &Listed| {
                format!(
                    "publishing all tables would make updates of {} fail. {} or set publication.autocreate.mode = filtered",
                    table.readable(),
                    generated::way_to_full_identity(table, true),
                )
            };
            unfit.map(problem).collect()
        }
        (None, PublicationMode::Filtered) => {
            let may = survey.settings.may_create_publication
                && survey.tables.iter().all(|table| table.description.may_publish);
            let why = "it takes CREATE on the database and ownership of the tables";
            Vec::from_iter((!may).then(|| {
                format!(
                    "user {} may not create publication {name}: {why}. {}",
                    source.endpoint.user,
                    create()
                )
            }))
        }
    };
    problems.into_iter().map(Finding::error).collect()
}

pub fn readability(source: &DatabaseSource, dialect: Dialect, table: &Captured) -> Vec<Finding> {
    let (name, sql_name, user) =
        (table.name(), table.listed.readable(), quote_identifier(&source.endpoint.user));
    let mut findings = Vec::new();
    if !table.description.may_select {
        findings.push(Finding::error(format!(
            "user {user} may not read {name}. Run GRANT USAGE ON SCHEMA {} TO {user}; GRANT SELECT ON {sql_name} TO {user};",
            quote_identifier(name.schema()),
        )));
    }
    if table.description.row_security {
        let right = dialect.right_to_all_rows();
        findings.push(Finding::error(format!(
            "row-level security would hide rows of {name} from the snapshot. Run ALTER ROLE {user} {right}; \
             or ALTER TABLE {sql_name} DISABLE ROW LEVEL SECURITY;"
        )));
    }
    if !table.split_key.is_empty() && !table.split_key_is_indexed {
        findings.push(Finding::warning(format!(
            "{name} has no index on ({0}), so it is read in a few large chunks. To speed that up: CREATE INDEX ON {sql_name} ({0});",
            table.split_key.columns(),
        )));
    }
    findings
}

fn streamability(
    source: &DatabaseSource,
    dialect: Dialect,
    table: &Captured,
    is_known: bool,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let key = table.table.key_names();
    let logs_key = table
        .identity_columns
        .as_ref()
        .is_none_or(|logged| !key.is_empty() && key.iter().all(|name| logged.contains(name)));
    for store in table.stores() {
        let name = store.readable();
        let fix = generated::way_to_full_identity(store, source.plugin == Plugin::Pgoutput);
        findings.extend(match store.storage {
            Storage::Unlogged => Some(format!("{name} is unlogged, so its changes never reach the WAL. Run ALTER TABLE {name} SET LOGGED; or leave it out")),
            Storage::ColumnStore => Some(format!("{name} is a column-store table, whose changes the server cannot stream. Leave it out, or use startup.mode = snapshot-only")),
            Storage::Foreign => Some(format!("{name} is a foreign table, whose changes never reach the WAL. Leave it out")),
            _ if store.identity == Identity::Full => None,
            _ if !logs_key => Some(format!("{name} has no key that the server logs, so its updates and deletes cannot be told apart. {fix}")),
            // A new partition does not inherit its identity. The stream stops if that comes to matter.
            _ if is_known && store.parent.is_some() => None,
            _ if source.require_full_identity => Some(format!(
                "{name} does not log old rows whole. {fix} or set require-replica-identity-full = false to get only their keys"
            )),
            _ => None,
        }.map(Finding::error));
    }
    if table.description.partitioned && !dialect.streams_partition_truncates() {
        findings.push(Finding::warning(format!(
            "{} is partitioned, and the server streams nothing for TRUNCATE, DROP or EXCHANGE PARTITION. \
             After one of those it gets a new snapshot, or after a DROP may show as stale until `gauss-cdc resnapshot`",
            table.name(),
        )));
    }
    findings
}

fn publishability(source: &DatabaseSource, survey: &Survey, table: &Captured) -> Option<Finding> {
    let (name, publication) = survey.publication_name.as_ref().zip(survey.publication.as_ref())?;
    let alter = format!("ALTER PUBLICATION {}", quote_identifier(name));
    let sql_name = table.listed.readable();
    if table.partitions.iter().chain([&table.listed]).any(|member| publication.narrowed.contains(&member.oid))
    {
        return Some(Finding::error(format!(
            "publication {name} filters the rows or columns of {sql_name}, so the stream would not match the snapshot. \
             Run {alter} DROP TABLE {sql_name}; {alter} ADD TABLE {sql_name};"
        )));
    }
    let may_add = source.publication_mode != PublicationMode::Disabled
        && !survey.settings.is_standby
        && table.description.may_publish
        && (publication.is_owned || survey.settings.is_administrator);
    let place = if survey.settings.is_standby { " on the primary" } else { "" };
    (!may_add && !publication.covers(&table.listed, &table.partitions)).then(|| {
        Finding::error(format!(
            "{sql_name} is not in publication {name}, and this job may not add it. Have its owner run{place}: \
             BEGIN; LOCK TABLE {sql_name} IN SHARE ROW EXCLUSIVE MODE; {alter} ADD TABLE {sql_name}; COMMIT;"
        ))
    })
}
