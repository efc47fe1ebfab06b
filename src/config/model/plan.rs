//! A model's checked settings.

use super::cascade::CascadePlan;
use crate::analytics::settings::Anchor;
use crate::engine::settings::ModelSettings;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

#[derive(Clone)]
pub struct ModelPlan {
    pub name: String,
    pub settings: ModelSettings,
    /// The highest rate at which the model runs on each camera.
    pub max_fps: Option<f64>,
    /// How long one frame may take before the engine counts as stuck.
    pub timeout: Duration,
    pub cascade: Option<CascadePlan>,
    pub(super) known_labels: OnceLock<Option<Vec<Arc<str>>>>,
}

impl ModelPlan {
    pub fn new(name: &str, settings: ModelSettings) -> Self {
        Self {
            name: name.into(),
            settings,
            max_fps: None,
            timeout: Duration::from_secs(30),
            cascade: None,
            known_labels: OnceLock::new(),
        }
    }

    /// The anchor of a zone or line that names none.
    pub fn default_anchor(&self) -> Anchor {
        // The middle of the upright box's bottom side need not lie on a slanting object.
        if self.settings.preset.is_oriented() { Anchor::Center } else { Anchor::Bottom }
    }

    /// The model's labels, or `None` if they are known only once it has loaded. It is also `None` for a file that does
    /// not fit its preset, which `perch validate` and the loader report.
    /// The answer is cached, because finding it means parsing the model's graph.
    pub fn known_labels(&self) -> Option<&[Arc<str>]> {
        self.known_labels.get_or_init(|| self.settings.labels_without_loading().ok()?).as_deref()
    }
}
