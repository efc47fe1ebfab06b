//! The CUDA driver, loaded at run time. Only calls that CUDA 10.2 has are used.

mod completion;
pub(super) mod graph;
pub mod memory;
pub mod stream;
pub(super) mod wait_estimate;

use super::process::acts_as_nano;
use anyhow::{Context, Result, anyhow, bail};
use cudarc::driver::sys::{self as cu, CUdevice_attribute as Attribute, CUresult};
use parking_lot::RwLock;
use std::cell::Cell;
use std::ffi::CStr;
use std::path::Path;
use std::ptr;
use std::sync::LazyLock;
use std::time::Duration;

/// Paths that show that there is a GPU: the device nodes of the desktop and Jetson drivers, and a file that identifies
/// a Jetson whose driver has not loaded yet.
const GPU_INDICATORS: [&str; 4] = ["/dev/nvidia0", "/dev/nvhost-gpu", "/dev/nvgpu", "/etc/nv_tegra_release"];

const GROUPS_HINT: &str = "this user may need the groups video and render";

/// Synchronising the device from any thread invalidates a graph capture, and TensorRT may synchronise while it builds,
/// loads or frees. Such work holds this lock for reading, and a capture holds it for writing.
pub(super) static CAPTURE_LOCK: RwLock<()> = RwLock::new(());

/// The first GPU, with its primary context, which TensorRT uses too. It lasts as long as the process.
pub struct Gpu {
    pub name: String,
    /// Major and minor.
    pub capability: (i32, i32),
    /// Whether it shares the CPU's memory, as a Jetson's does.
    pub is_integrated: bool,
    pub multiprocessors: usize,
    pub total_bytes: usize,
    context: Handle<cu::CUctx_st>,
}

/// A driver object's handle.
pub(super) struct Handle<T>(pub *mut T);

// SAFETY: the driver's handles are not tied to a thread. Owners of objects that are not thread-safe take `&mut self`.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

