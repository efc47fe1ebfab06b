//! A network camera as a source of frames.

use super::child_stream::ChildStream;
use super::coded_queue::CodedQueue;
use super::feed::{Feed, Prepare};
use super::gpu_stream::GpuStream;
use super::rtsp::RtspClient;
use super::target::Target;
use super::watch::Watch;
use super::{http, replay, rtmp};
use crate::capture::coded::StreamFormat;
use crate::capture::mjpeg::MjpegDecoder;
use crate::capture::settings::SourceSettings;
use crate::capture::source::{
    CapturedFrame, DecoderReport, Delay, Polled, SkippedFrames, Source, SourceContext, SourceInfo, StreamReport,
    Transfer,
};
use crate::capture::video::bitstream::find_sps;
use crate::capture::video::decoder::gpu::{GpuBackend, GpuStreamSpec};
use crate::capture::video::decoder::{DecoderSettings, Route, Scale};
use crate::capture::video::frame_queue::{FrameQueue, STOP_CHECK_INTERVAL};
use crate::capture::video::thread::VideoThread;
use crate::sys::decode::nvdec::DeviceResources;
use crate::types::frame::Image;
use crate::types::geometry::Size;
use crate::types::progress::Progress;
use crate::types::stop::Stop;
use crate::vision::picture;
use anyhow::{Result, ensure};
use image::imageops::{FilterType, resize};
use parking_lot::Mutex;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// How soon `open` notices that the camera has agreed to play.
const OPEN_POLL: Duration = Duration::from_millis(5);
/// A camera that sends this many flawed JPEGs in a row always does, so they are read as leniently as files are.
const FLAWED_RUN: u32 = 3;

pub enum Origin {
    Camera(Box<Target>),
    /// H.264 frames, which are played in a loop.
    Replay(Vec<Vec<u8>>),
}

pub struct NetworkSource {
    queue: Arc<FrameQueue>,
    watch: Arc<Mutex<Watch>>,
    coded: Arc<CodedQueue>,
    route: Route,
    /// `None` if a child process decodes the video.
    gpu: Option<GpuStream>,
    scale: Scale,
    pictures: MjpegDecoder,
    /// How many pictures in a row the strict decoder has refused.
    flawed_pictures: u32,
    /// That of the latest frame.
    size: Option<Size>,
    stop: Stop,
    _thread: VideoThread,
}

impl NetworkSource {
    /// Returns once the camera has agreed to play. Each step before that has its own time limit.
    pub fn open(origin: Origin, settings: &SourceSettings, route: Route, context: &SourceContext) -> Result<Self> {
        let scale = Scale::new(settings.width, settings.height)?;
        let pictures = MjpegDecoder::new(settings, context, None)?;
        let queue = Arc::new(FrameQueue::new(true, context));
        *queue.decoder.lock() = Some(route.report());
        let coded = Arc::new(CodedQueue::new(&queue, route.gpu.is_none()));
        let watch = Arc::<Mutex<Watch>>::default();
        let prepare = preparation(route.gpu, scale, context.device.clone());
        let feed =
            Feed::new(Arc::clone(&coded), Arc::clone(&queue), context.coded_tap.clone(), prepare, Arc::clone(&watch));
        let child = ChildStream {
            settings: DecoderSettings { program: route.program, scale },
            fps: settings.fps,
            demand: context.demand.clone(),
            coded: Arc::clone(&coded),
            decoded: Arc::clone(&queue),
        };
        let gpu =
            route.gpu.map(|backend| GpuStream::new(backend, (scale, settings.fps), &context.device, &coded, &queue));
        let settings = settings.clone();
        let thread =
            VideoThread::start("video-network", &queue, move |_, stop| run(&origin, &settings, &feed, &child, stop))?;
        while !watch.lock().is_connected && queue.first_size(OPEN_POLL)?.is_none() {
            ensure!(!context.stop.is_requested(), "stopped while opening");
        }
        let stop = context.stop.clone();
        Ok(Self {
            queue,
            watch,
            coded,
            route,
            gpu,
            scale,
            pictures,
            flawed_pictures: 0,
            size: None,
            stop,
            _thread: thread,
        })
    }

    /// Only a picture is left undecoded whenever it is not `wanted`. A coded frame may be needed for those that follow.
    fn next(&mut self, timeout: Duration, wanted: &dyn Fn() -> bool, skipped: &mut SkippedFrames) -> Result<Polled> {
        Ok(match (self.queue.take(timeout, skipped), self.queue.take_picture()) {
            // When systemd stops perch it signals the decoder too, so the decoder's exit is not a fault then.
            (Err(_), _) if self.stop.is_requested() => Polled::Nothing,
            (Ok(Polled::Nothing), Some(_)) if self.size.is_some() && !wanted() => Polled::Unwanted,
            (Ok(Polled::Nothing), Some((bytes, at))) => {
                let began = Instant::now();
                let decoded = self.decode(&bytes);
                *self.queue.decoder.lock() = Some(self.pictures.gpu.report.clone());
                decoded.map_or_else(Polled::Bad, |image| Polled::Frame(CapturedFrame::decoded(image, at, began)))
            }
            (Ok(Polled::Nothing), None) => self.decode_on_gpu(wanted)?,
            (polled, _) => polled?,
        })
    }

