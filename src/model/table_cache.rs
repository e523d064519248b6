use std::collections::{HashMap, VecDeque};

use super::{Result, Table, TableName};

/// Holds what is prepared once for each [`Table`], such as its quoted names and value writers.
#[derive(Debug)]
pub struct TableCache<T> {
    slots: HashMap<u64, usize>,
    /// The tables of each source table, the oldest first.
    versions: HashMap<TableName, VecDeque<Version>>,
    prepared: Vec<T>,
    columns: usize,
    latest: Option<(u64, usize)>,
}

#[derive(Debug)]
struct Version {
    serial: u64,
    columns: usize,
}

/// Every schema change and reconnect makes a new table. Only partitions go back to an older one.
const MAX_VERSIONS: usize = 8;

/// Names may come and go too, so a long run starts afresh now and then.
const MAX_TABLES: usize = 16_384;
const MAX_COLUMNS: usize = 1 << 20;

impl<T> Default for TableCache<T> {
    fn default() -> Self {
        Self {
            slots: HashMap::new(),
            versions: HashMap::new(),
            prepared: Vec::new(),
            columns: 0,
            latest: None,
        }
    }
}

impl<T> TableCache<T> {
    /// What `prepare` made for this table, now or earlier.
    #[inline]
    pub fn get(&mut self, table: &Table, prepare: impl FnOnce() -> Result<T>) -> Result<&mut T> {
        let slot = match self.latest {
            Some((serial, slot)) if serial == table.serial() => slot,
            _ => self.look_up(table, prepare)?,
        };
        Ok(&mut self.prepared[slot])
    }

    fn look_up(&mut self, table: &Table, prepare: impl FnOnce() -> Result<T>) -> Result<usize> {
        let slot = match self.slots.get(&table.serial()) {
            Some(&slot) => slot,
            None => self.add(table, prepare()?),
        };
        self.latest = Some((table.serial(), slot));
        Ok(slot)
    }

    fn add(&mut self, table: &Table, prepared: T) -> usize {
        if self.prepared.len() == MAX_TABLES || self.columns > MAX_COLUMNS {
            *self = Self::default();
        }
        let versions = self.versions.entry(table.source_name().clone()).or_default();
        versions.push_back(Version { serial: table.serial(), columns: table.columns().len() });
        self.columns += table.columns().len();
        let oldest = if versions.len() > MAX_VERSIONS { versions.pop_front() } else { None };
        self.columns -= oldest.as_ref().map_or(0, |oldest| oldest.columns);
        let freed = oldest.and_then(|oldest| self.slots.remove(&oldest.serial));
        let slot = freed.unwrap_or(self.prepared.len());
        match self.prepared.get_mut(slot) {
            Some(old) => *old = prepared,
            None => self.prepared.push(prepared),
        }
        self.slots.insert(table.serial(), slot);
        slot
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::sample::table;

    #[test]
    fn only_the_last_versions_of_a_table_are_kept() {
        let (mut cache, other) = (TableCache::default(), table("other", &[("id", "int4")]));
        cache.get(&other, || Ok(1000)).unwrap();
        let versions: Vec<_> = (0..100).map(|_| table("t", &[("id", "int4")])).collect();
        for (number, version) in versions.iter().enumerate().chain(versions.iter().enumerate().rev()) {
            assert_eq!(*cache.get(version, || Ok(number)).unwrap(), number);
        }
        assert_eq!((cache.prepared.len(), cache.columns), (1 + MAX_VERSIONS, 1 + MAX_VERSIONS));
        assert_eq!(*cache.get(&other, || Ok(0)).unwrap(), 1000);
    }
}
