//! Where the answers lie in a network's outputs, so that the CPU and the GPU extract them alike.
//!
//! An `output` is an index among the network's outputs. Positions and steps count values within one picture's part of
//! it, whatever their type.

use crate::types::geometry::Size;
use serde::Deserialize;

/// The kernel counts a map's classes in shared memory.
pub const MAX_MAP_CLASSES: usize = 1023;
pub const MAX_PROTOTYPES: usize = 256;
pub const MAX_STRIDES: usize = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "a model has one")]
pub enum Head {
    /// Rows that each describe an object. Those that score enough become candidates.
    Table(ScoreTable),
    /// Several such tables, as when each stride has outputs of its own. Their rows are numbered on from one to the
    /// next. They differ only in their lengths and positions, and have no masks.
    Levels(Vec<ScoreTable>),
    /// A class for each cell of a grid that covers the input.
    Map(ClassMap),
    /// Small outputs that are read whole: each one's index and length.
    Values(Vec<(usize, usize)>),
}

/// A run of values in each row of one output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Columns {
    pub output: usize,
    /// The position of the first row's first value.
    pub first: usize,
    pub row_step: usize,
    pub column_step: usize,
}

impl Columns {
    /// From `column` on, in an output of `[rows, row_len]`.
    pub fn of_rows(output: usize, column: usize, row_len: usize) -> Self {
        Self { output, first: column, row_step: row_len, column_step: 1 }
    }

    /// From `column` on, in an output of `[columns, rows]`.
    pub fn of_planes(output: usize, column: usize, rows: usize) -> Self {
        Self { output, first: column * rows, row_step: 1, column_step: rows }
    }

    pub fn position(self, row: usize, column: usize) -> usize {
        self.first + row * self.row_step + column * self.column_step
    }

