//! CUDA streams, and the ways to wait for them.

use super::completion::{Waiter, enqueue_and_wait};
use super::graph::{Graph, Recording};
use super::wait_estimate::{POLL_TIME, WaitEstimate, Waking};
use super::{CAPTURE_LOCK, Gpu, Handle, check};
use crate::sys::process::exit_now;
use anyhow::Result;
use cudarc::driver::sys::{self as cu, CUevent_flags, CUresult, CUstream_flags, CUstreamCaptureMode};
use std::ptr;
use std::time::Instant;

/// Above any priority that a model can be given.
const URGENT: i32 = 100;

pub(in crate::sys) struct Stream {
    gpu: &'static Gpu,
    handle: Handle<cu::CUstream_st>,
    blocking_event: Handle<cu::CUevent_st>,
    spin_event: Handle<cu::CUevent_st>,
}

impl Stream {
    /// A greater `priority` goes first. The driver clamps it to the levels that the GPU has.
    pub fn new(gpu: &'static Gpu, priority: i32) -> Result<Self> {
        gpu.bind()?;
        let mut lowest = 0;
        let mut highest = 0;
        let mut handle = ptr::null_mut();
        let (mut blocking_event, mut spin_event) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: each call writes only to the locals that it is given.
        unsafe {
            check(cu::cuCtxGetStreamPriorityRange(&mut lowest, &mut highest), "list stream priorities")?;
            // A higher priority is a smaller number. Where there are three levels or more, the default is one above the
            // lowest, so that a model can also be given less than the default.
            let normal = if lowest - highest > 1 { lowest - 1 } else { lowest };
            let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
            check(cu::cuStreamCreateWithPriority(&mut handle, flags, normal - priority), "create a stream")?;
            let flags = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
            check(cu::cuEventCreate(&mut spin_event, flags), "create an event")?;
            let flags = flags | CUevent_flags::CU_EVENT_BLOCKING_SYNC as u32;
            check(cu::cuEventCreate(&mut blocking_event, flags), "create an event")?;
        }
        Ok(Self { gpu, handle: Handle(handle), blocking_event: Handle(blocking_event), spin_event: Handle(spin_event) })
    }

    /// For the short copies and conversions that follow decoding, which should not wait behind a network.
    pub fn urgent(gpu: &'static Gpu) -> Result<Self> {
        Self::new(gpu, URGENT)
    }

    pub fn raw(&self) -> cu::CUstream {
        self.handle.0
    }

    /// Calls `enqueue`, which queues work on this stream, and waits for this stream alone. The thread sleeps if there
    /// is an `estimate`, and otherwise spins.
    ///
    /// Whatever fails, this returns only when the GPU can no longer touch the memory of that work. If the driver can
    /// neither wait nor report the context dead, the process ends.
    pub fn run_and_wait(
        &self,
        estimate: Option<&mut WaitEstimate>,
        enqueue: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.gpu.bind()?;
        enqueue_and_wait(
            &mut StreamWaiter { stream: self, manner: estimate.map_or(Manner::Spin, Manner::Sleep) },
            enqueue,
        )
    }

    /// As [`Self::run_and_wait`], for work that is often over in microseconds. It polls before it sleeps.
    pub fn run_brief(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<()> {
        self.gpu.bind()?;
        enqueue_and_wait(&mut StreamWaiter { stream: self, manner: Manner::Poll }, enqueue)
    }

    fn record(&self, event: &Handle<cu::CUevent_st>) -> Result<()> {
        // SAFETY: both handles are alive.
        check(unsafe { cu::cuEventRecord(event.0, self.raw()) }, "queue work")
    }

    /// Records what `enqueue` puts on this stream, without running it.
    pub fn capture(&self, enqueue: impl FnOnce() -> Result<()>) -> Result<Graph> {
        let _exclusive = CAPTURE_LOCK.write();
        let mut recording = Recording::default();
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        // SAFETY: the stream is alive.
        check(unsafe { cu::cuStreamBeginCapture_v2(self.raw(), mode) }, "begin a graph")?;
        let enqueued = enqueue();
        // SAFETY: the capture began on this thread, and the call writes one handle.
        let ended = check(unsafe { cu::cuStreamEndCapture(self.raw(), &mut recording.0) }, "record a graph");
        enqueued.and(ended).and_then(|()| recording.instantiate())
    }

    /// # Safety
    /// All that the graph's kernels read and write must stay valid until the stream finishes.
    pub unsafe fn replay(&self, graph: &Graph) -> Result<()> {
        // SAFETY: both handles are alive, and the caller guarantees the memory.
        check(unsafe { cu::cuGraphLaunch(graph.raw(), self.raw()) }, "launch a graph")
    }
}

enum Manner<'a> {
    Spin,
    /// Sleep until the work should be nearly over, and then poll.
    Sleep(&'a mut WaitEstimate),
    /// Poll at once. This asks the stream itself, since recording an event would take as long as the work.
    Poll,
}

struct StreamWaiter<'a> {
    stream: &'a Stream,
    manner: Manner<'a>,
}

/// Calls `query` until it is no longer "not ready", or until the time for polling is over.
fn poll(query: impl Fn() -> CUresult) -> (Waking, CUresult) {
    let began = Instant::now();
    let mut waking = Waking::Late;
    while began.elapsed() < POLL_TIME {
        match query() {
            CUresult::CUDA_ERROR_NOT_READY => waking = Waking::InTime,
            outcome => return (waking, outcome),
        }
        std::hint::spin_loop();
    }
    (Waking::Early, CUresult::CUDA_ERROR_NOT_READY)
}

impl Waiter for StreamWaiter<'_> {
    fn wait(&mut self) -> Result<()> {
        let stream = self.stream;
        let outcome = match &mut self.manner {
            Manner::Spin => return stream.record(&stream.spin_event).and_then(|()| wait_for(&stream.spin_event)),
            Manner::Sleep(estimate) => {
                let launched = Instant::now();
                stream.record(&stream.spin_event)?;
                estimate.sleep(launched);
                // SAFETY: the event is alive.
                let (waking, outcome) = poll(|| unsafe { cu::cuEventQuery(stream.spin_event.0) });
                estimate.record_waking(waking);
                outcome
            }
            // SAFETY: the stream is alive.
            Manner::Poll => poll(|| unsafe { cu::cuStreamQuery(stream.raw()) }).1,
        };
        if outcome != CUresult::CUDA_ERROR_NOT_READY {
            return check(outcome, "finish work");
        }
        stream.record(&stream.blocking_event).and_then(|()| wait_for(&stream.blocking_event))
    }

    fn synchronise(&mut self) -> CUresult {
        // SAFETY: the stream is alive.
        unsafe { cu::cuStreamSynchronize(self.stream.raw()) }
    }

    fn end_process(&mut self, error: CUresult) -> ! {
        if let Err(error) = check(error, "wait for the GPU") {
            log::error!("{error}. perch is exiting, because the GPU may still be using its memory.");
        }
        log::logger().flush();
        exit_now(1)
    }
}

fn wait_for(event: &Handle<cu::CUevent_st>) -> Result<()> {
    // SAFETY: the event is alive.
    check(unsafe { cu::cuEventSynchronize(event.0) }, "finish work")
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.gpu.bind().is_ok() {
            // SAFETY: the handles are ours, and are not used again.
            unsafe {
                cu::cuEventDestroy_v2(self.blocking_event.0);
                cu::cuEventDestroy_v2(self.spin_event.0);
                cu::cuStreamDestroy_v2(self.raw());
            }
        }
    }
}
