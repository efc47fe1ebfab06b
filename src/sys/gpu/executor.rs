//! One execution context with its own stream, tensors and CUDA graph. Frames go in, and readouts come out.
//!
//! Safe code cannot touch a buffer while the GPU uses it. A frame's buffer is read-only, a run borrows its frames, and
//! every run goes through [`Stream::run_and_wait`], which does not return while the GPU may still be working.

use super::masks::MaskGenerator;
use super::postprocess::Postprocessor;
use super::preprocess::Preprocessor;
use crate::sys::cuda::CAPTURE_LOCK;
use crate::sys::cuda::graph::Graph;
use crate::sys::cuda::memory::DeviceMemory;
use crate::sys::cuda::stream::Stream;
use crate::sys::cuda::wait_estimate::WaitEstimate;
use crate::sys::kernels::OutputTensors;
use crate::sys::tensorrt::{Engine, ExecutionContext, IoTensor};
use crate::types::frame::Frame;
use crate::types::postprocess::head::{Head, ScoreTable};
use crate::types::postprocess::readout::{MaskQuery, MaskReadout, OutputQuery, Readout};
use crate::types::preprocess::input::InputSpec;
use crate::types::tensor::TensorSpec;
use anyhow::{Result, anyhow, bail, ensure};
use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub struct ExecutorSpec<'a> {
    pub input: &'a InputSpec,
    pub head: &'a Head,
    pub batch: usize,
    pub priority: i32,
}

/// Measured by the GPU's own clock.
pub struct GpuTimes {
    pub prepare: Duration,
    pub infer: Duration,
}

pub struct Executor {
    work: GpuWork,
    mask_generator: Option<MaskGenerator>,
    stream: Stream,
    wait_estimate: WaitEstimate,
    /// Whether mapped frames are copied to the device first, rather than read in place.
    pub copies_frames: bool,
    /// Whether the thread spins while it waits for the GPU, rather than sleeps.
    pub spins: bool,
}

/// What one run puts on the stream, and the memory for it.
struct GpuWork {
    /// A recording of `enqueue`, or the reason why there is none.
    graph: Result<Graph>,
    context: ExecutionContext,
    preprocessor: Preprocessor,
    postprocessor: Postprocessor,
    outputs: Vec<DeviceMemory>,
    /// The address of each input and output, in the engine's order.
    tensor_addresses: Vec<u64>,
}

impl Executor {
    pub fn new(engine: &Arc<Engine>, spec: &ExecutorSpec) -> Result<Self> {
        let gpu = engine.gpu;
        let signature = engine.signature();
        let [input] = &signature.inputs[..] else { bail!("the engine must have one input") };
        if let Some(output) = signature.outputs.iter().find(|output| output.fixed_shape().is_none()) {
            bail!("the size of the output {output} depends on the data");
        }
        let stream = Stream::new(gpu, spec.priority)?;
        let preprocessor = Preprocessor::new(gpu, &stream, spec.input, spec.batch, input)?;
        let allocate = |tensor: &TensorSpec| DeviceMemory::new(gpu, tensor.byte_len());
        let outputs: Vec<_> = signature.outputs.iter().map(allocate).collect::<Result<_>>()?;
        let mut output_addresses = outputs.iter().map(|memory| memory.address);
        let tensors = signature.outputs.iter().zip(output_addresses.clone()).collect();
        let output_tensors = OutputTensors { tensors, batch: spec.batch };
        let input_address = preprocessor.tensor.address;
        let address = |tensor: &IoTensor| if tensor.is_input { Some(input_address) } else { output_addresses.next() };
        let work = GpuWork {
            graph: Err(anyhow!("the graph is not recorded yet")),
            context: ExecutionContext::new(engine)?,
            tensor_addresses: engine.tensors.iter().filter_map(address).collect(),
            preprocessor,
            postprocessor: Postprocessor::new(gpu, &stream, spec.head, &output_tensors)?,
            outputs,
        };
        let mask_generator = match spec.head {
            Head::Table(ScoreTable { rows, masks: Some(prototypes), .. }) => {
                Some(MaskGenerator::new(gpu, &stream, prototypes, *rows, &output_tensors)?)
            }
            _ => None,
        };
        let wait_estimate = WaitEstimate::default();
        let mut executor = Self { work, mask_generator, stream, wait_estimate, copies_frames: false, spins: false };
        {
            // TensorRT finishes its set-up in the first run, with calls that cannot be recorded.
            let _no_capture = CAPTURE_LOCK.read();
            executor.run(&[], &[], &mut [])?;
        }
        // SAFETY: recording runs nothing.
        executor.work.graph = executor.stream.capture(|| unsafe { executor.work.enqueue(&executor.stream) });
        executor.run(&[], &[], &mut [])?;
        Ok(executor)
    }

    /// Why the work could not be recorded as a CUDA graph, and so runs as separate launches.
    pub fn graph_error(&self) -> Option<&anyhow::Error> {
        self.work.graph.as_ref().err()
    }

