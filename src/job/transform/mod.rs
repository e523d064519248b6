//! The `transform` blocks: which rule each has for which table.

mod condition;
mod names;
mod replace;
mod rule;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use chrono_tz::Tz;

pub use self::condition::{Conditions, WHERE_CONDITION};
pub use self::replace::Replace;
pub use self::rule::{MetadataKey, Rule};
use super::file::document::PluginBlock;
use crate::model::{Pattern, Result, TableName};

/// The transforms between a source and one sink. The default changes nothing.
#[derive(Clone, Debug, Default)]
pub struct Transforms {
    /// Each way that leads to the sink, in the order that changes take it. A table may get through only one.
    routes: Vec<Vec<Arc<TransformSpec>>>,
}

impl Transforms {
    pub(super) fn new(routes: Vec<Vec<Arc<TransformSpec>>>) -> Self {
        Self { routes: if matches!(&routes[..], [only] if only.is_empty()) { Vec::new() } else { routes } }
    }

    pub fn routes(&self) -> &[Vec<Arc<TransformSpec>>] {
        &self.routes
    }

    pub fn is_empty(&self) -> bool {
        self.routes.is_empty()
    }

    pub fn are_only_metadata(&self) -> bool {
        self.routes.iter().flatten().all(|spec| spec.name == "Metadata")
    }

    /// Whether two tables may arrive under one name.
    pub fn may_rename(&self) -> bool {
        self.routes.iter().flatten().any(|spec| matches!(spec.name, "TableMerge" | "TableRename"))
    }

    /// Equal for equal options, within one release; 0 if there is no transform.
    pub fn digest(&self) -> u32 {
        let digests = self.routes.iter().flat_map(|route| route.iter().map(|spec| spec.digest).chain([0]));
        crc32fast::hash(&Vec::from_iter(digests.flat_map(u32::to_le_bytes)))
    }
}

/// One block.
#[derive(Debug)]
pub struct TransformSpec {
    /// The plugin's name.
    pub name: &'static str,
    /// The block's own rule, and `table_match_regex`.
    general: Option<(Rule, Option<Pattern>)>,
    /// `table_transform`, by `table_path`.
    particular: HashMap<String, Vec<Rule>>,
    /// The source's `server-time-zone`.
    pub zone: Tz,
    digest: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum MatchMode {
    First,
    All,
}

impl TransformSpec {
    pub(super) fn parse(block: &PluginBlock, zone: Tz) -> Option<Self> {
        let Some(plugin) = rule::PLUGINS.iter().find(|it| it.name.eq_ignore_ascii_case(&block.name)) else {
            let names: Vec<_> = rule::PLUGINS.iter().map(|plugin| plugin.name).collect();
            return block.unknown("transform", &format!("one of {}", names.join(", ")));
        };
        let options = &block.options;
        let has_rule = plugin.options.iter().any(|name| options.has(name));
        let (pattern, entries) = (options.get("table_match_regex"), options.get("table_transform").blocks());
        let general = if has_rule || entries.is_empty() {
            let pattern = pattern.parse(Pattern::new);
            (plugin.parse)(options).map(|rule| (rule, pattern))
        } else {
            pattern.ignored("the block has no rule but those of `table_transform`");
            None
        };

        let modes = [("FIRST_MATCH", MatchMode::First), ("ALL_MATCH", MatchMode::All)];
        let mode = options.get("rule_match_mode").choice(&modes);
        let (mut particular, mut text) = (HashMap::<_, Vec<_>>::new(), format!("{zone}{general:?}"));
        for entry in &entries {
            let setting = entry.get("table_path").required();
            let (Some(path), Some(rule)) = (setting.name(), (plugin.parse)(entry)) else { continue };
            let rules = particular.entry(path.clone()).or_default();
            if rules.is_empty() || mode == Some(MatchMode::All) {
                text += &format!("{path:?}{rule:?}");
                rules.push(rule);
            } else if mode.is_none() {
                setting.error("repeats an earlier one; set rule_match_mode to FIRST_MATCH or ALL_MATCH");
            }
        }
        Some(Self { name: plugin.name, general, particular, zone, digest: crc32fast::hash(text.as_bytes()) })
    }

    /// The rules for a table, in order.
    pub fn rules(&self, table: &TableName) -> Result<&[Rule]> {
        if let Some(rules) = paths(table).iter().find_map(|path| self.particular.get(path)) {
            return Ok(rules);
        }
        Ok(match &self.general {
            Some((_, Some(pattern))) if !pattern.matches(&table.to_string())? => &[],
            Some((rule, _)) => std::slice::from_ref(rule),
            None => &[],
        })
    }

    /// The options that select none of these tables.
    pub fn idle_selectors(&self, tables: &[TableName]) -> Vec<String> {
        let known: HashSet<_> = tables.iter().flat_map(paths).collect();
        let idle = self.particular.keys().filter(|path| !known.contains(*path));
        let mut idle: Vec<_> = idle.map(|path| format!("table_path {path}")).collect();
        idle.sort();
        if let Some((_, Some(pattern))) = &self.general
            && !tables.iter().any(|table| pattern.matches(&table.to_string()).unwrap_or(true))
        {
            idle.push("table_match_regex".to_owned());
        }
        idle
    }
}

/// What `table_path` may call a table.
fn paths(table: &TableName) -> [String; 2] {
    [table.to_string(), TableName::new("", table.schema(), table.table()).to_string()]
}
