//! One model of the config as a running service. It outlasts reloads, which replace only its setup or its workers.

use super::queue::{Generation, Queue};
use super::task::QueuedTask;
use crate::config::ModelPlan;
use crate::engine::EngineInfo;
use crate::engine::load::LoadedModel;
use crate::engine::settings::override_thresholds;
use crate::pipeline::notice::Notifier;
use crate::pipeline::telemetry::{EngineState, EngineStatus};
use crate::types::geometry::Size;
use crate::types::queue_health::QueueHealth;
use crate::types::result::Task;
use crate::types::stop::Stop;
use crate::types::tensor::{Signature, TensorSpec};
use crate::vision::decode::{Selection, Thresholds};
use anyhow::Result;
use arc_swap::{ArcSwap, ArcSwapOption};
use parking_lot::Mutex;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub struct Engine {
    pub name: String,
    pub status: Arc<Mutex<EngineStatus>>,
    pub(super) setup: ArcSwap<EngineSetup>,
    pub(super) info: ArcSwapOption<ModelInfo>,
    pub(super) queue: Arc<Queue<QueuedTask>>,
    pub(super) load: Mutex<LoadState>,
    pub(super) cache_dir: PathBuf,
    pub(super) notifier: Notifier,
    pub(super) is_process_ending: AtomicBool,
    /// Whether it has been given tiles, so that one caller can keep several instances busy.
    pub(super) runs_tiles: AtomicBool,
    /// The most regions that a camera's frame has had since the load was last measured.
    pub(super) most_regions: AtomicUsize,
    known_selection: Mutex<Option<KnownSelection>>,
}

/// A selection, with the plan and the model that it was worked out from.
struct KnownSelection {
    plan: Arc<ModelPlan>,
    info: Arc<ModelInfo>,
    selection: Arc<Selection>,
}

/// An engine's piece of the config. A worker reads it once for each batch.
pub(super) struct EngineSetup {
    pub plan: Arc<ModelPlan>,
    /// The plan's, unless a command has changed them.
    pub thresholds: Thresholds,
}

#[derive(Default)]
pub(super) struct LoadState {
    /// Cancels the load that is in progress.
    pub cancel: Stop,
    /// The plan's `batch` at the latest load. It is `None` during the first load.
    pub batch: Option<usize>,
    /// The most instances that have been asked for since the model was installed. None is asked for twice.
    pub instances: usize,
    /// The largest batch that has been asked for in place of the plan's since then.
    pub enlarged_batch: usize,
    /// Of the file that is running, or else of the one that the first load has read.
    pub sha256: Option<String>,
}

impl LoadState {
    /// Cancels any load in progress, and returns the cancellation token for the next one.
    pub fn renew(&mut self) -> Stop {
        std::mem::take(&mut self.cancel).request();
        self.cancel.clone()
    }
}

/// What is known about a model once it has loaded.
pub struct ModelInfo {
    pub task: Task,
    pub labels: Vec<Arc<str>>,
    /// The class that is never reported.
    pub background: Option<usize>,
    /// The tensors of a raw request.
    pub signature: Signature,
    pub engine: EngineInfo,
    pub instances: usize,
    pub can_batch: bool,
    pub sha256: String,
}

impl ModelInfo {
    /// The size of the pictures that the network takes.
    pub fn input_size(&self) -> Size {
        match self.signature.inputs.first().and_then(TensorSpec::fixed_shape).as_deref() {
            Some(&[_, 1 | 3, height, width] | &[_, height, width, _]) => Size::new(width as u32, height as u32),
            _ => unreachable!("a loaded model has one input, with four fixed dimensions"),
        }
    }

    pub(super) fn of(loaded: &LoadedModel) -> Self {
        let instance = &loaded.instances[0];
        Self {
            task: instance.task(),
            labels: instance.labels().to_vec(),
            background: instance.selection().background,
            signature: instance.signature().clone(),
            engine: loaded.info.clone(),
            instances: loaded.instances.len(),
            can_batch: loaded.can_batch,
            sha256: loaded.sha256.clone(),
        }
    }
}

