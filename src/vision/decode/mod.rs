//! Turns the values that a back end read out of a network into findings: detections, classes, segments, text or
//! tensors.

mod boxes;
mod classes;
mod doubt;
mod objects;
mod text;

pub use super::fault::OutputFault;
pub use boxes::{Anchors, BoxForm, BoxOrder, CellCoding, Grid, grid_cells, grid_size};
pub use doubt::Doubt;
pub use objects::{Extras, Objects};

use super::fault::all_finite;
use super::mask;
use crate::types::geometry::SizeRange;
use crate::types::postprocess::head::{Head, MapKind, Scoring};
use crate::types::postprocess::readout::{OutputQuery, Readout, Window};
use crate::types::preprocess::placement::Placement;
use crate::types::result::{Findings, MaskForm, RawTensor, Task};
use std::sync::Arc;

/// In source pixels for each of the input's. A crop that is enlarged more has boxes so small in the frame that rounding
/// changes their overlaps, and the GPU could not foresee which are suppressed.
const MIN_THINNED_STEP: f32 = 1.0 / 16.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thresholds {
    pub min_score: f32,
    /// A box is dropped if its IoU with a higher-scoring box of its class is above this. A value of 1 drops none.
    pub iou: f32,
}

#[derive(Clone, Debug)]
pub struct Decoder {
    pub head: Head,
    pub result_kind: ResultKind,
    pub mask_form: MaskForm,
    /// The label of each class. A model that outputs class ids can have more classes than labels.
    pub labels: Vec<Arc<str>>,
    pub selection: Selection,
    /// The names of the outputs that the preset cannot explain.
    pub unread_outputs: Vec<String>,
}

/// What kind of result a network's output holds.
#[derive(Clone, Debug)]
pub enum ResultKind {
    Objects(Objects),
    /// Class scores. If the scoring is `None`, values that already sum to 1 are kept, and others get a softmax.
    Classes(Option<Scoring>),
    Segments,
    /// A table with a row for each step along a line of text. Its labels are the characters.
    Text,
    /// Raw tensors, each with its name and shape.
    Tensors(Vec<(Arc<str>, Arc<[usize]>)>),
}

/// Which of the findings are reported.
#[derive(Clone, Debug)]
pub struct Selection {
    /// The filter for each class that has a label.
    pub class_filters: Vec<ClassFilter>,
    /// The filter for any class that has no label.
    pub unlabelled_filter: ClassFilter,
    pub top_k: usize,
    /// The class that is never reported.
    pub background: Option<usize>,
    /// The class and label that each class is reported as. It is empty if none is renamed.
    pub renamed: Vec<(u32, Arc<str>)>,
    pub sizes: SizeRange,
    /// Whether a box from one tile removes its duplicates of other classes from other tiles.
    pub is_agnostic: bool,
}

impl Default for Selection {
    fn default() -> Self {
        Self {
            class_filters: Vec::new(),
            unlabelled_filter: ClassFilter::Default,
            top_k: usize::MAX,
            background: None,
            renamed: Vec::new(),
            sizes: SizeRange::default(),
            is_agnostic: false,
        }
    }
}

impl Selection {
    fn class_filter(&self, class: u32) -> ClassFilter {
        *self.class_filters.get(class as usize).unwrap_or(&self.unlabelled_filter)
    }

    /// The score that a class needs, if it is reported at all.
    pub fn min_score(&self, class: u32, thresholds: Thresholds) -> f32 {
        if let ClassFilter::MinScore(score) = self.class_filter(class) { score } else { thresholds.min_score }
    }

    /// The model's `labels` as they are reported, one for each class.
    pub fn reported_labels(&self, labels: &[Arc<str>]) -> Vec<Arc<str>> {
        if self.renamed.is_empty() {
            labels.to_vec()
        } else {
            self.renamed.iter().map(|(_, label)| Arc::clone(label)).collect()
        }
    }
}

/// Decides whether a finding of one class is reported.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClassFilter {
    /// It must reach the model's `min_score`.
    Default,
    /// It must reach this score instead.
    MinScore(f32),
    /// It is never reported.
    Excluded,
}

impl Decoder {
    pub fn task(&self) -> Task {
        match self.result_kind {
            ResultKind::Objects(_) => Task::Detection,
            ResultKind::Classes(_) => Task::Classification,
            ResultKind::Segments => Task::Segmentation,
            ResultKind::Text => Task::Text,
            ResultKind::Tensors(_) => Task::Raw,
        }
    }

