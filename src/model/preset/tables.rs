//! Where detectors keep their scores and boxes.

use super::hints::Hints;
use super::outputs::{OutputSet, OutputTensor};
use super::{Boxes, Family, OutputLayout, Preset};
use crate::types::geometry::Size;
use crate::types::postprocess::head::{Columns, Head, ScoreTable, Scoring};
use crate::vision::decode::{BoxForm, BoxOrder, CellCoding, Extras, Grid, Objects, ResultKind, grid_cells};
use anyhow::{Result, bail, ensure};

const CENTRE_FRACTIONS: BoxForm = BoxForm::Fractions(BoxOrder::Cxcywh);
/// From this release on, Ultralytics' RT-DETR gives a score and a class in place of a score for each class.
const RT_DETR_GIVES_IDS: [usize; 3] = [8, 4, 47];
/// The presets that also read raw grids, and YOLOv7's list of final detections.
const ANCHORED_YOLOS: [&str; 3] = ["yolov5", "yolov7", "nms"];
/// TensorFlow's names for the boxes, the scores, the classes and their count.
pub(super) const TENSORFLOW_OUTPUTS: [&str; 4] =
    ["detection_boxes", "detection_scores", "detection_classes", "num_detections"];

pub(super) struct DetectionTable {
    pub table: ScoreTable,
    pub form: BoxForm,
    pub extras: Extras,
}

impl DetectionTable {
    pub fn new(table: ScoreTable, form: BoxForm) -> Self {
        Self { table, form, extras: Extras::None }
    }

    /// Rows of a box, a score and a class id.
    pub fn of_ids(rows: usize, columns: impl Fn(usize) -> Columns, form: BoxForm) -> Self {
        let table = ScoreTable::new(rows, 1, Scoring::Probabilities, columns(4), columns(0));
        Self::new(ScoreTable { class_ids: Some(columns(5)), ..table }, form)
    }

    /// Lets a row be an object of each class that scores enough, as the makers' code does.
    fn of_several_classes(table: ScoreTable, form: BoxForm) -> Self {
        if table.classes - usize::from(table.background.is_some()) == 1 {
            return Self::new(table, form);
        }
        Self {
            table: ScoreTable { extras: Some((table.scores, table.classes)), ..table },
            form,
            extras: Extras::Scores,
        }
    }
}

/// A detector's tables, with the config's overrides applied to the form of its boxes.
pub(super) struct Detector {
    pub tables: Vec<ScoreTable>,
    pub form: BoxForm,
    pub extras: Extras,
    pub score_power: f32,
}

impl Preset {
    pub(super) fn detector(&self, input: Size, outputs: &OutputSet, hints: &Hints) -> Result<OutputLayout> {
        let Detector { mut tables, mut form, extras, score_power } = self.find_tables(input, outputs, hints)?;
        tables.iter_mut().for_each(|table| table.scoring = self.overrides.scoring.unwrap_or(table.scoring));
        let table = tables[0];
        let mut head = if tables.len() == 1 { Head::Table(table) } else { Head::Levels(tables) };
        let rows = head.rows();
        match (form.rows(input), &mut form) {
            (Some(cells), BoxForm::Grid(Grid { strides, .. })) if cells != rows => {
                bail!("it has {rows} rows, but `strides` of {strides:?} give a {input} input {cells} cells")
            }
            (_, BoxForm::Grid(Grid { strides, coding: CellCoding::Anchored { sizes, is_logits }, .. })) => {
                let (lists, count) = (sizes.len(), strides.len());
                ensure!(lists == count, "`anchors` has {lists} lists, but there are {count} strides");
                *is_logits = table.scoring != Scoring::Probabilities;
            }
            (Some(anchors), _) => ensure!(anchors == rows, "it has {rows} rows, but `anchors` has {anchors}"),
            _ => {}
        }
        let has_ids = table.class_ids.is_some();
        let is_final = has_ids && self.family != Family::RtDetr && !self.is_every_cell(rows, input, hints);
        let is_agnostic = self.overrides.is_agnostic;
        let score_power = self.overrides.score_power.unwrap_or(score_power);
        let objects = Objects { form, input, extras, score_power, suppresses: !is_final || is_agnostic, is_agnostic };
        if let Head::Table(table @ ScoreTable { box_bins: 0, .. }) = &mut head {
            table.thinning = objects.thinning();
        }
        let classes = (!has_ids).then_some(table.classes);
        // TensorFlow numbers its classes from 1.
        let background = table.background.or((self.family == Family::TensorFlow && has_ids).then_some(0));
        Ok(OutputLayout { head, result_kind: ResultKind::Objects(objects), classes, background })
    }