pub(super) fn check(result: CUresult, action: &str) -> Result<()> {
    if result == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = ptr::null();
    // SAFETY: the driver gives a static C string, or null for a code that it does not know.
    let text = unsafe {
        cu::cuGetErrorString(result, &mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    bail!("CUDA failed to {action}: {} (error {})", text.to_string_lossy(), result as u32)
}

impl Gpu {
    /// Returns `None` on a machine without an NVIDIA GPU, and an error if there is one that does not work.
    pub fn find() -> Result<Option<&'static Self>> {
        static GPU: LazyLock<Result<Option<Gpu>>> = LazyLock::new(Gpu::open);
        GPU.as_ref().map(Option::as_ref).map_err(|error| anyhow!("{error:#}"))
    }

    pub fn require() -> Result<&'static Self> {
        Self::find()?.context("there is no NVIDIA GPU here: the driver's libcuda.so.1 is missing or lists none")
    }

    fn open() -> Result<Option<Self>> {
        // SAFETY: loading the driver runs only its own initialisers, and cuInit takes no pointer.
        let started = unsafe { cu::is_culib_present().then(|| cu::cuInit(0)) };
        match started {
            None => no_gpu_or_error("the driver's libcuda.so.1 cannot be loaded", &[]),
            Some(CUresult::CUDA_ERROR_NO_DEVICE | CUresult::CUDA_ERROR_STUB_LIBRARY) => {
                // /proc/driver/nvidia is visible in every container on the host, so it counts only if the library is
                // present too.
                no_gpu_or_error(&format!("CUDA finds no device; {GROUPS_HINT}"), &["/proc/driver/nvidia"])
            }
            // An Orin gives these for a device node that the user may not open.
            Some(result @ (CUresult::CUDA_ERROR_NOT_SUPPORTED | CUresult::CUDA_ERROR_UNKNOWN)) => {
                check(result, "start").map(|()| None).map_err(|error| anyhow!("{error}; {GROUPS_HINT}"))
            }
            Some(result) => check(result, "start").and_then(|()| Self::open_first_device()).map(Some),
        }
    }

    fn open_first_device() -> Result<Self> {
        let mut device = 0;
        let mut context = ptr::null_mut();
        let mut name = [0u8; 256];
        let mut total_bytes = 0;
        // SAFETY: each call writes only to the local that it is given, and `name` has room for 255 bytes and a NUL.
        unsafe {
            check(cu::cuDeviceGet(&mut device, 0), "find the GPU")?;
            check(cu::cuDeviceGetName(name.as_mut_ptr().cast(), 255, device), "name the GPU")?;
            check(cu::cuDeviceTotalMem_v2(&mut total_bytes, device), "describe the GPU")?;
            check(cu::cuDevicePrimaryCtxRetain(&mut context, device), "open the GPU")?;
        }
        let attribute = |attribute| {
            let mut value = 0;
            // SAFETY: it writes one integer.
            check(unsafe { cu::cuDeviceGetAttribute(&mut value, attribute, device) }, "describe the GPU")
                .map(|()| value)
        };
        Ok(Self {
            name: CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned(),
            capability: (
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            is_integrated: attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0 || acts_as_nano(),
            multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            total_bytes,
            context: Handle(context),
        })
    }

    /// The newest CUDA version that the driver supports: major and minor.
    pub fn cuda_version(&self) -> (i32, i32) {
        let mut number = 0;
        // SAFETY: it writes one integer, and fails only for a null pointer.
        unsafe { cu::cuDriverGetVersion(&mut number) };
        (number / 1000, number % 1000 / 10)
    }

    pub fn free_bytes(&self) -> Result<usize> {
        self.bind()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: it writes two integers.
        check(unsafe { cu::cuMemGetInfo_v2(&mut free, &mut total) }, "measure its memory").map(|()| free)
    }

    /// Lets the calling thread use the GPU.
    pub(super) fn bind(&self) -> Result<()> {
        thread_local!(static IS_BOUND: Cell<bool> = const { Cell::new(false) });
        if !IS_BOUND.get() {
            // SAFETY: the context is never released.
            check(unsafe { cu::cuCtxSetCurrent(self.context.0) }, "attach a thread")?;
            IS_BOUND.set(true);
        }
        Ok(())
    }

    /// Jetsons before Xavier have no I/O coherency, so their CPU does not cache mapped memory.
    pub fn cpu_caches_mapped_memory(&self) -> bool {
        !self.is_integrated || (self.capability >= (7, 2) && !acts_as_nano())
    }

    /// A Nano has no INT8 arithmetic, and TensorRT uses none on a TX2.
    pub fn has_int8(&self) -> bool {
        self.capability == (6, 1) || self.capability >= (7, 0)
    }

    /// The real time between two readings of `%globaltimer`.
    pub(super) fn elapsed(&self, from: u64, to: u64) -> Duration {
        timer_duration(self.capability, to.saturating_sub(from))
    }
}

/// The timer counts nanoseconds only if its clock has 31.25 MHz. On a Nano or a TX1, the only GPUs of capability 5.3,
/// it has 19.2 MHz (`ptimer_src_freq` in NVIDIA's driver).
fn timer_duration(capability: (i32, i32), counts: u64) -> Duration {
    Duration::from_nanos(if capability == (5, 3) { counts.saturating_mul(3125) / 1920 } else { counts })
}

/// A GPU that is present but inaccessible is an error, unless the user has hidden it with CUDA_VISIBLE_DEVICES.
fn no_gpu_or_error(reason: &str, more_indicators: &[&str]) -> Result<Option<Gpu>> {
    match GPU_INDICATORS.iter().chain(more_indicators).find(|node| Path::new(node).exists()) {
        Some(node) if std::env::var_os("CUDA_VISIBLE_DEVICES").is_none() => {
            bail!("there is an NVIDIA GPU ({node}), but {reason}")
        }
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_nanos_timer_is_slow() {
        assert_eq!([(5, 3), (6, 2)].map(|gpu| timer_duration(gpu, 19_200_000).as_micros()), [31_250, 19_200]);
    }
}
