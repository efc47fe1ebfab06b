use super::*;
use crate::types::postprocess::head::{MAX_MAP_CLASSES, MAX_PROTOTYPES, MAX_STRIDES};
use crate::types::postprocess::readout::{Candidate, MaskQuery};
use crate::types::preprocess::sampling::SMOOTHED_ROWS;
use crate::types::preprocess::straightening::Straightening;
use crate::types::preprocess::survey::{self, Patch, PixelReader};

const SOURCE: &str = concat!(
    include_str!("common.cuh"),
    include_str!("prepare.cuh"),
    include_str!("smooth.cuh"),
    include_str!("straighten.cuh"),
    include_str!("outputs.cuh"),
    include_str!("filter.cuh"),
    include_str!("thin.cuh"),
    include_str!("masks.cuh"),
    include_str!("survey.cuh"),
);

#[test]
fn structs_and_limits_are_those_of_the_kernels() {
    let sizes = [
        ("FrameDescriptor", size_of::<FrameDescriptor>()),
        ("RunState", RUN_STATE_BYTES),
        ("Smoothed", SMOOTHED_BYTES),
        ("Straightening", size_of::<Straightening>()),
        ("Timestamps", size_of::<Timestamps>()),
        ("InputTensor", size_of::<InputTensor>()),
        ("Columns", size_of::<Columns>()),
        ("Table", size_of::<Table>()),
        ("Candidate", size_of::<Candidate>()),
        ("Thinning", size_of::<Thinning>()),
        ("Map", size_of::<Map>()),
        ("Prototypes", size_of::<Prototypes>()),
        ("MaskQuery", size_of::<MaskQuery>()),
        ("PixelReader", size_of::<PixelReader>()),
        ("HistogramRequest", size_of::<HistogramRequest>()),
        ("Patch", size_of::<Patch>()),
    ];
    let limits = [
        ("THREADS", THREADS as usize),
        ("SMOOTHED_ROWS", SMOOTHED_ROWS),
        ("MAX_MAP_CLASSES", MAX_MAP_CLASSES),
        ("MAX_STRIDES", MAX_STRIDES),
        ("MAX_PROTOTYPES", MAX_PROTOTYPES),
        ("PATCH_COLUMNS", survey::PATCH_COLUMNS),
        ("PATCH_ROWS", survey::PATCH_ROWS),
        ("BANDS", survey::BANDS),
        ("BINS", survey::BINS),
        ("CHROMA_BIN_LEVELS", survey::CHROMA_BIN_LEVELS as usize),
        ("CELL_SAMPLES", survey::CELL_SAMPLES as usize),
    ];
    let sizes = sizes.map(|(name, size)| format!("static_assert(sizeof({name}) == {size});"));
    for line in sizes.into_iter().chain(limits.map(|(name, limit)| format!(" {name} = {limit};"))) {
        assert!(SOURCE.contains(&line), "the kernels lack {line}");
    }
}

#[test]
fn the_ptx_loads_on_a_jetson_nano() {
    assert!(PTX.contains("\n.version 6.0\n") && PTX.contains("\n.target sm_53\n"));
}