    fn decode_on_gpu(&mut self, wanted: &dyn Fn() -> bool) -> Result<Polled> {
        let Some(gpu) = &mut self.gpu else { return Ok(Polled::Nothing) };
        gpu.poll(wanted).or_else(|given_up| {
            self.gpu = None;
            *self.queue.decoder.lock() = Some(self.route.fall_back(given_up.cause)?);
            self.coded.hand_to_child(given_up.refused);
            Ok(Polled::Nothing)
        })
    }

    fn decode(&mut self, bytes: &[u8]) -> Result<Image> {
        let scale = self.scale;
        if scale == Default::default() && bytes.starts_with(crate::vision::picture::jpeg_tables::START) {
            let decoded = self.pictures.decode(bytes, |_| Ok(()));
            self.flawed_pictures = if decoded.is_ok() { 0 } else { self.flawed_pictures.saturating_add(1) };
            if self.flawed_pictures < FLAWED_RUN {
                return decoded;
            }
        }
        self.pictures.gpu.pass_over("the pictures have to be scaled, or are no flawless JPEGs");
        let picture = picture::decode(bytes)?;
        let scale = scale.with_both_sides(Size::new(picture.width(), picture.height()));
        match scale.width.zip(scale.height) {
            Some((width, height)) => self.pictures.copy(&resize(&picture, width, height, FilterType::Triangle)),
            None => self.pictures.copy(&picture),
        }
    }
}

fn preparation(backend: Option<&'static GpuBackend>, scale: Scale, resources: DeviceResources) -> Prepare {
    Box::new(move |codec, parameter_sets| {
        if let Some((backend, sps)) = backend.zip(parameter_sets.iter().find_map(|set| find_sps(codec, set))) {
            let format =
                StreamFormat { codec, size: sps.size, pixel_aspect: sps.usability.pixel_aspect, reordered: false };
            // Descriptions are often wrong, so only what the first frame says can be a reason to give up.
            drop((backend.prepare)(&GpuStreamSpec { format, sps, scale, is_live: true, resources: &resources }));
        }
    })
}

fn run(origin: &Origin, settings: &SourceSettings, feed: &Feed, child: &ChildStream, stop: &Stop) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().thread_name("video-dns").build()?;
    let outcome = runtime.block_on(async {
        let mut rtsp = RtspClient::default();
        let play = async {
            match origin {
                Origin::Replay(frames) => replay::play(frames, feed).await,
                Origin::Camera(target) => match target.url.scheme() {
                    "http" | "https" => http::play(target, settings.fps, feed).await,
                    "rtmp" | "rtmps" => rtmp::play(target, feed).await,
                    _ => rtsp.play(target, settings.transport, feed).await,
                },
            }
        };
        let outcome = tokio::select! {
            outcome = play => outcome,
            outcome = child.run() => outcome,
            () = async { while !stop.is_requested() { tokio::time::sleep(STOP_CHECK_INTERVAL).await } } => Ok(()),
        };
        rtsp.close().await;
        outcome
    });
    // Dropping the runtime would wait for a DNS look-up, which may hang.
    runtime.shutdown_background();
    outcome
}

impl Source for NetworkSource {
    fn info(&self) -> SourceInfo {
        let size = self.size.map_or("video".into(), |size| size.to_string());
        SourceInfo {
            summary: format!("{size} from {}", self.decoder().map_or("the network", |decoder| decoder.name)),
            transfer: Transfer::Decoded,
        }
    }

    fn backlog(&self) -> Weak<Mutex<Progress>> {
        Arc::downgrade(&self.queue.backlog)
    }

    fn stream(&self) -> Option<StreamReport> {
        Some(self.watch.lock().report(Instant::now()))
    }

    fn decoder(&self) -> Option<DecoderReport> {
        let codec = self.watch.lock().report.codec;
        codec.and_then(|_| self.queue.decoder.lock().clone())
    }

    fn delay(&self) -> Option<Delay> {
        self.watch.lock().delay(Instant::now())
    }

    fn poll(&mut self, timeout: Duration, wanted: &dyn Fn() -> bool, skipped: &mut SkippedFrames) -> Result<Polled> {
        // Frames that came during the last poll wake nobody any more.
        let polled = match self.next(Duration::ZERO, wanted, skipped)? {
            Polled::Nothing => self.next(timeout, wanted, skipped)?,
            polled => polled,
        };
        if let Polled::Frame(captured) = &polled
            && self.size.replace(captured.image.layout().size).is_none()
        {
            self.watch.lock().has_had_frame = true;
        }
        Ok(polled)
    }
}
