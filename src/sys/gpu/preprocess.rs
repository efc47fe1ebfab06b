//! Converts frames into a network's input tensor, on the GPU.

use super::device_frame::device_address;
use super::staging::Staging;
use crate::sys::cuda::Gpu;
use crate::sys::cuda::memory::{DeviceMemory, MappedMemory, mapped_address};
use crate::sys::cuda::stream::Stream;
use crate::sys::kernels::{FrameDescriptor, InputTensor, Kernels, RUN_STATE_BYTES, SMOOTHED_BYTES, THREADS, argument};
use crate::types::frame::Frame;
use crate::types::postprocess::readout::OutputQuery;
use crate::types::preprocess::input::{InputSpec, Interpolation};
use crate::types::preprocess::sampling::SMOOTHED_ROWS;
use crate::types::preprocess::straightening::Straightening;
use crate::types::tensor::TensorSpec;
use anyhow::{Result, ensure};

/// It must be even, because half of the blocks only pad. This many keep the bus full. With a block for each row, the
/// kernel is no faster and other engines are slower.
const PREPARE_BLOCKS: u32 = 80;
/// A large batch has only about this many in all, because each block first waits for its descriptor to cross the bus.
const BATCH_BLOCKS: u32 = 1024;
/// The smoothing kernels need more blocks, because each has fewer reads in flight.
const SMOOTH_BLOCKS: u32 = 256;

pub(super) struct Preprocessor {
    kernels: &'static Kernels,
    input: InputSpec,
    batch: u32,
    pub tensor: DeviceMemory,
    tensor_argument: InputTensor,
    /// Holds the rows between the two passes of smoothing.
    scratch: Option<DeviceMemory>,
    /// The kernels' `RunState` for each picture of the batch.
    pub run_states: DeviceMemory,
    /// A [`FrameDescriptor`] for each picture of the batch.
    descriptors: MappedMemory,
    /// A [`Straightening`] for each picture of the batch, if the input has any.
    straightenings: Option<MappedMemory>,
    pub staging: Staging,
}

impl Preprocessor {
    pub fn new(gpu: &'static Gpu, stream: &Stream, input: &InputSpec, batch: usize, spec: &TensorSpec) -> Result<Self> {
        let wanted = input.shape(batch);
        ensure!(spec.fixed_shape().is_some_and(|it| it == wanted), "the engine's input {spec} is not {wanted:?}");
        let tensor = DeviceMemory::zeroed(gpu, stream, spec.byte_len())?;
        let longer_side = input.size.width.max(input.size.height) as usize;
        let scratch = || DeviceMemory::new(gpu, batch * SMOOTHED_ROWS * longer_side * SMOOTHED_BYTES);
        let mut preprocessor = Self {
            kernels: Kernels::get(gpu)?,
            input: input.clone(),
            batch: batch.try_into()?,
            tensor_argument: InputTensor::new(spec, tensor.address)?,
            tensor,
            scratch: (input.interpolation != Interpolation::Linear).then(scratch).transpose()?,
            run_states: DeviceMemory::zeroed(gpu, stream, batch * RUN_STATE_BYTES)?,
            descriptors: MappedMemory::new(gpu, batch * size_of::<FrameDescriptor>())?,
            straightenings: input
                .straightens
                .then(|| MappedMemory::new(gpu, batch * size_of::<Straightening>()))
                .transpose()?,
            staging: Staging::new(gpu, batch),
        };
        // SAFETY: no kernel has been given the descriptors yet, and there are no frames to hold.
        unsafe { preprocessor.set_frames(stream, &[], &[], false) }?;
        Ok(preprocessor)
    }

    /// Sets the frames that the next run reads. Those on the device are read in place, and so are mapped ones unless
    /// `copies_frames` is set. The others are copied to the device first.
    ///
    /// # Safety
    /// No earlier run may be in flight, and the frames must be held until the stream finishes, even after an error.
    pub unsafe fn set_frames(
        &mut self,
        stream: &Stream,
        frames: &[Frame],
        queries: &[OutputQuery],
        copies_frames: bool,
    ) -> Result<()> {
        let batch = self.batch as usize;
        ensure!(frames.len() <= batch, "{} frames do not fit a batch of {batch}", frames.len());
        for position in 0..batch {
            let descriptor = match frames.get(position).zip(queries.get(position)) {
                None => FrameDescriptor::none(),
                Some((frame, query)) => {
                    if let Some(base) = mapped_address(&frame.image).filter(|_| !copies_frames) {
                        FrameDescriptor::new(frame, base, &self.input, *query)?
                    } else {
                        // SAFETY: the caller guarantees the same as `upload` needs.
                        let upload = || unsafe { self.staging.upload(stream, position, frame, &self.input) };
                        let base = device_address(&frame.image).map_or_else(upload, Ok)?;
                        FrameDescriptor::on_device(frame, base, &self.input, *query)?
                    }
                }
            };
            // SAFETY: a descriptor is plain numbers, and no kernel is reading the block.
            unsafe { self.descriptors.values(batch)[position] = descriptor };
            if let Some(straightenings) = &mut self.straightenings {
                let straightening = frames.get(position).and_then(|frame| Straightening::of(frame, &self.input));
                // SAFETY: as for the descriptor.
                unsafe { straightenings.values(batch)[position] = straightening.unwrap_or_default() };
            }
        }
        Ok(())
    }

    /// # Safety
    /// Each time that this work runs, the frames from [`Self::set_frames`] must be held until the stream finishes.
    pub unsafe fn enqueue(&self, stream: &Stream) -> Result<()> {
        let descriptors_address = self.descriptors.address();
        let descriptors = argument(&descriptors_address);
        let run_states = argument(&self.run_states.address);
        let tensor = argument(&self.tensor_argument);
        // SAFETY: these are the kernels' parameters, `new` sized each block, and the caller holds the frames.
        unsafe {
            if let Some(scratch) = self.scratch.as_ref().map(|scratch| argument(&scratch.address)) {
                let blocks = (SMOOTH_BLOCKS, self.batch);
                self.kernels.smooth_rows.launch(stream, blocks, &[descriptors, scratch, run_states])?;
                self.kernels.smooth_columns.launch(stream, blocks, &[descriptors, scratch, tensor, run_states])?;
            } else {
                let blocks = BATCH_BLOCKS.div_ceil(self.batch).next_multiple_of(2).min(PREPARE_BLOCKS);
                self.kernels.prepare.launch(stream, (blocks, self.batch), &[descriptors, tensor, run_states])?;
            }
            let Some(straightenings) = self.straightenings.as_ref().map(MappedMemory::address) else { return Ok(()) };
            let blocks = ((self.input.size.pixels() as u32).div_ceil(THREADS), self.batch);
            self.kernels.straighten.launch(stream, blocks, &[descriptors, argument(&straightenings), tensor])
        }
    }
}
