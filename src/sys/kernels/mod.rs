//! Loads and launches the kernels of `kernels.cu`.

mod arguments;

pub use arguments::*;

use super::cuda::graph::Graph;
use super::cuda::stream::Stream;
use super::cuda::{CAPTURE_LOCK, Gpu, Handle, check};
use anyhow::{Result, anyhow};
use cudarc::driver::sys as cu;
use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::OnceLock;

const PTX: &str = concat!(include_str!("kernels.ptx"), "\0");
/// The number of threads in each block of every kernel.
pub const THREADS: u32 = 256;

pub struct Kernel(Handle<cu::CUfunc_st>);

pub struct Kernels {
    pub prepare: Kernel,
    pub smooth_rows: Kernel,
    pub smooth_columns: Kernel,
    pub straighten: Kernel,
    pub filter: Kernel,
    pub thin: Kernel,
    pub gather: Kernel,
    pub classify: Kernel,
    pub masks: Kernel,
    pub checksum: Kernel,
    pub histograms: Kernel,
    pub cell_colours: Kernel,
}

impl Kernels {
    pub fn get(gpu: &Gpu) -> Result<&'static Self> {
        static LOADED: OnceLock<Result<Kernels>> = OnceLock::new();
        LOADED.get_or_init(|| Self::load(gpu)).as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    fn load(gpu: &Gpu) -> Result<Self> {
        gpu.bind()?;
        let _no_capture = CAPTURE_LOCK.read_recursive();
        let mut module = ptr::null_mut();
        // SAFETY: the text ends with a NUL, and the call writes one handle.
        check(unsafe { cu::cuModuleLoadData(&mut module, PTX.as_ptr().cast()) }, "compile perch's kernels")?;
        let kernel = |name: &CStr| {
            let mut function = ptr::null_mut();
            // SAFETY: the module is never unloaded, and the call writes one handle.
            let result = unsafe { cu::cuModuleGetFunction(&mut function, module, name.as_ptr()) };
            check(result, "find a kernel").map(|()| Kernel(Handle(function)))
        };
        Ok(Self {
            prepare: kernel(c"prepare")?,
            smooth_rows: kernel(c"smooth_rows")?,
            smooth_columns: kernel(c"smooth_columns")?,
            straighten: kernel(c"straighten")?,
            filter: kernel(c"filter")?,
            thin: kernel(c"thin")?,
            gather: kernel(c"gather")?,
            classify: kernel(c"classify")?,
            masks: kernel(c"masks")?,
            checksum: kernel(c"checksum")?,
            histograms: kernel(c"histograms")?,
            cell_colours: kernel(c"cell_colours")?,
        })
    }
}

impl Table {
    pub fn blocks(&self) -> u32 {
        self.rows.div_ceil(THREADS / 32 * self.rows_per_warp)
    }
}

pub fn argument<T>(value: &T) -> *mut c_void {
    ptr::from_ref(value).cast_mut().cast()
}

impl Kernel {
    /// A graph that launches `blocks` blocks with a copy of these arguments.
    ///
    /// # Safety
    /// The arguments must point to the kernel's parameters.
    pub unsafe fn graph(&self, blocks: u32, arguments: &[*mut c_void]) -> Result<Graph> {
        // SAFETY: the module is never unloaded, and the caller guarantees the arguments.
        unsafe { Graph::of_kernel(self.0.0, blocks, THREADS, arguments) }
    }

    /// Queues `blocks` blocks for each of `pictures` pictures.
    ///
    /// # Safety
    /// The arguments must point to the kernel's parameters, and all that it reads and writes through them must stay
    /// valid until the stream finishes.
    pub unsafe fn launch(
        &self,
        stream: &Stream,
        (blocks, pictures): (u32, u32),
        arguments: &[*mut c_void],
    ) -> Result<()> {
        let arguments = arguments.as_ptr().cast_mut();
        // SAFETY: the driver only copies the arguments, before it returns.
        let launched = unsafe {
            cu::cuLaunchKernel(
                self.0.0,
                blocks,
                pictures,
                1,
                THREADS,
                1,
                1,
                0,
                stream.raw(),
                arguments,
                ptr::null_mut(),
            )
        };
        check(launched, "launch a kernel")
    }
}

#[cfg(test)]
mod tests;
