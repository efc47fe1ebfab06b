//! Owning types for TensorRT's engines and execution contexts.

mod build;
mod context;
mod library;
mod log;
mod shim;
mod timing_cache;

pub use build::BuildOptions;
pub(super) use context::ExecutionContext;
pub use library::TensorRt;

use self::log::with_logged_errors;
use super::cuda::memory::MappedMemory;
use super::cuda::{CAPTURE_LOCK, Gpu, Handle};
use crate::types::buffer::FrameMemory;
use crate::types::tensor::{DataType, Signature, TensorSpec};
use anyhow::{Context, Result, ensure};
use shim::{NO_DLA, Shim, TensorInfo};
use std::ffi::{CStr, c_void};
use std::sync::Arc;

impl TensorRt {
    /// `kernels` is what [`Engine::kernels`] returned for the same plan, or empty.
    pub fn load_engine(&self, gpu: &'static Gpu, plan: &[u8], kernels: &[u8], dla: Option<u8>) -> Result<Engine> {
        gpu.bind()?;
        let create_runtime = self.factory(c"createInferRuntime_INTERNAL")?;
        let dla = dla.map_or(NO_DLA, i32::from);
        let _no_capture = CAPTURE_LOCK.read();
        let load = || {
            with_logged_errors("load an engine", || {
                // SAFETY: the shim matches the libraries, and TensorRT copies what it needs of both slices.
                non_null(unsafe { (self.shim.load)(create_runtime, plan.into(), kernels.into(), dla) })
            })
        };
        // Version 8's parser builds some layers as plug-ins, and a warm start has no parser to register them.
        let handle = load().or_else(|error| if self.register_nvidia_plugins() { load() } else { Err(error) })?;
        let tensors = (0..).map_while(|index| describe(self.shim, &handle, index)).collect();
        Ok(Engine { gpu, shim: self.shim, handle, tensors, chosen_shapes: Vec::new(), constants: Vec::new() })
    }
}

fn non_null(pointer: *mut c_void) -> Option<Handle<c_void>> {
    (!pointer.is_null()).then_some(Handle(pointer))
}

fn describe(shim: &Shim, engine: &Handle<c_void>, index: i32) -> Option<IoTensor> {
    let mut info = TensorInfo::default();
    // SAFETY: the engine is alive, and owns the C string that the shim names.
    let name = unsafe { (shim.describe)(engine.0, index, &mut info).then(|| CStr::from_ptr(info.name)) }?;
    let data_type = match info.data_type {
        0 => DataType::F32,
        1 => DataType::F16,
        3 => DataType::I32,
        5 => DataType::U8,
        8 => DataType::I64,
        _ => DataType::Other,
    };
    let spec = TensorSpec { name: name.to_string_lossy().into_owned(), data_type, shape: info.shape.sides() };
    let [min, opt, max] = info.profile.map(|shape| shape.sides().into_iter().flatten().collect());
    Some(IoTensor {
        spec,
        is_input: info.is_input,
        is_linear: info.is_linear,
        profile: Profile { min, opt, max },
        index,
    })
}

/// An optimisation profile: the range of shapes that an engine was built for.
#[derive(Clone)]
pub struct Profile {
    pub min: Vec<usize>,
    pub opt: Vec<usize>,
    pub max: Vec<usize>,
}

pub(super) struct IoTensor {
    pub spec: TensorSpec,
    pub is_input: bool,
    /// Whether its values lie in the order of its shape, with no padding.
    is_linear: bool,
    profile: Profile,
    index: i32,
}

pub struct Engine {
    pub(super) gpu: &'static Gpu,
    shim: &'static Shim,
    handle: Handle<c_void>,
    /// In TensorRT's own order, without the constants.
    pub(super) tensors: Vec<IoTensor>,
    /// The values of the constant inputs, sorted by TensorRT's index.
    constants: Vec<(i32, MappedMemory)>,
    /// The shapes of the inputs that the engine leaves open, by TensorRT's index.
    chosen_shapes: Vec<(i32, Vec<usize>)>,
}

