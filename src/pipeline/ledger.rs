//! The stored form of a checkpoint: one line, `gauss-cdc-checkpoint VERSION CHECKSUM JSON`.
//!
//! The job's state holds an entry for every sink. A transactional sink holds its own.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::sinks::NamedSink;
use crate::durable::{seal, unseal};
use crate::model::{Checkpoint, Error, Result, START_OVER, SinkProgress};

const KIND: &str = "gauss-cdc-checkpoint";
const VERSION: u32 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ledger {
    job: String,
    /// By the sink's id.
    pub sinks: BTreeMap<String, Entry>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Entry {
    /// Counts the sink's commits.
    pub sequence: u64,
    /// Whether the sink stored this entry with its data.
    pub in_sink: bool,
    /// A digest of where the job said that the sink writes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<u32>,
    /// The version of `progress`. That of a sink which has left the job is kept as it is.
    #[serde(default = "first_version")]
    version: u32,
    progress: Box<RawValue>,
}

fn first_version() -> u32 {
    1
}

impl Ledger {
    pub fn new(job: &str) -> Self {
        Self { job: job.to_owned(), sinks: BTreeMap::new() }
    }

    /// Reads a checkpoint of this job. Messages say that it is from `place`.
    pub fn open(checkpoint: &Checkpoint, job: &str, place: &str) -> Result<Self> {
        let ledger = Self::parse(checkpoint.as_str()).map_err(|error| unusable(error, place))?;
        if ledger.job != job {
            return Err(Error::invalid_job(format!(
                "the checkpoint in {place} belongs to another job, whose slot or consumer group is {}, not {job}. \
                 Give each job its own --state directory",
                ledger.job,
            )));
        }
        Ok(ledger)
    }

    fn parse(text: &str) -> Result<Self> {
        match unseal(KIND, text)? {
            (1..=VERSION, json) => {
                serde_json::from_str(json).map_err(|error| Error::fatal("it is damaged").because(error))
            }
            (version, _) => {
                Err(Error::fatal(format!("it has version {version}, from a later release of gauss-cdc")))
            }
        }
    }

    pub fn seal(&self) -> Result<Checkpoint> {
        Ok(Checkpoint::from_stored(seal(KIND, VERSION, &serde_json::to_string(self).map_err(Error::fatal)?)))
    }

    /// Gives each sink the id that it had when it last wrote to its address, wherever it now stands in the job.
    pub fn match_sinks<'a>(&self, sinks: impl IntoIterator<Item = &'a mut NamedSink>) {
        let (mut taken, mut unmatched) = (BTreeSet::new(), Vec::new());
        for sink in sinks {
            let entries = self.sinks.iter().filter(|(id, entry)| {
                sink.address.is_some() && entry.address == sink.address && !taken.contains(*id)
            });
            match entries.map(|(id, _)| id).min_by_key(|&id| *id != sink.id) {
                Some(id) => {
                    sink.id.clone_from(id);
                    taken.insert(id.clone());
                }
                None => unmatched.push(sink),
            }
        }
        let own: BTreeSet<_> = unmatched.iter().map(|sink| sink.id.clone()).collect();
        for sink in unmatched.into_iter().filter(|sink| taken.contains(&sink.id)).collect::<Vec<_>>() {
            let kind = sink.id.split('-').next().unwrap_or_default().to_owned();
            let mut ids = (2..).map(|number| format!("{kind}-{number}"));
            sink.id = ids
                .find(|id| !taken.contains(id) && !own.contains(id) && !self.sinks.contains_key(id))
                .unwrap_or_default();
            taken.insert(sink.id.clone());
        }
    }

    /// The progress of each of these sinks that has any.
    pub fn progress<P: SinkProgress>(
        &self,
        sinks: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Vec<P>> {
        sinks.into_iter().filter_map(|id| self.sinks.get(id.as_ref())).map(Entry::progress).collect()
    }
}

/// Says which checkpoint cannot be read, and what to do about it.
pub fn unusable(error: Error, place: &str) -> Error {
    error
        .context(format_args!("cannot use the checkpoint in {place}"))
        .advise(format_args!("Restore it if you can. {START_OVER}"))
}

impl Entry {
    pub fn new(sequence: u64, in_sink: bool, progress: &impl Serialize) -> Result<Self> {
        Ok(Self {
            sequence,
            in_sink,
            address: None,
            version: VERSION,
            progress: serde_json::value::to_raw_value(progress).map_err(Error::fatal)?,
        })
    }

    pub fn progress<P: SinkProgress>(&self) -> Result<P> {
        let json = self.progress.get();
        let progress = if self.version == 1 { P::from_version_1(json) } else { serde_json::from_str(json) };
        progress.map_err(|error| {
            Error::invalid_job(format!(
                "the checkpoint is from another kind of source, or from a later release ({error}). \
                 Give each job its own --state directory"
            ))
            .with_source(error)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::coordinator::Progress;

    const FIXTURE: &str = include_str!("checkpoint-v1.txt");

    fn open(text: &str) -> Result<Vec<Progress>> {
        Ledger::open(&Checkpoint::from_stored(text), "orders", "a test")?.progress(["console", "localfile"])
    }

    #[test]
    fn version_1_is_migrated_whole() {
        assert_eq!(rewritten(FIXTURE), include_str!("checkpoint-v1-migrated.txt").trim_end());
    }

    #[test]
    fn version_2_opens_whole() {
        let fixture = include_str!("checkpoint-v2.txt").trim_end();
        assert_eq!(rewritten(fixture), fixture);
    }

    #[test]
    fn an_anchor_opens_whole() {
        let fixture = include_str!("checkpoint-v2-anchored.txt").trim_end();
        assert_eq!(rewritten(fixture), fixture);
        let anchors =
            open(fixture).unwrap().into_iter().map(|sink| sink.anchor.map(|it| (it.position.0, it.crc)));
        assert!(anchors.eq([Some((22_000_040, Some(3_735_928_559))), Some((22_000_300, None))]));
    }

    fn rewritten(text: &str) -> String {
        let mut ledger = Ledger::open(&Checkpoint::from_stored(text), "orders", "a test").unwrap();
        for entry in ledger.sinks.values_mut() {
            *entry =
                Entry::new(entry.sequence, entry.in_sink, &entry.progress::<Progress>().unwrap()).unwrap();
        }
        ledger.seal().unwrap().as_str().to_owned()
    }

    #[test]
    fn any_damage_is_an_error() {
        let (text, mut random) = (FIXTURE.trim_end(), fastrand::Rng::with_seed(1));
        for at in 0..text.len() {
            let mut mutated = text.as_bytes().to_vec();
            mutated[at] ^= 1 << random.u8(..7);
            assert!(
                open(&text[..at]).is_err()
                    && str::from_utf8(&mutated).ok().is_none_or(|text| open(text).is_err()),
                "{at}"
            );
        }
    }

    #[test]
    fn damage_under_a_good_checksum_causes_no_panic() {
        let (_, json) = unseal(KIND, FIXTURE).unwrap();
        let refused = (0..json.len()).filter(|&at| {
            open(&seal(KIND, VERSION, &format!("{}{}", &json[..at], &json[at + 1..]))).is_err()
        });
        assert!(refused.count() > json.len() / 2);
    }

    #[test]
    fn a_later_version_and_another_job_are_refused() {
        assert!(open(&seal(KIND, VERSION + 1, "{}")).unwrap_err().to_string().contains("later release"));
        let error = Ledger::open(&Checkpoint::from_stored(FIXTURE), "invoices", "a test").unwrap_err();
        assert!(error.to_string().contains("belongs to another job"), "{error}");
    }
}
