//! Sources of coded video: video files, network cameras, CSI cameras and GStreamer pipelines.
//!
//! ```text
//! file/ ─────────────────────┐
//! network/ ─► coded frames ──┼─► decoder/ ─► raw frames ─► frame_queue ─► VideoSource::poll
//! a GStreamer pipeline ──────┘
//! ```
//!
//! Everything before the queue runs on a `VideoThread`. A new protocol goes in `network`, and a new way of decoding in
//! `decoder`.

mod argus;
mod bitstream;
mod decoder;
mod file;
mod file_kind;
mod frame_queue;
mod network;
pub mod recording;
pub mod test_clip;
#[cfg(test)]
mod tests;
mod thread;

pub use argus::wait_for_csi_cameras;
pub use file::video_length;
pub use network::retry_logins;

use super::settings::{Address, SourceSettings};
use super::source::{CapturedFrame, DecoderReport, Polled, SkippedFrames, Source, SourceContext, SourceInfo, Transfer};
use crate::types::geometry::Size;
use crate::types::stop::Stop;
use anyhow::{Result, bail, ensure};
use decoder::{DecoderInput, DecoderSettings, ProcessDecoder, Route, Scale};
use frame_queue::{FrameQueue, STOP_CHECK_INTERVAL};
use network::{NetworkSource, Origin, Target};
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};
use thread::VideoThread;

/// This covers GStreamer's first scan of its plugins.
const FIRST_FRAME_TIMEOUT: Duration = Duration::from_secs(20);

/// Returns once the first frame is ready, or a network camera has agreed to play. An error names a file, but the caller
/// must add the name of a camera.
pub fn open(settings: &SourceSettings, context: &SourceContext) -> Result<Box<dyn Source>> {
    let opened = Route::choose(settings, context).and_then(|route| open_with(route, settings, context));
    opened.map_err(|error| with_file_name(&settings.address, error))
}

/// Plays [`test_clip`] in a loop, and decodes it in just the way that a network camera with the default settings is.
pub fn open_test_camera(context: &SourceContext) -> Result<Box<dyn Source>> {
    // The address only decides the route. Nothing connects to it.
    let settings = SourceSettings::new(Address::parse("rtsp://test-clip.invalid/", Path::new(""))?);
    let route = Route::choose(&settings, context)?;
    Ok(Box::new(NetworkSource::open(Origin::Replay(test_clip::frames()), &settings, route, context)?))
}

/// Fails unless this source has a decoder: the GPU, or else a program that is installed.
pub fn check_decoder(settings: &SourceSettings, context: &SourceContext) -> Result<()> {
    let Route { gpu: None, program, .. } = Route::choose(settings, context)? else { return Ok(()) };
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    ensure!(
        std::env::split_paths(&search_path).any(|it| it.join(program.executable()).is_file()),
        program.not_installed_message()
    );
    Ok(())
}

fn open_with(route: impl Into<Route>, settings: &SourceSettings, context: &SourceContext) -> Result<Box<dyn Source>> {
    let Address::Network { url, login } = settings.address.clone() else {
        return Ok(Box::new(open_local(route, settings, context)?));
    };
    let camera = Origin::Camera(Box::new(Target::new(url, login, settings.trust.clone())));
    Ok(Box::new(NetworkSource::open(camera, settings, route.into(), context)?))
}

fn open_local(route: impl Into<Route>, settings: &SourceSettings, context: &SourceContext) -> Result<VideoSource> {
    let route = route.into();
    let queue = Arc::new(FrameQueue::new(settings.is_live(), context));
    *queue.decoder.lock() = Some(route.report());
    let thread = start(route, settings, context, &queue)?;

    let deadline = Instant::now() + FIRST_FRAME_TIMEOUT;
    let size = loop {
        ensure!(!context.stop.is_requested(), "stopped while opening");
        if let Some(size) = queue.first_size(STOP_CHECK_INTERVAL)? {
            break size;
        }
        ensure!(Instant::now() < deadline, "no frame came within {} s", FIRST_FRAME_TIMEOUT.as_secs());
    };
    Ok(VideoSource { address: settings.address.clone(), size, stop: context.stop.clone(), queue, _thread: thread })
}

fn start(
    route: Route,
    settings: &SourceSettings,
    context: &SourceContext,
    queue: &Arc<FrameQueue>,
) -> Result<VideoThread> {
    let decoder_settings =
        DecoderSettings { program: route.program, scale: Scale::new(settings.width, settings.height)? };
    let play_in_child = move |elements: String, queue: &FrameQueue, stop: &Stop| {
        let decoder = ProcessDecoder::start(decoder_settings, DecoderInput::Pipeline(elements), stop)?;
        decoder.run_live(queue, |captured| queue.put(CapturedFrame::new(captured.image, captured.at), stop))
    };
    let resources = context.device.clone();
    match settings.address.clone() {
        Address::Path(path) => {
            let player = file::FilePlayer::new(path, route, settings, resources)?;
            VideoThread::start("video-file", queue, move |queue, stop| player.run(queue, stop))
        }
        Address::Csi { sensor } => {
            let camera = decoder::csi_camera(sensor, settings)?;
            let width = settings.width;
            VideoThread::start("video-pipeline", queue, move |queue, stop| {
                argus::while_playing(&camera, || {
                    if route.gpu.is_some() {
                        match decoder::gpu::run_csi_camera(&camera, &resources.usage, queue, stop) {
                            Err(cause) if !queue.has_had_frame() => {
                                *queue.decoder.lock() = Some(route.fall_back(cause)?)
                            }
                            outcome => return outcome,
                        }
                    }
                    play_in_child(decoder::csi_elements(&camera, width), queue, stop)
                })
            })
        }
        Address::Gstreamer { pipeline } => {
            let elements = decoder::user_elements(&pipeline, decoder_settings.scale);
            VideoThread::start("video-pipeline", queue, move |queue, stop| {
                argus::while_playing(&elements, || play_in_child(elements.clone(), queue, stop))
            })
        }
        Address::Demo | Address::Device(_) | Address::Network { .. } => {
            bail!("{} is not a local video", settings.address)
        }
    }
}

fn with_file_name(address: &Address, error: anyhow::Error) -> anyhow::Error {
    if matches!(address, Address::Path(_)) { error.context(address.to_string()) } else { error }
}

struct VideoSource {
    address: Address,
    size: Size,
    stop: Stop,
    queue: Arc<FrameQueue>,
    _thread: VideoThread,
}

impl Source for VideoSource {
    fn info(&self) -> SourceInfo {
        let decoder = self.decoder().map(|decoder| decoder.name).unwrap_or_default();
        SourceInfo { summary: format!("{} from {decoder}", self.size), transfer: Transfer::Decoded }
    }

    fn decoder(&self) -> Option<DecoderReport> {
        self.queue.decoder.lock().clone()
    }

    fn hold(&mut self, is_held: bool) {
        self.queue.hold(is_held);
    }

    /// Ignores `wanted`, because later frames depend on earlier ones, and so every frame has already been decoded.
    fn poll(&mut self, timeout: Duration, _wanted: &dyn Fn() -> bool, skipped: &mut SkippedFrames) -> Result<Polled> {
        match self.queue.take(timeout, skipped) {
            Ok(Polled::Bad(error)) => Ok(Polled::Bad(with_file_name(&self.address, error))),
            Ok(polled) => Ok(polled),
            // A service manager that stops perch may signal the decoder too, so the decoder's exit is not a fault then.
            Err(_) if self.stop.is_requested() => Ok(Polled::Nothing),
            Err(error) => Err(with_file_name(&self.address, error)),
        }
    }
}
