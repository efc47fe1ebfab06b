//! One frame's detections, sorted for searching, each with a strength that does not depend on the detector's scale.
//!
//! A detection that scores at least the running mean has strength 1. Below the mean, strength falls linearly, and
//! reaches 0 at the lowest score that this tracker has seen. So the tracker needs no score threshold of its own.

use super::appearance::{Appearance, Colours, Looks};
use super::embedding::Embedding;
use super::kalman::Measurement;
use crate::types::geometry::Rect;
use crate::types::result::Detection;

/// The running mean covers about this many of the latest scores.
const MEAN_WINDOW: f32 = 1000.0;
/// Strength falls to 0 over at least this fraction of the mean. Where all scores are close together, none is rated very
/// weak.
const MIN_RANGE_FRACTION: f32 = 0.4;

/// A box is a clear view of its object if less than this share of it lies in another box.
const MAX_CLEAR_OVERLAP: f32 = 0.3;

pub struct Observation {
    /// Its index in the frame's detections.
    pub index: usize,
    pub class: u32,
    pub rect: Rect,
    pub measurement: Measurement,
    /// From 0 to 1, as described at the top of this file.
    pub strength: f32,
    /// Whether it was matched to an object.
    pub is_matched: bool,
    /// Whether no other box overlaps it much. It is worked out only if there are appearances.
    pub is_clear: bool,
}

#[derive(Default)]
pub struct Observations {
    /// Sorted by the x of their centres.
    pub all: Vec<Observation>,
    /// In the order of the frame's detections. Both are empty if the tracker has only boxes.
    colours: Vec<Colours>,
    embeddings: Vec<Option<Embedding>>,
    pub lowest_score: f32,
    mean_score: f32,
    scores_seen: f32,
}

impl Observations {
    pub fn update(&mut self, detections: &[Detection]) {
        let usable = || detections.iter().enumerate().filter(|(_, detection)| is_usable(detection));
        for (_, &Detection { score, .. }) in usable() {
            self.lowest_score = if self.scores_seen == 0.0 { score } else { self.lowest_score.min(score) };
            self.scores_seen = (self.scores_seen + 1.0).min(MEAN_WINDOW);
            self.mean_score += (score - self.mean_score) / self.scores_seen;
        }
        let mean = self.mean_score;
        let range = (mean - self.lowest_score).max(MIN_RANGE_FRACTION * mean.abs());
        self.all.clear();
        self.all.extend(usable().map(|(index, &Detection { class, score, rect, .. })| {
            let strength = if score >= mean { 1.0 } else { 1.0 - (mean - score) / range };
            Observation { index, class, rect, measurement: rect.into(), strength, is_matched: false, is_clear: true }
        }));
        self.all.sort_unstable_by(|a, b| a.measurement.x.total_cmp(&b.measurement.x));
    }

    /// Call this after each `update`.
    pub fn add_looks(&mut self, Looks { histograms, embeddings }: Looks) {
        self.colours.clear();
        self.colours.extend(histograms.iter().map(Colours::from));
        self.embeddings.clear();
        self.embeddings.extend(embeddings.into_iter().map(|values| Embedding::new(values?)));
        if !self.colours.is_empty() || !self.embeddings.is_empty() {
            for at in 0..self.all.len() {
                let Observation { index, rect, .. } = self.all[at];
                self.all[at].is_clear = !self.covers(rect, MAX_CLEAR_OVERLAP, Some(index));
            }
        }
    }

    pub fn appearance(&self, observation: &Observation) -> Option<Appearance<'_>> {
        let colours = self.colours.get(observation.index);
        let embedding = self.embeddings.get(observation.index).and_then(Option::as_ref);
        (colours.is_some() || embedding.is_some()).then_some(Appearance { colours, embedding })
    }

    /// Whether this share of `rect` lies in the box of one nearby detection, other than the one at `except`.
    pub fn covers(&self, rect: Rect, share: f32, except: Option<usize>) -> bool {
        let Measurement { x, y, .. } = rect.into();
        let mut near = self.within(Rect::around(x, y, 3.0 * rect.width, 3.0 * rect.height));
        near.any(|(_, it)| Some(it.index) != except && rect.share_inside(it.rect) >= share)
    }

    /// The observations whose centre is in `region`, with their indices in `all`.
    pub fn within(&self, region: Rect) -> impl Iterator<Item = (usize, &Observation)> {
        let first = self.all.partition_point(|observation| observation.measurement.x < region.x);
        let strip =
            (first..).zip(&self.all[first..]).take_while(move |(_, it)| it.measurement.x <= region.x + region.width);
        strip.filter(move |(_, it)| (region.y..=region.y + region.height).contains(&it.measurement.y))
    }
}

fn is_usable(&Detection { score, rect, .. }: &Detection) -> bool {
    rect.width > 0.0 && rect.area().is_normal() && rect.height > 0.0 && (score + rect.x + rect.y).is_finite()
}
