//! Turns a detector's candidate rows into detections, with non-maximum suppression.

use super::boxes::expected_distances;
use super::classes::to_probabilities;
use super::doubt::{Doubt, Evidence};
use super::{BoxForm, BoxOrder, CellCoding, Decoder, Grid, Thresholds, grid_size};
use crate::types::geometry::{Quad, Rect, Size};
use crate::types::postprocess::head::{MAX_STRIDES, ScoreTable, Scoring, Thinning};
use crate::types::postprocess::readout::{Candidate, Readout};
use crate::types::preprocess::placement::Placement;
use crate::types::result::{Detection, Keypoint, overlap};
use crate::vision::fault::{OutputFault, all_finite, as_probability};
use crate::vision::readout::sigmoid;

/// Room for this many spares most pictures the growth of their list.
const USUAL_DETECTIONS: usize = 16;

#[derive(Clone, Debug)]
pub struct Objects {
    pub form: BoxForm,
    pub input: Size,
    pub extras: Extras,
    /// A row's score is raised to this power. 0.5 gives the geometric mean of an objectness and a class's score.
    pub score_power: f32,
    /// Whether to run non-maximum suppression. It is false if the network has already done that.
    pub suppresses: bool,
    /// Whether a box suppresses those of other classes too.
    pub is_agnostic: bool,
}

/// What each row holds besides its box and its best score.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extras {
    None,
    /// Every class's score, since one row can be an object of several classes.
    Scores,
    /// Keypoints with this many values each: x and y in the input's pixels, and optionally a score.
    Keypoints(usize),
    /// The same, but with x and y written as the box's centre is, and a score as the classes' are.
    Landmarks(usize),
    /// The angle in radians by which the box is turned clockwise about its centre.
    Angle,
}

impl Objects {
    /// `None` unless each row is one upright box, in one of the two forms that the usual detectors have.
    pub fn thinning(&self) -> Option<Thinning> {
        let listed = match &self.form {
            BoxForm::Pixels(BoxOrder::Cxcywh) => &[][..],
            BoxForm::Grid(Grid { strides, boxes_per_cell: 1, cell_offset: 0.0, coding: CellCoding::Offsets }) => {
                strides
            }
            _ => return None,
        };
        let mut strides = [0; MAX_STRIDES];
        strides.get_mut(..listed.len())?.copy_from_slice(listed);
        let grids = strides.map(|stride| if stride == 0 { Size::new(0, 0) } else { grid_size(self.input, stride) });
        let is_plain = self.score_power == 1.0 && !matches!(self.extras, Extras::Scores | Extras::Angle);
        (self.suppresses && is_plain).then_some(Thinning { strides, grids })
    }

