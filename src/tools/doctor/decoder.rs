//! Decodes a clip of perch's own making on the GPU and through a child process, and compares the pixels.

use super::CheckResult;
use crate::capture::settings::{Address, DecoderChoice, SourceSettings};
use crate::capture::source::{DecoderReport, Polled, SkippedFrames, SourceContext};
use crate::capture::video::{self, test_clip};
use crate::engine::memory::allocator;
use crate::engine::settings::Backend;
use crate::sys::cuda::Gpu;
use crate::types::buffer::{Allocator, Heap};
use crate::types::stop::Stop;
use crate::vision::convert;
use anyhow::{Context, Result, bail, ensure};
use image::RgbImage;
use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

const CHECK: &str = "decoder";
const FRAME_TIMEOUT: Duration = Duration::from_secs(10);
/// This leaves time for the GPU to be given up, and for GStreamer to scan its plugins.
const CAMERA_TIMEOUT: Duration = Duration::from_secs(40);
/// The GPU and the CPU round differently when they convert to RGB.
const TOLERANCE: u8 = 2;

/// There is nothing to compare without a GPU.
pub fn examine() -> Option<CheckResult> {
    Gpu::find().ok()??;
    let fix = "set `decoder = \"cpu\"` for each camera, and report this";
    Some(compare().unwrap_or_else(|error| CheckResult::broken(CHECK, error, fix)))
}

/// A camera's frames take other paths than a file's. The decoder is told to hold none back, and a child process gets
/// them through a pipe, each ended by two delimiters.
pub fn examine_as_camera() -> Vec<CheckResult> {
    let for_gpu = Gpu::find().ok().flatten().map(|_| allocator([Backend::Auto].into_iter()));
    let examine = |allocator: Arc<dyn Allocator>| {
        let is_for_gpu = allocator.is_for_gpu();
        match play_as_camera(allocator) {
            Ok(DecoderReport { name, reason: Some(reason), .. }) if is_for_gpu => {
                let summary = format!("a network camera goes through {name} and a pipe, since {reason}");
                CheckResult::warning(CHECK, summary, "report this, unless the GPU's decoder is not installed")
            }
            Ok(decoder) => CheckResult::ok(CHECK, format!("{} gives a network camera's right pixels", decoder.name)),
            Err(error) => CheckResult::warning(
                CHECK,
                format!("a network camera's frames are not decoded: {error:#}"),
                "if the decoder is installed, report this, and set PERCH_DECODER=ffmpeg",
            ),
        }
    };
    for_gpu.into_iter().chain([Arc::new(Heap) as _]).map(examine).collect()
}

/// A live source may drop frames, so the clip repeats until each of its pictures has come.
fn play_as_camera(allocator: Arc<dyn Allocator>) -> Result<DecoderReport> {
    let expected = expected_pictures()?;
    let mut source = video::open_test_camera(&SourceContext::new(allocator, 1, Stop::default()))?;
    let mut seen = HashSet::new();
    let deadline = Instant::now() + CAMERA_TIMEOUT;
    while seen.len() < expected.len() {
        let polled = source.poll(Duration::from_millis(100), &|| true, &mut SkippedFrames::default())?;
        let name = source.decoder().map_or("the decoder", |it| it.name);
        if let Polled::Frame(frame) = polled {
            let found = convert::to_rgb(&frame.image)?;
            let number = expected.iter().position(|it| levels_apart(&found, it).is_some_and(|it| it <= TOLERANCE));
            seen.insert(number.with_context(|| format!("{name} gives a wrong picture"))?);
        }
        ensure!(Instant::now() < deadline, "{name} gives {} of {} pictures", seen.len(), expected.len());
    }
    source.decoder().context("the source names no decoder")
}

fn expected_pictures() -> Result<Vec<RgbImage>> {
    test_clip::pictures()?.iter().map(convert::to_rgb).collect()
}