    /// The lowest score at which any class can be reported, before any `score_power`. The back end discards everything
    /// below it.
    pub fn lowest_min_score(&self, thresholds: Thresholds) -> f32 {
        let own = |class_filter: &ClassFilter| {
            if let ClassFilter::MinScore(score) = *class_filter { Some(score) } else { None }
        };
        match (&self.result_kind, &self.head) {
            (ResultKind::Objects(objects), _) => {
                let lowest = self.selection.class_filters.iter().filter_map(own).fold(thresholds.min_score, f32::min);
                lowest.powf(objects.score_power.recip())
            }
            // Every step counts, and `min_score` is for the whole line.
            (ResultKind::Text, _) => 0.0,
            (_, Head::Map(map)) if matches!(map.kind, MapKind::Probability | MapKind::Logit) => {
                own(&self.selection.class_filter(1)).unwrap_or(thresholds.min_score)
            }
            _ => thresholds.min_score,
        }
    }

    /// What to read of a head that is not a map.
    pub fn table_query(&self, placement: &Placement, min_score: f32, iou: f32) -> OutputQuery {
        // A box of the wrong size suppresses nothing, and only the decoder knows sizes.
        let ignores_sizes = placement.is_tile || self.selection.sizes == SizeRange::default();
        let may_thin = ignores_sizes && placement.across.step().min(placement.down.step()) >= MIN_THINNED_STEP;
        let [(left, right), (top, bottom)] = [placement.across.shown(), placement.down.shown()];
        let [left, top, width, height] = [left, top, right - left, bottom - top].map(i32::unsigned_abs);
        OutputQuery {
            min_score,
            iou: if may_thin { iou } else { 0.0 },
            wants_cells: 0,
            window: Window { left, top, width, height },
        }
    }

    /// Fills `findings`, which must be of this decoder's task. For a detector with masks, it also records each
    /// detection's row in `readout`. It returns any reason to doubt that the preset is right.
    pub fn decode(
        &self,
        readout: &mut Readout,
        placement: &Placement,
        thresholds: Thresholds,
        findings: &mut Findings,
    ) -> Result<Option<Doubt>, OutputFault> {
        match (&self.result_kind, &self.head, findings) {
            (ResultKind::Objects(objects), _, Findings::Detections(detections)) => {
                return objects.decode(self, readout, placement, thresholds, detections);
            }
            (ResultKind::Classes(scoring), _, Findings::Classes(classes)) => {
                self.best_classes(*scoring, &mut readout.values, thresholds, classes)?;
            }
            (ResultKind::Segments, Head::Map(map), Findings::Segments(segments)) => {
                let name = |class| {
                    (self.selection.class_filter(class as u32) != ClassFilter::Excluded)
                        .then(|| (self.reported_class(class as u32), self.label(class as u32)))
                };
                mask::segments(map, readout, placement, name, segments)?;
                segments.truncate(self.selection.top_k);
            }
            (ResultKind::Text, _, Findings::Text(text)) => {
                *text = self.read_text(&mut readout.candidates, thresholds)?
            }
            (ResultKind::Tensors(specs), _, Findings::Tensors(tensors)) => {
                raw_tensors(specs, &readout.values, tensors)?
            }
            _ => unreachable!("the findings were made for the decoder's task"),
        }
        Ok(None)
    }

    fn reported_class(&self, class: u32) -> u32 {
        self.selection.renamed.get(class as usize).map_or(class, |&(class, _)| class)
    }

    fn label(&self, class: u32) -> Arc<str> {
        let renamed = self.selection.renamed.get(class as usize).map(|(_, label)| label);
        renamed.or(self.labels.get(class as usize)).map_or_else(|| numbered_label(class as usize), Arc::clone)
    }

    fn reports(&self, class: u32, score: f32, thresholds: Thresholds) -> bool {
        self.selection.class_filter(class) != ClassFilter::Excluded
            && score >= self.selection.min_score(class, thresholds)
    }
}

/// The label of a class that has no name.
pub fn numbered_label(class: usize) -> Arc<str> {
    format!("class {class}").into()
}

fn raw_tensors(
    specs: &[(Arc<str>, Arc<[usize]>)],
    mut values: &[f32],
    tensors: &mut Vec<RawTensor>,
) -> Result<(), OutputFault> {
    tensors.clear();
    all_finite(values)?;
    for (name, shape) in specs {
        let (own, rest) = values.split_at(shape.iter().product());
        tensors.push(RawTensor { name: Arc::clone(name), shape: Arc::clone(shape), values: own.to_vec() });
        values = rest;
    }
    Ok(())
}

#[cfg(test)]
mod tests;
