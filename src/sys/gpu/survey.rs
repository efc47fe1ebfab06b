//! Colour histograms and grids of mean colours, for a frame that the GPU can read. Only they reach the host.

use super::device_frame::device_address;
use crate::sys::cuda::Gpu;
use crate::sys::cuda::graph::Graph;
use crate::sys::cuda::memory::{MappedMemory, mapped_address};
use crate::sys::cuda::stream::Stream;
use crate::sys::kernels::{HistogramRequest, Kernels, THREADS, argument};
use crate::types::frame::Image;
use crate::types::geometry::Size;
use crate::types::preprocess::survey::{CellColour, Histogram, MAX_GRID_SIDE, Patch, PixelReader};
use anyhow::{Result, ensure};
use parking_lot::Mutex;

const OUTPUT_BYTES: usize = (MAX_GRID_SIDE * MAX_GRID_SIDE) as usize * size_of::<CellColour>();
const PATCHES_AT_ONCE: usize = OUTPUT_BYTES / size_of::<Histogram>();
const HISTOGRAM_BLOCKS: u32 = 32;
// Each block reads a patch before it knows whether it has one.
const _: () = assert!(HISTOGRAM_BLOCKS as usize <= PATCHES_AT_ONCE);

/// One thread at a time uses each of these, so there are as many as have ever been in use at once.
static IDLE: Mutex<Vec<Workspace>> = Mutex::new(Vec::new());

struct Workspace {
    stream: Stream,
    /// A graph, because the engine has just replayed one on this thread. The driver's code for a plain launch would
    /// have to come back into the CPU's caches, which takes longer than the kernel.
    histograms: Graph,
    request: MappedMemory,
    patches: MappedMemory,
    output: MappedMemory,
}

impl Workspace {
    fn new(gpu: &'static Gpu) -> Result<Self> {
        let stream = Stream::urgent(gpu)?;
        let request = MappedMemory::new(gpu, size_of::<HistogramRequest>())?;
        let patches = MappedMemory::new(gpu, PATCHES_AT_ONCE * size_of::<Patch>())?;
        let output = MappedMemory::new(gpu, OUTPUT_BYTES)?;
        let addresses = [&request, &patches, &output].map(MappedMemory::address);
        // SAFETY: these are the kernel's parameters.
        let histograms =
            unsafe { Kernels::get(gpu)?.histograms.graph(HISTOGRAM_BLOCKS, &addresses.each_ref().map(argument)) }?;
        Ok(Self { stream, histograms, request, patches, output })
    }
}

/// An image, with the address at which the GPU sees it.
pub struct Survey<'a> {
    image: &'a Image,
    address: u64,
}

impl<'a> Survey<'a> {
    /// `None` if the image is in ordinary memory.
    pub fn of(image: &'a Image) -> Option<Self> {
        Some(Self { image, address: mapped_address(image).or_else(|| device_address(image))? })
    }

    /// `meanwhile` is called after each launch, before the wait for it.
    pub fn histograms(&self, patches: &[Patch], mut meanwhile: impl FnMut()) -> Result<Vec<Histogram>> {
        let reader = PixelReader::new(self.image.layout());
        with_workspace(|_, Workspace { stream, histograms, request, patches: slots, output }| {
            let mut all = Vec::with_capacity(patches.len());
            for chunk in patches.chunks(PATCHES_AT_ONCE) {
                // SAFETY: the kernel reads only within the image's layout, which is borrowed until the stream has
                // finished, and `slots` and `output` have room for the chunk.
                unsafe {
                    slots.values(chunk.len()).copy_from_slice(chunk);
                    request.values(1)[0] =
                        HistogramRequest { frame: self.address, reader, patches: chunk.len() as u32 };
                    stream.run_brief(|| stream.replay(histograms).map(|()| meanwhile()))?;
                    all.extend_from_slice(output.values::<Histogram>(chunk.len()));
                }
            }
            Ok(all)
        })
    }

    pub fn cell_colours(&self, grid: Size) -> Result<Vec<CellColour>> {
        ensure!(grid.width.max(grid.height) <= MAX_GRID_SIDE, "a grid of {grid} cells is too large");
        let reader = PixelReader::new(self.image.layout());
        with_workspace(|kernels, Workspace { stream, output, .. }| {
            let cells = output.address();
            let arguments = [
                argument(&self.address),
                argument(&reader),
                argument(&grid.width),
                argument(&grid.height),
                argument(&cells),
            ];
            let blocks = (grid.pixels() as u32).div_ceil(THREADS);
            // SAFETY: these are the kernel's parameters. It reads only within the image's layout, which is borrowed
            // until the stream has finished, and the output has room for the largest grid.
            unsafe {
                let launch = || kernels.cell_colours.launch(stream, (blocks, 1), &arguments);
                stream.run_brief(launch)?;
                Ok(output.values::<CellColour>(grid.pixels()).to_vec())
            }
        })
    }
}

fn with_workspace<T>(work: impl FnOnce(&Kernels, &mut Workspace) -> Result<T>) -> Result<T> {
    let gpu = Gpu::require()?;
    let idle = IDLE.lock().pop();
    let mut workspace = idle.map_or_else(|| Workspace::new(gpu), Ok)?;
    let outcome = work(Kernels::get(gpu)?, &mut workspace);
    IDLE.lock().push(workspace);
    outcome
}
