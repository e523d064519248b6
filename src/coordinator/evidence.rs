//! What the catalog said of a table, and what a difference from that means for a sink's rows.
//!
//! The stream carries no DDL, and only today's catalog can be read. But ids are never used again,
//! and every catalog row has the id of the transaction that wrote it, so DDL leaves a trace even if it
//! was undone. A rewrite gives the table a new file. One by `ALTER TABLE`, which may change values,
//! also gives it a new TOAST table; `VACUUM FULL`, `CLUSTER` and `TRUNCATE` keep the old one.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

/// Checkpoints store this. A *version* is the transaction that last wrote a row of the catalog.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// By attribute number, with those that the job leaves out.
    pub columns: BTreeMap<u32, Attribute>,
    /// How many attributes the table has ever had.
    pub attributes: u32,
    pub key: Vec<u32>,
    /// The constraints and indexes that keep the key unique.
    pub guards: BTreeSet<u32>,
    /// The table, or its partitions, by OID.
    pub stores: BTreeMap<u32, Store>,
    /// On openGauss, how many partitions it has ever had. There the stream does not say whose a row is.
    pub partitions_made: usize,
    /// A digest and the version of each enum label and composite type that its values print with.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub types: BTreeMap<u32, (u32, u64)>,
    /// The version of its name, if a time under another name would hide changes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<u64>,
    /// The version of the publication, and the OID of the entry for its schema or 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub publication: Option<(u64, u32)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Attribute {
    pub name: String,
    /// The type's OID, which is that of `text` for a `varchar` too.
    #[serde(rename = "type")]
    pub ty: u32,
    pub version: u64,
    /// The OID of its default, which a change of type replaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<u32>,
    /// Whether the value that it was added with is known, if the catalog still has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backfill: Option<bool>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub hidden: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Store {
    pub file: u32,
    /// 0 if it has none.
    pub toast: u32,
    pub version: u64,
    /// The version of a partition's link to its root.
    pub link: u64,
    /// As [`Evidence::name`], for a partition.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<u64>,
}

/// What the stream of one table may be silent about.
#[derive(Clone, Copy, Debug, Default)]
pub struct BlindSpots {
    pub truncates: bool,
    /// Nothing keeps the table from being made unlogged for a while.
    pub unlogged: bool,
    /// The job asks not to hear of rows that go wholesale.
    pub ignores_removals: bool,
}

/// Why the stream alone does not keep a sink's rows right. The text follows the table's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Harm {
    /// Changes were missed.
    Gap(String),
    /// The rows may have gone, by a truncate that the stream does not carry.
    Emptied(String),
    /// The rows may be right, but nothing proves it.
    Unproven(String),
    /// DDL changed the rows.
    Values(String),
    /// The job now asks for other rows.
    Edited(String),
}

impl Harm {
    pub fn cause(&self) -> &str {
        let (Self::Gap(cause)
        | Self::Emptied(cause)
        | Self::Unproven(cause)
        | Self::Values(cause)
        | Self::Edited(cause)) = self;
        cause
    }
}

/// openGauss forgets the version of a row that it freezes.
fn differs(old: u64, new: u64) -> bool {
    old != new && new >= 3
}

impl Evidence {
    pub fn digest(&self) -> u32 {
        crc32fast::hash(&serde_json::to_vec(self).unwrap_or_default())
    }

    /// The transactions that wrote what this rests on.
    pub fn versions(&self) -> impl Iterator<Item = u64> {
        let columns = self.columns.values().map(|column| column.version);
        let stores = self.stores.values().map(|store| store.version);
        let types = self.types.values().map(|&(_, version)| version);
        columns
            .chain(stores)
            .chain(types)
            .chain(self.name)
            .chain(self.publication.map(|(version, _)| version))
    }

    /// Whether `new` has other files or more attributes.
    pub fn is_reshaped(&self, new: &Self) -> bool {
        let files = |it: &Self| Vec::from_iter(it.stores.values().map(|store| store.file));
        self.attributes != new.attributes || files(self) != files(new)
    }

    fn lacks_stores_of<'a>(&'a self, new: &'a Self) -> impl Iterator<Item = &'a u32> {
        new.stores.keys().filter(|oid| !self.stores.contains_key(oid))
    }

    /// With the partitions and labels that `new` adds, if it adds any. Rows may come for those from now on.
    pub fn extended_by(&self, new: &Self) -> Option<Self> {
        let has_news = self.lacks_stores_of(new).next().is_some()
            || new.types.keys().any(|id| !self.types.contains_key(id));
        has_news.then(|| Self {
            stores: new.stores.clone().into_iter().chain(self.stores.clone()).collect(),
            types: new.types.clone().into_iter().chain(self.types.clone()).collect(),
            partitions_made: new.partitions_made,
            ..self.clone()
        })
    }

