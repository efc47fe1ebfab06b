//! The kernels' arguments. Each struct must match the one with the same name in the `.cuh` files.

use crate::types::frame::Frame;
use crate::types::layout::PixelFormat;
use crate::types::postprocess::head::{self, ClassMap, Head, MAX_STRIDES, MapKind, ScoreTable, Scoring};
use crate::types::postprocess::readout::OutputQuery;
use crate::types::preprocess::input::InputSpec;
use crate::types::preprocess::sampling::Sampling;
use crate::types::preprocess::survey::PixelReader;
use crate::types::tensor::{DataType, TensorSpec};
use anyhow::{Result, bail, ensure};

const NO_FRAME: u32 = 5;
const U8: u32 = 2;
/// The GPU reads at least 32 bytes at a time, which is eight values of four bytes.
const ADJACENT_ROWS_PER_WARP: u32 = 8;

/// The size of the kernels' own `RunState`, which must start as zeros.
pub const RUN_STATE_BYTES: usize = 56;
/// The size of the kernels' `Smoothed`.
pub const SMOOTHED_BYTES: usize = 8;

/// Describes one picture of a batch. A graph's arguments are fixed, so everything that varies between frames is here.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct FrameDescriptor {
    pixels: u64,
    chroma: u64,
    stride: u32,
    chroma_stride: u32,
    format: u32,
    is_on_device: u32,
    query: OutputQuery,
    sampling: Sampling,
}

impl FrameDescriptor {
    /// `base` is where the GPU sees the first byte of the frame's buffer.
    pub fn new(frame: &Frame, base: u64, input: &InputSpec, query: OutputQuery) -> Result<Self> {
        let layout = frame.image.layout();
        Ok(Self {
            pixels: base + layout.offset as u64,
            chroma: base + layout.chroma.offset as u64,
            stride: layout.stride.try_into()?,
            chroma_stride: layout.chroma.stride.try_into()?,
            format: match layout.format {
                PixelFormat::Yuyv => 0,
                PixelFormat::Uyvy => 1,
                PixelFormat::Nv12 => 2,
                PixelFormat::Grey => 3,
                PixelFormat::Rgb | PixelFormat::Bgr => 4,
            },
            is_on_device: 0,
            query,
            sampling: Sampling::new(frame, input),
        })
    }

    /// For a frame in the GPU's own memory, which is read in another way. The kernel's offsets there have 31 bits.
    pub fn on_device(frame: &Frame, base: u64, input: &InputSpec, query: OutputQuery) -> Result<Self> {
        let is_on_device = i32::try_from(frame.image.layout().byte_len()).is_ok().into();
        Ok(Self { is_on_device, ..Self::new(frame, base, input, query)? })
    }

    pub fn none() -> Self {
        Self { format: NO_FRAME, ..Self::default() }
    }
}

/// The GPU's clock, in nanoseconds.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Timestamps {
    pub began: u64,
    pub prepared: u64,
    pub inferred: u64,
}

fn type_code(tensor: &TensorSpec) -> Result<u32> {
    Ok(match tensor.data_type {
        DataType::F32 => 0,
        DataType::F16 => 1,
        DataType::U8 => U8,
        DataType::I32 => 3,
        DataType::I64 => 4,
        DataType::Other => bail!("the tensor {tensor} is not FP32, FP16, uint8, int32 or int64"),
    })
}

/// The network's input.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct InputTensor {
    values: u64,
    data_type: u32,
}

impl InputTensor {
    pub fn new(spec: &TensorSpec, address: u64) -> Result<Self> {
        let is_writable = matches!(spec.data_type, DataType::F32 | DataType::F16 | DataType::U8);
        ensure!(is_writable, "the input {spec} is not FP32, FP16 or uint8");
        Ok(Self { values: address, data_type: type_code(spec)? })
    }

    pub fn of_bytes(address: u64) -> Self {
        Self { values: address, data_type: U8 }
    }
}

/// The default value stands for columns that the model does not have.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Columns {
    values: u64,
    data_type: u32,
    picture_step: u32,
    row_step: u32,
    column_step: u32,
}

/// A network's outputs, each with its address.
pub struct OutputTensors<'a> {
    pub tensors: Vec<(&'a TensorSpec, u64)>,
    pub batch: usize,
}

