//! Engines that perch builds from an ONNX file, and keeps in its cache.

use super::build_memory::{self, BuildMemory};
use super::{DeserialisedEngine, EngineLoader, LoadedEngine, OnLoadError};
use crate::engine::cache::Sidecar;
use crate::engine::progress::{LoadProgress, LoadStep};
use crate::engine::settings::Precision;
use crate::model::onnx::Onnx;
use crate::sys::tensorrt::BuildOptions;
use crate::types::preprocess::input::InputSpec;
use anyhow::{Context, Result, bail, ensure};

impl EngineLoader<'_> {
    /// The cached engine, or else a new one.
    pub(super) fn load_or_build(&self, input: &InputSpec, progress: &mut LoadProgress) -> Result<LoadedEngine> {
        let Self { cache, key, .. } = self;
        let is_for_batches = key.input_shape[0] > 1;
        // If this fails, the cache discards the kernels and builds the engine again.
        let load = |plan: &[u8]| self.deserialise(plan, OnLoadError::Fail);
        // The engine for batches is built from the same graph as the one for single frames, so one check covers both.
        let needs_check = self.precision() == Some(Precision::Fp16) && !is_for_batches;
        let mut is_new = false;
        let DeserialisedEngine { engine, has_cached_kernels } = match cache.load(key, load) {
            Some(cached) => cached,
            None => {
                // The failure is remembered, so that every start does not spend minutes on failing again.
                if let Some(reason) = cache.read_sidecar(key, Sidecar::Failure) {
                    bail!("an earlier build for batches failed: {}", String::from_utf8_lossy(&reason));
                }
                ensure!(
                    progress.announce(LoadStep::NeedsBuild { is_for_batches }),
                    "its engine for batches is not built yet"
                );
                let mut lacks_room = false;
                let build = || {
                    // By now another build may have held the lock for minutes, so free memory is read only here.
                    build_memory::require_room().inspect_err(|_| lacks_room = true)?;
                    let plan = self.build(input, progress)?;
                    is_new = true;
                    if needs_check {
                        cache.write_sidecar(key, Sidecar::Unchecked, &[]);
                    }
                    Ok(plan)
                };
                cache.load_or_build(key, load, build).inspect_err(|error| {
                    // A lack of memory may pass, so it is not remembered.
                    if is_for_batches && !lacks_room {
                        cache.write_sidecar(key, Sidecar::Failure, format!("{error:#}").as_bytes());
                    }
                })?
            }
        };
        let needs_fp16_check = needs_check && (is_new || cache.read_sidecar(key, Sidecar::Unchecked).is_some());
        Ok(LoadedEngine { engine: engine.resolve_shapes()?, has_cached_kernels, needs_fp16_check })
    }

    fn build(&self, input: &InputSpec, progress: &mut LoadProgress) -> Result<Vec<u8>> {
        progress.announce(LoadStep::Building);
        let settings = self.settings;
        let is_quantised = self.file.metadata.is_quantised;
        let uses_ranges = settings.precision == Precision::Int8 && !is_quantised;
        ensure!(
            !(uses_ranges && self.tensorrt.is_strongly_typed()),
            "TensorRT {} cannot use a calibration, which needs version 8 or 10; use \"fp16\", or quantise the model \
             with NVIDIA's Model Optimizer",
            self.tensorrt.version
        );
        // In an INT8 engine, the layers that are not INT8 may use FP16.
        let fp16 = settings.precision != Precision::Fp32;
        let mut onnx = Onnx::read_for(&self.file.path, input, self.key.input_shape[0])?;
        onnx.inline_weights()?;
        onnx.avoid_byte_input(self.tensorrt.accepts_u8_input());
        if fp16 && self.tensorrt.is_strongly_typed() {
            onnx.convert_to_f16(true)?;
        }
        let may_vary = onnx.varying_axes().iter().any(Option::is_some);
        let mut int8_ranges = if uses_ranges { onnx.int8_ranges()? } else { Default::default() };
        let f32_tensors = if fp16 && !is_quantised { onnx.values_that_need_f32() } else { Vec::new() };
        // A DLA runs no cast, so each would send the work back to the GPU.
        if uses_ranges && settings.dla.is_none() {
            onnx.separate_float_activations(&mut int8_ranges);
        }
        let bytes = onnx.to_bytes();
        drop(onnx);
        let request = BuildOptions {
            onnx: &bytes,
            timing_cache: &self.cache.read_sidecar(&self.key, Sidecar::Timing).unwrap_or_default(),
            workspace_bytes: 0,
            fp16,
            int8: is_quantised || uses_ranges,
            int8_ranges,
            f32_tensors,
            dla: settings.dla,
            may_vary,
            profile: None,
        };
        let memory = BuildMemory {
            cache: &self.cache,
            key: &self.key,
            wanted_workspace_mb: settings.workspace_mb,
            is_shared: self.gpu.is_integrated,
        };
        let build = |workspace_mb: usize| {
            self.tensorrt.build(self.gpu, &BuildOptions { workspace_bytes: workspace_mb << 20, ..request })
        };
        let built = match memory.watch(build) {
            Err(error) if ["NonZero", "NonMaxSuppression"].iter().any(|op| format!("{error:#}").contains(op)) => {
                Err(error.context("this TensorRT cannot run the model's own suppression; export it without NMS"))
            }
            failed if is_quantised => failed.context(
                "the model is quantised, and TensorRT reads only signed, symmetric INT8; TensorRT for RTX also has no \
                 INT8 convolutions",
            ),
            outcome => outcome,
        }?;
        if !built.timing_cache.is_empty() {
            self.cache.write_sidecar(&self.key, Sidecar::Timing, &built.timing_cache);
        }
        progress.end_stage("build");
        Ok(built.plan)
    }
}
