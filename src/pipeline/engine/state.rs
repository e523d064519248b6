//! The text that an engine stores and moves. Each is one line, as the job's own checkpoint is.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::coordinator::{Progress, Receipt};
use crate::durable::{seal, unseal};
use crate::model::{Checkpoint, Error, Result};
use crate::pipeline::ledger::{Entry, Ledger};
use crate::source::database::Split;

const RECEIPTS: &str = "gauss-cdc-receipts";
const SPLIT: &str = "gauss-cdc-split";
const VERSION: u32 = 1;
const SINK: &str = "engine";

pub enum State {
    /// The enumerator's state, or the stream as a split, or the state of its reader.
    Progress(Box<Progress>),
    /// The state of any other reader.
    Receipts(Vec<Receipt>),
    /// A chunk with its number. It is never stored, since no snapshot outlasts a restart.
    Chunk(u64, Split),
}

impl State {
    pub fn seal(&self, job: &str) -> Result<String> {
        match self {
            Self::Progress(progress) => {
                let mut ledger = Ledger::new(job);
                ledger.sinks.insert(SINK.to_owned(), Entry::new(0, true, progress)?);
                Ok(ledger.seal()?.as_str().to_owned())
            }
            Self::Receipts(receipts) => write(RECEIPTS, receipts),
            Self::Chunk(number, split) => write(SPLIT, &(number, split)),
        }
    }

    pub fn open(text: &str, job: &str) -> Result<Self> {
        match text.split(' ').next() {
            Some(RECEIPTS) => read(RECEIPTS, text).map(Self::Receipts),
            Some(SPLIT) => read(SPLIT, text).map(|(number, split)| Self::Chunk(number, split)),
            _ => {
                let ledger = Ledger::open(&Checkpoint::from_stored(text), job, "the engine's state")?;
                let progress = ledger.progress([SINK])?.pop();
                let progress = progress.ok_or_else(|| Error::fatal("the checkpoint is not an engine's"))?;
                Ok(Self::Progress(Box::new(progress)))
            }
        }
    }
}

fn write(kind: &str, value: &impl Serialize) -> Result<String> {
    Ok(seal(kind, VERSION, &serde_json::to_string(value).map_err(Error::fatal)?))
}

fn read<T: DeserializeOwned>(kind: &str, text: &str) -> Result<T> {
    let value = unseal(kind, text).and_then(|sealed| match sealed {
        (VERSION, json) => serde_json::from_str(json).map_err(Error::fatal),
        (version, _) => Err(Error::fatal(format!("it has version {version}, from a later release"))),
    });
    value.map_err(|error| error.context("cannot use the engine's state"))
}
