//! Filters a network's outputs on the GPU, so that only what the decoder needs reaches the CPU.

use crate::sys::cuda::Gpu;
use crate::sys::cuda::memory::{DeviceMemory, MappedMemory};
use crate::sys::cuda::stream::Stream;
use crate::sys::kernels::{self, Kernels, OutputTensors, THREADS, Timestamps, argument};
use crate::types::postprocess::head::{Columns, Head};
use crate::types::postprocess::readout::{Candidate, Cell, OutputQuery, Readout};
use anyhow::{Result, ensure};

/// Every block adds its counts to the same few addresses, so more blocks would only contend for them.
const MAX_MAP_BLOCKS: u32 = 1024;

pub(super) struct Postprocessor {
    kernels: &'static Kernels,
    batch: u32,
    timestamps: MappedMemory,
    buffers: HeadBuffers,
    /// Set only for a batch. For one picture, the launch would take longer than it saves.
    thinning: Option<kernels::Thinning>,
}

/// The kernel's arguments and buffers for each kind of head. Each buffer has a part for each picture.
enum HeadBuffers {
    Tables { tables: Vec<kernels::Table>, candidates: MappedMemory, extras: MappedMemory },
    Map { map: kernels::Map, tallies: DeviceMemory, counts: MappedMemory, cells: MappedMemory },
    Values { outputs: Vec<(kernels::Columns, u32)>, total: u32, values: MappedMemory },
}

impl Postprocessor {
    pub fn new(gpu: &'static Gpu, stream: &Stream, head: &Head, outputs: &OutputTensors) -> Result<Self> {
        let batch = outputs.batch;
        let lengths: Vec<_> = outputs.tensors.iter().map(|(spec, _)| spec.values() / batch).collect();
        ensure!(head.fits(&lengths), "the engine's outputs do not hold what its preset reads");
        let mapped = |count: usize, bytes: usize| MappedMemory::new(gpu, batch * count * bytes);
        let buffers = match head {
            Head::Table(_) | Head::Levels(_) => HeadBuffers::Tables {
                tables: kernels::Table::all_of(head, outputs)?,
                candidates: mapped(head.rows(), size_of::<Candidate>())?,
                extras: mapped(head.rows() * head.tables()[0].extras_len(), size_of::<f32>())?,
            },
            Head::Map(map) => HeadBuffers::Map {
                map: kernels::Map::new(map, outputs)?,
                tallies: DeviceMemory::zeroed(gpu, stream, batch * (map.classes() + 1) * size_of::<u32>())?,
                counts: mapped(map.classes() + 1, size_of::<u32>())?,
                cells: mapped(map.size.pixels(), size_of::<Cell>())?,
            },
            Head::Values(wanted) => {
                let whole = |&(output, len): &(usize, usize)| {
                    Ok((outputs.columns(Columns::of_rows(output, 0, 1))?, len.try_into()?))
                };
                let total: usize = wanted.iter().map(|(_, len)| len).sum();
                let outputs = wanted.iter().map(whole).collect::<Result<_>>()?;
                HeadBuffers::Values { outputs, total: total.try_into()?, values: mapped(total, size_of::<f32>())? }
            }
        };
        let timestamps = MappedMemory::new(gpu, size_of::<Timestamps>())?;
        let rows = head.rows().try_into()?;
        let thinning = head.tables().first().and_then(|table| table.thinning).filter(|_| batch > 1);
        let thinning = thinning.map(|thinning| kernels::Thinning::new(rows, thinning));
        Ok(Self { kernels: Kernels::get(gpu)?, batch: batch.try_into()?, timestamps, buffers, thinning })
    }

    /// Whether the kernel would stay within the outputs.
    pub fn is_in_bounds(&self, query: &OutputQuery) -> bool {
        let HeadBuffers::Map { map, .. } = &self.buffers else { return true };
        query.window.lies_within(map.width, map.height)
    }

