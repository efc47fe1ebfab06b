//! Gives a viewer frames together with their own results.
//!
//! While a camera is watched, a [`PendingPreview`] travels with a frame down each branch. It becomes a preview when
//! the last of them has finished the frame or dropped it.

use super::regions::RegionOverlay;
use crate::pipeline::frame_info::FrameInfo;
use crate::types::frame::Frame;
use crate::types::progress::Progress;
use crate::types::rate_limit::RateLimit;
use crate::types::result::Findings;
use parking_lot::{Condvar, Mutex};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// How many of the camera's buffers previews hold: one waits while the viewer works on another.
pub const LEASES: usize = 2;
/// A result is shown on later frames for this long after its model's next one was due.
const RESULT_GRACE: Duration = Duration::from_secs(1);

/// It holds one of the camera's buffers, so drop it before asking for the next.
pub struct Preview {
    pub frame: Frame,
    pub number: u64,
    /// One from each model that ran this frame, and the latest of each model that skipped it. It is empty only if no
    /// model is reading the camera.
    pub results: Vec<Arc<PreviewResult>>,
}

pub struct PreviewResult {
    pub model: String,
    /// With tracks, cascades' answers and the coverage of masks.
    pub findings: Findings,
    pub latency: Duration,
    /// The number of the frame that it was found in.
    pub frame: u64,
    /// `None` if the model has neither tiles nor a motion gate.
    pub regions: Option<RegionOverlay>,
    expires: Instant,
}

/// The processor's end of a camera's previews.
#[derive(Default)]
pub struct PreviewTap {
    state: Mutex<TapState>,
    filled: Condvar,
}

#[derive(Default)]
struct TapState {
    subscribers: usize,
    limit: RateLimit,
    /// The ids of the pending previews, oldest first.
    pending: Vec<u64>,
    last_id: u64,
    /// With the time of its capture.
    newest: Option<(Preview, Instant)>,
    /// Each model's latest result, by its name.
    latest_results: BTreeMap<String, Arc<PreviewResult>>,
    /// The preview that the viewer has taken. It is done with that when it asks for the next.
    taken: Progress,
    /// How many previews have become `newest` since the latest subscriber came.
    arrivals: u64,
}

/// A viewer's end of a camera's previews.
pub struct PreviewSubscription(Arc<PreviewTap>);

impl PreviewSubscription {
    pub(super) fn new(tap: &Arc<PreviewTap>, fps: f64) -> Self {
        let mut state = tap.state.lock();
        state.subscribers += 1;
        state.arrivals = 0;
        state.limit = RateLimit::new(Some(fps));
        Self(Arc::clone(tap))
    }

    /// Whether there is a preview to take within `timeout`.
    pub fn wait(&self, timeout: Duration) -> bool {
        let mut state = self.0.state.lock();
        state.taken = Progress::default();
        self.0.filled.wait_while_for(&mut state, |state| state.newest.is_none(), timeout);
        state.newest.is_some()
    }

    /// Waits up to `timeout` for the models to finish another frame, and returns whether they did. A preview that is
    /// waiting stays until a newer one replaces it.
    pub fn wait_for_newer(&self, timeout: Duration) -> bool {
        let mut state = self.0.state.lock();
        let before = state.arrivals;
        !self.0.filled.wait_while_for(&mut state, |state| state.arrivals == before, timeout).timed_out()
    }

    /// The newest preview that has not been taken, if there is one within `timeout`. They come in frame order.
    pub fn next(&self, timeout: Duration) -> Option<Preview> {
        self.wait(timeout);
        let mut state = self.0.state.lock();
        let (preview, captured) = state.newest.take()?;
        state.taken = Progress { depth: 1, oldest: Some(captured), busy_since: Some(Instant::now()) };
        Some(preview)
    }
}

impl Drop for PreviewSubscription {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        state.subscribers -= 1;
        state.newest = None;
        state.latest_results.clear();
        state.taken = Progress::default();
    }
}

impl PreviewTap {
    pub fn progress(&self) -> Progress {
        let state = self.state.lock();
        let oldest = state.newest.as_ref().map(|&(_, captured)| captured);
        state.taken.and(Progress { depth: oldest.is_some().into(), oldest, busy_since: None })
    }

