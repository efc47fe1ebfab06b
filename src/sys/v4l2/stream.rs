//! The queue of buffers that a driver fills.
//!
//! A buffer's slot in its pool is its index in the driver, so the kernel pins its pages only once. The stream
//! holds each buffer while the driver may write it, and queues it again once its last reader has dropped it.

use super::abi::{self, Request};
use super::device::{Device, ioctl_unchecked, signal_changed};
use super::format::{Format, Plane};
use super::mapping::Mapping;
use crate::types::buffer::{Buffer, Heap, Pool};
use crate::types::clock::monotonic_time;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use std::io;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A timestamp older than this is taken to be on another clock.
const MAX_FRAME_AGE: Duration = Duration::from_secs(5);

/// A frame as the driver left it.
pub struct FilledBuffer {
    pub buffer: Buffer,
    /// The bytes of the first two planes that the driver wrote. They lie within `buffer`.
    pub payloads: [Range<usize>; 2],
    /// The driver knows that the frame is damaged.
    pub is_damaged: bool,
    /// Rises by one for each frame, also for those that the driver dropped.
    pub sequence: u32,
    pub at: Instant,
}

pub struct Stream {
    // First, so that the node is closed before the buffers go, even if it could not be stopped.
    device: Device,
    planes: Vec<Plane>,
    memory: u32,
    pool: Option<Pool>,
    queued: Vec<Option<Buffer>>,
}

impl Stream {
    pub fn new(device: Device, format: &Format) -> Self {
        Self { device, planes: format.planes.clone(), memory: abi::MEMORY_MMAP, pool: None, queued: Vec::new() }
    }

    /// Asks the driver to accept about `count` of perch's buffers, and returns how many `start_in` must supply.
    pub fn offer_buffers(&mut self, count: usize) -> io::Result<usize> {
        self.request_buffers(abi::MEMORY_USERPTR, count)
    }

    /// Starts to capture into `pool`. After a failure, `release` gives the pool back.
    pub fn start_in(&mut self, pool: Pool) -> io::Result<()> {
        self.pool = Some(pool);
        self.refill()?;
        self.device.ioctl(abi::STREAMON, self.device.buffer_type()).map(drop)
    }

    /// Starts to capture into about `count` buffers of the driver's own.
    pub fn start_mapped(&mut self, count: usize) -> io::Result<()> {
        let pool = Pool::new(Arc::new(Heap), 0, 0).map_err(io::Error::other)?;
        for index in 0..self.request_buffers(abi::MEMORY_MMAP, count)? {
            let mut plane_infos = [abi::BufferPlane::default(); abi::MAX_PLANES];
            // SAFETY: the planes hold no address.
            unsafe { self.buffer_ioctl(abi::QUERYBUF, index, &mut plane_infos) }?;
            let mut mapping =
                Mapping::reserve(self.planes.iter().map(|plane| plane.start + plane.len).max().unwrap_or(0))?;
            for (plane, info) in self.planes.iter().zip(plane_infos) {
                mapping.map(plane, self.device.as_fd(), info.location as u32)?;
            }
            pool.adopt(Box::new(mapping));
        }
        self.start_in(pool)
    }

    /// Stops, and takes every buffer back from the driver.
    pub fn release(&mut self) -> io::Result<Option<Pool>> {
        self.device.ioctl(abi::STREAMOFF, self.device.buffer_type())?;
        self.queued.clear();
        self.request_buffers(self.memory, 0)?;
        Ok(self.pool.take())
    }

    fn request_buffers(&mut self, memory: u32, count: usize) -> io::Result<usize> {
        assert!(self.queued.iter().all(Option::is_none), "the driver still holds buffers");
        let kind = self.device.buffer_type();
        let count = count.min(abi::MAX_BUFFERS) as u32;
        let granted =
            self.device.ioctl(abi::REQBUFS, abi::RequestBuffers { count, kind, memory, _rest: [0; 2] })?.count;
        if granted < count.min(2) {
            return Err(Errno::NOMEM.into());
        }
        self.memory = memory;
        self.queued.resize_with(granted as usize, || None);
        Ok(granted as usize)
    }

    /// Gives the driver every buffer that nobody holds.
    pub fn refill(&mut self) -> io::Result<()> {
        while let Some(buffer) = self.pool.as_ref().and_then(Pool::try_lease) {
            let slot = buffer.slot();
            let buffer = self.queued[slot].insert(buffer);
            let mut plane_infos = [abi::BufferPlane::default(); abi::MAX_PLANES];
            if self.memory == abi::MEMORY_USERPTR {
                // Borrowed once for all planes, because another borrow of a foreign `FrameMemory` could move its bytes.
                let bytes: &mut [u8] = buffer;
                for (info, plane) in plane_infos.iter_mut().zip(&self.planes) {
                    info.location = bytes[plane.start..][..plane.len].as_mut_ptr().expose_provenance();
                    info.length = plane.len as u32;
                }
            }
            // SAFETY: the planes lie in a block that never moves, and that `queued` keeps from all other use
            // until the driver has given it back or has stopped.
            unsafe { self.buffer_ioctl(abi::QBUF, slot, &mut plane_infos) }?;
        }
        Ok(())
    }

