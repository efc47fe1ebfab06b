//! CUDA graphs. Their functions are looked up by their unversioned names, which every driver still has and which are
//! the only ones in CUDA 10.2.

use super::{Handle, check};
use anyhow::{Context, Result};
use cudarc::driver::sys::{self as cu, CUresult};
use std::ffi::{c_char, c_void};
use std::ptr;

const NO_GRAPHS: &str = "this CUDA has no graphs";

pub(in crate::sys) struct Graph(Handle<cu::CUgraphExec_st>);

/// A graph that cannot run yet. It is null until the driver has written one.
#[derive(Default)]
pub(super) struct Recording(pub cu::CUgraph);

/// The first version of `CUDA_KERNEL_NODE_PARAMS`.
#[repr(C)]
struct KernelNode {
    function: cu::CUfunction,
    blocks: [u32; 3],
    threads: [u32; 3],
    shared_bytes: u32,
    arguments: *const *mut c_void,
    extra: *const *mut c_void,
}

impl Graph {
    /// Unlike a capture, this need not wait for an engine's build to end. The thread must be bound to the GPU.
    ///
    /// # Safety
    /// `function` must outlive the graph, and the arguments must point to its parameters.
    pub unsafe fn of_kernel(
        function: cu::CUfunction,
        blocks: u32,
        threads: u32,
        arguments: &[*mut c_void],
    ) -> Result<Self> {
        type AddNode = unsafe extern "C" fn(
            *mut cu::CUgraphNode,
            cu::CUgraph,
            *const cu::CUgraphNode,
            usize,
            *const KernelNode,
        ) -> CUresult;
        let (blocks, threads) = ([blocks, 1, 1], [threads, 1, 1]);
        let kernel = KernelNode {
            function,
            blocks,
            threads,
            shared_bytes: 0,
            arguments: arguments.as_ptr(),
            extra: ptr::null(),
        };
        let (mut recording, mut node) = (Recording::default(), ptr::null_mut());
        // SAFETY: that is the symbol's signature in cuda.h. The driver copies the arguments before it returns.
        unsafe {
            let add = cu::culib().get::<AddNode>(c"cuGraphAddKernelNode").context(NO_GRAPHS)?;
            check(cu::cuGraphCreate(&mut recording.0, 0), "create a graph")?;
            check(add(&mut node, recording.0, ptr::null(), 0, &kernel), "add a kernel to a graph")?;
        }
        recording.instantiate()
    }

    pub(super) fn raw(&self) -> cu::CUgraphExec {
        self.0.0
    }
}

impl Recording {
    pub fn instantiate(self) -> Result<Graph> {
        type Instantiate = unsafe extern "C" fn(
            *mut cu::CUgraphExec,
            cu::CUgraph,
            *mut cu::CUgraphNode,
            *mut c_char,
            usize,
        ) -> CUresult;
        let mut graph = ptr::null_mut();
        // SAFETY: that is the symbol's signature in cuda.h, and its node and log arguments may be null.
        unsafe {
            let call = cu::culib().get::<Instantiate>(c"cuGraphInstantiate").context(NO_GRAPHS)?;
            check(call(&mut graph, self.0, ptr::null_mut(), ptr::null_mut(), 0), "prepare a graph")?;
        }
        Ok(Graph(Handle(graph)))
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the handle is ours, and a graph that was made from it does not refer to it.
            unsafe { cu::cuGraphDestroy(self.0) };
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        // SAFETY: the handle is ours, and is not used again.
        unsafe { cu::cuGraphExecDestroy(self.0.0) };
    }
}
