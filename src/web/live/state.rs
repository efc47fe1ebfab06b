//! Everything that the page shows apart from pictures and events: health, scenes, models, and each camera's condition,
//! shapes and alerts.

use super::condition::{self, Condition};
use crate::analytics::settings::{AlertSettings, Trigger};
use crate::config::edit::{Drawing, Kind};
use crate::pipeline::{CameraDescription, Handle, ModelDescription};
use crate::types::result::Task;
use bytes::Bytes;
use parking_lot::Mutex;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

const MAX_AGE: Duration = Duration::from_millis(500);
/// An event renews a state only once it is this many times as old as it took to build. With many cameras there is
/// always a new event, and a state is costly.
const MIN_AGE_IN_BUILDS: u32 = 50;

/// All viewers share one state, because building it takes locks that engines use.
#[derive(Default)]
pub struct StateCache(Mutex<Option<CachedState>>);

struct CachedState {
    serial: u64,
    created: Instant,
    build_time: Duration,
    changes: Changes,
    json: Bytes,
}

/// Counters that make a cached state stale before [`MAX_AGE`]. `revision` rises with each change of scene and each
/// reload. `event` rises with each event, which may change counts.
#[derive(Clone, Copy, PartialEq)]
pub struct Changes {
    pub revision: u64,
    pub event: u64,
}

impl StateCache {
    /// Returns the state as JSON, with a serial number that rises from 1.
    pub fn get(&self, handle: &Handle, known: Changes) -> (Bytes, u64) {
        let mut cache = self.0.lock();
        let serial = cache.as_ref().map_or(0, |cached| cached.serial) + 1;
        cache.take_if(|cached| {
            cached.created.elapsed() >= MAX_AGE
                || known.revision > cached.changes.revision
                || known.event > cached.changes.event
                    && cached.created.elapsed() >= cached.build_time * MIN_AGE_IN_BUILDS
        });
        let make = || {
            let began = Instant::now();
            let json = state(handle).to_string().into();
            CachedState { serial, created: Instant::now(), build_time: began.elapsed(), changes: known, json }
        };
        let cached = cache.get_or_insert_with(make);
        (cached.json.clone(), cached.serial)
    }
}

fn state(handle: &Handle) -> Value {
    let description = handle.describe();
    let health = handle.health();
    let cameras =
        Value::from_iter(description.cameras.iter().map(|it| camera(handle, it, &description.models, &health)));
    json!({
        "health": health,
        "has_history": handle.history_file().is_some(),
        "has_file": handle.store().is_some(),
        "scenes": Value::from_iter(description.scenes.iter().map(|scene| scene.name.as_str())),
        "scene": description.scene,
        "models": Value::from_iter(description.models.iter().map(model)),
        "cameras": cameras,
    })
}

fn is_detector(model: &ModelDescription) -> bool {
    model.on.is_none() && model.info.as_ref().is_some_and(|info| info.task == Task::Detection)
}

fn model(model: &ModelDescription) -> Value {
    let labels = if is_detector(model) { &model.labels[..] } else { &[] };
    json!({"name": model.name, "labels": labels, "default_anchor": model.default_anchor})
}

fn camera(handle: &Handle, camera: &CameraDescription, models: &[ModelDescription], health: &Value) -> Value {
    let plan = &camera.plan;
    let condition = Condition::of(camera, health);
    let counts = handle.counts(plan);
    let shape = |(kind, name, drawing): (Kind, &str, Drawing)| {
        // The supervisor makes a paused zone's count unknown only at its next round.
        let is_known = kind != Kind::Zone || matches!(condition, Condition::Live | Condition::Still | Condition::Ended);
        let mut shape = json!(drawing);
        shape["kind"] = json!(kind);
        shape["name"] = name.into();
        shape["version"] = drawing.version().into();
        shape["counts"] = if is_known { counts[kind.key()][name].clone() } else { Value::Null };
        shape
    };
    let detectors = models.iter().filter(|model| is_detector(model) && plan.models.contains(&model.name));
    json!({
        "name": plan.name,
        "condition": condition,
        "fault": condition::fault(camera, health),
        "running": camera.running,
        "figures": handle.figures(&plan.name),
        "detectors": Value::from_iter(detectors.map(|model| model.name.as_str())),
        "shapes": Value::from_iter(Drawing::all_of(plan).into_iter().map(shape)),
        "alerts": Value::from_iter(plan.analytics.alerts.iter().map(alert)),
        "warnings": plan.shapes_outside_region(),
    })
}

fn alert(alert: &AlertSettings) -> Value {
    let (kind, place) = match &alert.trigger {
        Trigger::Zone { name, .. } => (Kind::Zone, name),
        Trigger::Line { name, .. } => (Kind::Line, name),
    };
    json!({"name": alert.name, "kind": kind, "place": place, "labels": alert.labels})
}
