//! What the state directory says of one sink, to another process. Changes nothing.

use super::ledger::Ledger;
use super::sinks;
use super::state::StateDirectory;
use crate::coordinator::Progress;
use crate::job::{Lane, SinkSpec};
use crate::model::Checkpoint;

pub struct SinkState {
    /// As [`SinkContext::id`](crate::SinkContext::id).
    pub id: String,
    /// Whether a job is running with the directory.
    pub is_running: bool,
    job: String,
    /// The sink's name in checkpoints.
    name: String,
    stored: Option<Progress>,
}

impl SinkState {
    /// A directory that is missing, damaged or another job's has nothing to say.
    pub fn read(lane: &Lane, sink: &SinkSpec) -> Self {
        let (state, job) = (StateDirectory::of(lane), lane.id().to_owned());
        let (ledger, mut sinks) = (state.ledger(&job).ok(), sinks::of_lane(lane));
        ledger.iter().for_each(|ledger| ledger.match_sinks(&mut sinks));
        let matched = lane.sinks.iter().zip(&sinks).find(|(spec, _)| spec.id == sink.id);
        let name = matched.map_or(&sink.id, |(_, named)| &named.id).clone();
        Self {
            id: format!("{job}.{name}"),
            is_running: ledger.is_some() && state.is_locked(),
            stored: ledger.and_then(|ledger| progress_in(&ledger, &name)),
            job,
            name,
        }
    }

    /// The later of the directory's progress and that of the sink's `own` checkpoint.
    pub fn progress(&self, own: Option<&Checkpoint>) -> Option<Progress> {
        let own =
            own.and_then(|own| progress_in(&Ledger::open(own, &self.job, "the sink").ok()?, &self.name));
        self.stored.clone().into_iter().chain(own).max_by_key(|progress| progress.position)
    }
}

fn progress_in(ledger: &Ledger, sink: &str) -> Option<Progress> {
    ledger.progress([sink]).ok()?.pop()
}
