/// What one image of a change is to SeaTunnel, for which an update is two rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKind {
    Insert,
    UpdateBefore,
    UpdateAfter,
    Delete,
}

impl RowKind {
    pub const ALL: [Self; 4] = [Self::Insert, Self::UpdateBefore, Self::UpdateAfter, Self::Delete];

    pub fn symbol(self) -> &'static str {
        ["+I", "-U", "+U", "-D"][self as usize]
    }

    pub fn name(self) -> &'static str {
        ["INSERT", "UPDATE_BEFORE", "UPDATE_AFTER", "DELETE"][self as usize]
    }
}

/// A set of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RowKinds([bool; 4]);

impl RowKinds {
    pub const ALL: Self = Self([true; 4]);

    #[inline]
    pub fn contains(self, kind: RowKind) -> bool {
        self.0[kind as usize]
    }

    #[inline]
    pub fn intersection(self, other: Self) -> Self {
        Self(std::array::from_fn(|index| self.0[index] && other.0[index]))
    }

    pub fn iter(self) -> impl Iterator<Item = RowKind> {
        RowKind::ALL.into_iter().filter(move |&kind| self.contains(kind))
    }
}

impl FromIterator<RowKind> for RowKinds {
    fn from_iter<I: IntoIterator<Item = RowKind>>(kinds: I) -> Self {
        let mut set = [false; 4];
        kinds.into_iter().for_each(|kind| set[kind as usize] = true);
        Self(set)
    }
}