    fn find_tables(&self, input: Size, outputs: &OutputSet, hints: &Hints) -> Result<Detector> {
        if self.overrides.parts.is_some() {
            return self.described_detector(input, outputs);
        }
        let DetectionTable { table, form, extras } = match (final_detections(outputs), self.family) {
            (_, Family::Custom) => return self.described_detector(input, outputs),
            (_, Family::Nanodet) => return self.nanodet(input, outputs),
            (_, Family::Picodet) => return self.picodet(input, outputs),
            (_, Family::Yunet) => return self.yunet(input, outputs),
            (None, Family::YoloNas) => return self.yolo_nas(input, outputs),
            (_, Family::TensorFlow) => tensorflow(outputs)?,
            (Some(table), Family::Ssd) => DetectionTable::new(table, BoxForm::Fractions(BoxOrder::Xyxy)),
            (Some(table), Family::Yolo(extra_columns)) if extra_columns.is_nothing() => {
                DetectionTable::new(table, BoxForm::Pixels(BoxOrder::Xyxy))
            }
            (_, Family::Yolo(extra_columns)) => match self.yolo(extra_columns, input, outputs, hints) {
                Err(error) if ANCHORED_YOLOS.contains(&self.name) && !self.has_anchored_table(input, outputs) => {
                    return self.anchored_yolo(input, outputs).unwrap_or(Err(error));
                }
                table => table?,
            },
            (Some(table), _) => DetectionTable::new(table, BoxForm::Pixels(BoxOrder::Xyxy)),
            (None, Family::Yolox) => self.yolox(input, outputs)?,
            (None, Family::Detr) => detr(outputs)?,
            (None, Family::RtDetr) => self.rt_detr(outputs, hints)?,
            (None, Family::RfDetr) => rf_detr(outputs)?,
            (None, _) => ssd(outputs)?,
        };
        ensure!(self.overrides.bins.is_none(), "`bins` needs `parts` or `columns`, to say where the bins are");
        Ok(Detector { tables: vec![table], form: self.overrides.box_form(form)?, extras, score_power: 1.0 })
    }

    fn yolox(&self, input: Size, outputs: &OutputSet) -> Result<DetectionTable> {
        let strides = self.overrides.strides();
        let is_grid = self.overrides.anchors.is_none() && matches!(self.overrides.boxes, None | Some(Boxes::Grid));
        let cells = grid_cells(input, &strides);
        let Some((output, rows, len)) = outputs.tables().find(|&(_, rows, len)| (rows == cells || !is_grid) && len > 5)
        else {
            bail!(outputs.mismatch(&format!("for a {input} input its output should be [1, {cells}, 5 + classes]")));
        };
        let columns = |column| output.columns(column, rows);
        let table = ScoreTable::new(rows, len - 5, Scoring::Probabilities, columns(5), columns(0));
        Ok(DetectionTable::new(ScoreTable { objectness: Some(columns(4)), ..table }, self.conventions().form))
    }

    fn rt_detr(&self, outputs: &OutputSet, hints: &Hints) -> Result<DetectionTable> {
        if let Some(table) = scores_and_boxes(outputs, Scoring::Sigmoid, 1) {
            return Ok(DetectionTable::of_several_classes(table, CENTRE_FRACTIONS));
        }
        let (output, rows, len) = match outputs.tables().collect::<Vec<_>>()[..] {
            [(output, rows, len @ 5..)] if (rows >= len || hints.is_rt_detr) && !output.is_integer() => {
                (output, rows, len)
            }
            _ => bail!(outputs.mismatch(
                "its outputs should be [1, queries, classes] and [1, queries, 4]; or labels, \
                 boxes and scores; or Ultralytics' one table"
            )),
        };
        let columns = |column| output.columns(column, rows);
        let has_ids = len == 6
            && match (self.stated_labels(hints), &hints.version[..]) {
                (Some(names), _) if names.len() != 2 => true,
                (_, version @ [_, _, _, ..]) => *version >= RT_DETR_GIVES_IDS[..],
                _ => bail!(
                    "rows of 6 can end in two scores or in a score and a class; export it again with its metadata"
                ),
            };
        Ok(if has_ids {
            DetectionTable::of_ids(rows, columns, CENTRE_FRACTIONS)
        } else {
            DetectionTable::new(
                ScoreTable::new(rows, len - 4, Scoring::Probabilities, columns(4), columns(0)),
                CENTRE_FRACTIONS,
            )
        })
    }
}

