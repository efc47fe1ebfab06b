//! Builds a plan, which is a serialised engine, from an ONNX model.

use super::TensorRt;
use super::log::with_logged_errors;
use super::shim::{BuildRequest, NO_DLA, Shape, TensorHint};
use super::timing_cache::without_generator_section;
use crate::sys::cuda::{CAPTURE_LOCK, Gpu};
use anyhow::{Context, Result, ensure};
use std::collections::BTreeMap;
use std::ffi::CString;

pub const OUTPUT_SIZE_VARIES: &str = "the size of an output depends on the picture, which TensorRT cannot replay; export the \
                          model without NMS, or with a fixed number of rows, or use backend = \"onnxruntime\"";

#[derive(Default)]
pub struct BuildOptions<'a> {
    pub onnx: &'a [u8],
    pub timing_cache: &'a [u8],
    pub workspace_bytes: usize,
    pub fp16: bool,
    /// Must be set for a graph with Q/DQ nodes, and for `int8_ranges`.
    pub int8: bool,
    /// The tensors that may be INT8, each with the magnitude that becomes 127. A strongly typed version ignores them.
    pub int8_ranges: BTreeMap<String, f32>,
    /// The tensors whose layers must compute in FP32. A strongly typed version ignores them too.
    pub f32_tensors: Vec<String>,
    pub dla: Option<u8>,
    /// Whether to fail before the slow optimisation if the parser finds that an output's shape is open.
    pub may_vary: bool,
    /// The minimum, optimum and maximum shape of an input that stays open.
    pub profile: Option<[&'a [usize]; 3]>,
}

pub struct BuildOutput {
    pub plan: Vec<u8>,
    /// Empty for versions that time no kernels.
    pub timing_cache: Vec<u8>,
}

impl TensorRt {
    pub fn build(&self, gpu: &Gpu, build: &BuildOptions) -> Result<BuildOutput> {
        gpu.bind()?;
        let create_builder = self.factory(c"createInferBuilder_INTERNAL")?;
        let create_parser = self.parser_factory()?;
        let profile = build.profile.map(|shapes| shapes.map(Shape::new));
        let ranges = build.int8_ranges.iter().map(|(name, &range)| (name, range));
        let ranges = ranges.chain(build.f32_tensors.iter().map(|name| (name, 0.0)));
        let sorted: BTreeMap<_, _> =
            ranges.filter_map(|(name, range)| Some((CString::new(name.as_str()).ok()?, range))).collect();
        let hints: Vec<_> = sorted.iter().map(|(name, &range)| TensorHint { name: name.as_ptr(), range }).collect();
        let mended = self.version.starts_with("8.5.").then(|| without_generator_section(build.timing_cache)).flatten();
        let _no_capture = CAPTURE_LOCK.read();
        // An inner error may go away on a retry. The outer one will not.
        let attempt = |with_library_tactics| -> Result<Result<BuildOutput>> {
            let mut plan = Vec::new();
            let mut timing_cache = Vec::new();
            let mut request = BuildRequest {
                create_builder,
                create_parser,
                onnx: build.onnx.into(),
                timing_cache: mended.as_deref().unwrap_or(build.timing_cache).into(),
                workspace_bytes: build.workspace_bytes,
                profile: profile.as_ref(),
                hints: hints.as_ptr(),
                hint_count: hints.len(),
                dla: build.dla.map_or(NO_DLA, i32::from),
                fp16: build.fp16,
                int8: build.int8,
                with_library_tactics,
                may_vary: build.may_vary,
                varies: false,
                plan: (&mut plan).into(),
                new_timing_cache: (&mut timing_cache).into(),
            };
            // SAFETY: the shim matches the libraries, and keeps nothing of the request.
            let outcome =
                with_logged_errors("build an engine", || unsafe { (self.shim.build)(&mut request) }.then_some(()));
            ensure!(!request.varies, OUTPUT_SIZE_VARIES);
            // Some versions' parsers refuse such a graph outright.
            let outcome = if build.may_vary { outcome.context(OUTPUT_SIZE_VARIES) } else { outcome };
            Ok(outcome.map(|()| BuildOutput { plan, timing_cache }))
        };
        attempt(false)?.or_else(|error| {
            // Later versions' parsers do not register the plug-ins that they use.
            if !self.shim.has_library_tactics {
                return if self.register_nvidia_plugins() { attempt(false)? } else { Err(error) };
            }
            log::warn!("{error}; trying again with cuDNN and cuBLAS, which make every start slower");
            attempt(true)?
        })
    }

    /// Counts the deep learning accelerators, which a Xavier or an Orin has.
    pub fn dla_cores(&self, gpu: &Gpu) -> Result<u8> {
        gpu.bind()?;
        let create_runtime = self.factory(c"createInferRuntime_INTERNAL")?;
        let _no_capture = CAPTURE_LOCK.read();
        // SAFETY: the shim matches the libraries.
        Ok(unsafe { (self.shim.count_dla_cores)(create_runtime) }.try_into().unwrap_or(0))
    }
}
