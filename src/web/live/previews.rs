//! A thread for each watched camera, which encodes every preview once for all of its viewers.

use super::budget::Budget;
use super::latest::{EncodedPreview, LatestPreviews};
use crate::pipeline::{Handle, Preview, PreviewResult, PreviewSubscription};
use crate::types::clock::millis;
use crate::types::geometry::{Orientation, Rect};
use crate::types::result::{Findings, MaskForm};
use crate::vision::blur::FrameCopy;
use crate::vision::mask;
use anyhow::{Context, Result};
use image::RgbImage;
use jpeg_encoder::{ColorType, Encoder};
use rustix::process::setpriority_process;
use serde::Serialize;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

/// The sizes of previews, as the length of the longer side. The first is for thumbnails.
pub const SIZES: [u32; 4] = [320, 640, 960, 1280];
const FPS: f64 = 30.0;
const MAX_THUMBNAIL_FPS: usize = 5;
/// Thumbnails of many cameras share this rate, down to one a second each. Each also takes a little of the GPU's time.
const ALL_THUMBNAILS_FPS: usize = 128;
/// The page shows motion in at most this many cells each way.
const MOTION_CELLS: u32 = 48;
const QUALITY: u8 = 75;
/// At this nice value, a camera or engine that shares a core with a preview thread gets nine tenths of it.
const NICENESS: i32 = 10;
/// The longest that a preview waits for a gap between frames. A slower camera leaves gaps that are hard to miss.
const GAP_TIMEOUT: Duration = Duration::from_millis(70);
const FRAME_TIMEOUT: Duration = Duration::from_millis(200);

#[derive(Serialize)]
struct FrameJson<'a> {
    camera: &'a str,
    frame: u64,
    width: u32,
    height: u32,
    bytes: usize,
    results: Vec<ResultJson>,
}

#[derive(Serialize)]
struct ResultJson {
    model: String,
    frame: u64,
    latency_ms: f64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    regions: Vec<RegionJson>,
    #[serde(skip_serializing_if = "Option::is_none")]
    motion: Option<MotionJson>,
    #[serde(flatten)]
    findings: Findings,
}

#[derive(Serialize)]
struct RegionJson {
    #[serde(rename = "box")]
    rect: [f32; 4],
    ran: bool,
}

#[derive(Serialize)]
struct MotionJson {
    columns: u32,
    rows: u32,
    cells: BTreeSet<u32>,
}

pub fn start(handle: &Handle, latest: &Arc<LatestPreviews>, budget: &Arc<Budget>, camera: &str) -> Result<()> {
    let handle = handle.clone();
    let thread_latest = Arc::clone(latest);
    let budget = Arc::clone(budget);
    let name = camera.to_owned();
    let run = move || {
        if let Err(error) = encode_while_watched(&handle, &thread_latest, &budget, &name) {
            log::warn!("camera {name}: cannot make previews: {error:#}");
            thread_latest.remove(&name);
        }
    };
    thread::Builder::new().name(format!("view {camera}")).spawn(run).inspect_err(|_| latest.remove(camera))?;
    Ok(())
}

fn encode_while_watched(handle: &Handle, latest: &LatestPreviews, budget: &Budget, camera: &str) -> Result<()> {
    // On Linux this affects only the calling thread. It fails only if perch already has a lower priority.
    let _ = setpriority_process(Some(rustix::thread::gettid()), NICENESS);
    let mut watching: Option<(f64, Option<PreviewSubscription>)> = None;
    while let Some(size) = latest.wanted_size(camera, Instant::now()) {
        let thumbnail_fps = (ALL_THUMBNAILS_FPS / latest.watched_cameras().max(1)).clamp(1, MAX_THUMBNAIL_FPS);
        let fps = if size == SIZES[0] { thumbnail_fps as f64 } else { FPS };
        watching.take_if(|(old, _)| *old != fps);
        let Some(subscription) = &watching.get_or_insert_with(|| (fps, handle.subscribe_to_previews(camera, fps))).1
        else {
            // A reload has removed the camera.
            latest.remove(camera);
            break;
        };
        if !subscription.wait(FRAME_TIMEOUT) {
            continue;
        }
        // The preview is taken only when its turn has come, so that it is the newest.
        let encode_newest = |is_cpu_scarce| {
            // A large preview takes most of the gap between two frames, so it begins with that gap. Thumbnails are
            // quick, and so many that their waits would add up.
            if is_cpu_scarce && size > SIZES[0] {
                subscription.wait_for_newer(GAP_TIMEOUT);
            }
            subscription.next(Duration::ZERO).map(|preview| encode(camera, preview, size))
        };
        if let Some(encoded) = budget.spend(encode_newest) {
            latest.store(camera, encoded?);
        }
    }
    Ok(())
}

fn encode(camera: &str, preview: Preview, size: u32) -> Result<EncodedPreview> {
    let Preview { frame, number, results } = preview;
    let full_size = frame.upright_size();
    let orientation = frame.view.orientation;
    let jpeg = encode_jpeg(&FrameCopy::new(frame, Some(size))?.finish())?;
    let json = FrameJson {
        camera,
        frame: number,
        width: full_size.width,
        height: full_size.height,
        bytes: jpeg.len(),
        results: results.iter().map(|result| drawable(result, orientation, size > SIZES[0])).collect(),
    };
    Ok(EncodedPreview { json: serde_json::to_vec(&json)?.into(), jpeg: jpeg.into() })
}

/// This encoder halves the colour's resolution and uses SIMD, which the one for stored pictures does not.
fn encode_jpeg(picture: &RgbImage) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let encoder = Encoder::new(&mut bytes, QUALITY);
    encoder
        .encode(picture, picture.width().try_into()?, picture.height().try_into()?, ColorType::Rgb)
        .context("cannot encode a JPEG")?;
    Ok(bytes)
}

/// A thumbnail has no room for overlays.
fn drawable(result: &PreviewResult, orientation: Orientation, has_overlays: bool) -> ResultJson {
    let mut findings = result.findings.clone();
    mask::add_shapes(&mut findings, MaskForm::Polygons);
    if let Findings::Tensors(tensors) = &mut findings {
        tensors.iter_mut().for_each(|tensor| tensor.values.clear());
    }
    let overlay = result.regions.as_ref().filter(|_| has_overlays);
    let region = |(Rect { x, y, width, height }, ran)| RegionJson { rect: [x, y, width, height], ran };
    let motion = overlay.and_then(|overlay| overlay.motion(orientation, MOTION_CELLS));
    ResultJson {
        model: result.model.clone(),
        frame: result.frame,
        latency_ms: millis(result.latency),
        regions: overlay.iter().flat_map(|overlay| overlay.regions()).map(region).collect(),
        motion: motion.map(|(grid, cells)| MotionJson { columns: grid.width, rows: grid.height, cells }),
        findings,
    }
}
