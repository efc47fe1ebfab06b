//! Runs one frame through an engine as tiles: the regions that go in, and the one result that is made of theirs.

use super::engine::Engine;
use super::request::{RegionResult, RunTiming};
use crate::engine::instance::InferenceTimes;
use crate::sys::gpu::device_frame::DeviceFrame;
use crate::types::frame::Frame;
use crate::types::geometry::Size;
use crate::types::result::Findings;
use crate::vision::tiles::{self, Tile, Tiling};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// Just the whole region, if there are no tiles or the model has not loaded.
pub fn layout(engine: &Engine, frame: &Frame, tiling: Tiling) -> Vec<Tile> {
    let (tiling, input) = engine.info().map_or((Tiling::Off, Size::new(1, 1)), |info| (tiling, info.input_size()));
    tiles::layout(tiling, frame.upright_size(), frame.view.region, input)
}

/// For a GPU, a frame in host memory is copied to the device once. Otherwise each tile would cross the bus on its own.
pub fn regions<'a>(engine: &Engine, frame: &Frame, tiles: impl ExactSizeIterator<Item = &'a Tile>) -> Vec<Frame> {
    engine.runs_tiles.store(true, Relaxed);
    let is_on_gpu = engine.info().is_some_and(|info| info.engine.gpu.is_some());
    let needs_copy = is_on_gpu && frame.image.host_buffer().is_some() && tiles.len() > 2;
    // If there is no room for the copy, the engine reads the frame where it is, and reports any fault of the GPU.
    let image = needs_copy.then(|| DeviceFrame::upload(&frame.image).ok()).flatten();
    let frame = Frame { image: image.unwrap_or_else(|| frame.image.clone()), ..frame.clone() };
    tiles.map(|tile| tile.of(&frame)).collect()
}

/// `found` has the findings of each of `tiles`.
pub fn merge(engine: &Engine, tiles: &[Tile], found: Vec<Findings>, frame: Size) -> Findings {
    let found = found.into_iter().map(|it| if let Findings::Detections(list) = it { list } else { Vec::new() });
    Findings::Detections(tiles::merge(tiles, found.collect(), frame, &engine.selection(), engine.thresholds()))
}

/// The timing of a frame whose regions ran in several batches, perhaps side by side. The stages share the time from
/// the first start to the last end as they shared each batch's. It is `None` if no region ran.
pub fn timing(results: &[RegionResult]) -> Option<RunTiming> {
    let all = || results.iter().map(|result| result.timing);
    let started = all().map(|it| it.started).min()?;
    let finished = all().map(|it| it.finished).max()?;
    let sum = |stage: fn(InferenceTimes) -> Duration| all().map(|it| stage(it.times)).sum::<Duration>();
    let busy = sum(|it| it.prepare + it.infer + it.decode).max(Duration::from_nanos(1));
    let share = |stage| (finished - started).mul_f64(sum(stage).div_duration_f64(busy).min(1.0));
    let times = InferenceTimes {
        prepare: share(|it| it.prepare),
        infer: share(|it| it.infer),
        decode: share(|it| it.decode),
        network: share(|it| it.network),
    };
    Some(RunTiming { started, finished, times, instance: results[0].timing.instance })
}

/// Counts the time up to now, which went on merging, as decoding.
pub fn with_merge(mut timing: RunTiming) -> RunTiming {
    let now = Instant::now();
    timing.times.decode += now - std::mem::replace(&mut timing.finished, now);
    timing
}