    fn fit(self, rows: usize, columns: usize, lengths: &[usize]) -> bool {
        let holds = |&length: &usize| self.position(rows - 1, columns - 1) < length;
        rows > 0 && columns > 0 && lengths.get(self.output).is_some_and(holds)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scoring {
    Probabilities,
    /// Logits of independent classes. An objectness is then a logit too.
    Sigmoid,
    /// Logits of mutually exclusive classes.
    Softmax,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScoreTable {
    pub rows: usize,
    /// The columns of `scores`, with any background. A candidate's class is its best column.
    pub classes: usize,
    pub scoring: Scoring,
    pub scores: Columns,
    pub boxes: Columns,
    /// The columns of `boxes`, if each side is a distribution over bins, and otherwise 0. They follow the extras.
    pub box_bins: usize,
    /// The column that stands for "nothing". It counts in a softmax, but is never the best.
    pub background: Option<usize>,
    /// One column that multiplies every score.
    pub objectness: Option<Columns>,
    /// One column that names the class, for a table with a single score. A negative one marks an unused row.
    pub class_ids: Option<Columns>,
    /// An output whose first value is the number of rows in use.
    pub count: Option<usize>,
    /// Columns that are copied unchanged with each candidate, and how many there are: keypoints, or every class's
    /// score.
    pub extras: Option<(Columns, usize)>,
    pub masks: Option<Prototypes>,
    pub thinning: Option<Thinning>,
}

/// Lets a back end read a table's boxes, and drop the candidates that suppression is certain to drop.
///
/// A box is a centre and a size. By default they are in pixels. With grids, they are an offset from the row's cell and
/// a logarithm, both in cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Thinning {
    /// Both lists have zeros after the last grid.
    pub strides: [u32; MAX_STRIDES],
    pub grids: [Size; MAX_STRIDES],
}

impl ScoreTable {
    pub fn new(rows: usize, classes: usize, scoring: Scoring, scores: Columns, boxes: Columns) -> Self {
        Self {
            rows,
            classes,
            scoring,
            scores,
            boxes,
            box_bins: 0,
            background: None,
            objectness: None,
            class_ids: None,
            count: None,
            extras: None,
            masks: None,
            thinning: None,
        }
    }

    /// How many values are copied with each candidate.
    pub fn extras_len(&self) -> usize {
        self.extras.map_or(0, |(_, len)| len) + self.box_bins
    }

    fn fits(&self, lengths: &[usize]) -> bool {
        let fit = |columns: Columns, count| columns.fit(self.rows, count, lengths);
        let masks_fit = |it: Prototypes| {
            it.count <= MAX_PROTOTYPES
                && fit(it.coefficients, it.count)
                && it.planes.fit(it.size.pixels(), it.count, lengths)
        };
        fit(self.scores, self.classes)
            && fit(self.boxes, self.box_bins.max(4))
            && [self.objectness, self.class_ids].into_iter().flatten().all(|columns| fit(columns, 1))
            && self.count.is_none_or(|output| Columns::of_rows(output, 0, 1).fit(1, 1, lengths))
            && self.extras.is_none_or(|(columns, count)| fit(columns, count))
            && self.masks.is_none_or(masks_fit)
    }
}

/// An object's mask is where the sum of these planes, weighted by its row's coefficients, is positive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Prototypes {
    /// The size of the grid, which covers the input.
    pub size: Size,
    pub count: usize,
    /// A row for each cell, and a column for each prototype.
    pub planes: Columns,
    pub coefficients: Columns,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClassMap {
    pub size: Size,
    /// A row for each cell.
    pub cells: Columns,
    pub kind: MapKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MapKind {
    /// This many columns. The one with the highest score is the class.
    Scores(usize),
    /// One column: class 1 where it is above `min_score`, and otherwise 0.
    Probability,
    /// Like `Probability`, but before the sigmoid.
    Logit,
    /// One column that holds the id of one of this many classes.
    ClassIds(usize),
}

impl ClassMap {
    pub fn classes(&self) -> usize {
        match self.kind {
            MapKind::Scores(classes) | MapKind::ClassIds(classes) => classes,
            MapKind::Probability | MapKind::Logit => 2,
        }
    }

    pub fn columns(&self) -> usize {
        if let MapKind::Scores(classes) = self.kind { classes } else { 1 }
    }
}

impl Head {
    pub fn tables(&self) -> &[ScoreTable] {
        match self {
            Self::Table(table) => std::slice::from_ref(table),
            Self::Levels(tables) => tables,
            Self::Map(_) | Self::Values(_) => &[],
        }
    }

    /// The rows of all its tables.
    pub fn rows(&self) -> usize {
        self.tables().iter().map(|table| table.rows).sum()
    }

    pub fn reads(&self, output: usize) -> bool {
        let table_reads = |table: &ScoreTable| {
            let optional =
                [table.objectness, table.class_ids, table.extras.map(|it| it.0), table.masks.map(|it| it.planes)];
            let mut columns = optional.into_iter().flatten().chain([table.scores, table.boxes]);
            table.count == Some(output) || columns.any(|it| it.output == output)
        };
        match self {
            Self::Table(_) | Self::Levels(_) => self.tables().iter().any(table_reads),
            Self::Map(map) => map.cells.output == output,
            Self::Values(outputs) => outputs.iter().any(|it| it.0 == output),
        }
    }

    /// Whether every value that is read lies in outputs of these lengths, given for one picture.
    pub fn fits(&self, lengths: &[usize]) -> bool {
        match self {
            Self::Table(table) => table.fits(lengths),
            Self::Levels(tables) => {
                let fits = |table: &ScoreTable| table.fits(lengths) && table.extras_len() == tables[0].extras_len();
                !tables.is_empty() && tables.iter().all(fits)
            }
            Self::Map(map) => {
                (1..=MAX_MAP_CLASSES).contains(&map.classes())
                    && map.cells.fit(map.size.pixels(), map.columns(), lengths)
            }
            Self::Values(outputs) => {
                !outputs.is_empty()
                    && outputs.iter().all(|&(output, len)| Columns::of_rows(output, 0, 1).fit(len, 1, lengths))
            }
        }
    }
}
