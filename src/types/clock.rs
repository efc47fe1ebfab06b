//! The clocks that other programs know. They only label things, and all logic runs on `Instant`.

use super::result::rounded;
use rustix::time::{ClockId, clock_gettime};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

pub const START_OF_2026: Duration = Duration::from_secs(1_767_225_600);

/// `Instant::now`, or a simulation's stand-in for it.
pub type MonotonicClock = Arc<dyn Fn() -> Instant + Send + Sync>;

pub trait WallClock: Send + Sync {
    fn now(&self) -> SystemTime;

    /// Whether the time can be trusted, as far as the system knows.
    fn is_synced(&self) -> bool;
}

/// What `CLOCK_MONOTONIC` read at `at`. Drivers and other programs give their times on that clock.
pub fn monotonic_time(at: Instant) -> Duration {
    static ZERO: LazyLock<Instant> = LazyLock::new(|| zero_of(|| read_clock(ClockId::Monotonic)));
    at.saturating_duration_since(*ZERO)
}

pub fn read_clock(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

/// When a clock read zero. A delay before a reading makes that seem earlier, so the latest of a few counts. The first
/// reading in a process is always slow, since it looks for the kernel's function.
fn zero_of(mut read: impl FnMut() -> Duration) -> Instant {
    (1..5).fold(Instant::now() - read(), |latest, _| latest.max(Instant::now() - read()))
}

/// RFC 3339 in UTC with milliseconds, whatever the clock has been set to.
pub fn timestamp(time: SystemTime) -> String {
    let end_of_9999 = UNIX_EPOCH + Duration::from_secs(253_402_300_799);
    humantime::format_rfc3339_millis(time.clamp(UNIX_EPOCH, end_of_9999)).to_string()
}

/// False for a clock that has not been set, which starts in 1970 or in the year that its board was designed.
pub fn is_plausible(time: SystemTime) -> bool {
    time >= UNIX_EPOCH + START_OF_2026
}

/// Milliseconds, rounded to the microsecond, as they appear in messages.
pub fn millis(duration: Duration) -> f64 {
    rounded(duration.as_secs_f64() * 1e3, 3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_reading_does_not_shift_the_monotonic_clock() {
        let zero = Instant::now();
        let mut delays = [Duration::from_secs(3600)].into_iter();
        let found = zero_of(|| zero.elapsed() + delays.next().unwrap_or_default());
        assert!(found <= zero && zero - found < Duration::from_secs(60));

        let before = read_clock(ClockId::Monotonic);
        let now = monotonic_time(Instant::now());
        assert!((before..read_clock(ClockId::Monotonic) + Duration::from_secs(60)).contains(&now));
    }

    #[test]
    fn any_time_has_a_label() {
        assert_eq!(timestamp(UNIX_EPOCH + Duration::from_millis(1_798_193_702_113)), "2026-12-25T10:15:02.113Z");
        assert_eq!(timestamp(UNIX_EPOCH - Duration::from_secs(5)), "1970-01-01T00:00:00.000Z");
    }
}
