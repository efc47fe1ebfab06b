//! What the web server and the commands above may ask of a running pipeline.

use super::commands::Commands;
use super::health_reader::HealthReader;
use super::topology::CurrentTopology;
use crate::analytics::settings::Anchor;
use crate::config::store::Store;
use crate::config::{CameraPlan, ModelPlan, ScenePlan};
use crate::pipeline::camera::PreviewSubscription;
use crate::pipeline::cascade::Cascades;
use crate::pipeline::inference::{Engine, ModelInfo, Refusal, Reservation};
use crate::pipeline::publish::{LineRenaming, NoClip, Publisher, Unavailable};
use crate::pipeline::telemetry::{BranchFigures, Totals};
use bytes::Bytes;
use serde_json::{Map, Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::time::Instant;

/// Only [`Self::command`], [`Self::change_analytics`], [`Self::snapshot`] and [`Self::clip`] block, so async code may
/// call the rest.
#[derive(Clone)]
pub struct Handle {
    pub(super) topology: CurrentTopology,
    pub(super) health: Arc<HealthReader>,
    pub(super) publisher: Arc<Publisher>,
    pub(super) commands: Commands,
}

pub struct Description {
    pub cameras: Vec<CameraDescription>,
    pub models: Vec<ModelDescription>,
    /// In the config's order.
    pub scenes: Vec<ScenePlan>,
    pub scene: Option<String>,
    /// Rises at each change of scene and each reload.
    pub revision: u64,
}

pub struct CameraDescription {
    pub plan: Arc<CameraPlan>,
    /// The models that run on it in the present scene, cascades too.
    pub running: Vec<String>,
}

pub struct ModelDescription {
    pub name: String,
    /// For a cascade, the model whose detections it runs on.
    pub on: Option<String>,
    /// `None` until it has loaded.
    pub info: Option<Arc<ModelInfo>>,
    /// As they are reported, after `rename`. It is empty until the model has loaded.
    pub labels: Vec<Arc<str>>,
    pub default_anchor: Anchor,
}

impl ModelDescription {
    fn of(engine: &Engine) -> Self {
        let on = engine.plan().cascade.as_ref().map(|cascade| cascade.on.clone());
        let info = engine.info();
        let own = info.as_ref().map_or(&[][..], |info| &info.labels);
        let mut labels = engine.plan().settings.preset.selection(own, None).unwrap_or_default().reported_labels(own);
        let mut seen = BTreeSet::new();
        labels.retain(|label| seen.insert(Arc::clone(label)));
        Self { name: engine.name.clone(), on, info, labels, default_anchor: engine.plan().default_anchor() }
    }
}

/// All times since each camera or model began. `health` has only percentiles of the recent ones.
pub struct Histograms {
    /// By camera, from the capture to the finished result.
    pub latencies: Vec<(String, Totals)>,
    /// By camera.
    pub frame_decodes: Vec<(String, Totals)>,
    /// By model and stage.
    pub stages: Vec<(String, &'static str, Totals)>,
}

impl Handle {
    pub fn device(&self) -> &str {
        &self.health.stamp.device
    }

    /// The message of the `health` topic, as of now. It reads a few files in `/proc`.
    pub fn health(&self) -> Value {
        let now = Instant::now();
        let (topology, states) = self.health.states(now);
        self.health.message(&topology, &states, now)
    }

    pub fn histograms(&self) -> Histograms {
        let topology = self.topology.load();
        let latencies =
            topology.cameras.iter().map(|it| (it.plan.name.clone(), it.source.status.lock().latency.totals));
        let stages = topology.engines().flat_map(|engine| {
            engine.status.lock().stages.named().map(|(stage, timing)| (engine.name.clone(), stage, timing.totals))
        });
        let decodes =
            topology.cameras.iter().map(|it| (it.plan.name.clone(), it.source.status.lock().frame_decode.totals));
        Histograms { latencies: latencies.collect(), frame_decodes: decodes.collect(), stages: stages.collect() }
    }

    pub fn describe(&self) -> Description {
        let topology = self.topology.load();
        let camera = |plan: Arc<CameraPlan>| {
            let all = plan.models.iter().chain(&plan.cascades);
            let running = all.filter(|model| topology.is_in_scene(&plan.name, model)).cloned().collect();
            CameraDescription { plan, running }
        };
        Description {
            cameras: topology.camera_plans().into_iter().map(camera).collect(),
            models: topology.engines().map(|engine| ModelDescription::of(engine)).collect(),
            scenes: topology.scenes.clone(),
            scene: topology.scene.clone(),
            revision: topology.revision,
        }
    }

    pub fn model(&self, name: &str) -> Option<ModelDescription> {
        Some(ModelDescription::of(&self.topology.load().model(name)?.engine))
    }

    /// Why the model's queue is stuck, if it is.
    pub fn model_fault(&self, name: &str) -> Option<String> {
        self.topology.load().model(name)?.engine.queue_health(Instant::now()).error
    }

    /// `None` if the plan came from no file.
    pub fn store(&self) -> Option<&Store> {
        self.commands.reloader.store()
    }

    /// Obeys a payload of the `command` topic, and returns its reply. A snapshot can take 3 s, and a reload or a
    /// deploy as long as its new models need.
    pub fn command(&self, payload: &[u8]) -> Value {
        let (sender, receiver) = mpsc::sync_channel(1);
        let ticket = self.health.commands.issue();
        ticket.begin();
        self.commands.execute(payload, None, move |reply| drop(sender.send(reply)));
        // What is left is the wait for a reload or a deploy, which report their own progress.
        drop(ticket);
        let restarting = "perch is starting again, and will answer on the topic `reply`";
        receiver.recv().unwrap_or_else(|_| self.commands.refusal(payload, restarting))
    }

    /// Asks for a reload, and leaves its outcome to the log and to `health`.
    pub fn reload(&self) {
        self.commands.reloader.request(Box::new(|_| ()));
    }

    /// Gives a camera what was drawn on it, in a run that has no config to reload.
    pub fn change_analytics(
        &self,
        camera: &str,
        change: impl FnOnce(&CameraPlan, &[ModelPlan]) -> anyhow::Result<CameraPlan>,
    ) -> anyhow::Result<()> {
        self.commands.assembly.change_analytics(camera, change)
    }

    /// `{"zone": {NAME: {"count"}}, "line": {NAME: {"in", "out", "since"}}}`, as on the `counts` topics.
    pub fn counts(&self, camera: &CameraPlan) -> Value {
        let branches = self.topology.load().camera(&camera.name).map(|it| it.processor.branches()).unwrap_or_default();
        let zones = branches.iter().flat_map(|(branch, _)| branch.zone_counts());
        let zones: Map<_, _> = zones.map(|(zone, count)| (zone, json!({"count": count}))).collect();
        let total = |line: &str| json!(self.publisher.line_totals.get(&camera.name, line));
        let lines: Map<_, _> =
            camera.analytics.lines.iter().map(|line| (line.name.clone(), total(&line.name))).collect();
        json!({"zone": zones, "line": lines})
    }

    /// The camera's own rate and times on each model that reads it in the present scene.
    pub fn figures(&self, camera: &str) -> BTreeMap<String, BranchFigures> {
        let now = Instant::now();
        let branches = self.topology.load().camera(camera).map(|it| it.processor.branches()).unwrap_or_default();
        let in_scene = branches.iter().filter(|(_, is_in_scene)| *is_in_scene);
        in_scene.map(|(branch, _)| (branch.model().into(), branch.figures(now))).collect()
    }

    /// Call this before the change of config that renames a line, and finish it afterwards.
    pub fn begin_line_renaming(&self, camera: &str, old: &str, new: &str) -> LineRenaming {
        self.publisher.line_totals.begin_renaming(camera, old, new)
    }

    /// The latest events after the one numbered `number`, oldest first, and the number to give next time. Each has
    /// its number as its `id`. With `wants_snapshots`, the events of the next few seconds get snapshots.
    pub fn events_after(&self, number: u64, wants_snapshots: bool) -> (Vec<Value>, u64) {
        self.publisher.events_after(number, wants_snapshots)
    }

    /// The JPEG that an event names. It waits a few seconds at most, for the encoder or the disk.
    pub fn snapshot(&self, name: &str) -> Result<Bytes, Unavailable> {
        self.publisher.snapshot(name).map(|jpeg| jpeg.bytes)
    }

    /// The video that an event names.
    pub fn clip(&self, name: &str) -> Result<File, NoClip> {
        self.publisher.clips().open(name)
    }

    /// `None` if no history is kept.
    pub fn history_file(&self) -> Option<&Path> {
        self.health.output.history.as_ref().filter(|history| history.is_kept()).map(|history| history.path.as_path())
    }

    /// Takes a place in a model's queue, for a picture or a tensor.
    pub fn reserve(&self, model: &str) -> Result<Reservation, Refusal> {
        self.topology.load().model(model).ok_or(Refusal::NoSuchModel)?.reservations.reserve()
    }

    /// The cascades on a model's detections, for one picture.
    pub fn cascades(&self, model: &str) -> Cascades {
        Cascades::for_request(model, &Vec::from_iter(self.topology.load().engines().cloned()))
    }

    /// Previews of a camera, at up to `fps` a second, until the subscription is dropped. It outlasts reloads. Each
    /// preview goes to one subscription, so the viewers of one camera must share theirs.
    pub fn subscribe_to_previews(&self, camera: &str, fps: f64) -> Option<PreviewSubscription> {
        Some(self.topology.load().camera(camera)?.processor.subscribe_to_previews(fps))
    }
}
