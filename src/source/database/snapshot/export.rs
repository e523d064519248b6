//! A snapshot that several connections can share, with its cut.

use crate::coordinator::{Anchor, Cut};
use crate::fail_point;
use crate::job::{DatabaseSource, Endpoint, StartupMode};
use crate::model::Result;
use crate::server::{Connection, NewSlot, Replication, SharedSnapshot, SlotKind, View};
use crate::source::database::anchors::Anchors;
use crate::source::database::slot;

pub struct ExportedSnapshot {
    pub endpoint: Endpoint,
    /// Holds the snapshot open.
    pub view: View,
    pub shared: SharedSnapshot,
    /// `None` in a snapshot-only job, as is the next.
    pub cut: Option<Cut>,
    pub anchor: Option<Anchor>,
}

impl ExportedSnapshot {
    /// Adopts the snapshot of a slot that has just been `created`, or takes a new one.
    pub async fn take(
        connection: &mut Connection,
        source: &DatabaseSource,
        anchors: &Anchors,
        created: Option<&NewSlot>,
    ) -> Result<Self> {
        let endpoint = connection.endpoint().clone();
        let is_cut = source.startup != StartupMode::SnapshotOnly;
        // The temporary slot is needed only until its snapshot has been adopted.
        let mut spare = None;
        let slot = match created {
            _ if !is_cut || !connection.dialect().has_exporting_slots() => None,
            Some(slot) => Some(slot.clone()),
            None => {
                let spare = spare.insert(Replication::open(connection, false).await?);
                Some(slot::create(connection, spare, source, SlotKind::Temporary).await?)
            }
        };
        let (view, shared) =
            View::share(&endpoint, slot.as_ref().and_then(|slot| slot.snapshot.as_deref())).await?;
        let cut =
            slot.map(|slot| Cut::Lsn(slot.consistent_point)).or(shared.csn.map(Cut::Csn)).filter(|_| is_cut);
        drop(spare);
        let mut anchor = None;
        if let Some(cut) = &cut {
            anchor = Some(anchors.secure(connection, cut).await?);
        } else if let Some(standbys) = &anchors.standbys {
            standbys.catch_up(connection).await?;
        }
        let cut = cut.map(|cut| if fail_point::is_set("no-cut") { Cut::Empty } else { cut });
        Ok(Self { endpoint, view, shared, cut, anchor })
    }
}
