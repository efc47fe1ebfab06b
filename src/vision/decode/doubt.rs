//! Notices output that is valid, but is not what a detector gives when its preset is right.

use crate::types::geometry::{Rect, Size};
use crate::types::postprocess::head::Head;
use crate::types::postprocess::readout::Candidate;
use std::fmt;

/// Weaker rows are not evidence, since a good model gives any number of odd ones.
const MIN_SCORE: f32 = 0.2;
/// In a smaller table, every row may be an object. So it may in a list of final detections.
const MIN_FLOODED_ROWS: usize = 100;
const FLOODED_SHARE: f32 = 0.75;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    MostRowsPass,
    TinyBoxes,
    MisplacedBoxes,
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MostRowsPass => "most of its rows score as objects; check `preset`, `scores` and the input's range",
            Self::TinyBoxes => "most of its boxes are smaller than a pixel; check `preset` and `box_units`",
            Self::MisplacedBoxes => {
                "most of its boxes are inside out or outside the picture; check `preset`, `boxes` and `box_units`"
            }
        })
    }
}

/// What one picture's confident rows look like.
pub(super) struct Evidence {
    is_flooded: bool,
    boxes: usize,
    tiny: usize,
    misplaced: usize,
}

impl Evidence {
    pub fn new(candidates: &[Candidate], head: &Head) -> Self {
        let confident = candidates.iter().filter(|it| it.score >= MIN_SCORE).count();
        let may_flood = head.rows() >= MIN_FLOODED_ROWS && head.tables()[0].class_ids.is_none();
        Self {
            is_flooded: may_flood && confident as f32 > FLOODED_SHARE * head.rows() as f32,
            // The gaps in the numbers are duplicates of a sound box, which the GPU has dropped.
            boxes: Candidate::highest_number(candidates).saturating_sub(candidates.len()),
            tiny: 0,
            misplaced: 0,
        }
    }

    /// `rect` is in pixels of the network's input.
    pub fn add_box(&mut self, rect: Rect, score: f32, input: Size) {
        if score < MIN_SCORE {
            return;
        }
        self.boxes += 1;
        if rect.width.abs().max(rect.height.abs()) <= 1.0 {
            self.tiny += 1;
        } else if rect.clipped_to(Rect::new(0.0, 0.0, input.width as f32, input.height as f32)).area() <= 0.0 {
            self.misplaced += 1;
        }
    }

    pub fn doubt(&self) -> Option<Doubt> {
        if self.is_flooded {
            return Some(Doubt::MostRowsPass);
        }
        let cause = if self.tiny > self.misplaced { Doubt::TinyBoxes } else { Doubt::MisplacedBoxes };
        (2 * (self.tiny + self.misplaced) > self.boxes).then_some(cause)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::postprocess::head::{Columns, ScoreTable, Scoring};

    #[test]
    fn duplicates_that_were_thinned_out_still_outweigh_a_few_odd_boxes() {
        let columns = Columns::of_rows(0, 0, 5);
        let head = Head::Table(ScoreTable::new(1000, 1, Scoring::Probabilities, columns, columns));
        let doubt = |numbers: [u32; 3]| {
            let mut evidence =
                Evidence::new(&numbers.map(|number| Candidate { number, ..Candidate::default() }), &head);
            for side in [20.0, 0.5, 0.5] {
                evidence.add_box(Rect::new(0.0, 0.0, side, side), 0.9, Size::new(64, 64));
            }
            evidence.doubt()
        };
        assert_eq!([doubt([1, 2, 3]), doubt([4, 12, 7])], [Some(Doubt::TinyBoxes), None]);
    }
}