impl Engine {
    /// It runs nothing until the loader has installed a model in it.
    pub fn new(plan: Arc<ModelPlan>, cache_dir: &Path, notifier: Notifier) -> Self {
        Self {
            name: plan.name.clone(),
            status: Arc::default(),
            setup: ArcSwap::from_pointee(EngineSetup { thresholds: plan.settings.preset.thresholds, plan }),
            info: ArcSwapOption::empty(),
            queue: Arc::default(),
            load: Mutex::default(),
            cache_dir: cache_dir.into(),
            notifier,
            is_process_ending: AtomicBool::new(false),
            runs_tiles: AtomicBool::new(false),
            most_regions: AtomicUsize::new(0),
            known_selection: Mutex::default(),
        }
    }

    pub fn plan(&self) -> Arc<ModelPlan> {
        Arc::clone(&self.setup.load().plan)
    }

    pub fn thresholds(&self) -> Thresholds {
        self.setup.load().thresholds
    }

    /// `None` until the first load has finished.
    pub fn info(&self) -> Option<Arc<ModelInfo>> {
        self.info.load_full()
    }

    /// The plan's filters, for the model's labels. Each tiled frame needs them, so they are kept until either changes.
    pub(super) fn selection(&self) -> Arc<Selection> {
        let Some(info) = self.info() else { return Arc::default() };
        let plan = self.plan();
        let mut known = self.known_selection.lock();
        known.take_if(|it| !Arc::ptr_eq(&it.plan, &plan) || !Arc::ptr_eq(&it.info, &info));
        let known = known.get_or_insert_with(|| {
            // The filters can only miss the labels of a model that is being replaced.
            let selection = plan.settings.preset.selection(&info.labels, info.background).unwrap_or_default();
            KnownSelection { plan, info, selection: Arc::new(selection) }
        });
        Arc::clone(&known.selection)
    }

    /// The hash of the model's file. It is known early in the first load, before any build.
    pub fn sha256(&self) -> Option<String> {
        self.load.lock().sha256.clone()
    }

    /// Says how many regions a camera's frame has, so that batches can suit that.
    pub fn note_regions(&self, count: usize) {
        self.most_regions.fetch_max(count, Relaxed);
    }

    pub fn state(&self, now: Instant) -> EngineState {
        let timeout = self.setup.load().plan.timeout;
        self.status.lock().state_at(now, timeout)
    }

    /// The regions and requests that are waiting, and the batches that are running.
    pub fn queue_health(&self, now: Instant) -> QueueHealth {
        let waiting = self.queue.progress(now);
        let status = self.status.lock();
        let progress = waiting.and(status.progress());
        let limit = status.queue_limit();
        drop(status);
        let error = || format!("model {} has not answered for over {} s", self.name, limit.as_secs());
        progress.health_with(now, progress.is_busy_for(limit, now).then(error))
    }

    /// Applies from the next batch. Thresholds that a command set stay, unless the plan's own have changed.
    pub fn configure(&self, plan: &Arc<ModelPlan>) {
        self.setup.rcu(|old| {
            let planned = plan.settings.preset.thresholds;
            let thresholds = if planned == old.plan.settings.preset.thresholds { old.thresholds } else { planned };
            EngineSetup { plan: Arc::clone(plan), thresholds }
        });
    }

    /// Replaces whichever thresholds are given, or neither if one is out of range.
    pub fn set_thresholds(&self, min_score: Option<f32>, iou: Option<f32>) -> Result<Thresholds> {
        let thresholds = override_thresholds(self.thresholds(), min_score, iou)?;
        self.setup.rcu(|old| EngineSetup { plan: Arc::clone(&old.plan), thresholds });
        Ok(thresholds)
    }

    /// Changes whenever a new load of the model takes over. It is `None` until the first has finished.
    pub fn generation(&self) -> Option<Generation> {
        self.queue.generation()
    }

    pub fn is_loaded(&self) -> bool {
        self.generation().is_some()
    }

    /// Returns whether it is loaded after at most `timeout`.
    pub fn wait_until_loaded(&self, timeout: Duration) -> bool {
        self.queue.wait_until_open(timeout)
    }

    /// Returns whether every camera's frame has been finished, and published, after at most `timeout`.
    pub fn wait_for_frames(&self, timeout: Duration) -> bool {
        self.queue.wait_for_frames(timeout)
    }

    /// Cancels any load and drops the waiting requests. The workers finish their batches, and free the model.
    pub fn close(&self) {
        self.load.lock().cancel.request();
        self.queue.close();
    }

    /// Closes it without freeing the model, which is slow and of no use when the process is about to end.
    pub fn close_for_exit(&self) {
        self.is_process_ending.store(true, Relaxed);
        self.close();
    }
}