    /// The captured columns of `new`, each with what it was here.
    fn pairs<'a>(&'a self, new: &'a Self) -> impl Iterator<Item = (Option<&'a Attribute>, &'a Attribute)> {
        new.columns
            .iter()
            .filter(|(_, column)| !column.hidden)
            .map(|(id, column)| (self.columns.get(id), column))
    }

    /// A column that was left out and no longer is, with its old name and its new.
    pub fn revealed<'a>(&'a self, new: &'a Self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.pairs(new).filter_map(|(old, new)| Some((&*old.filter(|old| old.hidden)?.name, &*new.name)))
    }

    /// The harm that is plain at once. `filled` are the partitions that had rows when they were attached.
    pub fn harm(&self, new: &Self, blind: BlindSpots, filled: &BTreeSet<u32>) -> Option<Harm> {
        let republished = self
            .publication
            .zip(new.publication)
            .is_some_and(|(old, new)| differs(old.0, new.0) || old.1 != new.1);
        if republished {
            return Some(Harm::Gap(
                "is in a publication that was altered, so changes may have been missed".into(),
            ));
        }
        let names = self.stores.iter().filter_map(|(oid, old)| old.name.zip(new.stores.get(oid)?.name));
        let renamed = names.chain(self.name.zip(new.name)).any(|(old, new)| differs(old, new));
        let values =
            self.changed_column(new).or_else(|| self.moved_rows(new, blind, filled)).map(Harm::Values);
        let unproven = match () {
            () if renamed => {
                Some("may have had another name for a while, and its changes under that name were missed")
            }
            () if new.partitions_made > self.partitions_made + self.lacks_stores_of(new).count()
                && !blind.ignores_removals =>
            {
                Some("may have had a partition for a while, with rows that went with it")
            }
            () if !self.keeps_key(new) => Some("has another key, or went without its key for a while"),
            () => None,
        };
        values.or(unproven.map(|cause| Harm::Unproven(cause.into())))
    }

    /// The harm to a sink that cannot add a column to the rows that it holds, or rename one.
    pub fn harm_to_whole_rows(&self, new: &Self) -> Option<Harm> {
        let cause = self.pairs(new).find_map(|(old, new @ Attribute { name, .. })| match old {
            Some(old) => {
                (old.name != *name).then(|| format!("has a column {name} that older rows call {}", old.name))
            }
            None => {
                new.backfill.map(|_| format!("has a new column {name} with a default, which older rows lack"))
            }
        });
        cause.map(Harm::Values)
    }

    fn changed_column(&self, new: &Self) -> Option<String> {
        let is_redefined = |(id, &(digest, version)): (_, &(u32, u64))| {
            new.types.get(id).is_some_and(|&(other, later)| other != digest || differs(version, later))
        };
        if self.types.iter().any(is_redefined) {
            return Some(
                "has a column whose enum or composite type was altered, so its values read differently"
                    .into(),
            );
        }
        let names: BTreeSet<_> =
            self.columns.values().filter(|old| !old.hidden).map(|old| &old.name).collect();
        self.pairs(new).find_map(|(old, new @ Attribute { name, .. })| match old {
            Some(old) if old.hidden => {
                Some(format!("has a column {name} that was left out before, and that older rows lack"))
            }
            Some(old) if old.ty != new.ty => Some(format!("has a column {name} whose type was changed")),
            _ if old.is_none_or(|old| old.name != *name) && names.contains(name) => Some(reused_name(name)),
            None if new.backfill == Some(false) => {
                Some(format!("has a new column {name}, whose value for older rows cannot be told"))
            }
            _ => None,
        })
    }

    fn moved_rows(&self, new: &Self, blind: BlindSpots, filled: &BTreeSet<u32>) -> Option<String> {
        let is_gone = |(oid, old): (_, &Store)| new.stores.get(oid).is_none_or(|new| old.link != new.link);
        if self.lacks_stores_of(new).any(|oid| filled.contains(oid)) {
            Some("has a new partition that came with rows".into())
        } else if self.stores.iter().any(is_gone) && !blind.ignores_removals {
            Some("has lost a partition, with its rows".into())
        } else {
            None
        }
    }

    fn keeps_key(&self, new: &Self) -> bool {
        // Widening a column makes its indexes anew, under one lock.
        let is_altered =
            |id| self.columns.get(id).map(|it| it.version) != new.columns.get(id).map(|it| it.version);
        let is_guarded = self.guards.is_empty()
            || !self.guards.is_disjoint(&new.guards)
            || (!new.guards.is_empty() && self.key.iter().any(is_altered));
        BTreeSet::from_iter(&self.key) == BTreeSet::from_iter(&new.key) && is_guarded
    }

    /// The harm of a rewrite, which can be told only once the stream has shown its truncates. The last of
    /// those was by transaction `truncated`.
    pub fn harm_of_rewrite(&self, new: &Self, blind: BlindSpots, truncated: Option<u64>) -> Option<Harm> {
        let stores = self.stores.iter().filter_map(|(oid, old)| Some((old, new.stores.get(oid)?)));
        let is_emptied = |new: &Store| truncated.is_some_and(|xid| xid as u32 == new.version as u32);
        let rewritten: Vec<_> =
            stores.filter(|(old, new)| old.file != new.file && !is_emptied(new)).collect();
        let is_altered = rewritten.iter().any(|(old, new)| old.toast != new.toast);
        let may_be_altered = is_altered || rewritten.iter().any(|(old, _)| old.toast == 0);
        let converted = self.pairs(new).find_map(|(old, new @ Attribute { name, .. })| match old {
            Some(old)
                if may_be_altered
                    && old.version != new.version
                    && (old.default.is_none() || old.default != new.default) =>
            {
                Some(format!("was rewritten, perhaps with other values in column {name}"))
            }
            None if new.backfill.is_none() => Some(format!(
                "was rewritten, so the value that older rows have in its new column {name} cannot be told"
            )),
            _ => None,
        });
        match converted {
            _ if rewritten.is_empty() => None,
            Some(cause) => Some(Harm::Values(cause)),
            None if blind.unlogged && is_altered => Some(Harm::Gap(
                "was rewritten, as by SET UNLOGGED and back, so changes may have been missed".into(),
            )),
            None if blind.ignores_removals => None,
            None if blind.truncates => Some(Harm::Emptied(
                "was rewritten, perhaps by a TRUNCATE or an EXCHANGE that is not streamed".into(),
            )),
            None => (blind.unlogged && may_be_altered)
                .then(|| Harm::Unproven("was rewritten, perhaps by SET UNLOGGED and back".into())),
        }
    }
}

pub fn reused_name(name: &str) -> String {
    format!("has a column {name} that has taken the name of another")
}
