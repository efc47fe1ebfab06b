//! Streams from each camera that is plugged in, both into the GPU's memory and into the CPU's, and compares the two.

use crate::capture::settings::{Address, SourceSettings};
use crate::capture::source::{Polled, SkippedFrames, SourceContext};
use crate::capture::v4l2::{csi_sensors, list_cameras};
use crate::engine::memory::allocator;
use crate::engine::settings::Backend;
use crate::tools::doctor::CheckResult;
use crate::types::stop::Stop;
use crate::vision::convert::shrink;
use anyhow::{Result, ensure};
use image::RgbImage;
use std::path::Path;
use std::time::{Duration, Instant};

const CHECK: &str = "capture";
/// A camera needs about this many frames to settle its exposure.
const FRAMES: usize = 30;
const TIMEOUT: Duration = Duration::from_secs(20);
const THUMBNAIL_SIDE: u32 = 32;
/// The two pictures are seconds apart, so only a gross difference counts, such as a wrong stride or plane.
const MAX_MEAN_DIFFERENCE: usize = 24;

pub fn examine(root: &Path, is_service_running: bool) -> Vec<CheckResult> {
    let cameras = list_cameras();
    let csi = (0..).zip(csi_sensors(root, &cameras)).map(|(sensor, _)| Address::Csi { sensor });
    let addresses = cameras.iter().map(|camera| Address::Device(camera.path.clone())).chain(csi);
    let check = |address: Address| {
        if is_service_running {
            let summary = format!("{address} is not tried, since the service may be using it");
            return CheckResult::warning(CHECK, summary, "run `sudo systemctl stop perch` first");
        }
        compare(&address).unwrap_or_else(|error| {
            let fix = "close any program that uses it; for a CSI camera, restart nvargus-daemon; or report this";
            CheckResult::broken(CHECK, format!("{address}: {error:#}"), fix)
        })
    };
    addresses.map(check).collect()
}

fn compare(address: &Address) -> Result<CheckResult> {
    let Capture { description: for_gpu, thumbnail: first, is_refused } = capture(address, Backend::Auto)?;
    let Capture { description: for_cpu, thumbnail: second, .. } = capture(address, Backend::Cpu)?;
    let total: usize = first.iter().zip(second.iter()).map(|(a, b)| usize::from(a.abs_diff(*b))).sum();
    let difference = total / first.len();
    let summary = format!(
        "{address} gives {for_gpu} for the GPU, and {for_cpu} for the CPU; their pictures are {difference} levels apart"
    );
    Ok(if first.dimensions() != second.dimensions() || difference > MAX_MEAN_DIFFERENCE {
        CheckResult::warning(CHECK, summary, "if the camera saw a still scene, report this")
    } else if is_refused && matches!(address, Address::Csi { .. }) {
        CheckResult::warning(CHECK, summary, "report this, since a CSI camera's frames should stay in NVMM")
    } else {
        CheckResult::ok(CHECK, summary)
    })
}

struct Capture {
    description: String,
    /// Of the last frame.
    thumbnail: RgbImage,
    /// Whether the frames were meant to stay on the GPU, and did not.
    is_refused: bool,
}

fn capture(address: &Address, backend: Backend) -> Result<Capture> {
    let context = SourceContext::new(allocator([backend].into_iter()), 1, Stop::default());
    let mut source = crate::capture::open(&SourceSettings::new(address.clone()), &context)?;
    let began = Instant::now();
    let mut frames = 0;
    loop {
        ensure!(began.elapsed() < TIMEOUT, "only {frames} good frames came in {} s", TIMEOUT.as_secs());
        let Polled::Frame(frame) = source.poll(Duration::from_millis(100), &|| true, &mut SkippedFrames::default())?
        else {
            continue;
        };
        frames += 1;
        if frames == FRAMES {
            let info = source.info();
            let reason = source.decoder().and_then(|it| it.reason).filter(|_| backend != Backend::Cpu);
            let is_refused = reason.is_some();
            let reason = reason.map(|reason| format!(", since {reason}")).unwrap_or_default();
            let description = format!("{} ({:?}{reason})", info.summary, info.transfer);
            return Ok(Capture { description, thumbnail: shrink(&frame.image, THUMBNAIL_SIDE)?, is_refused });
        }
    }
}