impl Engine {
    pub fn signature(&self) -> Signature {
        let specs = |inputs| self.tensors.iter().filter(move |it| it.is_input == inputs).map(|it| it.spec.clone());
        Signature { inputs: specs(true).collect(), outputs: specs(false).collect() }
    }

    pub fn profile(&self, input: &str) -> Result<&Profile> {
        Ok(&self.tensors[self.position(input)?].profile)
    }

    /// Whether any input's shape was open, so that each context needs an optimisation profile.
    pub fn had_open_shapes(&self) -> bool {
        !self.chosen_shapes.is_empty()
    }

    /// Gives an input the shape that every run will have.
    pub fn choose_shape(&mut self, input: &str, shape: &[usize]) -> Result<()> {
        let position = self.position(input)?;
        let IoTensor { spec, profile: Profile { min, max, .. }, index, .. } = &mut self.tensors[position];
        let is_within = |(side, (min, max)): (&usize, (&usize, &usize))| (min..=max).contains(&side);
        ensure!(
            [min.len(), max.len()] == [shape.len(); 2] && shape.iter().zip(min.iter().zip(&*max)).all(is_within),
            "its input {input:?} was built for shapes from {min:?} to {max:?}, and not for {shape:?}"
        );
        if spec.fixed_shape().is_none() {
            self.chosen_shapes.push((*index, shape.to_vec()));
            spec.shape = shape.iter().copied().map(Some).collect();
        }
        Ok(())
    }

    /// Gives an input the value that every run will have, and takes it out of the signature.
    pub fn make_constant(&mut self, input: &str, shape: &[usize], bytes: &[u8]) -> Result<()> {
        self.choose_shape(input, shape)?;
        let IoTensor { spec, index, .. } = &self.tensors[self.position(input)?];
        assert_eq!(bytes.len(), spec.byte_len());
        let index = *index;
        let mut memory = MappedMemory::new(self.gpu, bytes.len())?;
        memory.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
        self.tensors.retain(|tensor| tensor.index != index);
        self.constants.push((index, memory));
        self.constants.sort_by_key(|(index, _)| *index);
        Ok(())
    }

    /// Works out the shapes of the outputs. Call it once every input has its shape.
    pub fn resolve_shapes(self) -> Result<Arc<Self>> {
        let mut engine = Arc::new(self);
        if engine.had_open_shapes() {
            let context = ExecutionContext::new(&engine)?;
            let shapes: Vec<_> = engine.tensors.iter().map(|tensor| context.shape(tensor.index)).collect();
            drop(context);
            let tensors = &mut Arc::get_mut(&mut engine).expect("its only context is gone").tensors;
            tensors.iter_mut().zip(shapes).for_each(|(tensor, shape)| tensor.spec.shape = shape);
        }
        for IoTensor { spec, is_linear, .. } in &engine.tensors {
            ensure!(spec.fixed_shape().is_some(), "{spec}: {}", build::OUTPUT_SIZE_VARIES);
            ensure!(is_linear, "its tensor {spec} has a packed format; build it with linear inputs and outputs");
        }
        Ok(engine)
    }

    /// The kernels compiled so far, for versions that compile them at run time; otherwise nothing.
    pub fn kernels(&self) -> Vec<u8> {
        let mut kernels = Vec::new();
        // SAFETY: the engine is alive, and its runtime cache may be read from any thread.
        unsafe { (self.shim.save_kernels)(self.handle.0, (&mut kernels).into()) };
        kernels
    }

    fn position(&self, input: &str) -> Result<usize> {
        let position = self.tensors.iter().position(|tensor| tensor.is_input && tensor.spec.name == input);
        position.with_context(|| format!("the engine has no input {input:?}"))
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let _no_capture = CAPTURE_LOCK.read_recursive();
        if self.gpu.bind().is_ok() {
            // SAFETY: each context holds its engine, so none is left.
            unsafe { (self.shim.unload)(self.handle.0) };
        }
    }
}
