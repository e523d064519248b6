use std::collections::HashMap;

use super::{Result, Table};

/// Holds what is prepared once for each [`Table`], such as its quoted names and value writers.
#[derive(Debug)]
pub struct TableCache<T> {
    slots: HashMap<u64, usize>,
    prepared: Vec<T>,
    latest: Option<(u64, usize)>,
}

/// Every schema change and reconnect makes new tables, so a long run starts afresh now and then.
const CAPACITY: usize = 16_384;

impl<T> Default for TableCache<T> {
    fn default() -> Self {
        Self { slots: HashMap::new(), prepared: Vec::new(), latest: None }
    }
}

impl<T> TableCache<T> {
    /// What `prepare` made for this table, now or earlier.
    #[inline]
    pub fn get(&mut self, table: &Table, prepare: impl FnOnce() -> Result<T>) -> Result<&mut T> {
        let slot = match self.latest {
            Some((id, slot)) if id == table.serial() => slot,
            _ => self.look_up(table.serial(), prepare)?,
        };
        Ok(&mut self.prepared[slot])
    }

    fn look_up(&mut self, id: u64, prepare: impl FnOnce() -> Result<T>) -> Result<usize> {
        let slot = match self.slots.get(&id) {
            Some(&slot) => slot,
            None => {
                if self.prepared.len() == CAPACITY {
                    *self = Self::default();
                }
                self.prepared.push(prepare()?);
                self.slots.insert(id, self.prepared.len() - 1);
                self.prepared.len() - 1
            }
        };
        self.latest = Some((id, slot));
        Ok(slot)
    }
}
