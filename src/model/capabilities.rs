/// What a [`Sink`](crate::Sink) can do. The default claims nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use]
pub struct Capabilities {
    /// `commit` stores the changes and the checkpoint in one atomic step, with nothing visible
    /// before it. Such a sink gets each change exactly once across any crash; another may get a
    /// change again after one.
    pub transactional: bool,
    /// The sink shows nothing before a commit, and `open` discards the rest, even if it stores no
    /// checkpoint. After an outage it gets again what it had not committed.
    pub rolls_back: bool,
    /// The sink prefers a snapshot's chunks one after another, in key order, though they are read
    /// side by side.
    pub key_order: bool,
    /// The sink keeps a table's old rows on show while the table is read again. For it, a truncate
    /// that [is of a snapshot](crate::Change::is_snapshot) begins a reload, and
    /// [`ChangeKind::Loaded`](crate::ChangeKind::Loaded) ends it.
    pub stages_reloads: bool,
    /// The sink is a copy of the tables. Unless the job follows schema changes, it stops when DDL
    /// would leave that copy stale. Other sinks then get a warning, and go on.
    pub keeps_copy: bool,
    /// The sink tells tables of one name apart by their [source names](crate::Table::source_name), and a
    /// truncate takes only that one's rows. [`History::reloading`](crate::History::reloading) and the answer to
    /// it then have those names too. For another sink, the job stops at the truncate of a merged table.
    pub separates_shards: bool,
    /// The sink's readers take the newest row of a key as it is, and merge it with no earlier one. So the job
    /// reads from the table the unchanged TOAST values that the server did not send, and counts a column that
    /// is renamed, or added with a default or under a dropped one's name, as DDL that changes rows.
    pub whole_rows: bool,
    /// As `whole_rows`, for TOAST values alone: the sink takes only the columns that it has declared.
    pub(crate) whole_updates: bool,
    /// The sink is transactional, but passes its rows on to some that a crash does not roll back. Keyed tables are
    /// then replayed to it as to those. It cannot checkpoint on demand, so they are all announced at once.
    pub(crate) keeps_surplus: bool,
    /// The sink's format has no truncate, so what it has committed of a table cannot be taken back.
    pub(crate) refuses_truncates: bool,
}

impl Capabilities {
    /// Sets [`transactional`](Self::transactional).
    pub const fn with_transactional(self, transactional: bool) -> Self {
        Self { transactional, ..self }
    }

    /// Sets [`rolls_back`](Self::rolls_back).
    pub const fn with_rolls_back(self, rolls_back: bool) -> Self {
        Self { rolls_back, ..self }
    }

    /// Sets [`key_order`](Self::key_order).
    pub const fn with_key_order(self, key_order: bool) -> Self {
        Self { key_order, ..self }
    }

    /// Sets [`keeps_copy`](Self::keeps_copy).
    pub const fn with_keeps_copy(self, keeps_copy: bool) -> Self {
        Self { keeps_copy, ..self }
    }

    /// Sets [`separates_shards`](Self::separates_shards).
    pub const fn with_separates_shards(self, separates_shards: bool) -> Self {
        Self { separates_shards, ..self }
    }

    /// Sets [`whole_rows`](Self::whole_rows).
    pub const fn with_whole_rows(self, whole_rows: bool) -> Self {
        Self { whole_rows, ..self }
    }

    /// Sets [`stages_reloads`](Self::stages_reloads).
    pub const fn with_stages_reloads(self, stages_reloads: bool) -> Self {
        Self { stages_reloads, ..self }
    }
}