    /// # Safety
    /// The outputs must stay valid until the stream finishes. `run_states` must be what the preprocessor wrote for this
    /// batch in the same run, from queries that are in bounds.
    pub unsafe fn enqueue(&self, stream: &Stream, run_states: u64) -> Result<()> {
        let Self { kernels, batch, .. } = *self;
        let timestamps = self.timestamps.address();
        let timestamps = argument(&timestamps);
        let run_states = argument(&run_states);
        // SAFETY: these are each kernel's parameters, `new` sized the blocks, and the caller guarantees the rest.
        unsafe {
            match &self.buffers {
                HeadBuffers::Tables { tables, candidates, extras } => {
                    let addresses = [candidates.address(), extras.address()];
                    let [candidates, extras] = addresses.each_ref().map(argument);
                    tables.iter().try_for_each(|table| {
                        let arguments = [argument(table), run_states, timestamps, candidates, extras];
                        kernels.filter.launch(stream, (table.blocks(), batch), &arguments)
                    })?;
                    self.thinning.iter().try_for_each(|thinning| {
                        kernels.thin.launch(stream, (1, batch), &[argument(thinning), run_states, candidates])
                    })
                }
                HeadBuffers::Map { map, tallies, counts, cells } => {
                    let blocks = (map.width * map.height).div_ceil(THREADS).min(MAX_MAP_BLOCKS);
                    let addresses = [tallies.address, counts.address(), cells.address()];
                    let [tallies, counts, cells] = addresses.each_ref().map(argument);
                    let arguments = [argument(map), run_states, timestamps, tallies, counts, cells];
                    kernels.classify.launch(stream, (blocks, batch), &arguments)
                }
                HeadBuffers::Values { outputs, total, values } => {
                    let mut target = values.address();
                    for (output, len) in outputs {
                        let arguments = [
                            argument(output),
                            argument(len),
                            run_states,
                            timestamps,
                            argument(&target),
                            argument(total),
                        ];
                        kernels.gather.launch(stream, (len.div_ceil(THREADS), batch), &arguments)?;
                        target += u64::from(*len) * size_of::<f32>() as u64;
                    }
                    Ok(())
                }
            }
        }
    }

    /// Copies out the results of the pictures that have a query.
    ///
    /// # Safety
    /// The stream must have finished.
    pub unsafe fn read(&mut self, queries: &[OutputQuery], readouts: &mut [Readout]) -> Timestamps {
        unsafe fn picture_part<T>(memory: &mut MappedMemory, picture: usize, len: usize) -> &mut [T] {
            // SAFETY: the caller guarantees the type, and that no kernel is running.
            unsafe { &mut memory.values((picture + 1) * len)[picture * len..] }
        }
        // SAFETY: all of these blocks hold plain numbers, and the stream has finished.
        unsafe {
            for (picture, (query, readout)) in queries.iter().zip(readouts).enumerate() {
                match &mut self.buffers {
                    HeadBuffers::Tables { tables, candidates, extras } => {
                        let rows = tables[0].all_rows as usize;
                        let extras_len = tables[0].copied_len as usize;
                        let slots = picture_part::<Candidate>(candidates, picture, rows).iter_mut();
                        readout.candidates.clear();
                        readout.candidates.extend(slots.take_while(|slot| slot.number != 0).map(std::mem::take));
                        let extras = picture_part::<f32>(extras, picture, rows * extras_len);
                        let numbered = Candidate::highest_number(&readout.candidates);
                        extras[..numbered * extras_len].clone_into(&mut readout.values);
                    }
                    HeadBuffers::Map { map, counts, cells, .. } => {
                        picture_part::<u32>(counts, picture, map.classes as usize + 1).clone_into(&mut readout.counts);
                        let wanted = if query.wants_cells == 0 { 0 } else { query.window.len() };
                        let cells = picture_part::<Cell>(cells, picture, (map.width * map.height) as usize);
                        cells[..wanted].clone_into(&mut readout.cells);
                    }
                    HeadBuffers::Values { total, values, .. } => {
                        picture_part::<f32>(values, picture, *total as usize).clone_into(&mut readout.values);
                    }
                }
            }
            self.timestamps.values(1)[0]
        }
    }
}
