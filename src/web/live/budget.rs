//! Limits the CPU time that all previews together may take, so that viewers give way to the pipeline.
//!
//! A low priority is not enough. A model on the CPU splits each layer over all cores and waits for the slowest, so even
//! a small share of one core delays the whole frame.

use crate::types::clock::read_clock;
use parking_lot::{FairMutex, Mutex};
use rustix::time::ClockId;
use std::time::{Duration, Instant};
use std::{fs, thread};

/// Previews get this share of one core however busy the machine is.
const MIN_CORES: f64 = 0.08;
/// This much idle time is left alone, since a busy pipeline has gaps of its own that it cannot spare.
const RESERVED_CORES: f64 = 0.6;
const MEASURING_PERIOD: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Budget {
    /// When the next preview may begin. It is held while one is made, and cameras get it in the order that they asked.
    turn: FairMutex<Option<Instant>>,
    meter: Mutex<Meter>,
}

#[derive(Default)]
struct Meter {
    last: Option<Reading>,
    /// The previews' CPU time since the last reading.
    spent: Duration,
    /// How many cores would have been idle without them.
    spare_cores: f64,
}

#[derive(Clone, Copy)]
struct Reading {
    at: Instant,
    own_time: Duration,
    /// Of all of the machine's cores together.
    idle_time: Option<Duration>,
}

impl Budget {
    /// Waits until previews have CPU time again, and then charges that of `work` to them. `work` is told whether CPU
    /// time is so scarce that it had to wait.
    pub fn spend<T>(&self, work: impl FnOnce(bool) -> T) -> T {
        let mut turn = self.turn.lock();
        let pause = turn.map_or(Duration::ZERO, |next| next.saturating_duration_since(Instant::now()));
        thread::sleep(pause);
        let began = Instant::now();
        let before = read_clock(ClockId::ThreadCPUTime);
        let outcome = work(!pause.is_zero());
        let cost = read_clock(ClockId::ThreadCPUTime).saturating_sub(before);
        *turn = Some(began + interval(cost, self.meter.lock().charge(cost)));
        outcome
    }
}

/// The time from the start of a preview that took `cost` to the start of the next. Previews take half of what is spare.
fn interval(cost: Duration, spare_cores: f64) -> Duration {
    cost.div_f64(((spare_cores - RESERVED_CORES) / 2.0).max(MIN_CORES)).min(cost + MAX_PAUSE)
}

impl Meter {
    /// Returns the number of spare cores.
    fn charge(&mut self, cost: Duration) -> f64 {
        self.spent += cost;
        if self.last.is_none_or(|last| last.at.elapsed() >= MEASURING_PERIOD) {
            let now =
                Reading { at: Instant::now(), own_time: read_clock(ClockId::ProcessCPUTime), idle_time: idle_time() };
            let spent = std::mem::take(&mut self.spent);
            let cores = thread::available_parallelism().map_or(1, usize::from) as f64;
            self.spare_cores = self.last.replace(now).map_or(0.0, |last| spare_cores(last, now, spent, cores));
        }
        self.spare_cores
    }
}

/// The machine's idle time covers decoders and other programs. perch's own time covers a container, which may be
/// allowed fewer cores than the machine has idle.
fn spare_cores(last: Reading, now: Reading, spent: Duration, cores: f64) -> f64 {
    let in_cores = |time: Duration| time.div_duration_f64(now.at - last.at);
    let unused = cores - in_cores(now.own_time.saturating_sub(last.own_time));
    let idle = now.idle_time.zip(last.idle_time).map(|(now, last)| in_cores(now.saturating_sub(last)));
    idle.map_or(unused, |idle| idle.min(unused)) + in_cores(spent)
}

fn idle_time() -> Option<Duration> {
    let seconds = fs::read_to_string("/proc/uptime").ok()?.split_whitespace().nth(1)?.parse().ok()?;
    Duration::try_from_secs_f64(seconds).ok().filter(|time| !time.is_zero())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Previews a second that cost 8 ms each, after a second in which they took 80 ms.
    fn rate(cores: f64, own_ms: u64, idle_ms: u64) -> u32 {
        let at = Instant::now();
        let last = Reading { at, own_time: Duration::ZERO, idle_time: Some(Duration::ZERO) };
        let [own_time, idle_time, spent, cost] = [own_ms, idle_ms, 80, 8].map(Duration::from_millis);
        let now = Reading { at: at + MEASURING_PERIOD, own_time, idle_time: Some(idle_time) };
        interval(cost, spare_cores(last, now, spent, cores)).as_secs_f64().recip().round() as u32
    }

    #[test]
    fn previews_slow_down_on_a_busy_machine_or_in_a_busy_container_and_never_stop() {
        assert_eq!(rate(2.0, 480, 1520), 63);
        assert_eq!([rate(2.0, 1700, 300), rate(2.0, 100, 0), rate(2.0, 1900, 30_000)], [10, 10, 10]);
        assert_eq!(interval(Duration::from_secs(2), 0.0), Duration::from_secs(3));
    }
}