    /// Fills `detections` from the highest score down, whatever the order of the candidates.
    pub(super) fn decode(
        &self,
        decoder: &Decoder,
        readout: &mut Readout,
        placement: &Placement,
        thresholds: Thresholds,
        detections: &mut Vec<Detection>,
    ) -> Result<Option<Doubt>, OutputFault> {
        let table = &decoder.head.tables()[0];
        let mut evidence = Evidence::new(&readout.candidates, &decoder.head);
        detections.clear();
        readout.kept_rows.clear();
        if self.extras == Extras::Scores {
            add_other_classes(table, readout, decoder.lowest_min_score(thresholds));
        }
        let Readout { candidates, values, kept_rows, .. } = readout;
        candidates.iter().try_for_each(|it| all_finite(&[it.score]).and(all_finite(&it.raw_box)))?;
        if self.score_power != 1.0 {
            candidates.iter_mut().for_each(|it| it.score = it.score.powf(self.score_power));
        }
        candidates.retain(|it| decoder.reports(it.class, it.score, thresholds));
        // The scores that are left are not negative, so their bits are in their order. One number sorts without branches.
        candidates.sort_unstable_by_key(|it| {
            u128::from(!it.score.abs().to_bits()) << 64 | u128::from(it.row) << 32 | u128::from(it.class)
        });
        detections.reserve(candidates.len().min(USUAL_DETECTIONS));
        let bounds = placement.bounds();
        let suppresses = self.suppresses && thresholds.iou < 1.0;
        let mut counted = 0;
        // In Ultralytics' rotated suppression, a box that has been dropped still drops weaker ones.
        let mut dropped = Vec::new();
        for candidate @ &Candidate { raw_box, row, class, score, .. } in &*candidates {
            let copied = candidate.extras(values, table.extras_len());
            let (extras, bins) = copied.split_at(copied.len() - table.box_bins);
            all_finite(bins)?;
            let raw_box = if bins.is_empty() { raw_box } else { expected_distances(bins) };
            let in_input = self.form.rect(raw_box, row, self.input);
            evidence.add_box(in_input, score, self.input);
            let corners = (self.extras == Extras::Angle).then(|| turned(in_input, extras[0], placement)).transpose()?;
            let rect = corners.map_or_else(|| placement.in_frame(in_input), Quad::bounds);
            let score = as_probability(score)?;
            all_finite(&[rect.x, rect.y, rect.area()]).or(Err(OutputFault::BoxOverflow))?;
            let class = decoder.reported_class(class);
            // The size of an object that tiles have cut is known only after the merge.
            let clipped = rect.clipped_to(bounds);
            let has_right_size = || decoder.selection.sizes.admits(clipped, placement.frame);
            if clipped.area() <= 0.0 || !placement.is_tile && !has_right_size() {
                continue;
            }
            let is_suppressed_by = |(other_class, other): (u32, (Rect, _))| {
                ((self.is_agnostic | (other_class == class)) & rect.touches(other.0))
                    && overlap(other, (rect, corners)) > thresholds.iou
            };
            let kept = detections.iter().map(|it| (it.class, (it.rect, it.corners)));
            if suppresses && kept.chain(dropped.iter().copied()).any(is_suppressed_by) {
                dropped.extend(corners.map(|_| (class, (rect, corners))));
                continue;
            }
            let keypoints = match self.extras {
                Extras::Keypoints(width) => keypoints(extras, width, placement, |point| point, |score| score)?,
                Extras::Landmarks(width) => {
                    let probability = |score| if table.scoring == Scoring::Sigmoid { sigmoid(score) } else { score };
                    keypoints(extras, width, placement, |point| self.form.point(point, row, self.input), probability)?
                }
                Extras::None | Extras::Scores | Extras::Angle => Vec::new(),
            };
            let label = decoder.label(candidate.class);
            detections.push(Detection { label, class, score, rect, corners, keypoints, ..Detection::default() });
            kept_rows.push(row);
            counted += usize::from(has_right_size());
            if counted == decoder.selection.top_k {
                break;
            }
        }
        detections.iter_mut().for_each(|detection| detection.rect = detection.rect.clipped_to(bounds));
        Ok(evidence.doubt())
    }
}

/// The back end makes a row a candidate only for its best class. This adds one for each other class that reaches
/// `floor`.
fn add_other_classes(table: &ScoreTable, Readout { candidates, values, .. }: &mut Readout, floor: f32) {
    for index in 0..candidates.len() {
        let best = candidates[index];
        let scores = &mut values[(best.number as usize - 1) * table.extras_len()..][..table.classes];
        to_probabilities(table.scoring, scores);
        for (class, &score) in (0..).zip(&*scores) {
            if score >= floor && class != best.class && Some(class as usize) != table.background {
                candidates.push(Candidate { class, score, ..best });
            }
        }
    }
}

/// The corners in the frame of a box of the input.
fn turned(rect: Rect, angle: f32, placement: &Placement) -> Result<Quad, OutputFault> {
    all_finite(&[angle])?;
    Ok(Quad::turned(rect, angle).map(|[x, y]| placement.point_in_frame(x, y).into()).starting_at_top_left())
}

fn keypoints(
    values: &[f32],
    width: usize,
    placement: &Placement,
    in_input: impl Fn([f32; 2]) -> [f32; 2],
    probability: impl Fn(f32) -> f32,
) -> Result<Vec<Keypoint>, OutputFault> {
    all_finite(values)?;
    let bounds = placement.bounds();
    let keypoint = |point: &[f32]| {
        let [x, y] = in_input([point[0], point[1]]);
        let (x, y) = placement.point_in_frame(x, y);
        let (x, y) = (x.clamp(bounds.x, bounds.x + bounds.width), y.clamp(bounds.y, bounds.y + bounds.height));
        Keypoint { x, y, score: point.get(2).map_or(1.0, |&score| probability(score)) }
    };
    Ok(values.chunks_exact(width).map(keypoint).collect())
}
