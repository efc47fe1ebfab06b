//! What a back end is asked to take from a network's outputs, and what it hands to the decoder.
//!
//! The `repr(C)` structs must match those in the kernels.

use half::f16;

/// What to read from the outputs for one picture.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct OutputQuery {
    /// The score threshold. For a map of one column, it is in that column's own units.
    pub min_score: f32,
    /// The threshold of non-maximum suppression, if a table may be thinned by it, and otherwise 0.
    pub iou: f32,
    /// Whether a map's cells are wanted, and not only their counts.
    pub wants_cells: u32,
    /// The cells of a map that show the picture. For a table, the pixels of the input that do.
    pub window: Window,
}

/// Part of a grid.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Window {
    pub left: u32,
    pub top: u32,
    pub width: u32,
    pub height: u32,
}

impl Window {
    pub fn len(self) -> usize {
        self.width as usize * self.height as usize
    }

    pub fn lies_within(self, width: u32, height: u32) -> bool {
        self.left.saturating_add(self.width) <= width && self.top.saturating_add(self.height) <= height
    }

    /// The column and the line of each cell, line by line.
    pub fn cells(self) -> impl Iterator<Item = (u32, u32)> {
        (self.top..self.top + self.height).flat_map(move |y| (self.left..self.left + self.width).map(move |x| (x, y)))
    }
}

/// What was read for one picture. Each kind of head fills its own fields, whose memory is reused from frame to frame.
#[derive(Clone, Debug, Default)]
pub struct Readout {
    /// A table's rows that passed the threshold, in no fixed order.
    pub candidates: Vec<Candidate>,
    /// A table's extras (see [`Candidate::extras`]), or small outputs one after another.
    pub values: Vec<f32>,
    /// The number of a map's cells in each class. The last entry counts cells that were not finite or named no class.
    pub counts: Vec<u32>,
    /// The window of a map, if it was wanted.
    pub cells: Vec<Cell>,
    /// The table's row for each detection. The decoder writes it, and the masks are computed from it.
    pub kept_rows: Vec<u32>,
}

/// A row that passed the score threshold.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C, align(16))]
pub struct Candidate {
    /// The box as the network gave it.
    pub raw_box: [f32; 4],
    pub row: u32,
    /// If it came from a column of class ids, it may be out of range.
    pub class: u32,
    /// A probability, or NaN when the row held a score that is not finite.
    pub score: f32,
    /// The order in which it was found, from 1. An unused slot has 0, so the GPU need not send a count.
    pub number: u32,
}

impl Candidate {
    /// It is above the list's length if the list has been thinned.
    pub fn highest_number(candidates: &[Self]) -> usize {
        candidates.iter().map(|it| it.number as usize).max().unwrap_or(0)
    }

    /// This candidate's `len` extras, among a [`Readout`]'s values.
    pub fn extras<'a>(&self, values: &'a [f32], len: usize) -> &'a [f32] {
        &values[(self.number as usize - 1) * len..][..len]
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[repr(C, align(4))]
pub struct Cell {
    pub class: u16,
    /// The lead over the next class, which places an edge between two cells.
    pub margin: f16,
}

/// A request for one object's mask.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct MaskQuery {
    pub picture: u32,
    pub row: u32,
    /// The cells to work out.
    pub window: Window,
    /// The object's left, top, right and bottom, in cells. Only what lies within counts for its area.
    pub edges: [f32; 4],
}

#[derive(Clone, Debug, Default)]
pub struct MaskReadout {
    /// In cells; NaN if any was not finite.
    pub area: f32,
    /// The values of the cells in the window, if they were wanted.
    pub cells: Vec<f32>,
}
