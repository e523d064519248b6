//! Decides when to let a replication stream's data gather, and for how long.
//!
//! A walsender sends each change by itself. While TCP's window is open, each then leaves as a segment of its own,
//! which costs the server more than decoding it. While the window is shut, it is only added to those that wait. So a
//! reader that is behind keeps the window [narrow](super::socket::Socket::narrow), takes all that has gathered, and
//! pauses again. A stream that trickles is never paused, which would only add latency.

use std::mem::take;
use std::time::{Duration, Instant};

/// The shortest pause, and the only one unless the window is narrow: three times this fills a Unix socket.
pub const TICK: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_millis(8);
/// The most bytes that a pause should gather. Much more would fill the server's buffer and stall it.
const GATHERED: u32 = 512 << 10;
/// Frames per [`TICK`] from which the sender is taken to be working through a backlog.
const BACKLOG_RATE: u32 = 24;
/// While gathered data is left, a round trip brings more bytes than this.
const TRICKLE: u32 = 16 << 10;

pub struct Pacer {
    /// `None` unless the window is narrow.
    round_trip: Option<Duration>,
    /// The last pause; zero unless we are behind.
    pause: Duration,
    /// When that began, and what has come since.
    began: Instant,
    frames: u32,
    bytes: u32,
    /// The last look at whether gathered data is left, and what has come since.
    looked: Instant,
    recent_bytes: u32,
}

impl Pacer {
    pub fn new(now: Instant, round_trip: Option<Duration>) -> Self {
        Self {
            round_trip,
            pause: Duration::ZERO,
            began: now,
            frames: 0,
            bytes: 0,
            looked: now,
            recent_bytes: 0,
        }
    }

    #[inline]
    pub fn count_frame(&mut self, size: usize) {
        self.frames = self.frames.saturating_add(1);
        self.bytes = self.bytes.saturating_add(size as u32);
        self.recent_bytes = self.recent_bytes.saturating_add(size as u32);
    }

    /// How long to wait before the next read.
    pub fn pause(&mut self, now: Instant) -> Option<Duration> {
        if now - self.looked < self.round_trip.unwrap_or_default() {
            return None;
        }
        self.looked = now;
        let elapsed = now - self.began;
        if take(&mut self.recent_bytes) >= TRICKLE || elapsed < TICK {
            return None;
        }
        self.began = now;
        let (frames, bytes) = (take(&mut self.frames), take(&mut self.bytes));
        if TICK * frames < elapsed * BACKLOG_RATE {
            self.pause = Duration::ZERO;
            return None;
        }
        // It grows by steps, so that a burst waits little.
        let longest = self.round_trip.map_or(TICK, |_| LONGEST.min(elapsed * GATHERED / bytes.max(1)));
        self.pause = (self.pause * 2).min(longest).max(TICK);
        // A read follows every pause, even one that is cut short.
        self.recent_bytes = TRICKLE;
        Some(self.pause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NARROW: Option<Duration> = Some(Duration::ZERO);

    /// The pauses, in milliseconds, beside a sender that makes a frame of this size every so many microseconds.
    fn pauses(round_trip: Option<Duration>, every: u32, size: usize) -> Vec<u128> {
        let (start, every) = (Instant::now(), Duration::from_micros(every.into()));
        let (mut now, mut taken, mut pauses) = (start, 0, Vec::new());
        let mut pacer = Pacer::new(now, round_trip);
        while now - start < Duration::from_millis(100) {
            let pause = pacer.pause(now);
            pauses.extend(pause.map(|it| it.as_millis()));
            now += pause.unwrap_or(every);
            let made = (now - start).as_micros() / every.as_micros();
            (std::mem::replace(&mut taken, made)..made).for_each(|_| pacer.count_frame(size));
        }
        pauses
    }

    #[test]
    fn two_thousand_small_transactions_a_second_are_never_delayed() {
        assert!(pauses(NARROW, 125, 100).is_empty());
    }

    #[test]
    fn a_backlog_gathers_for_longer_and_longer() {
        assert_eq!(pauses(NARROW, 10, 300)[..5], [1, 2, 4, 8, 8]);
    }

    #[test]
    fn wide_rows_gather_only_as_far_as_the_server_can_hold_them() {
        assert_eq!(pauses(NARROW, 10, 1500)[..5], [1, 2, 3, 3, 3]);
    }

    #[test]
    fn with_a_wide_window_a_pause_is_one_tick() {
        assert_eq!(pauses(None, 10, 300)[..5], [1; 5]);
    }
}