    /// For a change of models or scene, after which earlier results say nothing about new frames.
    pub fn forget_results(&self) {
        self.state.lock().latest_results.clear();
    }

    /// Shows an earlier frame, with no results, to a viewer that would otherwise have no picture.
    pub fn show_again(&self, frame: &Frame, number: u64) {
        let mut state = self.state.lock();
        if state.subscribers > 0 && state.arrivals == 0 && state.pending.is_empty() {
            self.show(&mut state, Preview { frame: frame.clone(), number, results: Vec::new() }, Instant::now());
        }
    }

    fn show(&self, state: &mut TapState, preview: Preview, captured: Instant) {
        state.newest = Some((preview, captured));
        state.arrivals += 1;
        self.filled.notify_one();
    }

    pub fn wants(&self, captured: Instant) -> bool {
        let state = self.state.lock();
        state.subscribers > 0 && state.limit.blocked_until(captured).is_none()
    }

    /// `None` if nobody wants this frame. `longest_period` is the longest that `max_fps` gives any model that gets the
    /// frame. It is `None` if no model is reading the camera.
    pub fn begin(
        self: &Arc<Self>,
        frame: &Frame,
        info: &FrameInfo,
        longest_period: Option<Duration>,
    ) -> Option<PendingPreview> {
        let mut state = self.state.lock();
        // Without this, the few frames of a model with a low `max_fps` could always fall between two previews.
        let skips_limit = longest_period.is_some_and(|period| period > state.limit.period());
        if state.subscribers == 0 || !skips_limit && state.limit.blocked_until(info.captured).is_some() {
            return None;
        }
        state.last_id += 1;
        let id = state.last_id;
        state.pending.push(id);
        Some(PendingPreview {
            tap: Arc::clone(self),
            id,
            frame: frame.clone(),
            number: info.number,
            captured: info.captured,
            needs_results: longest_period.is_some(),
            skips_limit,
            results: Mutex::default(),
        })
    }
}

pub struct PendingPreview {
    tap: Arc<PreviewTap>,
    id: u64,
    frame: Frame,
    number: u64,
    captured: Instant,
    needs_results: bool,
    skips_limit: bool,
    results: Mutex<Vec<Arc<PreviewResult>>>,
}

impl PendingPreview {
    /// `period` is the time between this model's frames that its `max_fps` asks for.
    pub fn add(
        &self,
        model: &str,
        findings: &Findings,
        regions: Option<RegionOverlay>,
        latency: Duration,
        period: Duration,
    ) {
        // The half is the slack that a rate limit allows.
        let expires = self.captured + period * 3 / 2 + latency + RESULT_GRACE;
        let result = PreviewResult {
            model: model.into(),
            findings: findings.clone(),
            latency,
            frame: self.number,
            regions,
            expires,
        };
        self.results.lock().push(Arc::new(result));
    }
}

impl Drop for PendingPreview {
    fn drop(&mut self) {
        let results = std::mem::take(self.results.get_mut());
        let mut state = self.tap.state.lock();
        // If a frame could be shown ahead of an older one that a slow model still has, that model would never be seen.
        let is_oldest = state.pending.first() == Some(&self.id);
        state.pending.retain(|&id| id != self.id);
        let is_due = state.limit.blocked_until(self.captured).is_none();
        let is_complete = !self.needs_results || !results.is_empty();
        if state.subscribers > 0 {
            state.latest_results.extend(results.iter().map(|result| (result.model.clone(), Arc::clone(result))));
        }
        if state.subscribers > 0 && is_oldest && (is_due || self.skips_limit) && is_complete {
            if is_due {
                state.limit.record(self.captured);
            }
            // Models with `max_fps` seldom get the same frame, and their boxes would otherwise flash in turn.
            let is_current = |other: &&Arc<PreviewResult>| {
                self.needs_results
                    && self.captured < other.expires
                    && results.iter().all(|own| own.model != other.model)
            };
            let others = Vec::from_iter(state.latest_results.values().filter(is_current).cloned());
            let mut results = [results, others].concat();
            results.sort_by(|one, other| one.model.cmp(&other.model));
            let preview = Preview { frame: self.frame.clone(), number: self.number, results };
            self.tap.show(&mut state, preview, self.captured);
        }
    }
}

#[cfg(test)]
mod tests;
