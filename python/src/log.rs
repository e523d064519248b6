//! Keeps the library's log until Python comes for it.

use std::fmt;
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// Each with its level in Python's `logging`.
static MESSAGES: Mutex<Vec<(u8, String)>> = Mutex::new(Vec::new());
/// A job whose loop has stalled must not fill the memory with saying so.
const MOST: usize = 10_000;

struct Keeper;

impl<S: Subscriber> Layer<S> for Keeper {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let level = match *event.metadata().level() {
            Level::ERROR => 40,
            Level::WARN => 30,
            _ => 20,
        };
        let mut text = String::new();
        event.record(&mut |_: &Field, value: &dyn fmt::Debug| text += &format!("{value:?}"));
        let mut messages = MESSAGES.lock().unwrap_or_else(PoisonError::into_inner);
        if messages.len() < MOST {
            messages.push((level, text));
        }
    }
}

pub fn start() {
    // Only a second import finds one set.
    _ = tracing::subscriber::set_global_default(
        tracing_subscriber::registry().with(LevelFilter::INFO).with(Keeper),
    );
}

#[pyfunction]
pub fn take_log() -> Vec<(u8, String)> {
    std::mem::take(&mut MESSAGES.lock().unwrap_or_else(PoisonError::into_inner))
}
