//! Computes objects' masks on the GPU, after non-maximum suppression has chosen the objects.

use crate::sys::cuda::Gpu;
use crate::sys::cuda::graph::Graph;
use crate::sys::cuda::memory::MappedMemory;
use crate::sys::cuda::stream::Stream;
use crate::sys::cuda::wait_estimate::WaitEstimate;
use crate::sys::kernels::{Kernels, OutputTensors, Prototypes, argument};
use crate::types::postprocess::head;
use crate::types::postprocess::readout::{MaskQuery, MaskReadout};
use anyhow::{Result, ensure};

/// More objects than this take several launches.
const OBJECTS_PER_LAUNCH: usize = 32;
const BLOCKS_PER_OBJECT: usize = 16;

pub(super) struct MaskGenerator {
    graph: Graph,
    prototypes: Prototypes,
    rows: usize,
    batch: usize,
    queries: MappedMemory,
    wants_cells: MappedMemory,
    areas: MappedMemory,
    cells: MappedMemory,
}

impl MaskGenerator {
    /// The prototypes must fit the outputs. `rows` is the number of rows in the score table.
    pub fn new(
        gpu: &'static Gpu,
        stream: &Stream,
        head_prototypes: &head::Prototypes,
        rows: usize,
        outputs: &OutputTensors,
    ) -> Result<Self> {
        let kernels = Kernels::get(gpu)?;
        let prototypes = Prototypes::new(head_prototypes, outputs)?;
        let queries = MappedMemory::new(gpu, OBJECTS_PER_LAUNCH * size_of::<MaskQuery>())?;
        let wants_cells = MappedMemory::new(gpu, size_of::<u32>())?;
        let areas = MappedMemory::new(gpu, OBJECTS_PER_LAUNCH * BLOCKS_PER_OBJECT * size_of::<f32>())?;
        let cells = MappedMemory::new(gpu, OBJECTS_PER_LAUNCH * head_prototypes.size.pixels() * size_of::<f32>())?;
        let addresses = [&queries, &wants_cells, &areas, &cells].map(MappedMemory::address);
        let arguments: Vec<_> = [argument(&prototypes)].into_iter().chain(addresses.iter().map(argument)).collect();
        let blocks = (BLOCKS_PER_OBJECT as u32, OBJECTS_PER_LAUNCH as u32);
        // SAFETY: these are the kernel's parameters, and recording runs nothing.
        let graph = stream.capture(|| unsafe { kernels.masks.launch(stream, blocks, &arguments) })?;
        Ok(Self { graph, prototypes, rows, batch: outputs.batch, queries, wants_cells, areas, cells })
    }

    /// # Safety
    /// The output tensors that were given to `new` must still be valid.
    pub unsafe fn run(
        &mut self,
        stream: &Stream,
        spins: bool,
        queries: &[MaskQuery],
        wants_cells: bool,
        readouts: &mut [MaskReadout],
    ) -> Result<()> {
        let Prototypes { width, height, .. } = self.prototypes;
        let is_in_bounds = |query: &MaskQuery| {
            (query.picture as usize) < self.batch
                && (query.row as usize) < self.rows
                && query.window.lies_within(width, height)
        };
        ensure!(queries.iter().all(is_in_bounds), "a mask lies outside the network's outputs");
        let grid = (width * height) as usize;
        for (queries, readouts) in queries.chunks(OBJECTS_PER_LAUNCH).zip(readouts.chunks_mut(OBJECTS_PER_LAUNCH)) {
            // SAFETY: the blocks hold plain numbers, and are touched only while no kernel runs. The queries are in
            // bounds.
            let (areas, cells) = unsafe {
                let (used, unused) = self.queries.values(OBJECTS_PER_LAUNCH).split_at_mut(queries.len());
                used.copy_from_slice(queries);
                unused.fill(MaskQuery::default());
                self.wants_cells.values::<u32>(1)[0] = wants_cells.into();
                // An empty estimate skips the sleep and only polls. The masks are usually done before polling ends.
                stream.run_and_wait((!spins).then_some(&mut WaitEstimate::default()), || stream.replay(&self.graph))?;
                (
                    self.areas.values::<f32>(OBJECTS_PER_LAUNCH * BLOCKS_PER_OBJECT),
                    self.cells.values::<f32>(OBJECTS_PER_LAUNCH * grid),
                )
            };
            let results = areas.chunks(BLOCKS_PER_OBJECT).zip(cells.chunks(grid));
            for ((query, readout), (areas, cells)) in queries.iter().zip(readouts).zip(results) {
                readout.area = areas.iter().sum();
                cells[..if wants_cells { query.window.len() } else { 0 }].clone_into(&mut readout.cells);
            }
        }
        Ok(())
    }
}