impl OutputTensors<'_> {
    pub fn columns(&self, columns: head::Columns) -> Result<Columns> {
        let (spec, address) = self.tensors[columns.output];
        Ok(Columns {
            values: address + (columns.first * spec.data_type.width()) as u64,
            data_type: type_code(spec)?,
            picture_step: (spec.values() / self.batch).try_into()?,
            row_step: columns.row_step.try_into()?,
            column_step: columns.column_step.try_into()?,
        })
    }

    fn optional(&self, columns: Option<head::Columns>) -> Result<Columns> {
        columns.map_or(Ok(Columns::default()), |columns| self.columns(columns))
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Table {
    scores: Columns,
    boxes: Columns,
    objectness: Columns,
    class_ids: Columns,
    count: Columns,
    extras: Columns,
    pub(super) rows: u32,
    classes: u32,
    background: u32,
    extras_len: u32,
    scoring: u32,
    pub(super) rows_per_warp: u32,
    first_row: u32,
    pub all_rows: u32,
    pub copied_len: u32,
}

impl Table {
    pub fn all_of(head: &Head, outputs: &OutputTensors) -> Result<Vec<Self>> {
        let mut first_row = 0;
        let next = |table: &ScoreTable| {
            first_row += table.rows;
            Self::new(table, first_row - table.rows, head.rows(), outputs)
        };
        head.tables().iter().map(next).collect()
    }

    fn new(table: &ScoreTable, first_row: usize, all_rows: usize, outputs: &OutputTensors) -> Result<Self> {
        // Most rows end at their objectness. For a batch, a warp for each of them would take longer than reading them.
        let is_mostly_skipped = table.objectness.is_some() && outputs.batch > 1;
        let shares_warps = table.scores.row_step == 1 || table.classes <= 4 || is_mostly_skipped;
        Ok(Self {
            scores: outputs.columns(table.scores)?,
            boxes: outputs.columns(table.boxes)?,
            objectness: outputs.optional(table.objectness)?,
            class_ids: outputs.optional(table.class_ids)?,
            count: outputs.optional(table.count.map(|output| head::Columns::of_rows(output, 0, 1)))?,
            extras: outputs.optional(table.extras.map(|(columns, _)| columns))?,
            rows: table.rows.try_into()?,
            classes: table.classes.try_into()?,
            background: table.background.map_or(Ok(u32::MAX), u32::try_from)?,
            extras_len: (table.extras_len() - table.box_bins).try_into()?,
            scoring: match table.scoring {
                Scoring::Probabilities => 0,
                Scoring::Sigmoid => 1,
                Scoring::Softmax => 2,
            },
            rows_per_warp: if shares_warps { ADJACENT_ROWS_PER_WARP } else { 1 },
            first_row: first_row.try_into()?,
            all_rows: all_rows.try_into()?,
            copied_len: table.extras_len().try_into()?,
        })
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Thinning {
    rows: u32,
    strides: [u32; MAX_STRIDES],
    columns: [u32; MAX_STRIDES],
    cells: [u32; MAX_STRIDES],
}

impl Thinning {
    pub fn new(rows: u32, head::Thinning { strides, grids }: head::Thinning) -> Self {
        Self { rows, strides, columns: grids.map(|it| it.width), cells: grids.map(|it| it.width * it.height) }
    }
}

/// A graph's arguments are fixed, so everything that varies between frames is here.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct HistogramRequest {
    pub frame: u64,
    pub reader: PixelReader,
    pub patches: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Map {
    cells: Columns,
    pub width: u32,
    pub height: u32,
    columns: u32,
    pub classes: u32,
    kind: u32,
}

impl Map {
    pub fn new(map: &ClassMap, outputs: &OutputTensors) -> Result<Self> {
        Ok(Self {
            cells: outputs.columns(map.cells)?,
            width: map.size.width,
            height: map.size.height,
            columns: map.columns().try_into()?,
            classes: map.classes().try_into()?,
            kind: match map.kind {
                MapKind::Scores(_) => 0,
                MapKind::Probability | MapKind::Logit => 1,
                MapKind::ClassIds(_) => 2,
            },
        })
    }
}

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Prototypes {
    planes: Columns,
    coefficients: Columns,
    pub width: u32,
    pub height: u32,
    count: u32,
}

impl Prototypes {
    pub fn new(prototypes: &head::Prototypes, outputs: &OutputTensors) -> Result<Self> {
        Ok(Self {
            planes: outputs.columns(prototypes.planes)?,
            coefficients: outputs.columns(prototypes.coefficients)?,
            width: prototypes.size.width,
            height: prototypes.size.height,
            count: prototypes.count.try_into()?,
        })
    }
}