    /// Runs a batch. Each frame uses the query and fills the readout that have its index.
    pub fn run(&mut self, frames: &[Frame], queries: &[OutputQuery], readouts: &mut [Readout]) -> Result<GpuTimes> {
        let queries = &queries[..frames.len()];
        let postprocessor = &self.work.postprocessor;
        ensure!(
            queries.iter().all(|query| postprocessor.is_in_bounds(query)),
            "a window lies outside the network's outputs"
        );
        // SAFETY: `self` owns all the memory but the frames, which `run_and_wait` holds until the stream finishes.
        self.run_and_wait(frames, queries, |work, stream| unsafe { work.launch(stream) })?;
        // SAFETY: the stream has finished.
        let timestamps = unsafe { self.work.postprocessor.read(queries, &mut readouts[..frames.len()]) };
        let between = |from, to| self.work.context.engine.gpu.elapsed(from, to);
        self.wait_estimate.record_run(between(timestamps.began, timestamps.inferred));
        let prepared = timestamps.prepared.max(timestamps.began);
        Ok(GpuTimes { prepare: between(timestamps.began, prepared), infer: between(prepared, timestamps.inferred) })
    }

    /// Computes objects' masks from the outputs of the last run. It does nothing if the head has no prototypes.
    pub fn masks(&mut self, queries: &[MaskQuery], wants_cells: bool, readouts: &mut [MaskReadout]) -> Result<()> {
        let Some(generator) = &mut self.mask_generator else { return Ok(()) };
        // SAFETY: `self` owns the outputs.
        unsafe { generator.run(&self.stream, self.spins, queries, wants_cells, readouts) }
    }

    /// Runs the network on a tensor that the caller prepared. With no frame, preprocessing leaves the input unchanged.
    pub fn run_tensor(&mut self, input: &[u8], outputs: &mut [u8]) -> Result<()> {
        let outputs_len: usize = self.work.outputs.iter().map(|output| output.len).sum();
        ensure!(
            input.len() == self.work.preprocessor.tensor.len && outputs.len() == outputs_len,
            "the tensors do not fit the engine"
        );
        // SAFETY: both slices are borrowed until `run_and_wait` returns, and by then the stream has finished.
        self.run_and_wait(&[], &[], |work, stream| unsafe {
            work.preprocessor.tensor.fill_from(stream, input)?;
            work.launch(stream)?;
            let mut rest = outputs;
            for output in &work.outputs {
                let (bytes, later) = rest.split_at_mut(output.len);
                output.copy_to(stream, bytes)?;
                rest = later;
            }
            Ok(())
        })
    }

    /// How long it takes to get `frame` into the input tensor. That is the only step that `copies_frames` changes.
    pub fn time_preprocessing(&mut self, frame: &Frame) -> Result<Duration> {
        let began = Instant::now();
        // SAFETY: `run_and_wait` holds the frame until the stream finishes.
        self.run_and_wait(slice::from_ref(frame), &[OutputQuery::default()], |work, stream| unsafe {
            work.preprocessor.enqueue(stream)
        })?;
        Ok(began.elapsed())
    }

    #[cfg(test)]
    pub fn input_tensor(&self) -> Vec<f32> {
        let tensor = &self.work.preprocessor.tensor;
        let mut bytes = vec![0; tensor.len];
        // SAFETY: nothing touches the bytes until the stream has finished.
        self.stream.run_and_wait(None, || unsafe { tensor.copy_to(&self.stream, &mut bytes) }).unwrap();
        self.work.context.engine.signature().inputs[0].data_type.widen(&bytes)
    }

    /// Points preprocessing at `frames`, lets `enqueue` queue its work, and waits for the GPU to finish.
    fn run_and_wait(
        &mut self,
        frames: &[Frame],
        queries: &[OutputQuery],
        enqueue: impl FnOnce(&GpuWork, &Stream) -> Result<()>,
    ) -> Result<()> {
        let Self { work, stream, wait_estimate, copies_frames, spins, .. } = self;
        let outcome = stream.run_and_wait((!*spins).then_some(wait_estimate), || {
            // SAFETY: every earlier run was waited for, and `frames` is borrowed until this one has been too.
            unsafe { work.preprocessor.set_frames(stream, frames, queries, *copies_frames) }?;
            enqueue(work, stream)
        });
        work.preprocessor.staging.free_temporary();
        outcome
    }
}

impl GpuWork {
    /// Replays the graph if there is one, and otherwise launches each step.
    ///
    /// # Safety
    /// The frames that the preprocessor was last given must be held until the stream finishes.
    unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the graph is a recording of `enqueue`, and the caller holds the frames.
        unsafe {
            match &self.graph {
                Ok(graph) => stream.replay(graph),
                Err(_) => self.enqueue(stream),
            }
        }
    }

    /// # Safety
    /// As for [`Self::launch`].
    unsafe fn enqueue(&self, stream: &Stream) -> Result<()> {
        // SAFETY: `Executor::new` sized each block for the engine and checked the head. The caller holds the frames.
        unsafe {
            self.preprocessor.enqueue(stream)?;
            self.context.enqueue(&self.tensor_addresses, stream)?;
            self.postprocessor.enqueue(stream, self.preprocessor.run_states.address)
        }
    }
}
