//! Decides when to let a replication stream's data gather.
//!
//! A walsender sends each change by itself, and a reader that wakes for each one slows it down by half.
//! Pausing between reads cures that, but would only add latency to a stream that trickles.

use std::time::{Duration, Instant};

/// How long data gathers. Three times this fills the socket's buffers and stalls the sender.
const GATHER: Duration = Duration::from_millis(1);
/// Frames per [`GATHER`] from which the sender is taken to be working through a backlog.
const BACKLOG_RATE: u32 = 24;

pub struct Pacer {
    window_start: Instant,
    frames: u32,
    behind: bool,
    last_read: Instant,
}

impl Pacer {
    pub fn new(now: Instant) -> Self {
        Self { window_start: now, frames: 0, behind: false, last_read: now }
    }

    #[inline]
    pub fn count_frame(&mut self) {
        self.frames = self.frames.saturating_add(1);
    }

    pub fn note_read(&mut self, now: Instant) {
        self.last_read = now;
    }

    /// Whether to pause before the next read. Time spent on the last read's frames counts as a pause.
    pub fn should_pause(&mut self, now: Instant) -> bool {
        let window = now - self.window_start;
        if window >= GATHER {
            self.behind = GATHER * self.frames >= window * BACKLOG_RATE;
            (self.window_start, self.frames) = (now, 0);
        }
        self.behind && now - self.last_read < GATHER
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the pacer pauses after each read, given (microseconds since the last read, frames).
    fn pauses(reads: &[(u64, u32)]) -> Vec<bool> {
        let mut now = Instant::now();
        let mut pacer = Pacer::new(now);
        let read = |&(gap, frames): &(u64, u32)| {
            now += Duration::from_micros(gap);
            pacer.note_read(now);
            (0..frames).for_each(|_| pacer.count_frame());
            pacer.should_pause(now)
        };
        reads.iter().map(read).collect()
    }

    #[test]
    fn two_thousand_small_transactions_a_second_are_never_delayed() {
        assert!(!pauses(&[(500, 4); 100]).contains(&true));
    }

    #[test]
    fn a_backlog_gathers_until_it_is_gone() {
        assert_eq!(pauses(&[(500, 60), (500, 60), (1100, 300), (1100, 2)]), [false, true, true, false]);
    }
}