fn compare() -> Result<CheckResult> {
    let clip = tempfile::NamedTempFile::with_suffix(".h264")?;
    std::fs::write(&clip, test_clip::frames().concat())?;
    let (pictures, first) = decode(clip.path(), allocator([Backend::Auto].into_iter()))?;
    check_alike(&pictures, &expected_pictures()?).with_context(|| format!("{} gives wrong pictures", first.name))?;
    if let Some(reason) = first.reason {
        let summary = format!("video goes through {} and a pipe, which is slower, since {reason}", first.name);
        return Ok(CheckResult::warning(
            CHECK,
            summary,
            "install NVIDIA's decoder; in a container, give it the `video` capability",
        ));
    }
    let summary = format!("{} gives the right pixels in {} frames", first.name, pictures.len());
    // A source whose frames the GPU does not read takes the path that the other falls back on.
    Ok(match decode(clip.path(), Arc::new(Heap)) {
        Ok((piped, second)) => match check_alike(&piped, &pictures) {
            Ok(()) => CheckResult::ok(CHECK, format!("{summary}, as {} does through a pipe", second.name)),
            Err(error) => {
                CheckResult::warning(CHECK, format!("{summary}, but from {} {error}", second.name), "report this")
            }
        },
        Err(error) => CheckResult::warning(
            CHECK,
            format!("{summary}, but nothing can take over what it refuses"),
            format!("{error:#}"),
        ),
    })
}

fn decode(clip: &Path, allocator: Arc<dyn Allocator>) -> Result<(Vec<RgbImage>, DecoderReport)> {
    let settings = SourceSettings {
        fps: Some(25.0),
        decoder: DecoderChoice::Auto,
        ..SourceSettings::new(Address::Path(clip.into()))
    };
    let mut source = video::open(&settings, &SourceContext::new(allocator, 1, Stop::default()))?;
    let mut pictures = Vec::new();
    loop {
        match source.poll(FRAME_TIMEOUT, &|| true, &mut SkippedFrames::default())? {
            Polled::Frame(frame) => pictures.push(convert::to_rgb(&frame.image)?),
            Polled::End => return Ok((pictures, source.decoder().context("the source names no decoder")?)),
            Polled::Bad(error) => return Err(error),
            Polled::Nothing | Polled::Unwanted => bail!("the decoder has given no frame for {FRAME_TIMEOUT:?}"),
        }
    }
}

fn check_alike(found: &[RgbImage], expected: &[RgbImage]) -> Result<()> {
    ensure!(found.len() == expected.len(), "{} frames come instead of {}", found.len(), expected.len());
    for (number, (found, expected)) in found.iter().zip(expected).enumerate() {
        let apart = levels_apart(found, expected).with_context(|| format!("frame {number} has another size"))?;
        ensure!(apart <= TOLERANCE, "frame {number} is up to {apart} levels off");
    }
    Ok(())
}

/// `None` if their sizes differ.
fn levels_apart(found: &RgbImage, expected: &RgbImage) -> Option<u8> {
    let differences = found.iter().zip(expected.iter()).map(|(a, b)| a.abs_diff(*b));
    differences.max().filter(|_| found.dimensions() == expected.dimensions())
}

#[cfg(test)]
mod with_media {
    use super::*;

    #[test]
    #[ignore = "needs ffmpeg"]
    fn the_clip_decodes_to_its_own_pictures_and_a_shifted_one_is_noticed() {
        let clip = tempfile::NamedTempFile::with_suffix(".h264").unwrap();
        std::fs::write(&clip, test_clip::frames().concat()).unwrap();
        let (mut pictures, _) = decode(clip.path(), Arc::new(Heap)).unwrap();
        let expected = expected_pictures().unwrap();
        assert!(pictures == expected);
        assert_eq!(play_as_camera(Arc::new(Heap)).unwrap().name, "ffmpeg");
        pictures[2].rotate_left(3);
        assert!(check_alike(&pictures, &expected).unwrap_err().to_string().starts_with("frame 2 is up to"));
    }
}