fn detr(outputs: &OutputSet) -> Result<DetectionTable> {
    let wanted = "its outputs should be [1, queries, classes + 1] and [1, queries, 4]";
    let table = scores_and_boxes(outputs, Scoring::Softmax, 2).ok_or_else(|| outputs.mismatch(wanted))?;
    Ok(DetectionTable::new(ScoreTable { background: Some(table.classes - 1), ..table }, CENTRE_FRACTIONS))
}

fn rf_detr(outputs: &OutputSet) -> Result<DetectionTable> {
    let wanted = "its outputs should be [1, queries, 4] and [1, queries, classes]";
    let table = scores_and_boxes(outputs, Scoring::Sigmoid, 1).ok_or_else(|| outputs.mismatch(wanted))?;
    Ok(DetectionTable::of_several_classes(table, CENTRE_FRACTIONS))
}

fn ssd(outputs: &OutputSet) -> Result<DetectionTable> {
    let wanted = "its outputs should be [1, boxes, 1 + classes] and [1, boxes, 4]";
    let table = scores_and_boxes(outputs, Scoring::Probabilities, 1).ok_or_else(|| outputs.mismatch(wanted))?;
    let background = (table.classes > 1).then_some(0);
    Ok(DetectionTable::of_several_classes(ScoreTable { background, ..table }, BoxForm::Fractions(BoxOrder::Xyxy)))
}

/// TensorFlow 2 also gives its values from before the suppression, so only the names tell which to read.
fn tensorflow(outputs: &OutputSet) -> Result<DetectionTable> {
    let named = |name: &&str| outputs.iter().find(|it| it.is_named(&[name]) && !it.is_named(&["raw_"])).cloned();
    let list = if outputs.is_user_chosen {
        outputs.list.clone()
    } else {
        TENSORFLOW_OUTPUTS.iter().filter_map(named).collect()
    };
    let wanted = "its outputs should be detection_boxes, detection_scores, detection_classes and num_detections";
    let table = final_detections(&OutputSet { list, is_user_chosen: true }).ok_or_else(|| outputs.mismatch(wanted))?;
    Ok(DetectionTable::new(table, BoxForm::Fractions(BoxOrder::Yxyx)))
}

/// One table of scores, and one of boxes.
fn scores_and_boxes(outputs: &OutputSet, scoring: Scoring, min_classes: usize) -> Option<ScoreTable> {
    let mut four_columns: Vec<_> =
        outputs.tables().filter(|&(_, _, columns)| columns == 4).map(|(output, ..)| output).collect();
    // With four scores a row, the names decide, or else the makers' order, which has the boxes last.
    if !outputs.is_user_chosen {
        four_columns.reverse();
    }
    let boxes = outputs.best(&four_columns, &["box", "dets", "loc"])?;
    let rows = boxes.shape[0];
    let is_scores = |&(output, score_rows, classes): &(&OutputTensor, usize, usize)| {
        output.index != boxes.index && score_rows == rows && classes >= min_classes
    };
    let others: Vec<_> = outputs.tables().filter(is_scores).map(|(output, ..)| output).collect();
    let scores = outputs.best(&others, &["logit", "score", "conf"])?;
    Some(ScoreTable::new(rows, scores.shape[1], scoring, scores.columns(0, rows), boxes.columns(0, rows)))
}

/// Boxes, scores, class ids and perhaps their count, each in an output of its own, as TensorRT's NMS plugins give them.
fn final_detections(outputs: &OutputSet) -> Option<ScoreTable> {
    let (boxes, rows, _) = outputs.tables().find(|&(_, _, columns)| columns == 4)?;
    let mut singles: Vec<_> = outputs.iter().filter(|it| it.index != boxes.index && it.values() <= rows).collect();
    let mut take = |fits: &dyn Fn(&OutputTensor) -> bool, words: &[&str]| {
        let output = outputs.best(&singles.iter().copied().filter(|it| fits(it)).collect::<Vec<_>>(), words)?;
        singles.retain(|other| other.index != output.index);
        Some(output)
    };
    let scores = take(&|it| it.values() == rows && !it.is_integer(), &["score", "conf"])?;
    let ids = take(&|it| it.values() == rows, &["class", "label"])?;
    let count = take(&|it| it.values() == 1, &["num", "count"]).map(|count| count.index);
    let table = ScoreTable::new(rows, 1, Scoring::Probabilities, scores.columns(0, rows), boxes.columns(0, rows));
    Some(ScoreTable { class_ids: Some(ids.columns(0, rows)), count, ..table })
}