    /// Sleeps until `take` has a frame or an error to return, or until `timeout` has passed.
    pub fn wait(&self, timeout: Duration) -> io::Result<()> {
        let mut node = [PollFd::new(&self.device, PollFlags::IN | PollFlags::PRI)];
        match poll(&mut node, Timespec::try_from(timeout).ok().as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        // An unplugged node reports every kind of event, and a hang-up with them.
        match node[0].revents() {
            events if events.contains(PollFlags::HUP) => Err(Errno::NODEV.into()),
            events if events.contains(PollFlags::ERR) => Err(Errno::IO.into()),
            events if events.contains(PollFlags::PRI) => Err(signal_changed()),
            _ => Ok(()),
        }
    }

    /// The oldest frame that is ready, without waiting.
    pub fn take(&mut self) -> io::Result<Option<FilledBuffer>> {
        let mut plane_infos = [abi::BufferPlane::default(); abi::MAX_PLANES];
        // SAFETY: the planes hold no address.
        let info = match unsafe { self.buffer_ioctl(abi::DQBUF, 0, &mut plane_infos) } {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            reply => reply?,
        };
        let buffer = self.queued.get_mut(info.index as usize).and_then(Option::take);
        let buffer = buffer.ok_or_else(|| io::Error::other("its driver gave back a buffer that it did not have"))?;
        let payloads = std::array::from_fn(|at| {
            let Some(plane) = self.planes.get(at) else { return 0..0 };
            let end = plane.len.min(plane_infos[at].bytesused as usize);
            plane.start + end.min(plane_infos[at].data_offset as usize)..plane.start + end
        });
        let is_damaged = info.flags & abi::BUF_FLAG_ERROR != 0;
        Ok(Some(FilledBuffer { buffer, payloads, is_damaged, sequence: info.sequence, at: capture_time(&info) }))
    }

    /// Makes an ioctl about one buffer. For a single-planar driver, the first of `plane_infos` stands for its one
    /// plane.
    ///
    /// # Safety
    ///
    /// Each address in `plane_infos` must stay valid, and unused, until the driver gives the buffer back.
    unsafe fn buffer_ioctl(
        &self,
        request: Request<abi::BufferInfo>,
        index: usize,
        plane_infos: &mut [abi::BufferPlane; abi::MAX_PLANES],
    ) -> io::Result<abi::BufferInfo> {
        let (location, length) = if self.device.is_multi_planar() {
            (plane_infos.as_mut_ptr().expose_provenance(), self.planes.len() as u32)
        } else {
            (plane_infos[0].location, plane_infos[0].length)
        };
        let index = index as u32;
        let kind = self.device.buffer_type();
        let mut info = abi::BufferInfo { index, kind, memory: self.memory, location, length, ..Default::default() };
        // SAFETY: `plane_infos` outlives the call and has room for every plane; the caller guarantees the rest.
        unsafe { ioctl_unchecked(&self.device, request, &mut info) }?;
        if !self.device.is_multi_planar() {
            plane_infos[0] =
                abi::BufferPlane { bytesused: info.bytesused, location: info.location, ..Default::default() };
        }
        Ok(info)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // This fails only for a camera that is gone, and closing the node then ends the stream.
        let _ = self.device.ioctl(abi::STREAMOFF, self.device.buffer_type());
    }
}

/// The driver's timestamp if it is a plausible one on the monotonic clock, and otherwise the current time.
fn capture_time(info: &abi::BufferInfo) -> Instant {
    let now = Instant::now();
    let clock = i64::try_from(monotonic_time(now).as_micros()).unwrap_or(i64::MAX);
    let stamp = info.timestamp.tv_sec.saturating_mul(1_000_000).saturating_add(info.timestamp.tv_usec);
    let age = u64::try_from(clock.saturating_sub(stamp)).map(Duration::from_micros);
    let is_monotonic = info.flags & abi::BUF_FLAG_TIMESTAMP_MASK == abi::BUF_FLAG_TIMESTAMP_MONOTONIC;
    age.ok().filter(|&age| is_monotonic && age < MAX_FRAME_AGE).and_then(|age| now.checked_sub(age)).unwrap_or(now)
}

#[cfg(test)]
mod tests {
    use super::*;
    use rustix::time::{ClockId, clock_gettime};

    #[test]
    fn only_a_plausible_timestamp_is_used_as_the_capture_time() {
        let is_backdated = |flags, seconds_ago: i64| {
            let before = Instant::now();
            let clock = clock_gettime(ClockId::Monotonic);
            let timestamp = libc::timeval { tv_sec: clock.tv_sec - seconds_ago, tv_usec: clock.tv_nsec / 1000 };
            let at = capture_time(&abi::BufferInfo { flags, timestamp, ..Default::default() });
            assert!(at <= Instant::now());
            at + Duration::from_millis(500) < before
        };
        let monotonic = abi::BUF_FLAG_TIMESTAMP_MONOTONIC;
        assert!(is_backdated(monotonic, 1));
        assert!(!is_backdated(0, 1) && !is_backdated(monotonic, 60) && !is_backdated(monotonic, -60));
    }
}
